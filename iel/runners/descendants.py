"""Finds and ends every process that a task's child has started, and no other."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

KILL_ROUNDS = 50


def find_descendants(child: int, variable: str, mark: str) -> set[psutil.Process]:
    """The child's tree, its session, and orphans that have inherited the mark in their environment."""
    found = set()
    with suppress(psutil.Error):
        root = psutil.Process(child)
        if root.ppid() == os.getpid():
            found = {root, *root.children(recursive=True)}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            own = process.uids().real == os.getuid()
            if own and (os.getsid(process.pid) == child or process.environ().get(variable) == mark):
                found.add(process)
    return found


def is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def kill_all(found: set[psutil.Process], find_more: Callable[[], set[psutil.Process]]) -> None:
    """One may start another between being found and being killed, so this looks again until none is left."""
    for _ in range(KILL_ROUNDS):
        found = set(filter(is_running, found | find_more()))
        if not found:
            return
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


if __name__ == "__main__":  # The guard of a worker that has died.
    kill_all(set(), lambda: find_descendants(int(sys.argv[1]), sys.argv[2], sys.argv[3]))
