"""Messages between a worker and its child process, over a socket."""

import socket
from multiprocessing.connection import Connection

import msgspec

from iel.transport.messages import Frames, Message

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[Message, list[int]]).decode


class Channel:
    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(True)
        self._connection = Connection(connected.detach())

    def send(self, message: Message, frames: Frames = ()) -> None:
        self._connection.send_bytes(_encode((message, list(map(len, frames)))))
        for frame in frames:
            self._connection.send_bytes(frame)

    def is_ready(self) -> bool:
        return self._connection.poll()

    def receive(self) -> tuple[Message, Frames]:
        """Raises EOFError or OSError once the other end has gone."""
        message, sizes = _decode(self._connection.recv_bytes())
        frames = list(map(bytearray, sizes))
        for frame in frames:
            self._connection.recv_bytes_into(frame)
        return message, frames

    def close(self) -> None:
        self._connection.close()
