"""Runs an OpenCL kernel on the device that the plan chose. Importing this file loads OpenCL."""

import numpy as np
from msgspec.structs import astuple

from iel.api.context import Context
from iel.api.tuples import get, put
from iel.devices import launch as opencl
from iel.journal.records import Timing
from iel.runners.failure import DeviceFault, TaskError
from iel.transport.messages import Fault
from iel.workflow.launch import resolve
from iel.workflow.records import Kernel, LocalArgument
from iel.workflow.tasks import shown_tag
from iel.workflow.template import fill, fill_text


def run_kernel(context: Context, kernel: Kernel, device: str) -> Timing:
    arrays = {}
    # The executive reserved the inputs in this order.
    for name, buffer in sorted(kernel.buffers.items(), key=lambda item: item[1].remove):
        if buffer.source is not None:
            tag = context.tag(buffer.source)
            arrays[name] = _as_array(get(context, tag, buffer.remove), name, tag)
    try:
        launch = resolve(context, kernel, {name: array.shape for name, array in arrays.items()})
    except ValueError as error:
        raise TaskError(str(error)) from None
    arguments = dict(launch.scalars)
    for name, argument in kernel.args.items():
        if isinstance(argument, LocalArgument):
            arguments[name] = opencl.Local(fill(argument.count, context))
    for name, buffer in kernel.buffers.items():
        arguments[name] = opencl.Buffer(arrays.get(name), launch.outputs.get(name), buffer.put is not None)
    try:
        launched = opencl.launch(
            device,
            launch.source,
            launch.name,
            defines=launch.defines,
            global_size=launch.global_size,
            local_size=launch.local_size,
            arguments=arguments,
            binary=context.workflow.folder / fill_text(kernel.binary, context) if kernel.binary else None,
        )
    except opencl.KernelError as error:
        raise TaskError(str(error)) from None
    except opencl.DeviceError as error:
        raise DeviceFault(Fault(device, str(error), not isinstance(error, opencl.DeviceLimitError))) from None
    for name, buffer in kernel.buffers.items():
        if buffer.put is not None:
            put(context, context.tag(buffer.put), launched.outputs[name])
    return Timing(*astuple(launched.timing))


def _as_array(value: object, name: str, tag: str) -> np.ndarray:
    if not isinstance(value, np.ndarray):
        raise TaskError(
            f'the argument "{name}" needs a NumPy array, '
            f'but "{shown_tag(tag)}" held {type(value).__qualname__}'
        )
    return value
