"""Runs a script that has jobs or process substitutions, and sees to those that it leaves running.

The script's shell could not: it may end by `exit` or `exec`, and a `>(tee log)` ends only after it has.
This is run by its path, without site-packages, so it imports nothing of IEL's and starts at once.
"""

import ctypes
import fcntl
import os
import signal
import sys
import tempfile
import time
from contextlib import suppress

NOTES = "IEL_NOTES"  # As in workflow/shell_failures.py, which writes them.
FIRST_DESCRIPTOR = 230  # Above those that scripts pick for themselves.
SET_CHILD_SUBREAPER = 36
JOB_SECONDS = 5.0  # For a job that was told to end in some way of its own.
PAUSE = 0.02
KILLED = (-signal.SIGTERM, -signal.SIGKILL, -signal.SIGINT, -signal.SIGHUP)


def main(words: list[str]) -> int:
    with suppress(AttributeError):  # On Linux, the script's orphans become this process's children.
        ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryFile("a+") as notes:
        descriptor = fcntl.fcntl(notes, fcntl.F_DUPFD, FIRST_DESCRIPTOR)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, lambda *_: None)  # The script gets them too, and its traps decide.
        env = _environment() | {NOTES.encode(): b"%d" % descriptor}
        shell = os.posix_spawnp(words[0], words, env, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
        if status := _status(shell):
            return status
        return _finish_jobs(descriptor) or _finish_substitutions(descriptor)


def _noted(notes: int, kind: str) -> list[tuple[int, int]]:
    """Each note of that kind has a process or a status, and then a line of the script."""
    lines = (line.split() for line in os.pread(notes, os.fstat(notes).st_size, 0).decode().splitlines())
    return [(int(line[1]), int(line[2])) for line in lines if line[0] == kind]


def _finish_jobs(notes: int) -> int:
    known = {job for job, _ in _noted(notes, "known")}
    due = time.monotonic() + JOB_SECONDS
    for job, line in _noted(notes, "job"):
        if job not in known:
            while (status := _status(job, os.WNOHANG)) is None and time.monotonic() < due:
                time.sleep(PAUSE)
            if status is None:
                return _fail(1, line, "its job outlasted the script. End with `wait`, or `kill` the job.")
            if status and status not in KILLED:
                return _fail(status, line, "its job failed.")
    return 0


def _finish_substitutions(notes: int) -> int:
    """A `>(...)` reads until every writer has gone, so the orphans that the task's end would kill go now."""
    due = time.monotonic() + JOB_SECONDS
    while True:
        orphans = _children()
        readers = [reader for reader, _ in _noted(notes, "reader")]
        if len(readers) >= len(_noted(notes, "expected")) or time.monotonic() > due:
            if None not in [_status(reader, os.WNOHANG) for reader in readers]:
                break
            for child in orphans - set(readers):
                with suppress(OSError):
                    if os.getpgid(child) == os.getpgrp():
                        os.kill(child, signal.SIGKILL)
        time.sleep(PAUSE)
    for status, line in _noted(notes, "failed"):
        return _fail(status, line, "its process substitution failed.")
    return 0


def _children() -> set[int]:
    try:
        with open(f"/proc/self/task/{os.getpid()}/children") as file:
            return set(map(int, file.read().split()))
    except OSError:
        return set()


def _environment() -> dict[bytes, bytes]:
    """As it was given, for Python adds LC_CTYPE to its own."""
    try:
        with open("/proc/self/environ", "rb") as file:
            return dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0") if entry)
    except OSError:
        return dict(os.environb)


def _status(child: int, flags: int = 0) -> int | None:
    """None while it runs. The script has had the status of one that is no child of this process."""
    try:
        found, status = os.waitpid(child, flags)
    except ChildProcessError:
        return 0
    return os.waitstatus_to_exitcode(status) if found else None


def _fail(status: int, line: int, cause: str) -> int:
    print(f"{cause}\niel: stopped at line {line}", file=sys.stderr)
    return status


if __name__ == "__main__":
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    code = main(sys.argv[1:])
    sys.exit(128 - code if code < 0 else code)
