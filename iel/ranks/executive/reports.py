"""How work comes back from workers: by their reports, or without one from a rank that is stuck or dead."""

from collections.abc import Callable
from operator import attrgetter

from iel.journal.records import Ended, Span
from iel.ranks.executive.endings import Endings
from iel.ranks.executive.flights import Flight, Flights
from iel.ranks.executive.mishaps import mishap
from iel.ranks.executive.requests import Requests
from iel.ranks.executive.stopping import Stopping
from iel.ranks.opening import Opened
from iel.ranks.recorder import decode_ended
from iel.schedule.instructions import Admit
from iel.schedule.scheduler import Scheduler
from iel.transport.messages import Fault, Frames, Lost, Report
from iel.workflow import clock
from iel.workflow.files import names_files
from iel.workflow.tasks import task_id


class Reports:
    def __init__(
        self,
        run: Opened,
        scheduler: Scheduler,
        flights: Flights,
        endings: Endings,
        requests: Requests,
        stopping: Stopping,
        admit: Callable[[Admit, Fault], None],
    ) -> None:
        self.stuck = flights.stuck
        self._run, self._scheduler, self._flights, self._endings = run, scheduler, flights, endings
        self._requests, self._stopping, self._admit = requests, stopping, admit

    def on_report(self, source: int, report: Report, frames: Frames) -> None:
        self._flights.log_sizes[source] = report.log_size
        flight = self._flights.find(source, report.serial)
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
        for failed in filter(attrgetter("error"), records):
            if not flight.cut and flight.interrupt is None and (reason := mishap(self._run, failed)):
                self._stopping.halt(reason)
        self._take(source, flight, report, records)
        if report.running is not None:
            self._stopping.begin_task(flight)

    def _take(self, source: int, flight: Flight, report: Report, records: list[Ended]) -> None:
        start = flight.start
        if report.final:
            del flight.silent[source]
            self._flights.leave(flight, source)
            self._requests.forget(source, flight)
        if len(start.workers) > start.threads:
            self._take_part(source, flight, records[0])
        elif report.fault is not None:
            self._run.space.rewind(start.tasks[0])
            self._admit(self._scheduler.device_failed(report.fault.device), report.fault)
        else:
            self._take_batch(flight, report, records)
        if not flight.silent:
            self._flights.land(flight)
            self._scheduler.released(
                start, self._flights.lost | self.stuck if self.stuck else self._flights.lost
            )

    def _take_part(self, source: int, flight: Flight, part: Ended) -> None:
        flight.parts.append(part)
        if part.error is not None:
            self._stopping.interrupt(flight, f"its rank {flight.start.ranks.index(source)} failed")
        self._requests.commit_checkpoint(flight)
        if not flight.silent:
            self._end(flight, self._merged(flight))

    def _take_batch(self, flight: Flight, report: Report, records: list[Ended]) -> None:
        flight.reported += len(records)
        flight.returned += len(report.returned)
        if flight.interrupt is None and not flight.killed_rank:
            self._endings.batch(report.lines, records)
        else:
            for record in records:
                self._end(flight, record)
        if report.returned:
            self._scheduler.returned(report.returned)

    def _merged(self, flight: Flight) -> Ended:
        return flight.merge(clock.now(), self._run.attempts.of(flight.current))

    def _end(self, flight: Flight, record: Ended) -> None:
        if record.error is not None and not flight.cut and names_files(self._run.scope(record.task).module):
            for place in self._run.park_unfinished(lambda claim: claim.task == record.task):
                record.error += f"\nA file that was left unfinished is now {place}."
        if record.state == "done" or not flight.cut:
            self._endings.one(record, flight.killed_rank)

    def on_lost(self, source: int, message: Lost, frames: Frames) -> None:
        for rank in message.ranks:
            self._flights.lost.add(rank)
            self.stuck.discard(rank)
            self._scheduler.lost(rank)
            self._run.recorder.note(f"Rank {rank} of the job died, on {self._run.roles.hosts[rank]}.")
            if rank == self._run.roles.planner:
                self._stopping.halt("the planner's rank died")
            if rank in self._run.roles.servers:
                self._stopping.halt("a tuple server died")
            while flight := self._flights.silent.get(rank):
                self._report_for_dead(rank, flight)

    def _report_for_dead(self, rank: int, flight: Flight) -> None:
        flight.killed_rank = True
        for part in flight.parts:  # Its death caused any errors in its peers.
            part.blameless = True
        tasks, records = flight.outstanding, []
        if tasks:
            record = Ended(
                tasks[0], flight.began, clock.now(), [rank], "failed", logs=[Span(rank, flight.silent[rank])]
            )
            record.error = f"rank {rank} of the job died while it ran"
            attempt = self._run.attempts.of(tasks[0])
            record.attempt, record.variant = attempt.number, attempt.variant
            records.append(record)
        self._take(rank, flight, Report(b"", 0, True, tasks[1:]), records)

    def set_aside(self, flight: Flight) -> None:
        """Nothing frees a rank from a collective whose partner has failed, so the run goes on without it."""
        ranks = list(flight.silent)
        if not flight.cut:
            who = f"Rank{'s' if len(ranks) > 1 else ''} {', '.join(map(str, ranks))} of the job"
            name = task_id(self._run.workflow.groups, flight.current)
            self._run.recorder.note(f"{who} stayed stuck in {name}, and got no more work.")
        if outstanding := flight.outstanding:
            self._end(flight, self._merged(flight))
            self._scheduler.returned(outstanding[1:])
        self.stuck.update(ranks)
        self._flights.land(flight)
        self._scheduler.released(flight.start, self._flights.lost | self.stuck)
        for rank in ranks:
            if lender := self._flights.silent.get(rank):
                self._stopping.interrupt(lender, "a task to which it lent its rank is stuck")
