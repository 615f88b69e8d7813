"""IEL runs a whole workflow inside one `mpiexec`. Importing it starts no MPI."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from iel.api.task import comm, results, task
    from iel.api.tuples import checkpoint, close, tget, tput
    from iel.api.tuples import tget as IEL_tget
    from iel.api.tuples import tput as IEL_tput
    from iel.operations.drive import Executive

__all__ = [
    "Executive",
    "IEL_tget",
    "IEL_tput",
    "checkpoint",
    "close",
    "comm",
    "results",
    "task",
    "tget",
    "tput",
]

# Loaded on first use, so that a command pays only for what it needs.
_HOMES = {
    "comm": "iel.api.task",
    "results": "iel.api.task",
    "task": "iel.api.task",
    "checkpoint": "iel.api.tuples",
    "close": "iel.api.tuples",
    "tget": "iel.api.tuples",
    "tput": "iel.api.tuples",
    "Executive": "iel.operations.drive",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'iel' has no attribute {name!r}")
    plain = name.removeprefix("IEL_")
    globals()[name] = value = getattr(import_module(_HOMES[plain]), plain)
    return value


def __dir__() -> list[str]:
    return __all__
