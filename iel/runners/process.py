"""Runs a child process to its end, and leaves none of its descendants behind."""

import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO

from iel.transport.waiting import wait_until

TAIL_BYTES = 2000
CHECK_MILLISECONDS = 30
TERMINATE_SECONDS = 1.0

# Reads the process group of each child, then an empty line. If the worker dies first, ends that group.
GUARD = """trap '' INT TERM HUP
while read -r line; do group=$line; done
[ -z "$group" ] || { kill -s TERM -- "-$group" && sleep 1 && kill -s KILL -- "-$group"; }"""


class Processes:
    def __init__(self) -> None:
        self._guard: subprocess.Popen[bytes] | None = None

    def run(
        self,
        words: Sequence[str],
        env: Mapping[str, str] | None,
        stdin: IO[bytes] | None,
        stdout: IO[bytes] | None,
        check: Callable[[], object],
    ) -> tuple[int, str, str]:
        """The exit status, and the ends of stdout and stderr.

        `check` is called often, and may raise to end the child.
        Output comes through pipes: a child that opens /dev/stdout would otherwise empty the rank's log.
        """
        with subprocess.Popen(
            words,
            bufsize=0,
            env=env,
            stdin=stdin,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as child:
            self._tell_guard(str(child.pid))
            output = _Output(child)
            try:
                while output.open and child.poll() is None:
                    output.copy(CHECK_MILLISECONDS)
                    check()
                wait_until(lambda: child.poll() is not None, lambda: bool(check()))
            finally:
                _end_group(child)
                while output.open and output.copy(0):
                    pass
                self._tell_guard("")
        return child.returncode, output.tail(errors=False), output.tail(errors=True)

    def _tell_guard(self, line: str) -> None:
        if self._guard is None:
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", GUARD],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        assert self._guard.stdin is not None
        with suppress(BrokenPipeError):
            self._guard.stdin.write(f"{line}\n".encode())

    def close(self) -> None:
        if self._guard is not None:
            # A process that a task forked may hold the pipe open, so the guard cannot be left to see its end.
            with self._guard:
                self._guard.kill()


class _Output:
    def __init__(self, child: subprocess.Popen[bytes]) -> None:
        assert child.stderr is not None
        self._tails = {False: b"", True: b""}
        self._stderr = child.stderr.fileno()
        self.open = {pipe.fileno() for pipe in (child.stdout, child.stderr) if pipe is not None}
        self._poll = select.poll()
        for pipe in sorted(self.open):
            self._poll.register(pipe, select.POLLIN)

    def copy(self, milliseconds: int) -> bool:
        """Move what the child has written into the log. Returns whether there was any."""
        events = self._poll.poll(milliseconds)
        for pipe, _ in events:
            data = os.read(pipe, 2**16)
            if not data:
                self._poll.unregister(pipe)
                self.open.remove(pipe)
            errors = pipe == self._stderr
            self._tails[errors] = (self._tails[errors] + data)[-TAIL_BYTES:]
            while data:
                data = data[os.write(1, data) :]
        return bool(events)

    def tail(self, errors: bool) -> str:
        return self._tails[errors].decode(errors="replace").strip()


def _end_group(child: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGTERM)
            deadline = time.monotonic() + TERMINATE_SECONDS
            wait_until(lambda: child.poll() is not None or time.monotonic() > deadline)
        os.killpg(child.pid, signal.SIGKILL)
