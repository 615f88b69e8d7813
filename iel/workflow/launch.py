"""One kernel task's launch, with its placeholders filled. Workers run it, and the planner prices it."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from iel.workflow.records import BufferArgument, Kernel, LocalArgument
from iel.workflow.tasks import Scope
from iel.workflow.template import fill, fill_text

Shape = tuple[int, ...]


class Launch(Struct, frozen=True):
    source: Path
    name: str
    defines: dict[str, Any]
    scalars: dict[str, Any]
    global_size: Shape
    local_size: Shape | None
    outputs: dict[str, Shape]  # The shapes of buffers that are only put.


def locate(scope: Scope, kernel: Kernel) -> tuple[Path, str]:
    file, _, name = fill_text(kernel.target, scope).rpartition(":")
    return scope.workflow.folder / file, name


def resolve(scope: Scope, kernel: Kernel, inputs: Mapping[str, Shape | None]) -> Launch:
    """`inputs` has the shape of each array that the kernel gets. Raises ValueError if a size is no size."""
    shapes = {name: shape for name, shape in inputs.items() if shape is not None}
    outputs = {name: buffer for name, buffer in kernel.buffers.items() if buffer.source is None}
    wanted = {name: fill(buffer.shape, scope) for name, buffer in outputs.items() if buffer.shape is not None}
    for name, shape in wanted.items():
        shapes[name] = _sizes(f'the shape of "{name}"', shape, shapes)
    global_size = _sizes("global", fill(kernel.global_size, scope), shapes)
    local = fill(kernel.local_size, scope)
    scalars = {
        name: value
        for name, value in kernel.args.items()
        if not isinstance(value, BufferArgument | LocalArgument)
    }
    return Launch(
        *locate(scope, kernel),
        fill(kernel.defines, scope),
        fill(scalars, scope),
        global_size,
        None if local is None else _sizes("local", local, shapes),
        {name: shapes.get(name, global_size) for name in outputs},
    )


def _sizes(what: str, value: Any, shapes: Mapping[str, Shape]) -> Shape:
    if isinstance(value, str):
        if value not in shapes:
            raise ValueError(f'{what} names "{value}", which is not an array with a known shape')
        return shapes[value] or (1,)
    sizes = value if isinstance(value, list | tuple) else [value]
    if not all(type(size) in (int, float) and 0 <= size < math.inf and size == int(size) for size in sizes):
        raise ValueError(f"{what} must be whole numbers, not {value!r}")
    return tuple(map(int, sizes))
