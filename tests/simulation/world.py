"""The real executive, scheduler, tuple space and journal, with simulated workers and a network that reorders.

As in MPI, messages between two ranks keep their order, and nothing else is promised.
"""

import os
import pickle
from collections import Counter, deque
from types import SimpleNamespace

from msgspec import Raw, json

from iel.api.task import ended
from iel.journal.folder import journal_path
from iel.journal.records import Ended, encode
from iel.operations.check import check
from iel.ranks.executive.loop import Executive
from iel.ranks.opening import Terms, open_run
from iel.ranks.roles import assign_roles
from iel.schedule.selection import Selection
from iel.transport import messages as m
from iel.workflow.tasks import Scope, task_id
from tests.simulation import programs

MOST_STEPS = 100_000
FIRST = m.Attempt()


class Ending(Exception):
    """Ends an attempt early."""


class Worker:
    def __init__(self, rank, job):
        self.rank, self.job = rank, job
        self.inbox, self.outbox = deque(), deque()
        self.batch = None  # A generator that yields between any two things that it does.
        self.interrupt = self.reply = None
        self.waiting = False

    @property
    def can_work(self):
        return self.batch is not None and (not self.waiting or self.reply or self.interrupt)

    def receive(self):
        message, frames = self.inbox.popleft()
        if isinstance(message, m.Assign):
            assert self.batch is None, f"rank {self.rank} was booked twice"
            self.batch, self.interrupt, self.reply = self._run_batch(message), None, None
        elif isinstance(message, m.Interrupt):
            self.interrupt = message
        elif isinstance(message, m.Reply):
            self.reply = (message, frames)

    def work(self):
        if next(self.batch, "over") == "over":
            self.batch = None

    def _run_batch(self, order):
        self.unstarted, self.unreported, self.announced = deque(order.tasks), [], order.tasks[0]
        while self.unstarted:
            key = self.unstarted.popleft()
            attempt = dict(order.again).get(key, FIRST)
            record = Ended(key, 1.0, 1.00001, order.ranks, threads=order.threads, attempt=attempt.number)
            self.job.started.add(task_id(self.job.workflow.groups, key))
            try:
                result = yield from self._run_task(order, key, attempt)
                if order.ranks[0] == self.rank:
                    record.result = Raw(json.encode(result))
            except Ending:
                record.state, record.error = "failed", "it was ended"
                record.blameless = self.interrupt is not None and self.interrupt.blameless
            self.unreported.append(record)
            if self.interrupt or self.job.random.random() < 0.1:
                break
        self.outbox.append((m.Report(encode(self.unreported), 0, True, list(self.unstarted)), ()))

    def _run_task(self, order, key, attempt):
        scope, rank = Scope(self.job.workflow, self.job.folder, key), order.ranks.index(self.rank)
        name = task_id(self.job.workflow.groups, key)
        task = SimpleNamespace(
            id=name, rank=rank, values=scope.values, iteration=key.iteration, checkpoint=attempt.checkpoint
        )
        args = dict(scope.module.kind.args)
        program, value = getattr(programs, args.pop("program"))(task, **args), None
        while True:
            yield
            if self.job.spend_failure():
                raise Ending
            try:
                verb, what, *rest = program.send(value)
            except StopIteration as stop:
                return stop.value
            if self.interrupt:
                raise Ending
            if verb == "put":
                frame = pickle.dumps(rest[0])
                # Half of the tuples claim to be large, since those are freed sooner.
                size = 10**6 * (len(frame) % 2)
                self.outbox.append((m.Put(key, rank, scope.tag(what), None, size, False), [frame]))
                value = None
            elif verb == "room":
                value = yield from self._ask(
                    order, key, m.AskRoom(0, key, rank, scope.tag(what), *rest, True)
                )
            elif verb == "results":
                frames = yield from self._ask(order, key, m.AskResults(0, key, what, False))
                value = self._listed(what, frames)
            elif verb == "checkpoint":
                value = yield from self._ask(order, key, m.Checkpoint(0, key, what))
            else:
                frames = yield from self._ask(
                    order, key, m.Get(0, key, rank, scope.tag(what), verb == "take", None, True)
                )
                value = pickle.loads(frames[0]) if frames else None

    def _ask(self, order, key, question):
        if len(order.tasks) > 1 and (self.unstarted or self.unreported or key != self.announced):
            self.outbox.append(
                (m.Report(encode(self.unreported), 0, False, list(self.unstarted), key, 1.0), ())
            )
            self.unstarted.clear()
            self.unreported, self.announced = [], key
        self.outbox.append((question, ()))
        self.waiting = True
        yield
        self.waiting = False
        if self.reply is None:
            raise Ending
        (_, frames), self.reply = self.reply, None
        return frames if isinstance(question, m.Get | m.AskResults) else None

    def _listed(self, module, frames):
        """What `iel.results` gives: each task's id, state and result. None if it is refused."""
        link = SimpleNamespace(ask=lambda question: (None, frames))
        context = SimpleNamespace(workflow=self.job.workflow, run_dir=self.job.folder, link=link)
        try:
            found = ended(context, module).values()
        except ValueError:
            return None
        return [(task.id, task.state, task.result) for task in found if task.module == module]


