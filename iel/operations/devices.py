"""Lists this host's OpenCL devices."""

from iel.devices.inventory import NO_PLATFORM, discover
from iel.workflow.device import Device, matches
from iel.workflow.errors import InputError


def choose_devices(wanted: str | None = None) -> list[Device]:
    """Those that `device: wanted` allows. Raises InputError if there is none."""
    devices = discover()
    if not devices:
        raise InputError(NO_PLATFORM)
    chosen = [device for device in devices if matches(device, wanted)]
    if not chosen:
        present = ", ".join(f"{device.name} ({device.type})" for device in devices)
        raise InputError(f'No device matches "{wanted}". Give a type or a part of a name: {present}.')
    return chosen
