"""Checks a launch's arguments against the kernel's signature, and gives them the kernel's types."""

import math
import operator
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from iel.devices.errors import KernelError
from iel.devices.syntax import Parameter
from iel.workflow.errors import suggest

Array = NDArray[Any]


class Buffer(Struct, frozen=True):
    """An input (`data`), an output (`read_back`), both (in place) or neither (scratch).

    Without `data` it starts zeroed, and `shape` counts elements of the parameter's type; it is the
    global size by default. A vector type adds a last axis for its lanes. `data` is never changed.
    """

    data: Array | None = None
    shape: tuple[int, ...] | None = None
    read_back: bool = False


class Local(Struct, frozen=True):
    """Local memory for each work-group, in elements of the parameter's type."""

    count: int


Argument = Buffer | Local | float | Sequence[Any] | Array | np.generic


class Memory(Struct, frozen=True):
    """A buffer as the device will hold it."""

    data: Array | None
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    read_back: bool = False
    padded: bool = False  # Vectors of three have a fourth lane, which the caller does not see.
    returned_shape: tuple[int, ...] | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def unpack(self, stored: Array) -> Array:
        array = np.ascontiguousarray(stored[..., :3]) if self.padded else stored
        return array if self.returned_shape is None else array.reshape(self.returned_shape)


class LocalBytes(Struct, frozen=True):
    nbytes: int


Bound = Memory | LocalBytes | bytes


class _MismatchError(Exception):
    """What is wrong with one argument."""


def bind(
    kernel: str,
    signature: Sequence[Parameter],
    arguments: Mapping[str, Argument],
    global_size: tuple[int, ...],
) -> dict[str, Bound]:
    """The arguments in the signature's order. Raises one KernelError that lists every mismatch."""
    names = [parameter.name for parameter in signature]
    unused = [name for name in names if name not in arguments]
    problems = [
        f'kernel "{kernel}" has no parameter "{name}". {suggest(str(name), unused or names)}'
        for name in arguments
        if name not in names
    ]
    bound = {}
    for parameter in signature:
        try:
            if not parameter.supported:
                raise _MismatchError("only numbers, vectors, structs and buffers of them can be passed.")
            if parameter.name not in arguments:
                raise _MismatchError(f"no argument was given. {_remedy(parameter)}")
            bound[parameter.name] = _bind(parameter, arguments[parameter.name], global_size)
        except _MismatchError as error:
            problems.append(f'kernel "{kernel}", parameter `{parameter.declaration}`: {error}')
    if problems:
        raise KernelError("\n".join(problems))
    return bound


def whole_numbers(sizes: object, least: int) -> tuple[int, ...] | None:
    """A size or a shape as a tuple, or None if it is not one."""
    items: Sequence[Any] = sizes if isinstance(sizes, list | tuple) else [sizes]
    try:
        numbers = tuple(map(operator.index, items))
    except TypeError:
        return None
    return numbers if all(least <= number < 2**63 for number in numbers) else None


def element_bytes(parameter: Parameter) -> int:
    return _dtype(parameter).itemsize * _stored_lanes(parameter)


def _dtype(parameter: Parameter) -> np.dtype[Any]:
    return np.dtype("uint8" if parameter.dtype == "void" else parameter.dtype)


def _stored_lanes(parameter: Parameter) -> int:
    return 4 if parameter.width == 3 else parameter.width


def _remedy(parameter: Parameter) -> str:
    if parameter.space == "local":
        return "Give its length, as {local: COUNT}."
    if parameter.space != "private":
        return "Give an array, as {get: TAG}" + (" or a list." if parameter.const else ", or use {put: TAG}.")
    return "Give a number." if parameter.width == 1 else f"Give a list of {parameter.width} numbers."


