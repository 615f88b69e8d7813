"""Compiles the planner's inner loops.

Numba's cache notices a change only in a function's own file. After editing a compiled function that
another file calls, delete `iel/solvers/__pycache__`.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Callers own all memory, so reference counting is off: it would touch every array of a tuple on every
# call. The other options skip steps of the compiler that these loops do not need.
_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "no_rewrites": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
}
_INNER_OPTIONS: dict[str, Any] = {"no_cpython_wrapper": True, "forceinline": True}


def compiled(function: Function) -> Function:
    """For functions that Python calls. They cannot allocate arrays."""
    try:
        # Numba keeps the code beside the source, or in the user's cache folder if that is read-only.
        return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:
        # Neither can be written, so each process compiles anew.
        return cast(Function, numba.njit(nogil=True, **_OPTIONS)(function))


def inner(function: Function) -> Function:
    """For functions that only compiled code calls. They are cached as part of their callers."""
    return cast(Function, numba.njit(**_OPTIONS, **_INNER_OPTIONS)(function))
