"""The one way to wait. A rank that blocks inside MPI spins, so IEL polls, and sleeps between polls."""

import os
import time
from collections.abc import Callable

YIELDS = 200
LONGEST_SLEEP = 0.008
SLEEP_SHARE = 16  # A sleep is this fraction of the wait so far, which bounds the delay that it adds.


class Backoff:
    __slots__ = ("_pauses", "_since")

    def __init__(self) -> None:
        self._pauses = 0
        self._since = 0.0

    def reset(self) -> None:
        self._pauses = 0

    def pause(self) -> None:
        self._pauses += 1
        if self._pauses < YIELDS:
            os.sched_yield()
            return
        now = time.monotonic()
        if self._pauses == YIELDS:
            self._since = now
        time.sleep(min((now - self._since) / SLEEP_SHARE, LONGEST_SLEEP))


def wait_until(condition: Callable[[], object], work: Callable[[], bool] | None = None) -> None:
    """`work` is done meanwhile, and returns whether it found any to do."""
    backoff = Backoff()
    while not condition():
        if work is not None and work():
            backoff.reset()
        else:
            backoff.pause()