class Job:
    """One launch. It plays the switchboard and the post for the executive."""

    def __init__(self, modules, workers, folder, random, failures=0, selection=None):
        self.workflow = check(
            {"modules": modules, "tuple_memory": random.choice(["2MB", "1GB"])}, {}
        ).workflow
        self.folder, self.random, self.failures = folder, random, failures
        self.started = set()
        self.exit_code = None
        self.handlers, self.steps = {}, []
        self.post = SimpleNamespace(send=self._send, rank=0, size=workers + 1)
        self.workers = [Worker(rank, self) for rank in range(1, workers + 1)]
        self._now = 0.0
        roles = assign_roles(self.workflow, ["host"] * (workers + 1))
        terms = Terms(resume=True, selection=selection or Selection())
        self.run = open_run(self.workflow, folder, roles, [[0]] * (workers + 1), terms, lambda text: None)
        Executive(self, self.run, print, lambda: self._now)

    def spend_failure(self):
        fails = self.failures > 0 and self.random.random() < 0.08
        self.failures -= fails
        return fails

    def _send(self, rank, message, frames=()):
        if isinstance(message, m.Stop):
            self.exit_code = message.code
        else:
            self.workers[rank - 1].inbox.append((message, frames))

    def _deliver(self, worker):
        message, frames = worker.outbox.popleft()
        self.handlers[type(message)](worker.rank, message, frames)
        self._step()

    def _step(self):
        self._now += 0.001
        for step in self.steps:
            step(True)

    def play(self, end_after=None, how="kill"):
        """Runs to the end, or is killed or halted after so many steps. Returns the exit code, if any."""
        path = journal_path(self.folder)
        # Some ranks are much quicker than others, which is what opens the rare windows.
        pace = {worker: self.random.choice([1, 1, 30]) for worker in self.workers}
        self._step()
        for number in range(MOST_STEPS):
            if self.exit_code is not None:
                self.run.close()
                return self.exit_code
            moves = [(worker, worker.receive) for worker in self.workers if worker.inbox]
            moves += [(worker, worker.work) for worker in self.workers if worker.can_work]
            moves += [(worker, lambda w=worker: self._deliver(w)) for worker in self.workers if worker.outbox]
            assert moves, "the run hangs"
            before = path.stat().st_size if number == end_after else 0
            self.random.choices(moves, [pace[worker] for worker, _ in moves])[0][1]()
            if number == end_after and how == "halt":
                self.handlers[m.Halt](0, m.Halt("it got SIGTERM"), ())
                self._step()
            elif number == end_after:
                written = path.stat().st_size
                self.run.close()
                os.truncate(path, self.random.randint(before, written))  # The kill may tear the last write.
                return None
        raise AssertionError("the run does not end")

    def left_in_space(self):
        store = self.run.space.store
        entries = (entry for tag in store.tags() for entry in store.queue(tag))
        return Counter(
            (entry.id.tag, bytes((entry.frames or self.run.vault.load(entry.saved))[0])) for entry in entries
        )
