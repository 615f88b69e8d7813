"""Contexts, queues and built kernels, kept for the life of the process."""

import re
import warnings
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from iel.devices import vendors
from iel.devices.binaries import Binary, read_binary
from iel.devices.clang import parse_signatures
from iel.devices.driver import cl
from iel.devices.errors import DeviceError, KernelError
from iel.devices.inventory import NO_PLATFORM, handles
from iel.devices.signature import missing_kernel
from iel.devices.source import Source
from iel.devices.syntax import C_NAMES, Parameter, Space
from iel.workflow.device import Device
from iel.workflow.errors import suggest

_DTYPES = {c_name: dtype for dtype, c_name in C_NAMES.items()}
_SPACES: dict[int, Space] = {
    cl.kernel_arg_address_qualifier.GLOBAL: "global",
    cl.kernel_arg_address_qualifier.CONSTANT: "constant",
    cl.kernel_arg_address_qualifier.LOCAL: "local",
}


class Session(Struct, frozen=True, eq=False):
    device: Device
    handle: cl.Device
    context: cl.Context
    queue: cl.CommandQueue


class Built(Struct, frozen=True):
    kernel: cl.Kernel
    signature: tuple[Parameter, ...]
    largest_group: int
    required_group: tuple[int, ...] | None
    own_local_bytes: int
    launched: set[object]  # The sizes that it has run with.


_sessions: dict[str, Session] = {}


def open_session(device_id: str) -> Session:
    if device_id not in _sessions:
        if device_id not in handles():
            remedy = suggest(device_id, handles()) if handles() else NO_PLATFORM
            raise DeviceError(f'There is no device "{device_id}" on this host. {remedy}')
        device, handle = handles()[device_id]
        context = cl.Context([handle])
        queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        _sessions[device_id] = Session(device, handle, context, queue)
    return _sessions[device_id]


def close_session(device_id: str) -> None:
    """A context is of no use after a fault, so the next launch makes a new one."""
    _sessions.pop(device_id, None)
    build_kernel.cache_clear()
    build_program.cache_clear()


def kernel_names(program: cl.Program) -> list[str]:
    return [name for name in str(program.get_info(cl.program_info.KERNEL_NAMES)).split(";") if name]


@lru_cache(maxsize=64)
def build_program(session: Session, source: Source, binary: Binary | None) -> cl.Program:
    if binary is not None:
        return _load(session, binary.path, source)
    if not session.handle.compiler_available:
        raise KernelError(f"{source.path}: {session.device.id} has no compiler. Give a prebuilt `binary`.")
    if remedy := vendors.missing_tool(session.device.platform, session.device.type):
        raise DeviceError(f"{session.device.id}: {remedy}")
    # Made this way, the program skips PyOpenCL's cache and can still give its log after a failure.
    program = cl._cl._Program(session.context, source.text)
    try:
        return _build(cl.Program(program), ["-cl-kernel-arg-info"])
    except cl.Error as error:
        if error.code != cl.status_code.BUILD_PROGRAM_FAILURE:
            raise
        log = vendors.clean_log(str(program.get_build_info(session.handle, cl.program_build_info.LOG)))
        if remedy := vendors.compiler_fault(log):
            raise DeviceError(f"{session.device.id}: {remedy}") from None
        raise KernelError(f"{source.path} does not build on {session.device.id}:\n{log}") from None


def build_fault(device_id: str) -> str | None:
    """Why the device's compiler cannot build even an empty kernel. One with no compiler takes binaries."""
    try:
        session = open_session(device_id)
        if session.handle.compiler_available:
            build_program(session, Source("An empty kernel", "__kernel void empty() {}", ""), None)
    except (DeviceError, KernelError, cl.Error) as error:
        return str(error)
    return None


def _build(program: cl.Program, options: list[str]) -> cl.Program:
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        program.build(options)
    return program


def _load(session: Session, path: Path, source: Source) -> cl.Program:
    content = read_binary(path, source)
    try:
        return _build(cl.Program(session.context, [session.handle], [content]), [])
    except cl.Error as error:
        codes = cl.status_code
        if error.code not in (codes.INVALID_BINARY, codes.INVALID_VALUE, codes.BUILD_PROGRAM_FAILURE):
            raise
    raise KernelError(
        f"{path}: is not a binary for {session.device.id}. Write one with `iel profile --save-binary`, "
        "or set `device` to the one that it was built for."
    )


@lru_cache(maxsize=256)
def build_kernel(session: Session, source: Source, binary: Binary | None, name: str) -> Built:
    program = build_program(session, source, binary)
    names = kernel_names(program)
    if name not in names:
        raise KernelError(str(missing_kernel(binary.path if binary else source.path, name, names)))
    kernel = cl.Kernel(program, name)
    info = cl.kernel_work_group_info
    required = tuple(kernel.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, session.handle))
    return Built(
        kernel,
        _signature(session, source, binary, name, kernel),
        kernel.get_work_group_info(info.WORK_GROUP_SIZE, session.handle),
        required if any(required) else None,
        kernel.get_work_group_info(info.LOCAL_MEM_SIZE, session.handle),
        set(),
    )


def _signature(
    session: Session, source: Source, binary: Binary | None, name: str, kernel: cl.Kernel
) -> tuple[Parameter, ...]:
    """The driver knows what it built, but does not resolve typedefs, and may know nothing of a binary."""
    reported = _reported_signature(kernel)
    if reported is not None and binary is None and all(parameter.supported for parameter in reported):
        return reported
    kernels = parse_signatures(source, session.handle.extensions)
    parsed = None if isinstance(kernels, str) else kernels.get(name)
    if parsed is None:
        if reported is not None and all(parameter.supported for parameter in reported):
            return reported
        reason = kernels if isinstance(kernels, str) else "It is not in the source."
        raise KernelError(
            f'{source.path}: the parameter types of "{name}" cannot be read. '
            f"Declare them with OpenCL's own type names.\n{reason}"
        )
    if len(parsed) != kernel.num_args or not all(map(_agree, reported or (), parsed)):
        if binary is not None:
            raise KernelError(
                f'{binary.path}: "{name}" has other parameters in {source.path}. Build it again.'
            )
        raise KernelError(
            f'{source.path}: the parameters of "{name}" depend on macros that the driver sets. '
            "Choose them with `defines` instead."
        )
    return parsed


def _agree(reported: Parameter, parsed: Parameter) -> bool:
    same_type = (reported.dtype, reported.width) == (parsed.dtype, parsed.width)
    return same_type or not reported.supported


def _reported_signature(kernel: cl.Kernel) -> tuple[Parameter, ...] | None:
    info = cl.kernel_arg_info
    ask: Callable[[int, cl.kernel_arg_info], Any] = kernel.get_arg_info
    parameters = []
    for index in range(kernel.num_args):
        try:
            name = ask(index, info.NAME)
            type_name = ask(index, info.TYPE_NAME).rstrip("* \0")
            space = _SPACES.get(ask(index, info.ADDRESS_QUALIFIER), "private")
            const = ask(index, info.TYPE_QUALIFIER) & cl.kernel_arg_type_qualifier.CONST
        except cl.Error:
            return None
        match = re.fullmatch(r"([a-z]+)(2|3|4|8|16)?", type_name)
        if match and match[1] in _DTYPES:
            dtype, width = _DTYPES[match[1]], int(match[2] or 1)
        else:
            dtype, width = f"typedef {type_name}", 1
        parameters.append(Parameter(name, space, dtype, width, bool(const) or space == "constant"))
    return tuple(parameters)
