"""Shows the run to the rules, the goal and the power cap, and carries out what they decide."""

import shlex
from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from iel.adapt.rules import Engine
from iel.adapt.view import Host, Running, View
from iel.journal.late import Late
from iel.journal.records import Ended
from iel.ranks.dynamic.capping import Capping
from iel.ranks.dynamic.choices import Choices
from iel.ranks.dynamic.draws import Draw
from iel.ranks.dynamic.goals import Goals
from iel.ranks.dynamic.operating import Operating, Pretending
from iel.ranks.executive.endings import Endings
from iel.ranks.executive.flights import Flight, Flights
from iel.ranks.executive.stopping import Stopping
from iel.ranks.opening import Opened
from iel.ranks.rehearsal import Rehearsal
from iel.ranks.simulated.pacing import Pacing
from iel.schedule.scheduler import Scheduler
from iel.transport.messages import Metrics
from iel.workflow.rules import TASK_EVENTS, Decision
from iel.workflow.tasks import Key

GOAL = "the planner's goal"  # In place of a rule's name.
LOOK_SECONDS = 0.1
REST_PER_TASK = 200e-6  # A look goes through every running task, so among thousands it comes less often.


class Adapting:
    def __init__(
        self,
        run: Opened,
        scheduler: Scheduler,
        flights: Flights,
        endings: Endings,
        stopping: Stopping,
        choices: Choices,
        clocks: tuple[Callable[[], float], Callable[[], float]],
    ) -> None:
        """`clocks` give the executive's time, and Unix time."""
        workflow, policy = run.workflow, run.workflow.planner
        self._run, self._scheduler, self._flights, self._stopping = run, scheduler, flights, stopping
        self._choices, (self._clock, self._wall_clock) = choices, clocks
        self._engine = Engine(
            tuple(rule.among(run.roles.hosts) for rule in workflow.rules),
            policy.seed if policy else 0,
            lambda task: choices.variants.costs(task.key),
        )
        self._rules = {rule.name: rule for rule in workflow.rules}
        self._capping = Capping(run.recorder.tally.power, choices.draws)
        self._workers = Counter(run.roles.hosts[rank] for rank in run.roles.workers)
        self._began = self._due = self._soonest = self._clock()
        self._pacing = Pacing(run, self._began) if isinstance(run, Rehearsal) else None
        self._operating = Pretending() if self._pacing else Operating(workflow.folder, run.folder)
        self._gone: set[tuple[str, str]] = set()  # Events about hosts that the rules have been told.
        self._paused: list[Flight] = []
        self._has_warned = self._has_closed = False
        self._goals: Goals | None = None
        # Where there are kernels, the choice of a plan is what meets the goal.
        if policy and (policy.deadline, policy.max_energy) != (None, None) and not workflow.has_kernels:
            self._goals = Goals(
                run, policy, flights, scheduler.measured, choices.draws, choices.recollection, self._began
            )
        settings = self._engine.settings
        choices.oversubscription = lambda: settings.oversubscribe
        choices.variants.ordered = settings.variant
        stopping.time_limit = lambda scope: (
            settings.time_limit(scope.key, scope.module.name)
            or settings.time_limit(None, workflow.step_of(scope.key).module)
        )
        self._events = {rule.trigger.when for rule in workflow.rules if not rule.trigger.reported}
        if not self._events.isdisjoint(TASK_EVENTS):
            endings.notes_all, scheduler.batch_tasks = True, 1
            endings.followers.append(self._on_ended)

    def restore(self, late: Late) -> None:
        self._engine.restore(late.decisions)

    def on_started(self, flight: Flight) -> None:
        if "task_started" in self._events:
            self._engine.task_started(flight.current, *self._names(flight.current))
            self._due = self._soonest

    def _on_ended(self, record: Ended, again: bool) -> None:
        module = self._run.workflow.step_of(record.task).module
        failed = record.state == "failed" and not record.blameless
        self._engine.task_ended(module, failed, record.variant)
        if "task_ended" in self._events or failed:
            self._due = self._soonest

    def on_metrics(self, message: Metrics) -> None:
        module, variant = self._names(message.task)
        self._engine.reported(message.task, module, message.values, variant)

    def _names(self, task: Key) -> tuple[str, str | None]:
        return self._run.workflow.step_of(task).module, self._run.attempts.of(task).variant

    def note_busy(self) -> None:
        lane = self._scheduler.main
        if self._paused:
            flights = self._flights.all
            self._paused = [
                each for each in self._paused if each.paused is not None and each.start in flights
            ]
        paused = sum(len(flight.start.workers) for flight in self._paused)
        self._capping.note_busy(self._wall_clock(), len(lane.workers) - lane.pool.free - paused)

    def is_due(self, now: float) -> bool:
        return now >= self._due and not self._has_closed

    def look(self, now: float, stuck: bool) -> None:
        """`stuck` says that every task that is not paused waits."""
        rest = max(LOOK_SECONDS, REST_PER_TASK * len(self._flights.all))
        self._due, wall_time = now + rest, self._wall_clock()
        self._soonest = now + REST_PER_TASK * len(self._flights.all)  # Even for an event that a rule awaits.
        draw = self._choices.draws.now(wall_time)
        self._choices.variants.look(draw)
        self._capping.look(wall_time, draw)
        self._watch_hosts(now)
        self._follow_commands()
        if self._goals is not None and (scale := self._goals.update(now, draw)):
            self._run.recorder.add(Decision(0, wall_time, GOAL, "workers", scale.reason, value=scale.workers))
        view = self._view(draw, stuck) if self._rules else View((), {})
        decisions = self._engine.tick(now, wall_time, view) if self._rules else []
        if decisions:
            self._carry_out_all(decisions, now)
            self._due = 0.0  # So that the rules see a task gone before its next attempt begins.
        allowed = self._allowed()
        self._scheduler.main.withheld = len(self._run.roles.workers) - allowed
        if self._pacing is not None:
            self._pacing.looked(now, wall_time, rest, view, decisions)
            self._pacing.allowed(allowed, self._engine.settings.power_cap is not None)

    def _allowed(self) -> int:
        settings, present = self._engine.settings, len(self._run.roles.workers)
        scale = self._goals and self._goals.scaler.scale
        # A task that waits for a tuple does no work, and its putter may be among those that are held back.
        waiting = {self._flights.silent.get(rank) for rank, _ in self._run.space.store.waiters}
        idle = sum(len(flight.start.workers) for flight in waiting if flight is not None)
        allowed = min((settings.workers or (scale.workers if scale else present)) + idle, present)
        if (watts := settings.power_cap) is None:
            return allowed
        if self._capping.cap.is_out_of_reach(watts) and not self._has_warned:
            self._has_warned = True
            self._run.recorder.note(
                f"Warning: the run draws over its cap of {watts:,.0f} W with one task or none."
            )
        return min(allowed, self._capping.cap.limit(watts, present))

    def _view(self, draw: Draw, stuck: bool) -> View:
        run, lane = self._run, self._scheduler.main
        tasks = []
        for flight in self._flights.all.values():
            if flight.interrupt is None and len(flight.outstanding) == 1:
                module, variant = self._names(flight.current)
                hosts = list(dict.fromkeys(run.roles.hosts[worker] for worker in flight.start.workers))
                watts = draw.tasks.get(flight, 0.0 if flight.paused is not None else None)
                tasks.append(
                    Running(
                        flight.current,
                        module,
                        hosts,
                        len(flight.start.workers),
                        flight.since,
                        flight.paused is not None,
                        watts,
                        variant,
                        self._choices.variants.open_to(flight.current),
                    )
                )
        hosts_now = {
            host: Host(draw.hosts.get(host), min(draw.cores[host] / (self._workers[host] or 1), 1.0))
            for host in self._choices.draws.hosts
        }
        policy = run.workflow.planner
        ends = [run.ending.time] if run.ending else []
        ends += [self._began + policy.deadline] if policy and policy.deadline is not None else []
        ready = sum(queue.tasks for queue in (*lane.queues.values(), *lane.held.values()))
        present = len(run.roles.workers)
        return View(tasks, hosts_now, ready, present - lane.withheld, present, min(ends, default=None), stuck)

    def _watch_hosts(self, now: float) -> None:
        hosts = self._run.roles.hosts
        found = {("host_failed", hosts[rank]) for rank in self._flights.lost}
        if "host_draining" in self._events:
            found |= {("host_draining", host) for host in self._operating.draining(self._workers, now)}
        for event, host in sorted(found - self._gone):
            (self._engine.host_failed if event == "host_failed" else self._engine.host_draining)(host)
        self._gone |= found

    def _carry_out_all(self, decisions: list[Decision], now: float) -> None:
        by_task = {flight.current: flight for flight in self._flights.all.values()}
        for decision in decisions:
            self._carry_out(decision, None if decision.task is None else by_task.get(decision.task), now)
        self._paused = [flight for flight in self._flights.all.values() if flight.paused is not None]

    def _carry_out(self, decision: Decision, flight: Flight | None, now: float) -> None:
        self._run.recorder.add(decision)
        if decision.effect == "command" and decision.command:
            self._run.recorder.journal.flush()  # A resume must know of it, to undo it.
            self._operating.run(decision)
        elif decision.effect == "time_limit":
            for each in self._flights.all.values():
                self._stopping.set_alarm(each)
        elif flight is None or flight.interrupt is not None:
            return
        elif decision.effect in ("pause", "resume"):
            self._flights.pause(flight, now, decision.effect == "pause")
            self._stopping.set_alarm(flight)
        elif decision.effect == "kill":
            self._choices.variants.condemn(flight.current)
            self._stopping.interrupt(flight, f"a rule ended it: {decision.reason}", blameless=False)
        elif decision.effect == "switch":
            self._run.attempts.spare.add(flight.current)
            self._stopping.interrupt(
                flight, f"a rule has it run again as {decision.variant}: {decision.reason}"
            )

    def _follow_commands(self) -> None:
        for decision, failure in self._operating.ended():
            rule, ending = self._rules.get(decision.rule), self._run.ending
            if failure is not None:
                line = shlex.join(decision.command)
                self._run.recorder.note(f"Warning: a rule's command, {line}, {failure}. See logs/rules.log.")
            elif (
                rule
                and ending
                and not decision.undoes
                and (step := rule.responses[decision.step]).do == "wall_time"
            ):
                length = step.to or ending.length + (step.by or 0.0)
                self._run.ending = self._scheduler.ending = replace(
                    ending, time=ending.time + length - ending.length, length=length
                )
                for flight in self._flights.all.values():
                    self._stopping.set_alarm(flight)

    def wind_up(self, now: float) -> bool:
        """Undo what is to be undone when the run ends. Returns whether all commands have ended."""
        if not self._has_closed:
            self._has_closed = True
            self._carry_out_all(self._engine.close(), now)
        self._follow_commands()
        ending = self._run.ending
        return not self._operating.is_busy or (ending is not None and now >= (ending.last + ending.time) / 2)

    def close(self) -> None:
        self._operating.close()
