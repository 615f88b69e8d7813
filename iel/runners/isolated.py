"""Runs a call in a child process, which reaches the API through this worker.

A call of several ranks is an MPI program of its own, and each of its ranks has a worker to itself.
"""

import os
import pickle
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any, Protocol

from msgspec.structs import replace

from iel.api.context import Context
from iel.runners.failure import TaskError
from iel.runners.process import Processes, describe_exit, under_mpiexec
from iel.transport.channel import Channel
from iel.transport.messages import AskResults, AskRoom, Checkpoint, Frames, Get, Message, Outcome, Reply
from iel.transport.waiting import wait_until

SOCKETS = "/tmp"  # A socket's path must be short, and on this host.
VERDICT_SECONDS = 5.0


class Exchange(Protocol):
    """Asks on a child's behalf, without waiting for the reply."""

    def post(self, question: Callable[[int], Message]) -> int: ...
    def reply_to(self, ticket: int) -> tuple[Reply, Frames] | None: ...
    def pump(self) -> bool: ...


def run_isolated(
    context: Context,
    function: Callable[..., Any] | None,
    hosts: Sequence[str],
    processes: Processes,
    exchange: Exchange,
) -> Outcome:
    """`function` is the one that a driver gave, if any. Raises TaskError."""
    with ExitStack() as undo:
        path = os.path.join(undo.enter_context(TemporaryDirectory(prefix="iel-", dir=SOCKETS)), "socket")
        listener = undo.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(path)
        listener.listen()
        listener.setblocking(False)
        paths = context.link.comm().gather(path) if len(hosts) > 1 else [path]
        relay = undo.enter_context(
            closing(_Relay(context, exchange, listener, _briefing(context, function, processes)))
        )
        if paths is None:
            wait_until(lambda: relay.outcome or relay.gone or processes.overseer.check(), relay.serve)
        else:
            words = [sys.executable, "-P", "-m", "iel.runners.child", *paths]
            words = under_mpiexec(words, hosts) if len(hosts) > 1 else words
            status, _, stderr = processes.run(words, processes.environment(), serve=relay.serve)
            while relay.serve():
                pass
            if relay.outcome is None or (status and relay.outcome.error is None):
                raise TaskError(describe_exit("its process", status, stderr))
    if relay.outcome is None:
        # Rank 0 learns the cause from mpiexec, and its failure then interrupts this rank.
        due = monotonic() + VERDICT_SECONDS
        wait_until(lambda: processes.overseer.check() or monotonic() > due)
        raise TaskError("its process ended without a result")
    if relay.outcome.error is not None:
        raise TaskError(relay.outcome.error)
    return relay.outcome


def _briefing(context: Context, function: Callable[..., Any] | None, processes: Processes) -> bytes:
    supplied = None
    if function is not None:
        import cloudpickle  # A driver's functions live in `__main__`, which the child cannot import.

        try:
            supplied = cloudpickle.dumps(function)
        except Exception as error:
            raise TaskError(
                f"its function cannot travel to a child process: {error}. Set `isolate: false`."
            ) from None
    task = (context.workflow, context.run_dir, context.key, context.rank, context.attempt, supplied)
    return pickle.dumps((os.getcwd(), processes.environment(), sys.path, pickle.dumps(task)))


class _Relay:
    def __init__(
        self, context: Context, exchange: Exchange, listener: socket.socket, briefing: bytes
    ) -> None:
        self.outcome: Outcome | None = None
        self.gone = False
        self._link = context.link
        self._exchange = exchange
        self._listener = listener
        self._briefing = briefing
        self._channel: Channel | None = None
        self._tickets: dict[int, int] = {}  # The child's, by this worker's.

    def serve(self) -> bool:
        """Returns whether there was anything to do."""
        if self.gone:
            return False
        try:
            if self._channel is None:
                self._channel = Channel(self._listener.accept()[0])
                self._channel.send(Reply(0), [self._briefing])
            return self._pass_up(self._channel) | self._pass_down(self._channel)
        except BlockingIOError:
            return False
        except (EOFError, OSError):
            self.gone = True
            return False

    def _pass_up(self, channel: Channel) -> bool:
        if not channel.is_ready():
            return False
        message, frames = channel.receive()
        if isinstance(message, Outcome):
            self.outcome = message
            self.close()  # The child waits for this, so that its failure is told before those that it causes.
        elif isinstance(message, Get | AskRoom | AskResults | Checkpoint):
            self._tickets[self._exchange.post(lambda ticket: replace(message, ticket=ticket))] = (
                message.ticket
            )
        else:
            self._link.tell(message, frames)
        return True

    def _pass_down(self, channel: Channel) -> bool:
        busy = bool(self._tickets) and self._exchange.pump()
        for ticket in list(self._tickets) if not self.gone else ():
            if reply := self._exchange.reply_to(ticket):
                channel.send(replace(reply[0], ticket=self._tickets.pop(ticket)), reply[1])
                busy = True
        return busy

    def close(self) -> None:
        self.gone = True
        if self._channel is not None:
            self._channel.close()
