"""A worker: runs the tasks that it is assigned, and reports on them."""

import signal
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from time import time
from types import FrameType
from typing import TypeVar

from mpi4py import MPI

from iel.api import context as api
from iel.api.context import Context, Interrupted
from iel.journal.folder import log_path
from iel.journal.records import Ended, Span, encode
from iel.ranks.switchboard import EXECUTIVE, Switchboard, handling
from iel.runners.call import Functions
from iel.runners.dispatch import Runners
from iel.runners.failure import DeviceFault, TaskError, explain
from iel.runners.surroundings import Surroundings
from iel.transport.messages import Assign, Fault, Frames, Interrupt, Message, Reply, Report
from iel.transport.waiting import wait_until
from iel.workflow.records import Workflow
from iel.workflow.tasks import Key

T = TypeVar("T")

OVERRUN_SECONDS = 0.03  # A batch that lasts longer hands back what it has not started.
WAKE_SIGNAL = signal.SIGURG  # Breaks a task's sleep. No launcher sends it, and by default it is ignored.


class Worker:
    """It is also its tasks' link to the other ranks."""

    def __init__(self, board: Switchboard, workflow: Workflow, run_dir: Path, hosts: list[str]) -> None:
        self._board = board
        self._post = board.post
        self._workflow = workflow
        self._run_dir = run_dir
        self._hosts = hosts
        self._next: Assign | None = None
        self._order: Assign | None = None
        self._began = 0.0
        # The watchdog thread empties these two while a task runs; each end of a deque is atomic.
        self._unstarted: deque[Key] = deque()
        self._unreported: deque[Ended] = deque()
        self._running: tuple[Key, float, int] | None = None  # With its start, and where its output begins.
        self._announced: Key | None = None
        self._fault: Fault | None = None
        self._interrupt: str | None = None
        self._interruptible = False
        self._comm: MPI.Intracomm | None = None
        self._tickets = count()
        self._replies: dict[int, tuple[Reply, Frames]] = {}
        board.handlers.update({Assign: self._on_assign, Interrupt: self._on_interrupt, Reply: self._on_reply})

    def serve(self, functions: Functions) -> None:
        board = self._board
        with ExitStack() as undo:
            self._surroundings = Surroundings(log_path(self._run_dir, self._post.rank), self._workflow.folder)
            undo.callback(self._surroundings.close)
            self._runners = Runners(self._workflow, functions, self._hosts)
            undo.callback(self._runners.close)
            self._everyone = self._post.comm.Get_group()
            undo.callback(self._everyone.Free)
            undo.enter_context(handling(WAKE_SIGNAL, self._on_wake))
            if MPI.Query_thread() == MPI.THREAD_MULTIPLE:
                finished = threading.Event()
                watchdog = threading.Thread(
                    target=self._watch, args=(finished,), name="iel-watchdog", daemon=True
                )
                watchdog.start()
                undo.callback(watchdog.join)
                undo.callback(finished.set)
            self._own_threads = set(threading.enumerate())
            while True:
                wait_until(lambda: self._next is not None or board.exit_code is not None, board.pump)
                order, self._next = self._next, None
                if order is None:
                    return
                self._run_batch(order)

    def _on_assign(self, source: int, order: Assign, frames: Frames) -> None:
        self._next = order
        self._interrupt = None

    def _on_interrupt(self, source: int, message: Interrupt, frames: Frames) -> None:
        self._interrupt = message.reason

    def _on_reply(self, source: int, reply: Reply, frames: Frames) -> None:
        self._replies[reply.ticket] = (reply, frames)

    def _run_batch(self, order: Assign) -> None:
        with self._board.lock:
            self._unstarted.extend(order.tasks)
            self._announced = order.tasks[0]
            self._began = now = time()
            self._order = order
            key = self._unstarted.popleft()
        while True:
            now = self._run_task(order, key, now)
            if now > self._began + OVERRUN_SECONDS or self._interrupt is not None:
                break
            try:
                key = self._unstarted.popleft()
            except IndexError:
                break
        with self._board.lock:
            self._order = None
            self._replies.clear()
            self._report(None)

    def _run_task(self, order: Assign, key: Key, start: float) -> float:
        surroundings = self._surroundings
        log_start = surroundings.log_size
        self._running = (key, start, log_start)
        outcome = Ended(key, start, None, order.ranks, threads=order.threads, device=order.device)
        context = api.running = Context(self._workflow, self._run_dir, key)
        context.link = self
        failure = None
        try:
            try:
                self._interruptible = order.device is None
                self._runners.run(context, order, order.ranks[0] == self._post.rank, outcome)
            finally:
                self._interruptible = False
        except DeviceFault as error:
            self._fault = error.fault
            self._unstarted.append(key)
            self._interrupt = str(error)
        except BaseException as error:
            failure = self._describe(context, order, error)
        api.running = None
        if self._comm is not None:
            self._free_comm()
        surroundings.reset()
        if failure is not None:
            outcome.state, outcome.error = "failed", failure
            surroundings.write(failure + "\n")
        if surroundings.log_size != log_start:
            outcome.logs = [Span(self._post.rank, log_start, surroundings.log_size)]
        outcome.predicted = order.predicted
        outcome.end = end = time()
        if self._fault is None:
            self._unreported.append(outcome)
        return end

    def _describe(self, context: Context, order: Assign, error: BaseException) -> str:
        if isinstance(error, Interrupted):
            error = TaskError(*error.args)
        cause, _, details = explain(error).partition("\n")
        rank = self._post.rank
        place = (
            f"rank {order.ranks.index(rank)} of the task (rank {rank} of the job), host {self._hosts[rank]}"
        )
        return f'{cause}\nIn module "{context.module.name}", on {place}.\n{details}'.rstrip()

    def _report(self, running: tuple[Key, float, int] | None) -> None:
        """Tell what has ended, and hand back what has not started. The caller holds the lock."""
        returned = _drain(self._unstarted.pop)[::-1]
        lines = encode(_drain(self._unreported.popleft))
        if running is None:
            report = Report(lines, self._surroundings.log_size, True, returned, fault=self._fault)
            self._fault = self._running = None
        else:
            self._announced, since, log_start = running
            report = Report(lines, log_start, False, returned, self._announced, since)
        self._post.send(EXECUTIVE, report)

    def _hand_back(self) -> None:
        """The running task may take long, so the rest of its batch must not wait for it."""
        running, order = self._running, self._order
        if order is None or running is None or len(order.tasks) == 1:
            return
        if self._unstarted or self._unreported or running[0] != self._announced:
            self._report(running)

    def _watch(self, finished: threading.Event) -> None:
        while not finished.wait(OVERRUN_SECONDS):
            with self._board.lock:
                if self._order is None or time() < self._began + OVERRUN_SECONDS:
                    continue
                try:
                    self._hand_back()
                    while self._board.pump():
                        pass
                except Exception:
                    self._board.crash()
                if self._interrupt is not None and self._interruptible:
                    signal.pthread_kill(threading.main_thread().ident or 0, WAKE_SIGNAL)

    def _on_wake(self, number: int, frame: FrameType | None) -> None:
        if self._interrupt is None or not self._interruptible:
            return
        # IEL's own code is never torn; it looks for the interrupt where that is safe.
        while frame is not None and not frame.f_globals.get("__name__", "").startswith("iel."):
            frame = frame.f_back
        if frame is not None and frame.f_globals["__name__"] == "iel.runners.call":
            self._interruptible = False
            raise Interrupted(self._interrupt)

    # The link.

    def tell(self, message: Message, frames: Frames = ()) -> None:
        self._raise_if_interrupted()
        with self._board.lock:
            self._post.send(EXECUTIVE, message, frames)
            if self._post.sent() and self._post.rank != EXECUTIVE:
                return
        self._board.pump()
        wait_until(self._sent, self._board.pump)

    def _sent(self) -> bool:
        with self._board.lock:
            return self._post.sent()

    def ask(self, question: Callable[[int], Message]) -> tuple[Reply, Frames]:
        self._raise_if_interrupted()
        ticket = next(self._tickets)
        order = self._order
        with self._board.lock:
            self._hand_back()
            self._post.send(EXECUTIVE, question(ticket))
        wait_until(
            lambda: ticket in self._replies or self._interrupt is not None or self._order is not order,
            self._board.pump,
        )
        if (reply := self._replies.pop(ticket, None)) is None:
            raise Interrupted(self._interrupt or "its task has ended")
        return reply

    def check(self) -> None:
        if time() > self._began + OVERRUN_SECONDS:
            with self._board.lock:
                self._hand_back()
                self._board.pump()
            self._raise_if_interrupted()

    def _raise_if_interrupted(self) -> None:
        if self._interrupt is not None:
            raise Interrupted(self._interrupt)

    def is_alone(self) -> bool:
        if threading.active_count() <= len(self._own_threads):
            return True
        # tqdm leaves a thread behind that only redraws its bars.
        others = set(threading.enumerate()) - self._own_threads
        return all(type(thread).__module__.startswith("tqdm") for thread in others)

    def comm(self) -> MPI.Intracomm:
        if self._comm is None:
            assert self._order is not None
            group = self._everyone.Incl(self._order.ranks)
            self._comm = self._post.comm.Create_group(group)
            group.Free()
        return self._comm

    def _free_comm(self) -> None:
        comm, self._comm = self._comm, None
        if comm:  # The task may have freed it.
            comm.Free()


def _drain(take: Callable[[], T]) -> list[T]:
    items = []
    try:
        while True:
            items.append(take())
    except IndexError:
        return items
