"""Turns HAIER's job graph into a task graph, with this host's devices and their learned costs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from iel.cost.library import Library, Query
from iel.devices.workload import describe
from iel.formats.jobgraph import Job, JobGraph
from iel.operations.devices import choose_devices
from iel.operations.profile import Settings, profile
from iel.plan import graph
from iel.workflow.device import Device
from iel.workflow.errors import InputError

BYTES_PER_ITEM = 4  # In each buffer: one float.


def price_jobs(jobs: JobGraph, note: Callable[[str], None]) -> graph.TaskGraph:
    """Calibrates the devices first if one has never been measured. Raises InputError."""
    devices = choose_devices()
    library = _calibrated(devices, note)
    with TemporaryDirectory() as folder:
        launches = [_launch(job, Path(folder, f"{number}.cl"), note) for number, job in enumerate(jobs.jobs)]
    queries = [Query(subject, device.model, features) for subject, features in launches for device in devices]
    predictions = iter(library.predict(queries, guess=True))

    tasks, unmetered = [], False
    for job in jobs.jobs:
        seconds, watts = {}, {}
        for device in devices:
            prediction = next(predictions)
            if prediction is None:
                raise InputError(f'the device "{device.name}" has no measurements. Run `iel profile`.')
            seconds[device.id] = prediction.seconds
            watts[device.id] = prediction.watts or device.watts
            unmetered |= prediction.watts is None
        tasks.append(graph.Task(job.id, seconds, watts))
    if unmetered:
        note("Joules are estimates from the type of each device that has no measurements of power.")
    hardware = tuple(graph.Device(device.id, idle_watts=device.idle_watts) for device in devices)
    return graph.TaskGraph(hardware, tuple(tasks), jobs.edges())


def _calibrated(devices: Sequence[Device], note: Callable[[str], None]) -> Library:
    library = Library()
    if {device.model for device in devices} <= {row.device for row in library.measurements()}:
        return library
    note("Calibrating the devices briefly, as one has no measurements. `iel profile` does it more fully.")
    profile(Settings(quick=True))
    return Library()


def _launch(job: Job, path: Path, note: Callable[[str], None]) -> tuple[str, dict[str, float]]:
    name, buffers = job.kernel() or ("", 0)
    path.write_text(job.source, encoding="utf-8")
    try:
        subject, features = describe(
            path, name, None, {}, (job.items,), None, BYTES_PER_ITEM * buffers * job.items
        )
    except InputError as error:
        raise InputError(
            *(f'the source of task "{job.id}" {item.message}' for item in error.problems)
        ) from None
    if "comp" not in features:
        note(f'The kernel of task "{job.id}" does not parse, so its cost is predicted from its size alone.')
    return subject, features
