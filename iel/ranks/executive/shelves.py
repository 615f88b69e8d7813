"""Rank 0's dealings with the tuple servers. The values themselves never pass through it."""

from collections.abc import Iterable, Sequence

from iel.journal.vault import Vault
from iel.ranks.switchboard import Switchboard
from iel.transport import messages as m
from iel.tuples.records import IN_PIECES, Saved
from iel.tuples.store import Shelved


class Shelves:
    """Tells the tuple servers which pieces to send, save and free."""

    def __init__(self, board: Switchboard, servers: Sequence[int], vault: Vault) -> None:
        self.servers = servers
        self._board, self._vault = board, vault

    def deliver(self, where: Shelved | Saved, client: int, ticket: int) -> None:
        send, offset = self._board.post.send, 0
        if isinstance(where, Shelved):
            for server, number, size in where.pieces:
                send(server, m.Fetch([number], None, client, ticket, offset, where.sizes))
                offset += size
            return
        for saved in where.pieces:  # Any server can read them, as the run folder is shared.
            server = self.servers[(self._vault.writer_of(saved) or saved.segment) % len(self.servers) - 1]
            send(server, m.Fetch([], saved, client, ticket, offset, where.sizes))
            offset += sum(saved.sizes)

    def save(self, tuples: list[Shelved]) -> list[Saved | None]:
        """The servers write at the same time, and this waits for them all."""
        asked = _by_server(tuples)
        for server, numbers in asked.items():
            self._board.post.send(server, m.Save(numbers))
        places: dict[int, Saved | None] = {}
        while asked and self._board.post.lost.isdisjoint(asked):
            for server, stored, _ in self._board.collect((m.Stored,), 1, asked):
                assert isinstance(stored, m.Stored)
                places.update(zip(asked.pop(server), stored.saved, strict=True))
        found: list[Saved | None] = []
        for shelved in tuples:
            pieces = tuple(saved for _, number, _ in shelved.pieces if (saved := places.get(number)))
            is_whole = len(pieces) == len(shelved.pieces)
            found.append(Saved(IN_PIECES, 0, shelved.sizes, 0, pieces) if is_whole else None)
        return found

    def discard(self, tuples: list[Shelved]) -> None:
        for server, numbers in _by_server(tuples).items():
            self._board.post.send(server, m.Discard(numbers))

    def release(self, spent: list[Saved]) -> None:
        """Each file is deleted by the rank that writes it."""
        by_writer: dict[int, list[Saved]] = {}
        for saved in (piece for whole in spent for piece in whole.pieces or (whole,)):
            by_writer.setdefault(self._vault.writer_of(saved), []).append(saved)
        self._vault.release(by_writer.pop(0, ()))
        for writer, pieces in by_writer.items():
            self._board.post.send(self.servers[writer - 1], m.Release(pieces))


def _by_server(tuples: Iterable[Shelved]) -> dict[int, list[int]]:
    numbers: dict[int, list[int]] = {}
    for shelved in tuples:
        for server, number, _ in shelved.pieces:
            numbers.setdefault(server, []).append(number)
    return numbers
