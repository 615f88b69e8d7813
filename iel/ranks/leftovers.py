"""Keeps the threads and exit handlers that calls have left from holding up the interpreter's exit.

Python joins every thread that is no daemon, and then runs every `atexit` handler, however long they take.
An alarm breaks into a wait that lasts, as Ctrl-C would, and the exit goes on from the next step. A handler
that uses the processor may be saving results, so it is left to finish.
"""

import atexit
import ctypes
import gc
import io
import os
import signal
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

THREAD_SECONDS = 1.0
HANDLER_SECONDS = 5.0  # Without work. After each handler that is cut short, the rest get a quarter as long.
LOOK_SECONDS = 0.5
BUSY_SHARE = 0.02  # Of a core. Waking now and then to look around is less.
LEAST_SECONDS = 0.02
FILE_SECONDS = 2.0


class _Overdue(BaseException):
    """Raised into a wait that holds up the exit."""


class Leftovers:
    """What was started or registered during one run. A driver's own threads and handlers take their time."""

    def __init__(self, on_work: Callable[[], None]) -> None:
        """A thread calls `on_work` again and again while handlers are at work."""
        self.has_cut = False
        self._on_work = on_work
        self._last_work = 0.0
        self._handling, self._handled = threading.Event(), threading.Event()
        self._owner = os.getpid()
        self._threads: set[threading.Thread] = set()
        self._patience: float | None = None  # Set while the handlers run.
        self._report = sys.unraisablehook

    @contextmanager
    def gathering(self) -> Iterator[None]:
        before = set(threading.enumerate())
        atexit.register(self._after_handlers)  # Handlers run in the reverse order.
        try:
            yield
        finally:
            atexit.register(self._before_handlers)
            # Python 3.12 would start no thread once it exits.
            threading.Thread(target=self._watch_handlers, name="iel-handlers", daemon=True).start()
            self._threads = {thread for thread in threading.enumerate() if not thread.daemon} - before
            if self._threads:  # Pools join their threads in hooks of this kind, and later hooks run first.
                threading._register_atexit(self._set_alarm, THREAD_SECONDS)  # type: ignore[attr-defined]

    def _before_handlers(self) -> None:
        self._patience = HANDLER_SECONDS
        self._set_alarm(HANDLER_SECONDS)
        self._handling.set()

    def _watch_handlers(self) -> None:
        self._handling.wait()
        if self._handled.wait(LOOK_SECONDS):
            return
        spent = _processor_seconds()
        while not self._handled.wait(LOOK_SECONDS):
            before, spent = spent, _processor_seconds()
            if spent - before > BUSY_SHARE * LOOK_SECONDS:
                self._last_work = time.monotonic()
                self._on_work()

    def _after_handlers(self) -> None:
        self._handled.set()
        if self._can_signal():
            signal.setitimer(signal.ITIMER_REAL, 0)
        if self.has_cut:  # A thread that still runs keeps its module's files from being freed.
            write_open_files(close=False)

    def _can_signal(self) -> bool:
        return os.getpid() == self._owner and threading.current_thread() is threading.main_thread()

    def _set_alarm(self, seconds: float) -> None:
        if self._can_signal():
            signal.signal(signal.SIGALRM, self._on_alarm)
            signal.setitimer(signal.ITIMER_REAL, seconds)

    def _on_alarm(self, number: int, frame: FrameType | None) -> None:
        if self._patience is None:
            signal.setitimer(signal.ITIMER_REAL, THREAD_SECONDS)
            alive = {thread for thread in threading.enumerate() if not thread.daemon and thread.is_alive()}
            if not alive & self._threads or alive - self._threads - {threading.main_thread()}:
                return
            what = f"threads that calls left running ({min(thread.name for thread in alive & self._threads)})"
        elif (left := self._last_work + max(self._patience, 2 * LOOK_SECONDS) - time.monotonic()) > 0:
            signal.setitimer(signal.ITIMER_REAL, left)
            return
        else:
            self._patience = max(self._patience / 4, LEAST_SECONDS)
            signal.setitimer(signal.ITIMER_REAL, self._patience)
            if frame is not None and frame.f_globals is globals():
                return
            place = f", at {frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
            what = f"an atexit handler that blocks{place}"
        if sys.unraisablehook != self._report_others:
            self._report, sys.unraisablehook = sys.unraisablehook, self._report_others
        self.has_cut = True
        with suppress(OSError):
            os.write(2, f"warning: a rank exits without waiting for {what}.\n".encode(errors="replace"))
        raise _Overdue

    def _report_others(self, unraisable: Any) -> None:
        if unraisable.exc_type is not _Overdue:
            self._report(unraisable)


def _processor_seconds() -> float:
    """Of this process and all below it, less those of the thread that asks."""
    import psutil

    total = sum(os.times()[2:4])
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:4])
    return total + time.process_time() - time.thread_time()


def exit_now() -> None:
    """Do what the interpreter would do at its exit, for a process that is about to be killed."""
    write_open_files(close=False)
    atexit._run_exitfuncs()
    write_open_files(close=True)


def write_open_files(close: bool) -> None:
    """Flush or close the regular files that are open for writing. Only closing ends a compressed one."""
    gc.unfreeze()
    base = io.IOBase.__base__ or io.IOBase  # Asking the abstract class about every object is slow.
    files = [each for each in gc.get_objects() if issubclass(type(each), base)]
    writer = threading.Thread(target=_write, args=(files, close), name="iel-files", daemon=True)
    try:
        writer.start()  # A stuck thread may hold a file's lock.
    except RuntimeError:  # Python 3.12 starts no thread while it exits.
        _write(files, close)
    else:
        writer.join(FILE_SECONDS)


def _write(files: list[Any], close: bool) -> None:
    ctypes.CDLL(None).fflush(None)
    for file in sorted(files, key=_depth):
        with suppress(Exception):
            if file.writable() and (file.fileno() <= 2 or stat.S_ISREG(os.fstat(file.fileno()).st_mode)):
                file.close() if close and file.fileno() > 2 else file.flush()


def _depth(file: Any) -> int:
    """A file comes before those that it writes through: text, then compression, then the plain file."""
    if isinstance(file, io.FileIO):
        return 4
    if isinstance(file, io.BufferedWriter | io.BufferedRandom):
        return 3 if isinstance(file.raw, io.FileIO) else 2
    return 0 if isinstance(file, io.TextIOBase) else 1
