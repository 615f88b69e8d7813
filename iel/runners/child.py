"""The process of an isolated call. Its arguments are the sockets of its task's workers, in rank order."""

from __future__ import annotations

import faulthandler
import os
import pickle
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from typing import TYPE_CHECKING

from iel.api import context as api
from iel.runners.call import CallRunner
from iel.runners.failure import explain
from iel.runners.outcome import recorded
from iel.runners.surroundings import line_buffer_c_output
from iel.runners.threads import is_only_thread
from iel.transport.channel import Channel
from iel.transport.messages import Frames, Message, Outcome, Reply

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class _Link:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._sending = threading.Lock()
        self._tickets = count(1)
        self._replies: dict[int, SimpleQueue[tuple[Reply, Frames]]] = {}
        self.finished = False
        self.listener = threading.Thread(target=self._listen, daemon=True)
        self.listener.start()
        self._own_threads = set(threading.enumerate())

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                reply, frames = self._channel.receive()
                assert isinstance(reply, Reply)
                self._replies.pop(reply.ticket).put((reply, frames))
        if not self.finished:  # The worker has died.
            os._exit(1)

    def tell(self, message: Message, frames: Frames = ()) -> None:
        with self._sending:
            self._channel.send(message, frames)

    def ask(self, question: Callable[[int], Message]) -> tuple[Reply, Frames]:
        ticket = next(self._tickets)
        reply = self._replies[ticket] = SimpleQueue()
        self.tell(question(ticket))
        return reply.get()

    def comm(self) -> Intracomm:
        return _world()

    def is_alone(self) -> bool:
        return is_only_thread(self._own_threads)


def _world() -> Intracomm:
    from mpi4py import MPI

    return MPI.COMM_WORLD


def main(paths: list[str]) -> None:
    faulthandler.enable(all_threads=False)
    line_buffer_c_output()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(paths[_world().Get_rank() if len(paths) > 1 else 0])
    channel = Channel(connection)
    cwd, environment, sys.path[:], task = pickle.loads(channel.receive()[1][0])
    os.chdir(cwd)
    os.environ.update(environment)
    workflow, run_dir, key, rank, attempt, supplied = pickle.loads(task)
    context = api.running = api.Context(workflow, run_dir, key)
    context.link = link = _Link(channel)
    context.rank, context.attempt, context.devices = rank, attempt, ()
    try:
        functions = {} if supplied is None else {context.module.name: pickle.loads(supplied)}
        result = CallRunner(workflow, functions).run(context, context.module.kind)  # type: ignore[arg-type]
        text, pickled = recorded(context, result if rank == 0 else None)
        outcome = Outcome(bytes(text), pickled, None)
    except BaseException as error:
        outcome = Outcome(b"", None, explain(error))
    link.finished = True
    link.tell(outcome)
    link.listener.join()
    if outcome.error is not None:  # Its peers may wait in a collective, so it cannot finalize MPI.
        sys.stdout.flush()
        os._exit(1)


if __name__ == "__main__":
    sockets, sys.argv[1:] = sys.argv[1:], []
    main(sockets)
