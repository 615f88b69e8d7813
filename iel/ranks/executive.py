"""Rank 0: turns messages into the scheduler's events, and its instructions into journal lines and
messages.
"""

from collections.abc import Callable
from pathlib import Path
from time import monotonic, time

from iel.journal.records import Ended, Finished, Found, Skipped, Span, Started, Waiting
from iel.ranks.flights import Flight
from iel.ranks.recorder import Recorder, decode_ended
from iel.ranks.roles import Roles
from iel.ranks.stalls import list_waits, stall_report
from iel.ranks.switchboard import Switchboard
from iel.ranks.tuple_server import TupleServer
from iel.schedule.instructions import Admit, Cancel, Drop, Instruction, Skip, Start, Succeeded
from iel.schedule.scheduler import Scheduler
from iel.transport import messages as m
from iel.transport.messages import Frames
from iel.workflow.records import Workflow
from iel.workflow.tasks import Key, shown_tag, task_id

TICK_SECONDS = 0.05
SURVEY_SECONDS = 1.0  # How often waits are journalled, and the journal is shown to be alive.
STUCK_SECONDS = 3.0  # A rank that ignores an interrupt for this long is set aside.
SURVEYS_BEFORE_WARNING = 10
STALLS_REPORTED = 3
WAITS_JOURNALLED = 1000


