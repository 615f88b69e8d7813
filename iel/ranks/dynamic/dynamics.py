"""Joins to the executive all that is settled only during a run: submitted work, searches, and adaptation."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from iel.journal.late import Late
from iel.ranks.dynamic.loans import Loans
from iel.ranks.dynamic.reporting import Reporting
from iel.ranks.dynamic.results import Results
from iel.ranks.dynamic.searches import Searches
from iel.ranks.dynamic.submissions import Submissions
from iel.ranks.executive.endings import Endings
from iel.ranks.executive.flights import Flights
from iel.ranks.executive.requests import Requests
from iel.ranks.executive.stopping import Stopping
from iel.ranks.executive.tuple_server import Send, TupleServer
from iel.ranks.opening import Opened
from iel.ranks.rehearsal import Rehearsal
from iel.ranks.switchboard import Handler
from iel.schedule.choices import is_open
from iel.schedule.scheduler import Scheduler
from iel.transport import messages as m
from iel.workflow.records import Priority, Workflow
from iel.workflow.tasks import Key

if TYPE_CHECKING:
    from iel.ranks.dynamic.adapting import Adapting
    from iel.ranks.dynamic.choices import Choices

Clocks = tuple[Callable[[], float], Callable[[], float]]  # The executive's own, and Unix time.


class Dynamics:
    """Each part is loaded only by a workflow that needs it."""

    def __init__(
        self,
        run: Opened,
        scheduler: Scheduler,
        flights: Flights,
        tuples: TupleServer,
        endings: Endings,
        requests: Requests,
        stopping: Stopping,
        send: Send,
        clocks: Clocks,
    ) -> None:
        workflow, self._clock = run.workflow, clocks[0]
        self._scheduler, self._tuples, self._requests = scheduler, tuples, requests
        self.submissions = endings.submissions = Submissions(
            run, scheduler, send, endings.noted, self._rank_by
        )
        self.loans = Loans(workflow, scheduler, flights, self.submissions, tuples, requests, send)
        requests.on_poll = lambda rank, task: self.loans.note_waiting(rank, task, self._clock())
        self._results = Results(run, self.submissions, send)
        self.searches = Searches(run, endings.noted)
        self.reporting = Reporting(run, flights, self.searches, send, endings.noted)
        endings.amenders += [self.reporting.amend, self.searches.amend]
        endings.followers.append(self.searches.ended)
        self._choices: Choices | None = None
        self.adapting: Adapting | None = None
        for priority in {group.priority for group in workflow.groups}:
            self._rank_by(priority)
        steps = (step for group in workflow.groups if not group.is_submitted for step in group.steps)
        if _adapts(workflow) or any(is_open(workflow, step) for step in steps):
            from iel.ranks.dynamic.choices import Choices

            self._choices = Choices(run, flights, endings, self.searches, self._clock())
            scheduler.open.choose = self._choices.choose
        if self._choices is not None and _adapts(workflow):
            from iel.ranks.dynamic.adapting import Adapting

            self.adapting = Adapting(run, scheduler, flights, endings, stopping, self._choices, clocks)
            self.reporting.listeners.append(self.adapting.on_metrics)
        if isinstance(run, Rehearsal):
            from iel.ranks.simulated.pacing import alarms

            run.wakers.append(alarms(run, flights, scheduler.main))
        late, run.late = run.late, Late()
        for part in (
            self.searches,
            self.submissions,
            self._choices,
            self.adapting,
        ):
            if part is not None:
                part.restore(late)

    def _rank_by(self, priority: Priority) -> None:
        lane = self._scheduler.main
        if priority != "normal" and lane.gate is None:
            from iel.ranks.dynamic.priorities import Priorities

            lane.gate = Priorities(lane, self._clock)

    def handlers(self) -> dict[type, Handler]:
        """For the messages after which the scheduler need not be asked."""
        return {
            m.Metrics: self._if_live(
                lambda source, message: self.reporting.on_metrics(message, self._clock())
            ),
            m.AskVerdict: self._if_live(
                lambda source, message: self.reporting.on_ask_verdict(source, message, self._clock())
            ),
        }

    def events(self) -> dict[type, Handler]:
        return {
            m.Submit: self._if_live(self.submissions.on_submit),
            m.Await: self._if_live(
                lambda source, message: self.loans.on_await(source, message, self._clock())
            ),
            m.AskResults: self._results.on_ask,
            m.Alone: self._if_live(self._on_alone),
        }

    def _if_live(self, handle: Callable[[int, Any], object]) -> Handler:
        def handler(source: int, message: m.Message, frames: m.Frames) -> None:
            if self._requests.is_live(source, getattr(message, "task", None)):
                handle(source, message)

        return handler

    def _on_alone(self, source: int, message: m.Alone) -> None:
        if not self.loans.mark_alone(source, message.ticket):
            self._tuples.alone((source, message.ticket))

    def has_other_variant(self, task: Key) -> bool:
        """For a kernel task that no device will run."""
        return self._choices is not None and self._choices.variants.refused(task)

    def close(self) -> None:
        self.searches.close()
        if self.adapting is not None:
            self.adapting.close()


def _adapts(workflow: Workflow) -> bool:
    """Whether anything needs a running look at the tasks and their power."""
    if workflow.rules or (policy := workflow.planner) is None:
        return bool(workflow.rules)
    return policy.deadline is not None or policy.max_energy is not None or policy.minimize != "time"