def _bind(parameter: Parameter, argument: Argument, global_size: tuple[int, ...]) -> Bound:
    if isinstance(argument, Local) != (parameter.space == "local"):
        what = "is not" if isinstance(argument, Local) else "is"
        raise _MismatchError(f"it {what} in local memory. {_remedy(parameter)}")
    if isinstance(argument, Local):
        count = whole_numbers(argument.count, 1)
        if count is None:
            raise _MismatchError(f"its length must be a whole number from 1, not {argument.count!r}.")
        return LocalBytes(math.prod(count) * element_bytes(parameter))
    if parameter.space == "private":
        return _scalar(parameter, argument)
    if not isinstance(argument, Buffer):
        if not isinstance(argument, list | tuple | np.ndarray):
            raise _MismatchError(f"it is a buffer, but got {reprlib.repr(argument)}. {_remedy(parameter)}")
        return _input(parameter, argument, None, read_back=False)
    if argument.read_back and parameter.const:
        raise _MismatchError("the kernel cannot write to it, so it is no output. Use `get` or `read` alone.")
    shape = None if argument.shape is None else whole_numbers(argument.shape, 0)
    if shape is None and argument.shape is not None:
        raise _MismatchError(f"its shape must be whole numbers from 0, not {argument.shape!r}.")
    if argument.data is not None:
        return _input(parameter, argument.data, shape, argument.read_back)
    lanes = (_stored_lanes(parameter),) if parameter.width > 1 else ()
    shape = (global_size if shape is None else shape) + lanes
    return Memory(None, _dtype(parameter), shape, argument.read_back, padded=parameter.width == 3)


def _scalar(parameter: Parameter, argument: object) -> bytes:
    if isinstance(argument, Buffer):
        if argument.read_back or argument.data is None:
            raise _MismatchError(f"it is passed by value, so it is no output. {_remedy(parameter)}")
        argument = argument.data
    array = _convert(parameter, argument).ravel()
    if array.size not in (1, parameter.width):
        raise _MismatchError(f"it got {array.size:,} values. {_remedy(parameter)}")
    stored = np.zeros(_stored_lanes(parameter), array.dtype)
    stored[: parameter.width] = array
    return stored.tobytes()


def _input(parameter: Parameter, data: object, shape: tuple[int, ...] | None, read_back: bool) -> Memory:
    array = _convert(parameter, data)
    is_complex = array.dtype.kind == "c"
    values = array.size * (2 if is_complex else 1)
    padded = parameter.width == 3 and array.shape[-1:] == (3,)
    if not padded and values % _stored_lanes(parameter):
        raise _MismatchError(
            f"an array of shape {array.shape} is not made of whole vectors. "
            f"Give it a last axis of {parameter.width}."
        )
    if shape is not None and math.prod(shape) != array.size:
        if math.prod(shape) * parameter.width != array.size:
            raise _MismatchError(f"the shape {shape} does not fit its input, of shape {array.shape}.")
        shape = (*shape, parameter.width)
    if padded:
        array = np.concatenate([array, np.zeros_like(array[..., :1])], axis=-1)
    return Memory(np.ascontiguousarray(array), array.dtype, array.shape, read_back, padded, shape)


def _convert(parameter: Parameter, value: object) -> Array:
    """The value with the parameter's dtype, if that loses no more than the precision of floats."""
    wanted = _dtype(parameter)
    if isinstance(value, bytes | bytearray) and (wanted.itemsize == 1 or wanted.kind == "V"):
        if len(value) % wanted.itemsize:
            raise _MismatchError(f"{len(value):,} bytes are not whole structs of {wanted.itemsize} bytes.")
        return np.frombuffer(value, wanted)
    try:
        array = np.asarray(value)
    except ValueError:
        raise _MismatchError("the rows of its list differ in length. Make them equal.") from None
    if parameter.dtype == "void" and not array.dtype.hasobject:
        return array
    if wanted.kind == "V":
        if array.dtype.kind != "V" or array.dtype.hasobject or array.dtype.itemsize != wanted.itemsize:
            raise _MismatchError(
                f"the struct has {wanted.itemsize} bytes, but got {array.dtype}. "
                "Give a structured NumPy array with the same layout (align=True)."
            )
        return array
    if array.dtype.kind == "c" and parameter.width == 2 and wanted.name in ("float32", "float64"):
        if parameter.space == "private":
            return _convert(parameter, np.stack([array.real, array.imag], axis=-1))
        wanted = np.dtype(f"c{2 * wanted.itemsize}")
    elif array.dtype.kind not in "biuf":
        got = f"an array of {array.dtype}" if isinstance(value, np.ndarray) else reprlib.repr(value)
        raise _MismatchError(f"{got} cannot be converted to {wanted}. {_remedy(parameter)}")
    if array.dtype == wanted:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(wanted)
        if wanted.kind in "fc":
            lost = np.isfinite(array) & ~np.isfinite(converted)
        else:
            lost = (converted != array) | (
                array >= np.iinfo(wanted).max + 1 if array.dtype.kind == "f" else False
            )
    if lost.any():
        raise _MismatchError(
            f"{array[lost].flat[0]} does not fit in {wanted}. Convert the data, or change the type."
        )
    return converted
