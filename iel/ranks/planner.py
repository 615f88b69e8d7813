"""The planner rank: learns what kernels cost, plans them onto devices, and plans again as the run drifts.

It only advises. The executive decides, and journals the decision.
"""

from collections import Counter, deque
from pathlib import Path
from statistics import median
from time import time

from msgspec.structs import replace

from iel.cost.library import Library, Measurement, Query
from iel.journal.records import Ended, Found, Noted, Planned, Record, Skipped, Started, decode, encode
from iel.plan.drift import NOISE_SECONDS, RECENT, Drift
from iel.plan.graph import Front
from iel.plan.outlook import Outlook
from iel.ranks.pricing import GUESS_SECONDS, Job, Moment, Priced, Pricer
from iel.ranks.switchboard import EXECUTIVE, Switchboard
from iel.solvers import planning
from iel.transport.messages import Admitted, Advice, Frames, Happened, Inventory, Setup
from iel.workflow.device import Device
from iel.workflow.errors import InputError
from iel.workflow.policy import Policy
from iel.workflow.records import Workflow
from iel.workflow.tasks import Key

WINDOW = 1000  # Kernel tasks planned ahead.
RESIZED = 2.0  # An input this many times larger or smaller than assumed calls for a new plan.
OVERDUE_SECONDS = 5.0  # Longer than a first build takes.
OVERDUE_FACTOR = 3.0
EFFORT_SHARE = 0.02  # Roughly the share of the work ahead that is spent on planning it.
FULL_EFFORT_SECONDS = 1.0
LEAST_EFFORT = 0.03
PLANS_JOURNALLED = 50
SAVE_SECONDS = 120.0


