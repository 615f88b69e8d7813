"""The journal's one writer."""

import os
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path

from iel.journal.folder import cannot_write, holds_a_run, journal_path, log_path
from iel.journal.records import Launched, Record, encode


class Journal:
    """Lines gather in memory until `flush`, which the executive calls before it acts on them."""

    def __init__(self, run_dir: Path, launched: Launched) -> None:
        self._pending = bytearray()
        self._size = 0
        self._index: dict[Hashable, array[int]] = defaultdict(lambda: array("q"))
        try:
            log_path(run_dir, 0).parent.mkdir(exist_ok=True)
            self._file = os.open(
                journal_path(run_dir), os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o666
            )
            self.add(launched)
            self.flush()
        except FileExistsError:
            raise holds_a_run(run_dir) from None
        except OSError as error:
            raise cannot_write(run_dir, error) from None

    def add(self, record: Record, topics: Iterable[Hashable] = ()) -> None:
        self.add_lines(encode([record]), topics)

    def add_lines(self, lines: bytes, topics: Iterable[Hashable]) -> None:
        """Lines that are encoded already. `lines_about` finds them again under each of the topics."""
        for topic in topics:
            self._index[topic].extend((self._size, len(lines)))
        self._pending += lines
        self._size += len(lines)

    def lines_about(self, topic: Hashable) -> bytes:
        """They come from the file, so results take none of the executive's memory."""
        self.flush()
        spans = self._index.get(topic, array("q"))
        return b"".join(
            os.pread(self._file, size, start) for start, size in zip(spans[::2], spans[1::2], strict=True)
        )

    def flush(self) -> None:
        while self._pending:
            del self._pending[: os.write(self._file, self._pending)]

    def beat(self) -> None:
        """Show readers on other hosts that the run is alive."""
        os.utime(self._file)

    def close(self) -> None:
        try:
            self.flush()
            os.fsync(self._file)
        finally:
            os.close(self._file)
