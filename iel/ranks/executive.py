"""Rank 0: turns messages into the scheduler's events, and its instructions into lines and messages."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from iel.journal.folder import stop_path
from iel.journal.records import Ended, Finished, Found, Settled, Skipped, Span
from iel.ranks.endings import Endings
from iel.ranks.flights import STUCK_SECONDS, Flight, Flights
from iel.ranks.recorder import decode_ended
from iel.ranks.stalls import Survey, stall_report
from iel.ranks.tuple_server import TupleServer
from iel.schedule import instructions as do
from iel.schedule.ending import grace_after_signal
from iel.schedule.scheduler import Scheduler
from iel.transport import messages as m
from iel.transport.messages import Frames
from iel.workflow.durations import read_seconds, show_seconds
from iel.workflow.tasks import Key, Scope, shown_tag, task_id
from iel.workflow.template import fill

if TYPE_CHECKING:
    from iel.ranks.opening import Opened
    from iel.ranks.switchboard import Switchboard

TICK_SECONDS = 0.05
SURVEY_SECONDS = 1.0
REQUEST_SECONDS = 0.25  # How often the run folder is looked at for a request to stop.
TIMEOUT_GRACE = 1.0
HURRY_SECONDS = 0.5  # A Ctrl-C this long after a halt is a second one, which ends all grace.
STALLS_REPORTED = 3


class Executive:
    def __init__(
        self,
        board: Switchboard,
        run: Opened,
        say: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.stuck: set[int] = set()
        self._post, self._run, self._say, self._clock = board.post, run, say, clock
        self._workflow, self._roles, self._recorder = run.workflow, run.roles, run.recorder
        workers = {rank: run.roles.hosts[rank] for rank in run.roles.workers}
        self._tuples = TupleServer(board.post.send, run.space, run.vault, run.recorder)
        self._scheduler = Scheduler(run.workflow, run.folder, workers, run.space, run.units, run.head_start)
        self._scheduler.ending = run.ending
        if run.after_crash:  # One task to a message, so that the journal names whichever crashes next.
            self._scheduler.batch_tasks = 1
        self._flights = Flights(
            run.roles.hosts, run.cores, run.log_sizes, run.recorder, run.attempts, self._scope
        )
        self._endings = Endings(
            self._scheduler, self._tuples, run.recorder, run.attempts, run.units, self._scope
        )
        self._survey = Survey(run.workflow, run.space.store, run.recorder)
        self._is_timed = run.ending is not None or any(
            module.timeout for module in run.workflow.modules.values()
        )
        self._checkpoints: dict[int, m.Checkpoint] = {}  # Of ranks that wait for their peers' too.
        self._unplanned = 0  # Admitted tasks that the planner has yet to answer for.
        self._halted: float | None = None
        self._changed = True
        self._finished = self._starved = self._out_of_time = False
        self._stalls = 0
        self._next_tick = self._next_survey = self._next_request = 0.0
        board.steps.append(self._step)
        board.handlers.update(
            {
                m.Report: self._on_report,
                m.Put: self._on_put,
                m.Get: self._on_get,
                m.Alone: self._on_alone,
                m.Checkpoint: self._on_checkpoint,
                m.AskResults: self._on_ask_results,
                m.Remark: self._on_remark,
                m.Advice: self._on_advice,
                m.Halt: self._on_halt,
                m.Lost: self._on_lost,
            }
        )

    def _scope(self, task: Key) -> Scope:
        return Scope(self._workflow, self._run.folder, task)

    # Requests from tasks. Those of an attempt that was ended are refused.

    def _is_live(self, rank: int) -> bool:
        return rank in self._flights.silent and self._flights.silent[rank].interrupt is None

    def _on_put(self, source: int, message: m.Put, frames: Frames) -> None:
        if self._is_live(source):
            self._tuples.put(message, frames)
        elif flight := self._flights.silent.get(source):
            flight.refused.add(message.task)

    def _on_get(self, source: int, message: m.Get, frames: Frames) -> None:
        if self._is_live(source):
            self._tuples.get(source, message, self._clock())
            self._changed |= self._all_wait()

    def _on_alone(self, source: int, message: m.Alone, frames: Frames) -> None:
        self._tuples.alone((source, message.ticket))
        self._changed = True

    def _on_checkpoint(self, source: int, message: m.Checkpoint, frames: Frames) -> None:
        if self._is_live(source):
            self._checkpoints[source] = message
            self._commit_checkpoint(self._flights.silent[source])
            self._changed = True

    def _commit_checkpoint(self, flight: Flight) -> None:
        if flight.silent and all(rank in self._checkpoints for rank in flight.silent):
            asked = [(rank, self._checkpoints.pop(rank)) for rank in flight.silent]
            first = asked[0][1]
            self._tuples.commit(first.task, first.name)
            self._run.attempts.checkpointed(first.task, first.name)
            self._flights.outbox += [(rank, m.Reply(message.ticket)) for rank, message in asked]

    def _on_ask_results(self, source: int, message: m.AskResults, frames: Frames) -> None:
        self._post.send(source, m.Reply(message.ticket), [self._recorder.journal.lines_about(message.topic)])

    def _on_remark(self, source: int, message: m.Remark, frames: Frames) -> None:
        self._recorder.add_lines(message.lines)
        self._changed = True

    # Reports.

    def _on_report(self, source: int, report: m.Report, frames: Frames) -> None:
        self._changed = True
        self._flights.log_sizes[source] = report.log_size
        flight = self._flights.silent.get(source)
        if flight is None:
            if report.final and source in self.stuck:
                self.stuck.remove(source)
                self._scheduler.rejoined(source)
            return
        records = decode_ended(report.lines)
        if flight.refused:
            flight.fail_refused(records)
        if report.running is not None:
            flight.began, flight.silent[source] = report.since, report.log_size
            self._flights.announce(flight, report.running)
            self._set_alarm(flight, report.running)
        self._take_report(source, flight, report, records)

    def _take_report(self, source: int, flight: Flight, report: m.Report, records: list[Ended]) -> None:
        start = flight.start
        if report.final:
            del flight.silent[source], self._flights.silent[source]
            self._forget(source)
        if len(start.workers) > start.threads:
            flight.parts += records
            if records[0].error is not None:
                self._interrupt(flight, f"its rank {start.ranks.index(source)} failed")
            self._commit_checkpoint(flight)
            if not flight.silent:
                self._end(flight, self._merged(flight))
        elif report.fault is not None:
            self._run.space.rewind(start.tasks[0])
            self._admit(self._scheduler.device_failed(report.fault.device), report.fault)
        else:
            flight.reported += len(records)
            flight.returned += len(report.returned)
            if flight.interrupt is None and not flight.killed_rank:
                self._endings.batch(report.lines, records)
            else:
                for record in records:
                    self._end(flight, record)
            if report.returned:
                self._scheduler.returned(report.returned)
        if not flight.silent:
            self._flights.land(flight)
            self._scheduler.released(start, self._flights.lost)

    def _merged(self, flight: Flight) -> Ended:
        return flight.merge(time.time(), self._run.attempts.of(flight.current).number)

    def _end(self, flight: Flight, record: Ended) -> None:
        if record.state == "done" or not flight.cut:
            self._endings.one(record, flight.killed_rank)

    def _forget(self, rank: int) -> None:
        self._tuples.forget(rank)
        self._checkpoints.pop(rank, None)

    def _on_lost(self, source: int, message: m.Lost, frames: Frames) -> None:
        self._changed = True
        for rank in message.ranks:
            self._flights.lost.add(rank)
            self.stuck.discard(rank)
            self._scheduler.lost(rank)
            self._recorder.note(f"Rank {rank} of the job died, on {self._roles.hosts[rank]}.")
            if rank == self._roles.planner:
                self._halt("the planner's rank died")
            if (flight := self._flights.silent.get(rank)) is None:
                continue
            # This stands in for its last report, and for the errors that its death caused in its peers.
            flight.killed_rank = True
            for part in flight.parts:
                part.blameless = True
            records = []
            if tasks := flight.outstanding:
                error = f"rank {rank} of the job died while it ran"
                logs, attempt = [Span(rank, flight.silent[rank])], self._run.attempts.of(tasks[0]).number
                records = [
                    Ended(
                        tasks[0],
                        flight.began,
                        time.time(),
                        [rank],
                        "failed",
                        error=error,
                        logs=logs,
                        attempt=attempt,
                    )
                ]
            self._take_report(rank, flight, m.Report(b"", 0, True, tasks[1:]), records)

    def _on_advice(self, source: int, advice: m.Advice, frames: Frames) -> None:
        for record in self._recorder.add_lines(advice.lines):
            if isinstance(record, Found):
                self._scheduler.found_devices({device.id: device.host for device in record.devices})
        if advice.replaces:
            self._flights.predicted.clear()
        self._flights.predicted.update((key, seconds) for key, _, seconds in advice.plan)
        self._scheduler.planned([(key, device) for key, device, _ in advice.plan], advice.replaces)
        for key, reason in advice.refused:
            self._scheduler.unplannable(key, reason)
        self._unplanned -= advice.admitted
        self._changed = True

    # Stopping tasks, and the run.

    def _interrupt(
        self, flight: Flight, reason: str, grace: float = TIMEOUT_GRACE, blameless: bool = True
    ) -> None:
        if flight.interrupt is None and flight.silent:
            self._send_interrupt(flight, m.Interrupt(reason, grace, blameless))

    def _send_interrupt(self, flight: Flight, interrupt: m.Interrupt) -> None:
        now, ending = self._clock(), self._run.ending
        patience = STUCK_SECONDS
        if ending is not None:  # The summary must be written before the batch system kills the job.
            interrupt.grace = max(0.0, min(interrupt.grace, ending.last - now))
            patience = min(patience, max(0.3, (ending.time - now - interrupt.grace) / 2))
        for rank in flight.silent:
            self._forget(rank)
        self._flights.interrupt(flight, interrupt, now, patience)
        self._changed = True

    def _on_halt(self, source: int, message: m.Halt, frames: Frames) -> None:
        hurry = self._halted is not None and self._clock() > self._halted + HURRY_SECONDS
        if hurry and message.reason == "SIGINT" and source == self._post.rank:
            for flight in self._flights.all.values():
                self._send_interrupt(flight, m.Interrupt("the run was stopped", 0.0, True))
        self._halt(f"it got {message.reason}")

    def _halt(self, reason: str) -> None:
        if self._halted is not None or self._finished:
            return
        self._halted, self._changed = self._clock(), True
        self._recorder.note(f"The run stopped early: {reason}.")
        for flight in self._flights.all.values():
            flight.cut = flight.cut or flight.interrupt is None
            self._interrupt(
                flight, f"the run stopped early: {reason}", grace_after_signal(self._scope(flight.current))
            )

    def _set_alarm(self, flight: Flight, task: Key) -> None:
        if not self._is_timed or flight.interrupt is not None:
            return
        scope, alarms = self._scope(task), self._flights.alarms
        alarms.pop(flight, None)
        if self._run.ending is not None and scope.module.is_program:
            alarms[flight] = (self._run.ending.cut(scope), "allocation")
        if limit := read_seconds(fill(scope.module.timeout, scope)):
            alarms[flight] = min(
                (self._clock() + limit, "timeout"), alarms.get(flight, (float("inf"), "timeout"))
            )

    def _ring(self, now: float) -> None:
        for flight, (due, alarm) in list(self._flights.alarms.items()):
            if now < due:
                continue
            scope = self._scope(flight.current)
            if alarm == "stuck":
                self._set_aside(flight)
            elif alarm == "timeout":
                limit = show_seconds(read_seconds(fill(scope.module.timeout, scope)) or 0)
                self._interrupt(flight, f"it timed out: its timeout is {limit}", blameless=False)
            else:
                flight.cut = self._out_of_time = True
                self._interrupt(flight, "the allocation is about to end", float("inf"))

    def _set_aside(self, flight: Flight) -> None:
        """Nothing frees a rank from a collective whose partner has failed, so the run goes on without it."""
        ranks = list(flight.silent)
        if not flight.cut:
            who = f"Rank{'s' if len(ranks) > 1 else ''} {', '.join(map(str, ranks))} of the job"
            name = task_id(self._workflow.groups, flight.current)
            self._recorder.note(f"{who} stayed stuck in {name}, and got no more work.")
        if outstanding := flight.outstanding:
            self._end(flight, self._merged(flight))
            self._scheduler.returned(outstanding[1:])
        self.stuck.update(ranks)
        self._flights.land(flight)
        self._scheduler.released(flight.start, self._flights.lost.union(ranks))
        self._changed = True

    # The step, which follows every message.

    def _step(self, busy: bool) -> None:
        now = self._clock()
        self._tuples.expire(now)
        if self._finished:
            return
        if now >= self._next_tick:
            self._tick(now)
        self._note_gains()
        if not self._changed:
            return
        self._changed = False
        self._advance(now)
        while (
            self._halted is None and self._all_wait() and not self._unplanned and not self._scheduler.finished
        ):
            self._unblock(now)
        outbox = self._flights.outbox
        if (lines := self._recorder.take_shared()) and self._roles.planner is not None:
            outbox.append((self._roles.planner, m.Happened(lines)))
        journal = self._recorder.journal
        journal.flush()
        if journal.error is not None and self._halted is None:
            self._halt(
                f"{self._run.folder} cannot be written: {journal.error.strerror}. Make room on the disk"
            )
        if not self._flights.all and (self._halted is not None or self._scheduler.finished):
            self._finish()
        for rank, message in outbox:
            self._post.send(rank, message)
        outbox.clear()

    def _note_gains(self) -> bool:
        gained = self._run.space.gained
        woke = bool(gained) and any([self._scheduler.tuple_put(tag) for tag in gained])  # noqa: C419
        gained.clear()
        self._changed |= woke
        return woke

    def _advance(self, now: float) -> None:
        if self._halted is not None:
            self._follow(self._scheduler.pending(), now)
            return
        self._follow(self._scheduler.advance(now), now)
        while self._note_gains():  # A round that commits or is undone may give a kernel its input.
            self._follow(self._scheduler.advance(now), now)

    def _follow(self, instructions: list[do.Instruction], now: float) -> None:
        for instruction in instructions:
            match instruction:
                case do.Start():
                    self._set_alarm(self._flights.launch(instruction, time.time()), instruction.tasks[0])
                case do.Cancel(start, reason):
                    self._interrupt(self._flights.all[start], reason)
                case do.Skip(first, reason, ended):
                    self._recorder.add(Skipped(first, reason, ended))
                case do.Drop():
                    self._endings.dropped(instruction)
                case do.RoundEnded():
                    self._endings.round_ended(instruction)
                case do.Settle(instances, iteration):
                    self._recorder.add(Settled(instances, iteration))
                case do.Admit():
                    self._admit(instruction, None)
                case do.Succeeded(prefix):
                    self._run.space.drop(prefix)

    def _admit(self, admit: do.Admit, fault: m.Fault | None) -> None:
        planner = self._roles.planner
        assert planner is not None
        self._unplanned += 1
        if lines := self._recorder.take_shared():
            self._flights.outbox.append((planner, m.Happened(lines)))
        self._flights.outbox.append((planner, m.Admitted(admit.task, admit.inputs, admit.hosts, fault)))

    def _all_wait(self) -> bool:
        """Then no worker has a message under way, since the tuple server shares this rank."""
        return len(self._tuples.blocked) + len(self._checkpoints) == len(self._flights.silent)

    def _unblock(self, now: float) -> None:
        scheduler = self._scheduler
        if instructions := scheduler.advance(now, force=True):
            self._follow(instructions, now)
        elif scheduler.parked:
            self._halt(f"too little time was left to start {', '.join(list(scheduler.parked)[:5])}")
        elif self._out_of_time:
            self._halt("the allocation was about to end")
        elif not scheduler.skip_starved_kernels():
            if self._flights.all:
                self._stall()
            else:
                self._starved |= scheduler.give_up()
        self._advance(now)

    def _stall(self) -> None:
        waiters = list(self._tuples.blocked.values())
        lacking = self._scheduler.wanting()
        self._stalls += 1
        self._starved |= bool(lacking and (self.stuck or self._flights.lost))
        if self._stalls <= STALLS_REPORTED:
            more_ranks = self._roles.ranks_for(len(self._roles.workers) + lacking) if lacking else None
            self._recorder.note(stall_report(self._workflow, self._run.space.store, waiters, more_ranks))
        for waiter in waiters:
            reason = f'stalled: it waited for "{shown_tag(waiter.tag)}", which nothing could put'
            self._interrupt(self._flights.silent[waiter.client[0]], reason)

    def _tick(self, now: float) -> None:
        self._next_tick = now + TICK_SECONDS
        self._changed |= self._scheduler.holds_back
        self._ring(now)
        if self._run.ending is not None and now >= self._run.ending.last:
            self._halt("the allocation was about to end")
        if now >= self._next_request:
            self._next_request = now + REQUEST_SECONDS
            if stop_path(self._run.folder).exists():
                self._halt("it was asked to")
        if now >= self._next_survey:
            self._next_survey = now + SURVEY_SECONDS
            checkpointing = {message.task for message in self._checkpoints.values()}
            if warning := self._survey.take(self._scheduler.gated, len(self._flights.all), checkpointing):
                self._recorder.note(warning)
                self._say(warning)
            self._run.keep_alive()
            self._tuples.tidy()
            self._changed = True

    def _finish(self) -> None:
        self._finished = True
        tally, journal = self._recorder.tally, self._recorder.journal
        failed = tally.failed or self._stalls or any(totals.skipped for totals in tally.modules.values())
        complete = self._scheduler.finished and journal.error is None
        finished = Finished(
            time.time(), "interrupted" if not complete else "failed" if failed else "done", self._starved
        )
        self._recorder.add(finished)
        journal.flush()
        stop = m.Stop(finished.exit_code, bool(self.stuck or self._flights.lost))
        self._flights.outbox += [(rank, stop) for rank in range(self._post.size)]
