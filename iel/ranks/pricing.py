"""Turns the tasks ahead into a task graph, with what each is expected to cost on each device."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from iel.cost.library import Library, Prediction, Query
from iel.cost.steps import WORKERS, describe_step
from iel.devices.inventory import NO_PLATFORM
from iel.devices.source import source_digest
from iel.devices.workload import describe
from iel.plan import graph
from iel.plan.graph import JUNCTIONS
from iel.plan.outlook import Node, Outlook
from iel.schedule.durations import declared_seconds
from iel.workflow.device import Device, estimate_watts, matches
from iel.workflow.errors import InputError
from iel.workflow.launch import Launch, Shape, locate, resolve
from iel.workflow.records import Kernel
from iel.workflow.tasks import Key, Scope, task_id
from iel.workflow.template import fill, fill_count, fill_text

ELEMENT_BYTES = 4  # Assumed of an array that does not exist yet.
GUESS_SECONDS = 0.01  # For a task that has neither measurements nor an `estimate`.
GUESS_SPEED = {"gpu": 10.0, "fpga": 2.0}
HANDLING_SECONDS = 0.001  # What a kernel task takes beside its launch, with its arrays' travel.
HANDLING_BYTES_PER_SECOND = 1e9
QUICK_SECONDS = 1.0  # A kernel this quick is always worth trying on another device,
WORTH_TRYING = 4  # and so is one with this many tasks to come.

Inputs = Mapping[str, tuple[Shape | None, int]]  # The shape and bytes of each array that a kernel gets.


class Job(Struct):
    """A kernel task, as far as it is known."""

    key: Key
    subject: str
    features: dict[str, float]
    devices: list[Device]  # Those that may run it.
    outputs: dict[str, Shape]  # By tag.
    refusal: str | None = None
    raw: dict[str, Prediction | None] = {}  # From the library, by device.


class Priced(Struct):
    graph: graph.TaskGraph
    keys: dict[str, Key]  # Of the kernel tasks, by their id in the graph.
    jobs: dict[Key, Job]
    probes: set[Key]  # The tasks that are sent to a device in order to measure it.
    metered: bool


class Moment(Struct):
    """What a run under way adds to the workflow. Seconds are counted from now."""

    inputs: dict[Key, Inputs] = {}
    hosts: dict[Key, list[str]] = {}  # Where a coupled task's workers are.
    running: dict[Key, float] = {}  # The seconds that each is expected to go on for.
    busy: dict[str, float] = {}
    probing: set[tuple[str, str]] = set()  # The subject and model of each launch under way.
    slowdown: dict[str, float] = {}
    lost: dict[str, str] = {}  # Each device that has failed, and how.
    too_small: dict[Key, dict[str, str]] = {}


class Pricer:
    def __init__(
        self, outlook: Outlook, library: Library, devices: Sequence[Device], workers: Counter[str]
    ) -> None:
        """`workers` counts them on each host."""
        self._outlook = outlook
        self._library = library
        self.devices = {device.id: device for device in devices if workers[device.host]}
        self._workers = workers
        self._last_inputs: dict[
            str, Inputs
        ] = {}  # By module: the best guess for tasks whose inputs are to come.

    def job(self, key: Key, moment: Moment, shapes: Mapping[str, Shape]) -> Job:
        """`shapes` has those of arrays that earlier kernels will put, by tag."""
        scope = self._outlook.scope(key)
        module, kernel = scope.module, scope.module.kind
        assert isinstance(kernel, Kernel)
        if key in moment.inputs:
            inputs = self._last_inputs[module.name] = moment.inputs[key]
        else:
            inputs = dict(self._last_inputs.get(module.name, {}))
            for name, buffer in kernel.buffers.items():
                if buffer.source is not None and (shape := shapes.get(scope.tag(buffer.source))):
                    inputs[name] = (shape, math.prod(shape) * ELEMENT_BYTES)
        job = Job(key, module.name, {}, [], {})
        job.devices, job.refusal = self._allowed(scope, kernel, moment)
        try:
            self._describe(job, scope, kernel, inputs)
        except InputError as error:
            job.refusal = str(error)
        return job

    def _describe(self, job: Job, scope: Scope, kernel: Kernel, inputs: Inputs) -> None:
        shapes = {name: shape for name, (shape, _) in inputs.items()}
        try:
            launch: Launch = resolve(scope, kernel, shapes)
        except ValueError:  # Its size is not known yet. If it is wrong, the worker says so.
            source, name = locate(scope, kernel)
            job.subject = f"{name}@{source_digest(source, fill(kernel.defines, scope))}"
            return
        nbytes = sum(size for _, size in inputs.values()) + ELEMENT_BYTES * sum(
            map(math.prod, launch.outputs.values())
        )
        job.subject, job.features = describe(
            launch.source,
            launch.name,
            launch.defines,
            launch.scalars,
            launch.global_size,
            launch.local_size,
            nbytes,
        )
        for name, buffer in kernel.buffers.items():
            if buffer.put is not None and (shape := launch.outputs.get(name) or shapes.get(name)):
                job.outputs[scope.tag(buffer.put)] = shape

    def _allowed(self, scope: Scope, kernel: Kernel, moment: Moment) -> tuple[list[Device], str | None]:
        if not self.devices:
            return [], NO_PLATFORM
        wanted = None if kernel.device is None else fill_text(kernel.device, scope)
        named = [device for device in self.devices.values() if matches(device, wanted)]
        if not named:
            found = ", ".join(f"{device.id} ({device.type})" for device in self.devices.values())
            return (
                [],
                f'no device matches "{wanted}". The devices are: {found}. Change `device`, or remove it.',
            )
        faults = moment.lost | moment.too_small.get(scope.key, {})
        working = [device for device in named if device.id not in faults]
        if not working:
            return [], f"no device is left that can run it. {faults[named[-1].id]}"
        threads, hosts = fill_count(scope.module.threads, scope), moment.hosts.get(scope.key, self._workers)
        near = [
            device for device in working if device.host in hosts and self._workers[device.host] >= threads
        ]
        return near, None if near else "none of its devices is on a host where it has enough workers."

    def price(self, keys: Sequence[Key], moment: Moment, frugal: bool, explore: bool = True) -> Priced:
        """`keys` are in the workflow's order.

        Kernel tasks that nothing can run are in `jobs` but not in the graph.
        """
        jobs = self._jobs(keys, moment)
        runnable = [job for job in jobs.values() if job.refusal is None]
        self._predict(runnable)
        costs = {
            job.key: {device.id: self._cost(job, device, moment) for device in job.devices}
            for job in runnable
        }
        probes = self._probes(runnable, costs, moment) if explore else {}
        self._narrow(costs, probes.keys(), frugal)
        for key, device in probes.items():
            costs[key] = {device: costs[key][device]}

        nodes = [key for key in keys if key in costs or key not in jobs]
        links = self._outlook.links(sorted({*nodes, *moment.running}))
        release: dict[Node, float] = {}
        for first, second in links:
            if isinstance(first, Key) and first in moment.running:
                release[second] = max(release.get(second, 0.0), moment.running[first])
        groups = self._outlook.workflow.groups
        ids: dict[Node, str] = {key: task_id(groups, key) for key in nodes}
        junctions = {node for link in links for node in link if isinstance(node, int)}
        ids |= {number: f"\0{number}" for number in junctions}
        tasks = self._steps([key for key in nodes if key not in jobs], ids, release)
        tasks += [
            graph.Task(ids[number], {JUNCTIONS: 0.0}, release=release.get(number, 0.0))
            for number in junctions
        ]
        for key, options in costs.items():
            seconds, watts = ({device: cost[index] for device, cost in options.items()} for index in (0, 1))
            tasks.append(graph.Task(ids[key], seconds, watts, release=release.get(key, 0.0)))
        edges = [
            graph.Edge(ids[first], ids[second]) for first, second in links if first in ids and second in ids
        ]

        used = {name for task in tasks for name in task.seconds}  # type: ignore[union-attr]
        devices = [
            graph.Device(d.id, 1, d.idle_watts, moment.busy.get(d.id, 0.0)) for d in self.devices.values()
        ]
        devices += [graph.Device(WORKERS, self._workers.total()), graph.Device(JUNCTIONS)]
        metered = bool(runnable) and all(item and item.watts for job in runnable for item in job.raw.values())
        built = graph.TaskGraph(
            tuple(device for device in devices if device.name in used), tuple(tasks), tuple(edges)
        )
        return Priced(built, {ids[key]: key for key in costs}, jobs, set(probes), metered)

    def _jobs(self, keys: Sequence[Key], moment: Moment) -> dict[Key, Job]:
        jobs: dict[Key, Job] = {}
        shapes: dict[str, Shape] = {}
        kernels = [key for key in keys if self._outlook.is_kernel(key)]
        # Those whose inputs are known go first, and a second pass serves those declared before their
        # producers.
        for key in sorted(kernels, key=lambda key: key not in moment.inputs):
            jobs[key] = self.job(key, moment, shapes)
            shapes |= jobs[key].outputs
        for key in kernels if shapes else ():
            if not jobs[key].features:
                jobs[key] = self.job(key, moment, shapes)
                shapes |= jobs[key].outputs
        return {key: jobs[key] for key in kernels}

    def _predict(self, jobs: Sequence[Job]) -> None:
        predictions = iter(
            self._library.predict(
                [Query(job.subject, device.model, job.features) for job in jobs for device in job.devices]
            )
        )
        for job in jobs:
            job.raw = {device.id: next(predictions) for device in job.devices}

    def _cost(self, job: Job, device: Device, moment: Moment) -> tuple[float, float]:
        """Seconds and watts."""
        if prediction := job.raw[device.id]:
            seconds = prediction.seconds
        else:
            scope = self._outlook.scope(job.key)
            speed = GUESS_SPEED.get(device.type) or math.sqrt(device.compute_units)
            seconds = (declared_seconds(scope.module, scope) or GUESS_SECONDS) / speed
        handling = HANDLING_SECONDS + job.features.get("bytes", 0.0) / HANDLING_BYTES_PER_SECOND
        return seconds * moment.slowdown.get(device.id, 1.0) + handling, (
            prediction and prediction.watts
        ) or device.watts

    def _probes(
        self, jobs: Sequence[Job], costs: Mapping[Key, Mapping[str, tuple[float, float]]], moment: Moment
    ) -> dict[Key, str]:
        """One task for each kind of device on which a kernel has never run, where that is worth finding
        out.
        """
        tried = set(moment.probing)
        to_come = Counter(job.subject for job in jobs)
        probes = {}
        for job in sorted(jobs, key=lambda job: job.key not in moment.inputs):
            options = costs[job.key]
            unknown = [
                device
                for device in job.devices
                if (job.subject, device.model) not in tried and not getattr(job.raw[device.id], "samples", 0)
            ]
            if unknown:
                device = min(unknown, key=lambda device: options[device.id][0])
                if to_come[job.subject] >= WORTH_TRYING or options[device.id][0] < QUICK_SECONDS:
                    tried.add((job.subject, device.model))
                    probes[job.key] = device.id
        return probes

    def _narrow(
        self, costs: dict[Key, dict[str, tuple[float, float]]], probes: Collection[Key], frugal: bool
    ) -> None:
        """A host keeps no more devices busy than it has workers, so plans count only on its best."""
        ratings: dict[str, list[float]] = {}
        for options in costs.values():
            prices = {
                device: seconds * (watts if frugal else 1.0) for device, (seconds, watts) in options.items()
            }
            for device, price in prices.items():
                ratings.setdefault(device, []).append(price - min(prices.values()))
        room = self._workers.copy()
        kept = set()
        for device in sorted(ratings, key=lambda device: sum(ratings[device]) / len(ratings[device])):
            room[self.devices[device].host] -= 1
            if room[self.devices[device].host] >= 0:
                kept.add(device)
        for key, options in costs.items():
            if key not in probes and kept & options.keys():
                costs[key] = {device: cost for device, cost in options.items() if device in kept}

    def _steps(
        self, keys: Sequence[Key], ids: Mapping[Node, str], release: Mapping[Node, float]
    ) -> list[graph.Task]:
        """Calls and commands hold workers, which stand in the graph as the cores of one device."""
        scopes = [self._outlook.scope(key) for key in keys]
        queries = {scope.key: query for scope in scopes if (query := describe_step(scope))}
        predictions = dict(zip(queries, self._library.predict(queries.values()), strict=True))
        workers = self._workers.total()
        watts = estimate_watts("cpu", 2)[0] - estimate_watts("cpu", 1)[0]
        tasks = []
        for scope in scopes:
            module, prediction = scope.module, predictions.get(scope.key)
            measured = prediction.seconds if prediction and prediction.samples else None
            seconds = measured or declared_seconds(module, scope) or GUESS_SECONDS
            width = min(workers, fill_count(module.size, scope) * fill_count(module.threads, scope))
            copies = fill_count(scope.step.copies, scope)
            at_once = min(copies, workers // width)
            cores = width * at_once
            work = seconds * math.ceil(copies / at_once) * cores
            tasks.append(
                graph.Task(ids[scope.key], {WORKERS: work}, watts, cores, cores, release.get(scope.key, 0.0))
            )
        return tasks
