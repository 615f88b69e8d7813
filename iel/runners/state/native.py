"""The state that the C and Fortran runtimes keep for a process, and that a program starts without."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import chain
from typing import Any

from iel.runners.failure import TaskError
from iel.runners.state.open_files import open_files
from iel.runners.state.settings import libc

# Fortran's standard units, each with its descriptor and a file on which it can be connected again.
STANDARD_UNITS = {5: (0, b"/dev/zero"), 6: (1, b"/dev/null"), 0: (2, b"/dev/full")}
UNITS_SEARCHED = 100_000
HAS_IOSTAT, HAS_FILE = 1 << 5, 1 << 8
DRAWS_SEARCHED = 4096
RANDOM_BYTES = 128
CPP_STREAMS = ("_ZSt4cout", "_ZSt4cerr", "_ZSt4clog")
CPP_FORMAT = ((16, 28), (232, 2))  # The offsets and sizes of those fields, which its ABI has fixed.
OPENMP = (("max_threads", "num_threads"), ("dynamic", "dynamic"), ("max_active_levels", "max_active_levels"))

_libm = ctypes.CDLL("libm.so.6" if os.uname().sysname == "Linux" else None)
_modes = ctypes.create_string_buffer(256)
_libm.fegetenv(_modes)


def reset_processor_modes() -> None:
    """Rounding, traps and flushing to zero, which merely loading a library built with -Ofast can set."""
    _libm.fesetenv(_modes)


class _Statement(ctypes.Structure):
    """The start of what libgfortran's `open` and `close` take, with room for the rest."""

    _fields_ = (
        ("flags", ctypes.c_int32),
        ("unit", ctypes.c_int32),
        ("source", ctypes.c_char_p),
        ("line", ctypes.c_int32),
        ("message_length", ctypes.c_size_t),
        ("message", ctypes.c_char_p),
        ("status", ctypes.POINTER(ctypes.c_int32)),
        ("record_length", ctypes.c_int64),
        ("file_length", ctypes.c_size_t),
        ("file", ctypes.c_char_p),
        ("rest", ctypes.c_char * 512),
    )


class FortranUnits:
    """Closes what a function left open, as the end of a program would."""

    def __init__(self, library: Any) -> None:
        self._library = library
        self._named: set[int] = set()  # The units that earlier tasks of the function opened on a named file.

    def _descriptor(self, unit: int) -> int:
        return int(self._library._gfortran_fnum_i4(ctypes.byref(ctypes.c_int32(unit))))

    def _execute(self, statement: str, unit: int, file: bytes = b"") -> None:
        fields = _Statement(HAS_IOSTAT | HAS_FILE * bool(file), unit, file=file, file_length=len(file))
        fields.status = ctypes.pointer(ctypes.c_int32())
        self._library[f"_gfortran_st_{statement}"](ctypes.byref(fields))

    def connect_standard(self) -> None:
        for unit, (wanted, placeholder) in STANDARD_UNITS.items():
            if self._descriptor(unit) < 0:
                self._execute("open", unit, placeholder)
            if (held := self._descriptor(unit)) not in (wanted, -1):
                os.dup2(wanted, held, inheritable=False)

    def close(self, before: dict[int, int]) -> None:
        """`before` has the files that were open when the task began."""
        self._library._gfortran_flush_i4(None)
        self._library._gfortran_random_seed_i4(None, None, None)
        files = {number for number, inode in open_files().items() if before.get(number) != inode}
        lost = []
        # `newunit` counts down from -10.
        for unit in chain(range(1000), range(-10, -1000, -1), range(1000, UNITS_SEARCHED)):
            if not files:
                break
            if (descriptor := self._descriptor(unit)) in files:
                files.remove(descriptor)
                if not _path_of(descriptor).endswith(f"/fort.{unit}"):
                    self._named.add(unit)
                elif unit in self._named:
                    lost.append(unit)
                self._execute("close", unit)
        if lost:
            raise TaskError(
                f"it wrote to unit {lost[0]}, which an earlier task opened and which was closed when that "
                'ended. Open the unit in every task, with position="append" to add to its file.'
            )


def _path_of(descriptor: int) -> str:
    with suppress(OSError):
        return os.readlink(f"/dev/fd/{descriptor}")
    return ""


class CRandom:
    """The streams of `rand` and `drand48` for one function. A program starts with the same ones every time.

    A function that may seed only once, behind a static flag, goes on with its stream in its next task. It
    would otherwise draw the same numbers in every task.
    """

    def __init__(self) -> None:
        self._random = ctypes.create_string_buffer(RANDOM_BYTES)
        self._rand48 = (ctypes.c_ushort * 3)()
        self._is_seeded = False

    @contextmanager
    def in_use(self, may_seed_once: bool) -> Iterator[None]:
        unseeded = _unseeded_draws() if may_seed_once else None
        if self._is_seeded:
            outer = _setstate(self._random)
        else:
            outer = _initstate(1, self._random, RANDOM_BYTES)
            self._rand48[:] = [0, 0, 0]
        libc.seed48(self._rand48)
        try:
            yield
        finally:
            self._rand48[:] = _seed48(self._rand48)[:3]
            _setstate(outer)
            if unseeded is not None:  # A copy is drawn from, so that the stream loses no number.
                _setstate(copy := ctypes.create_string_buffer(self._random.raw))
                self._is_seeded = libc.random() not in unseeded[0] or libc.lrand48() not in unseeded[1]
                _setstate(outer)
                del copy


@cache
def _unseeded_draws() -> tuple[set[int], set[int]]:
    with CRandom().in_use(may_seed_once=False):
        draws = range(DRAWS_SEARCHED)
        return {libc.random() for _ in draws}, {libc.lrand48() for _ in draws}


@contextmanager
def formats_restored(library: Any) -> Iterator[None]:
    """The precision, width, flags, state and fill of the streams of GNU's C++ library."""
    is_known = ctypes.sizeof(ctypes.c_void_p) == 8 and hasattr(library, "_ZNSt8ios_base4InitC1Ev")
    streams = [library[name] for name in CPP_STREAMS] if is_known else []
    starts = (ctypes.cast(stream, ctypes.c_void_p).value or 0 for stream in streams)
    places = [(start + offset, size) for start in starts for offset, size in CPP_FORMAT]
    saved = [ctypes.string_at(*place) for place in places]
    try:
        yield
    finally:
        for (address, size), data in zip(places, saved, strict=True):
            ctypes.memmove(address, data, size)


@contextmanager
def openmp_restored(library: Any) -> Iterator[None]:
    with ExitStack() as undo:
        for getter, setter in OPENMP if hasattr(library, "omp_get_max_threads") else ():
            undo.callback(library[f"omp_set_{setter}"], library[f"omp_get_{getter}"]())
        yield


def reset_c_arguments() -> None:
    """Where `getopt` has got to."""
    ctypes.c_int.in_dll(libc, "optind").value = 1


_pointer = ctypes.c_void_p
_initstate: Any = ctypes.CFUNCTYPE(_pointer, ctypes.c_uint, _pointer, ctypes.c_size_t)(("initstate", libc))
_setstate: Any = ctypes.CFUNCTYPE(_pointer, _pointer)(("setstate", libc))
_seed48: Any = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_ushort), _pointer)(("seed48", libc))
