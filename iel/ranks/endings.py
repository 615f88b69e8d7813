"""What follows from the end of a task: its commit or its undoing, its line in the journal, and its retry."""

from collections.abc import Callable
from operator import attrgetter

from iel.journal.records import Ended, Reopened, encode
from iel.ranks.attempts import Attempts
from iel.ranks.recorder import Recorder
from iel.ranks.tuple_server import TupleServer
from iel.schedule.coupling import Units
from iel.schedule.instructions import Drop, RoundEnded
from iel.schedule.scheduler import Scheduler
from iel.workflow.tasks import Key, Scope


class Endings:
    def __init__(
        self,
        scheduler: Scheduler,
        tuples: TupleServer,
        recorder: Recorder,
        attempts: Attempts,
        units: Units,
        scope: Callable[[Key], Scope],
    ) -> None:
        self._scheduler, self._tuples, self._recorder = scheduler, tuples, recorder
        self._attempts, self._units, self._scope = attempts, units, scope
        self._rounds: dict[Key, list[Ended]] = {}  # The lines of each round under way.

    def batch(self, lines: bytes, records: list[Ended]) -> None:
        """Most tasks succeed and use no tuples, and their worker's lines go into the journal as they are."""
        tasks, accounts = [record.task for record in records], self._tuples.space.accounts
        failed = any(map(attrgetter("error"), records))
        if failed or self._units.sets or (accounts and not accounts.keys().isdisjoint(tasks)):
            for record in records:
                self.one(record)
            return
        self._recorder.add_ended(lines, records)
        self._scheduler.succeeded(tasks, [(record.end or 0.0) - (record.start or 0.0) for record in records])

    def one(self, record: Ended, killed_rank: bool = False) -> None:
        task, done = record.task, record.state == "done"
        retry = not done and self._attempts.earns_retry(record, self._scope(task), killed_rank)
        unit = self._units.of(task)
        if unit is not task:
            self._rounds.setdefault(unit, []).append(record)
        elif not done:
            self._tuples.roll_back(task, final=not retry)
        elif task in self._tuples.space.accounts:
            self._tuples.commit(task)
        self._recorder.add_ended(encode([record]), [record])
        if not retry:
            self._scheduler.ended(task, done, (record.end or 0.0) - (record.start or 0.0))
            return
        if unit is task:
            self._reopen([record])
        self._scheduler.retry(task)

    def dropped(self, drop: Drop) -> None:
        record = Ended(drop.task, None, None, [], drop.state, error=drop.reason, blameless=True)
        self._recorder.add(record)
        if (unit := self._units.of(drop.task)) is drop.task:
            self._tuples.roll_back(unit, final=True)
        else:
            self._rounds.setdefault(unit, []).append(record)

    def round_ended(self, ended: RoundEnded) -> None:
        records = self._rounds.pop(ended.unit, [])
        if ended.outcome == "done":
            self._tuples.commit(ended.unit)
            return
        self._tuples.roll_back(ended.unit, final=ended.outcome == "failed")
        if ended.outcome == "again":
            self._reopen(records)

    def _reopen(self, records: list[Ended]) -> None:
        self._recorder.add(Reopened([(record.task, record.state) for record in records]))
        for record in records:
            if record.ranks:
                self._attempts.reopen(record.task)