class Executive:
    def __init__(
        self,
        board: Switchboard,
        workflow: Workflow,
        run_dir: Path,
        roles: Roles,
        cores: list[list[int]],
        recorder: Recorder,
        announce: Callable[[str], None],
    ) -> None:
        self.stuck: set[int] = set()
        self._board = board
        self._post = board.post
        self.workflow = workflow
        self._roles = roles
        self._cores = cores
        self.recorder = recorder
        self._announce = announce
        self._tuples = TupleServer(board.post)
        workers = {rank: roles.hosts[rank] for rank in roles.workers}
        self._scheduler = Scheduler(workflow, run_dir, workers, self._tuples.store)
        self._flights: dict[Start, Flight] = {}
        self._silent: dict[int, Flight] = {}  # By rank.
        self._interrupted: list[Flight] = []
        self._log_sizes = dict.fromkeys(workers, 0)
        self._outbox: list[tuple[int, m.Message]] = []  # Sent once the journal has what led to them.
        self._predicted: dict[Key, float | None] = {}
        self._unplanned = 0  # Admitted tasks that the planner has yet to answer for.
        self._changed = True
        self._halted = self._finished = False
        self._stalls = 0
        self._next_tick = self._next_survey = 0.0
        self._surveyed: list[object] = []
        self._still_surveys = 0
        board.steps.append(self._step)
        board.handlers.update(
            {
                m.Report: self._on_report,
                m.Put: self._on_put,
                m.Get: self._on_get,
                m.AskResults: self._on_ask_results,
                m.Advice: self._on_advice,
                m.Halt: self._on_halt,
            }
        )

    def _on_put(self, source: int, message: m.Put, frames: Frames) -> None:
        if self._is_live(source):
            self._tuples.put(message, frames)
            self._changed |= self._scheduler.tuple_put(message.tag)

    def _on_get(self, source: int, message: m.Get, frames: Frames) -> None:
        if self._is_live(source):
            self._tuples.get(source, message)
            self._changed |= len(self._tuples.blocked) == len(self._silent)

    def _is_live(self, rank: int) -> bool:
        """The requests of a task that was ended are refused."""
        return rank in self._silent and self._silent[rank].interrupt is None

    def _on_ask_results(self, source: int, message: m.AskResults, frames: Frames) -> None:
        self._post.send(source, m.Reply(message.ticket), [self.recorder.journal.lines_about(message.topic)])

    def _on_advice(self, source: int, advice: m.Advice, frames: Frames) -> None:
        for record in self.recorder.add_lines(advice.lines):
            if isinstance(record, Found):
                self._scheduler.found_devices({device.id: device.host for device in record.devices})
        if advice.replaces:
            self._predicted.clear()
        self._predicted.update((key, seconds) for key, _, seconds in advice.plan)
        self._scheduler.planned([(key, device) for key, device, _ in advice.plan], advice.replaces)
        for key, reason in advice.refused:
            self._scheduler.unplannable(key, reason)
        self._unplanned -= advice.admitted
        self._changed = True

    def _on_halt(self, source: int, message: m.Halt, frames: Frames) -> None:
        if not self._halted and not self._finished:
            self._halted = self._changed = True
            self.recorder.note(f"Stopped by {message.reason}.")
            for flight in self._flights.values():
                self._interrupt(flight, f"the run was stopped by {message.reason}")

    def _on_report(self, source: int, report: m.Report, frames: Frames) -> None:
        self._changed = True
        self._log_sizes[source] = report.log_size
        flight = self._silent.get(source)
        if flight is None:
            if report.final:
                self.stuck.remove(source)
                self._scheduler.rejoined(source)
            return
        start = flight.start
        records = decode_ended(report.lines)
        if report.running is not None:
            flight.began, flight.silent[source] = report.since, report.log_size
            self.recorder.add(
                Started(report.running, report.since, [source], [Span(source, report.log_size)])
            )
        if report.final:
            del flight.silent[source], self._silent[source]
            self._tuples.forget(source)
        if len(start.workers) > start.threads:
            flight.parts += records
            if records[0].error is not None:
                self._interrupt(flight, f"its rank {start.ranks.index(source)} failed")
            if not flight.silent:
                self._record(flight.merge(time()))
        elif report.fault is not None:
            self._admit(self._scheduler.device_failed(report.fault.device), report.fault)
        else:
            self._record_batch(flight, report, records)
        if not flight.silent:
            del self._flights[start]
            self._scheduler.released(start)

    def _record_batch(self, flight: Flight, report: m.Report, records: list[Ended]) -> None:
        flight.reported += len(records)
        flight.returned += len(report.returned)
        if self._halted:
            for record in records:
                self._record(record)
            return
        self.recorder.add_ended(report.lines, records)
        self._ended(records)
        if report.returned:
            self._scheduler.returned(report.returned)

    def _record(self, record: Ended) -> None:
        # A task that the halt cut short did not fail: it has simply not run.
        if not self._halted or record.state == "done":
            self.recorder.add(record)
            self._ended([record])

    def _ended(self, records: list[Ended]) -> None:
        scheduler = self._scheduler
        if self.workflow.planner is not None:
            for record in records:
                for tag in self._tuples.store.settle(record.task, record.state == "done"):
                    scheduler.tuple_put(tag)
        for record in records:
            scheduler.ended(record.task, record.state == "done", (record.end or 0.0) - (record.start or 0.0))

    def _interrupt(self, flight: Flight, reason: str) -> None:
        if flight.interrupt is None:
            flight.interrupt, flight.deadline = reason, monotonic() + STUCK_SECONDS
            self._interrupted.append(flight)
            for rank in flight.silent:
                self._tuples.forget(rank)
                self._outbox.append((rank, m.Interrupt(reason)))

    def _step(self, busy: bool) -> None:
        self._tuples.expire()
        now = monotonic()
        if now >= self._next_tick and not self._finished:
            self._tick(now)
        if not self._changed or self._finished:
            return
        self._changed = False
        if not self._halted:
            self._follow(self._scheduler.advance(now))
            while self._is_quiet():
                self._unblock(now)
        if (lines := self.recorder.take_shared()) and self._roles.planner is not None:
            self._outbox.append((self._roles.planner, m.Happened(lines)))
        if not self._flights and (self._halted or self._scheduler.finished):
            self._finish()
        self.recorder.journal.flush()
        for rank, message in self._outbox:
            self._post.send(rank, message)
        self._outbox.clear()

    def _follow(self, instructions: list[Instruction]) -> None:
        for instruction in instructions:
            match instruction:
                case Start():
                    self._launch(instruction)
                case Cancel(start, reason):
                    self._interrupt(self._flights[start], reason)
                case Skip(first, reason, ended):
                    self.recorder.add(Skipped(first, reason, ended))
                case Drop(task, state, reason):
                    self.recorder.add(Ended(task, None, None, [], state, error=reason))
                case Admit():
                    self._admit(instruction, None)
                case Succeeded(prefix):
                    self._tuples.store.drop(prefix)

    def _admit(self, admit: Admit, fault: m.Fault | None) -> None:
        assert self._roles.planner is not None
        self._unplanned += 1
        if lines := self.recorder.take_shared():
            self._outbox.append((self._roles.planner, m.Happened(lines)))
        self._outbox.append((self._roles.planner, m.Admitted(admit.task, admit.inputs, admit.hosts, fault)))

    def _launch(self, start: Start) -> None:
        ranks, first = start.ranks, start.tasks[0]
        flight = self._flights[start] = Flight(start, time(), {rank: self._log_sizes[rank] for rank in ranks})
        predicted = self._predicted.pop(first, None) if start.device else None
        logs = [Span(rank, offset) for rank, offset in flight.silent.items()]
        self.recorder.add(Started(first, flight.began, ranks, logs, start.device, predicted))
        for position, rank in enumerate(ranks):
            self._silent[rank] = flight
            cores = self._cores_of(start, position) if len(start.workers) > 1 else None
            self._outbox.append(
                (rank, m.Assign(start.tasks, ranks, start.threads, cores, start.device, predicted))
            )

    def _cores_of(self, start: Start, position: int) -> list[int] | None:
        """A rank gets its helpers' cores, and one that starts an MPI program gets all the task's on its
        host.
        """
        key, hosts = start.tasks[0], self._roles.hosts
        module = self.workflow.modules[self.workflow.groups[key.group].steps[key.step].module]
        workers = start.workers[position * start.threads : (position + 1) * start.threads]
        if position == 0 and module.is_program:
            workers = [worker for worker in start.workers if hosts[worker] == hosts[start.workers[0]]]
        return (
            sorted({core for worker in workers for core in self._cores[worker]}) if len(workers) > 1 else None
        )

    def _is_quiet(self) -> bool:
        """Whether no message can come. The tuple server shares this rank, so none can be under way."""
        waiting = len(self._tuples.blocked) == len(self._silent)
        return waiting and not self._unplanned and not self._scheduler.finished

    def _unblock(self, now: float) -> None:
        scheduler = self._scheduler
        if instructions := scheduler.advance(now, force=True):
            self._follow(instructions)
            return
        if not scheduler.skip_starved_kernels():
            if self._flights:
                self._stall()
            else:
                scheduler.give_up()
        self._follow(scheduler.advance(now))

    def _stall(self) -> None:
        waiters = list(self._tuples.blocked.values())
        self._stalls += 1
        if self._stalls <= STALLS_REPORTED:
            lacking = self._scheduler.wanting()
            more_ranks = self._roles.ranks_for(len(self._roles.workers) + lacking) if lacking else None
            self.recorder.note(stall_report(self.workflow, self._tuples.store, waiters, more_ranks))
        for waiter in waiters:
            reason = f'stalled: it waited for "{shown_tag(waiter.tag)}", which nothing could put'
            self._interrupt(self._silent[waiter.client[0]], reason)

    def _tick(self, now: float) -> None:
        self._next_tick = now + TICK_SECONDS
        self._changed |= self._scheduler.holds_back
        if self._interrupted:
            for flight in self._interrupted:
                if flight.silent and now >= (flight.deadline or now):
                    self._set_aside(flight)
            self._interrupted = [flight for flight in self._interrupted if flight.start in self._flights]
        if now >= self._next_survey:
            self._next_survey = now + SURVEY_SECONDS
            self._survey()

    def _set_aside(self, flight: Flight) -> None:
        """MPI cannot free a rank from a collective whose partner has failed, so the run goes on without
        it.
        """
        ranks = list(flight.silent)
        if not self._halted:
            who = f"Rank{'s' if len(ranks) > 1 else ''} {', '.join(map(str, ranks))}"
            name = task_id(
                self.workflow.groups, flight.start.tasks[min(flight.reported, len(flight.start.tasks) - 1)]
            )
            self.recorder.note(f"{who} did not come back from {name}, so the run went on without.")
        if outstanding := flight.outstanding:
            self._record(flight.merge(time()))
            self._scheduler.returned(outstanding[1:])
        for rank in ranks:
            del self._silent[rank]
        self.stuck.update(ranks)
        del self._flights[flight.start]
        self._scheduler.released(flight.start, ranks)
        self._changed = True

    def _survey(self) -> None:
        """Journal the waits that have lasted, for `iel status`, and warn of what may be a stall."""
        self.recorder.journal.beat()
        waiters = list(self._tuples.store.waiters.values())
        before = set(self._surveyed)
        lasting = [(waiter.task, shown_tag(waiter.tag)) for waiter in waiters if waiter in before]
        gated = zip(range(WAITS_JOURNALLED), self._scheduler.gated, strict=False)
        lasting += [(task.key, shown_tag(task.lacks or "")) for _, task in gated]
        if dict(lasting) != self.recorder.tally.waiting:
            self.recorder.add(Waiting(lasting))
            self._changed = True
        waiting_flights = {self._silent[waiter.client[0]] for waiter in waiters}
        still = waiters and waiters == self._surveyed and len(waiting_flights) == len(self._flights)
        self._still_surveys = self._still_surveys + 1 if still else 0
        self._surveyed = list(waiters)
        if self._still_surveys == SURVEYS_BEFORE_WARNING:
            headline = (
                "Warning: every running task waits for a tuple, if only on some ranks or with a timeout."
            )
            text = "\n".join([headline, *list_waits(self.workflow, self._tuples.store, waiters)])
            self.recorder.note(text)
            self._announce(text)
            self._changed = True

    def _finish(self) -> None:
        self._finished = True
        tally = self.recorder.tally
        failed = tally.failed or self._stalls or any(totals.skipped for totals in tally.modules.values())
        finished = Finished(time(), "interrupted" if self._halted else "failed" if failed else "done")
        if self._scheduler.finished and self._halted:
            finished.state = "failed" if failed else "done"
        self.recorder.add(finished)
        self._outbox += [(rank, m.Stop(finished.exit_code)) for rank in range(self._post.size)]
