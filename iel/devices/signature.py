"""The parameters of kernels, read without OpenCL or NumPy, as on a login node."""

from collections.abc import Collection
from pathlib import Path

from iel.devices.clang import parse_signatures
from iel.devices.errors import UnparsedError
from iel.devices.source import Defines, load_source
from iel.devices.syntax import Parameter
from iel.workflow.errors import InputError, Problem, suggest

__all__ = ["Parameter", "UnparsedError", "missing_kernel", "read_signature", "read_signatures"]


def read_signatures(path: Path, defines: Defines | None = None) -> dict[str, tuple[Parameter, ...]]:
    """Every kernel in the file, in order.

    Raises InputError if the file cannot be read, and UnparsedError if libclang cannot parse its
    declarations. Mistakes inside a function's body go unnoticed until it is built.
    """
    kernels = parse_signatures(load_source(path, defines))
    if isinstance(kernels, str):
        raise UnparsedError(kernels)
    return dict(kernels)


def read_signature(path: Path, name: str, defines: Defines | None = None) -> tuple[Parameter, ...]:
    """Raises as `read_signatures` does, and InputError if there is no such kernel."""
    kernels = read_signatures(path, defines)
    if name not in kernels:
        raise InputError(missing_kernel(path, name, kernels))
    return kernels[name]


def missing_kernel(path: Path | str, name: str, kernels: Collection[str]) -> Problem:
    remedy = suggest(name, kernels) if kernels else "It has no function marked __kernel."
    return Problem(f'there is no kernel "{name}". {remedy}', str(path))