class Planner:
    def __init__(self, board: Switchboard, workflow: Workflow, run_dir: Path, setup: Setup) -> None:
        self._board = board
        self._policy = workflow.planner or Policy()
        self._outlook = Outlook(workflow, run_dir, WINDOW)
        self._workers = Counter(setup.hosts[rank] for rank in setup.workers)
        self._scouts = len(setup.scouts)
        self._found: list[Device] = []
        self._pricer: Pricer | None = None
        self._lines: list[Record] = []
        self._library = self._open_library(run_dir)
        self._began = self._saved = time()
        self._joules = 0.0

        self._moment = Moment()
        self._admitted: dict[Key, Job | None] = {}  # Until they start.
        self._arrived: list[Key] = []
        self._running: dict[Key, tuple[Started, Job | None]] = {}
        self._recent: dict[str, deque[Measurement]] = {}
        self._priced: Priced | None = None
        self._plan: dict[
            Key, tuple[str, float | None]
        ] = {}  # Device and predicted seconds, until the task starts.
        self._habits: dict[Key, tuple[str, float | None]] = {}  # The same, for later iterations of `until`.
        self._drift = Drift()
        self._overdue: set[Key] = set()
        self._reason: str | None = None  # Why a new plan is due.
        self._rested = 0.0  # Until then, only a task without a plan is reason for one.
        self._warm = False
        board.handlers.update(
            {Inventory: self._on_inventory, Admitted: self._on_admitted, Happened: self._on_happened}
        )
        board.steps.append(self._step)

    def _open_library(self, run_dir: Path) -> Library:
        """An allocation is worth more than the models, so a run goes on without them."""
        try:
            return Library()
        except InputError as error:
            self._lines.append(Noted(time(), f"The planner starts with no measurements. {error}"))
            return Library(run_dir / "models")

    def _on_inventory(self, source: int, message: Inventory, frames: Frames) -> None:
        self._found += message.devices
        self._scouts -= 1
        if not self._scouts:
            devices = sorted(self._found, key=lambda device: device.id)
            self._pricer = Pricer(self._outlook, self._library, devices, self._workers)
            self._lines.append(Found(devices))

    def _on_admitted(self, source: int, message: Admitted, frames: Frames) -> None:
        key, moment = message.task, self._moment
        self._arrived.append(key)
        self._outlook.leave(key)
        moment.inputs[key] = message.inputs
        if message.hosts is not None:
            moment.hosts[key] = message.hosts
        if fault := message.fault:
            self._running.pop(key, None)
            self._habits.clear()
            (moment.lost if fault.lost else moment.too_small.setdefault(key, {}))[fault.device] = fault.text
            if fault.lost:
                self._lines.append(Noted(time(), f"{fault.text} The device gets no more tasks."))
        self._admitted[key] = self._pricer.job(key, moment, {}) if self._pricer else None

    def _on_happened(self, source: int, message: Happened, frames: Frames) -> None:
        for record in decode.decode_lines(message.lines):
            if isinstance(record, Skipped):
                self._outlook.skip(record.first)
                instance = (record.first.group, record.first.instance)
                for key in [key for key in self._admitted if (key.group, key.instance) == instance]:
                    self._forget(key)
            elif isinstance(record, Started):
                self._outlook.leave(record.task)
                self._running[record.task] = (record, self._admitted.get(record.task))
                self._forget(record.task)
            elif isinstance(record, Ended):
                self._outlook.leave(record.task)
                self._forget(record.task)
                job = self._running.pop(record.task, (None, None))[1]
                if job is not None and record.timing is not None and record.device is not None:
                    self._learn(job, record.device, record.timing.total, record.predicted)

    def _forget(self, key: Key) -> None:
        for table in (self._admitted, self._plan, self._moment.inputs, self._moment.hosts):
            table.pop(key, None)

    def _learn(self, job: Job, device_id: str, seconds: float, predicted: float | None) -> None:
        assert self._pricer is not None and self._priced is not None
        device = self._pricer.devices[device_id]
        measurement = Measurement(job.subject, device.model, job.features, seconds)
        self._library.add([measurement])
        self._recent.setdefault(device_id, deque(maxlen=RECENT)).append(measurement)
        self._joules += seconds * device.watts
        if predicted is not None:
            self._drift.add(device_id, predicted, seconds)
        if predicted is None or job.key in self._priced.probes:
            self._reason = self._reason or "a kernel has been measured on a device for the first time"
        elif worst := self._drift.worst():
            self._reason = f"{worst[0]} takes {worst[1]:.2g} times as long as predicted"

    def _step(self, busy: bool) -> None:
        if busy or self._pricer is None or self._board.exit_code is not None:
            return
        arrived, self._arrived = self._arrived, []
        advice = Advice(len(arrived))
        urgent = self._place(arrived, advice, self._pricer) if arrived else None
        now = time()
        self._notice_overdue(now)
        if urgent or (self._reason and now >= self._rested and self._has_choice()):
            advice = self._replan(urgent or self._reason or "", self._pricer, len(arrived))
            self._rested = 2 * time() - now
        if advice.admitted or advice.replaces or self._lines:
            advice.lines, self._lines = encode(self._lines), []
            self._board.post.send(EXECUTIVE, advice)
        elif not self._warm and len(self._pricer.devices) > 1 and self._board.post.rank != EXECUTIVE:
            self._warm = True  # While the first tasks run.
            planning.warm_up(self._policy)
        elif now > self._saved + SAVE_SECONDS:
            self.save()

    def _place(self, arrived: list[Key], advice: Advice, pricer: Pricer) -> str | None:
        """Add tasks to the present plan where that will do. Otherwise, say why it will not."""
        reason = None
        for key in arrived:
            if key not in self._admitted:  # The plan had it, and it has started.
                continue
            job = self._admitted[key] = self._admitted[key] or pricer.job(key, self._moment, {})
            if key not in self._plan and (habit := self._habits.get(replace(key, iteration=0))):
                self._plan[key] = habit
                advice.plan.append((key, *habit))
            assumed = self._priced.jobs.get(key) if self._priced else None
            if key not in self._plan or self._plan[key][0] not in (device.id for device in job.devices):
                failed = self._moment.lost or key in self._moment.too_small
                reason = "a device has failed" if failed else "kernels are ready that had no plan"
            elif assumed and _resized(assumed, job):
                self._reason = self._reason or "the size of an input has become known"
        return reason

    def _has_choice(self) -> bool:
        if self._priced is None:
            return False
        jobs = self._priced.jobs
        return any(len(jobs[key].devices) > 1 for key in self._plan if key in jobs) or bool(self._habits)

    def _notice_overdue(self, now: float) -> None:
        for key, (started, job) in self._running.items():
            late = now - started.time > OVERDUE_SECONDS + OVERDUE_FACTOR * (started.predicted or 0.0)
            if late and job is not None and key not in self._overdue:
                self._overdue.add(key)
                self._reason = f"a kernel on {started.device} is overdue"

    def _replan(self, reason: str, pricer: Pricer, admitted: int) -> Advice:
        self._reason = None
        self._drift.clear()
        self._update_moment(pricer)
        keys = sorted({*self._outlook.ahead(), *self._admitted})
        priced = self._priced = pricer.price(keys, self._moment, self._policy.minimize == "energy")
        advice = Advice(admitted, replaces=True)
        advice.refused = [
            (key, job.refusal) for key, job in priced.jobs.items() if job.refusal and key in self._admitted
        ]
        self._plan, self._habits = {}, {}
        if not priced.keys:
            return advice
        algorithm, front = self._solve(priced)
        for slot in front.front[front.chosen].tasks:
            if (key := priced.keys.get(slot.id)) is not None:
                raw = priced.jobs[key].raw[slot.device]
                slowdown = self._moment.slowdown.get(slot.device, 1.0)
                self._plan[key] = (slot.device, raw.seconds * slowdown if raw else None)
                if self._outlook.workflow.groups[key.group].until is not None and key not in priced.probes:
                    self._habits[replace(key, iteration=0)] = self._plan[key]
        advice.plan = [(key, *place) for key, place in self._plan.items()]
        stride = -(-len(front.front) // PLANS_JOURNALLED)
        shown = sorted({*range(0, len(front.front), stride), front.chosen, len(front.front) - 1})
        points = [(front.front[index].seconds, front.front[index].joules) for index in shown]
        self._lines.append(
            Planned(
                time(),
                reason,
                algorithm,
                len(priced.keys),
                front.planning_seconds,
                points,
                shown.index(front.chosen),
                "measured" if priced.metered else "estimated",
                front.unmet,
            )
        )
        return advice

    def _solve(self, priced: Priced) -> tuple[str, Front]:
        policy = self._policy
        policy = replace(
            policy,
            deadline=policy.deadline and max(0.0, policy.deadline - (time() - self._began)),
            max_energy=policy.max_energy and max(0.0, policy.max_energy - self._joules),
        )
        options = [task.seconds for task in priced.graph.tasks if isinstance(task.seconds, dict)]
        if all(len(seconds) == 1 for seconds in options):  # Only the order is open, which needs no search.
            policy = replace(policy, algorithm="heft", evaluator="timeline", combine=Policy().combine)
        work = sum(min(seconds.values()) for seconds in options)
        effort = min(1.0, max(LEAST_EFFORT, work * EFFORT_SHARE / FULL_EFFORT_SECONDS))
        try:
            return policy.algorithm, planning.plan(priced.graph, policy, effort)
        except InputError as error:
            if policy.algorithm != "exact":
                raise
            self._lines.append(Noted(time(), f"The planner uses nsga2, since {error}"))
            self._policy = replace(self._policy, algorithm="nsga2")
            return self._solve(priced)

    def _update_moment(self, pricer: Pricer) -> None:
        moment, now = self._moment, time()
        moment.running, moment.busy, moment.probing = {}, {}, set()
        for key, (started, job) in self._running.items():
            # What is overdue, or was never measured, is taken to need as long again.
            left = abs((started.predicted or GUESS_SECONDS) - (now - started.time))
            if job is not None and started.device is not None:
                moment.busy[started.device] = left = (
                    left if started.predicted or key in self._overdue else 0.0
                )
                moment.probing.add((job.subject, pricer.devices[started.device].model))
            if key.copy == 0 or job is not None:
                moment.running[key] = left
        # The library knows a device by its model and follows a change slowly. This is what it has yet to
        # learn.
        for device, recent in self._recent.items():
            predictions = self._library.predict(
                Query(row.subject, row.device, row.features) for row in recent
            )
            pairs = zip(recent, predictions, strict=True)
            moment.slowdown[device] = median(
                (row.seconds + NOISE_SECONDS) / (known.seconds + NOISE_SECONDS) if known else 1.0
                for row, known in pairs
            )

    def save(self) -> None:
        self._saved = time()
        try:
            self._library.save()
        except InputError as error:
            self._board.say(f"warning: the measurements were not kept. {error}")


def _resized(assumed: Job, actual: Job) -> bool:
    before, after = (job.features.get("items", 0.0) for job in (assumed, actual))
    return not after / RESIZED <= before <= after * RESIZED
