"""Asks a live run to end in good order."""

import time
from pathlib import Path

from iel.journal.folder import stop_path
from iel.journal.holder import live_holder

POLL_SECONDS = 0.1


def stop(run_dir: Path, wait: bool) -> bool:
    """Returns whether a job held the folder."""
    holder = live_holder(run_dir)
    if holder is not None:
        stop_path(run_dir).touch()
    while wait and holder is not None and holder.is_same(live_holder(run_dir)):
        time.sleep(POLL_SECONDS)
    return holder is not None
