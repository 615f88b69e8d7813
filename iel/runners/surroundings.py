"""The worker's process as each task finds it: output, directory, environment, threads and cores."""

import ctypes
import faulthandler
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from iel.transport.launchers import without_job

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
LINE_BUFFERED = 1

_libc = ctypes.CDLL(None)


class Surroundings:
    def __init__(self, log: Path, folder: Path) -> None:
        self._undo = ExitStack()
        self._folder = os.open(folder, os.O_RDONLY)  # Going back by descriptor spares a shared file system.
        self._undo.callback(os.close, self._folder)
        self._undo.callback(_set_environment, dict(os.environ))
        self._undo.callback(os.chdir, os.getcwd())
        self._undo.callback(sys.path.__setitem__, slice(None), list(sys.path))
        self._redirect(log)
        # A program that a call starts must not take itself for a rank of this job.
        _set_environment(without_job(os.environ) | dict.fromkeys(THREAD_VARIABLES, "1"))
        if "numpy" in sys.modules:  # A driver loaded its libraries before those variables were set.
            from threadpoolctl import threadpool_limits

            self._undo.enter_context(threadpool_limits(1))
        self._environment = dict(os.environ)
        # The mapping's own dict of bytes: comparing it takes a microsecond, and decoding it takes fifty.
        self._raw_environment: dict[bytes, bytes] = vars(os.environ)["_data"]
        self._clean_environment = dict(self._raw_environment)
        self.log_size = 0
        self.reset()

    def _redirect(self, log: Path) -> None:
        self._flush(sys.stdout, sys.stderr)
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._undo.callback(os.close, self._log)
        os.lseek(self._log, 0, os.SEEK_END)
        with open(os.devnull) as nothing:
            for number, target in enumerate((nothing.fileno(), self._log, self._log)):
                saved = os.dup(number)
                self._undo.callback(os.close, saved)
                self._undo.callback(os.dup2, saved, number)
                os.dup2(target, number)
        self._undo.callback(vars(sys).update, stdout=sys.stdout, stderr=sys.stderr)
        self._open_streams()
        line_buffer_c_output()
        if not faulthandler.is_enabled():
            faulthandler.enable(self._log, all_threads=False)
            self._undo.callback(faulthandler.disable)

    def _open_streams(self) -> None:
        os.dup2(self._log, 1)
        os.dup2(self._log, 2)
        sys.stdout, sys.stderr = self._streams = [
            open(number, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
            for number in (1, 2)
        ]

    @staticmethod
    def _flush(stdout: TextIO, stderr: TextIO) -> None:
        stdout.flush()
        stderr.flush()
        _libc.fflush(None)

    def reset(self) -> None:
        """Undo what a task did to the process, and note how far the log has come."""
        stdout, stderr = self._streams
        try:
            self._flush(stdout, stderr)
            is_intact = sys.stdout is stdout and sys.stderr is stderr
        except (OSError, ValueError):  # The task closed them, or the disk is full.
            is_intact = False
        if not is_intact:
            with suppress(Exception):
                self._flush(sys.stdout, sys.stderr)
            self._open_streams()
        os.dup2(self._log, 1)
        os.dup2(self._log, 2)
        self.log_size = os.lseek(self._log, 0, os.SEEK_CUR)
        os.fchdir(self._folder)
        if self._raw_environment != self._clean_environment:
            _set_environment(self._environment)

    def write(self, text: str) -> None:
        with suppress(OSError):
            os.write(self._log, text.encode())
        self.log_size = os.lseek(self._log, 0, os.SEEK_CUR)

    def close(self) -> None:
        self._undo.close()


@contextmanager
def widened(threads: int, cores: list[int] | None, in_process: bool) -> Iterator[None]:
    """Give the task, and any child, the threads and cores of all the workers that it booked."""
    with ExitStack() as undo:
        if cores and hasattr(os, "sched_setaffinity"):
            undo.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, cores)
        if threads > 1:
            os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
        if threads > 1 and in_process:
            from threadpoolctl import threadpool_limits

            threadpool_limits(threads)
            undo.callback(threadpool_limits, 1)  # It also reaches libraries that the task loads.
        yield


def line_buffer_c_output() -> None:
    """What C code printed must be in the log already if the process then crashes."""
    with suppress(ValueError):
        _libc.setvbuf(ctypes.c_void_p.in_dll(_libc, "stdout"), None, LINE_BUFFERED, 0)


def _set_environment(wanted: Mapping[str, str]) -> None:
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in wanted.items() if os.environ.get(name) != value})
