"""What the executive does when work is left and no message can come that would move it on."""

from iel.ranks.dynamic.loans import CHILD
from iel.ranks.executive.flights import Flights
from iel.ranks.executive.reports import Reports
from iel.ranks.executive.stalls import stall_reason, stall_report
from iel.ranks.executive.stopping import OUT_OF_TIME, Stopping
from iel.ranks.executive.tuple_server import TupleServer
from iel.ranks.opening import Opened
from iel.schedule.scheduler import Scheduler

STALLS_REPORTED = 3


class Impasses:
    def __init__(
        self,
        run: Opened,
        scheduler: Scheduler,
        flights: Flights,
        tuples: TupleServer,
        stopping: Stopping,
        reports: Reports,
    ) -> None:
        self.stalls = 0
        self.starved = False  # Work was given up for lack of workers, which a new launch would have.
        self._run, self._scheduler, self._flights = run, scheduler, flights
        self._tuples, self._stopping, self._reports = tuples, stopping, reports

    def break_one(self) -> None:
        """For when nothing can start even by force. It takes the mildest step that changes that."""
        scheduler, dead_ends = self._scheduler, self._scheduler.dead_ends
        if scheduler.parked:
            self._stopping.halt(f"too little time was left to start {', '.join(list(scheduler.parked)[:5])}")
        elif self._stopping.has_cut:
            self._stopping.halt(OUT_OF_TIME)
        elif dead_ends.skip_starved_kernels() or dead_ends.exceed_limit() or dead_ends.decide_loops():
            return
        elif self._flights.all:
            self._stall()
        else:
            self.starved |= dead_ends.give_up()

    def _stall(self) -> None:
        run, silent = self._run, self._flights.silent
        waiters = [
            waiter for (rank, task), waiter in self._tuples.blocked.items() if silent[rank].current == task
        ]
        lacking = self._scheduler.dead_ends.wanting()
        self.stalls += 1
        self.starved |= bool(lacking and (self._reports.stuck or self._flights.lost))
        if self.stalls <= STALLS_REPORTED:
            more_ranks = run.roles.ranks_for(len(run.roles.workers) + lacking) if lacking else None
            lines = [stall_report(run.workflow, run.space.store, waiters, more_ranks)]
            for module in self._scheduler.dead_ends.short_of_room():
                lines.append(
                    f'  Module "{module}" waits for GPUs or memory that these hold. Book less, or get more.'
                )
            if run.head_start and run.head_start.part:
                lines.append("  If --only left out the task at the other end, name that one too.")
            run.recorder.note("\n".join(lines))
        # A parent learns of its child's failure by itself, so it is ended only if no other task waits.
        causes = [waiter for waiter in waiters if not waiter.tag.startswith(CHILD)] or waiters
        for waiter in causes:
            self._stopping.interrupt(self._flights.silent[waiter.client[0]], stall_reason(waiter))
