"""Lists this host's OpenCL devices."""

import socket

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


def survey_hosts() -> list[Device] | None:
    """Collective. The first rank of each host looks; rank 0 gets every device, and the others None."""
    from iel.transport.start import start_mpi

    world = start_mpi()
    hosts = world.allgather(socket.gethostname())
    found = world.gather(discover() if hosts.index(hosts[world.rank]) == world.rank else [])
    return None if found is None else [device for devices in found for device in devices]
