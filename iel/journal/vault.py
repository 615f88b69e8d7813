"""Tuples on disk, in a few large files that are only appended to."""

import os
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from iel.tuples.records import Saved

SEGMENT_BYTES = 64 * 2**20
SPENT_BYTES = 512 * 2**20  # Of tuples that were consumed, so much is kept in case their taker is changed.


class Vault:
    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / "tuples"
        paths = self._folder.glob("*.bin")
        self._sizes = dict(
            sorted((int(path.stem), path.stat().st_size) for path in paths if path.stem.isdigit())
        )
        self._in_use: Counter[int] = Counter()
        self._newest = -1
        self._file: int | None = None

    def _path(self, segment: int) -> Path:
        return self._folder / f"{segment}.bin"

    def save(self, frames: Sequence[Any]) -> Saved:
        """Raises OSError."""
        if self._file is None or self._sizes[self._newest] >= SEGMENT_BYTES:
            self.close()
            self._folder.mkdir(exist_ok=True)
            self._newest = 1 + max(self._sizes, default=-1)
            self._file = os.open(self._path(self._newest), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            self._sizes[self._newest] = 0
        offset, checksum = self._sizes[self._newest], 0
        sizes = tuple(map(len, frames))
        for frame in [b"".join(frames)] if sum(sizes) < 2**16 else frames:
            view = memoryview(frame)
            checksum = zlib.crc32(view, checksum)
            while view:
                written = os.write(self._file, view)
                self._sizes[self._newest] += written
                view = view[written:]
        self._in_use[self._newest] += 1
        return Saved(self._newest, offset, sizes, checksum)

    def load(self, saved: Saved) -> list[bytearray]:
        """Raises OSError if the tuple is gone or damaged."""
        frames = [bytearray(size) for size in saved.sizes]
        checksum = 0
        with self._path(saved.segment).open("rb") as file:
            file.seek(saved.offset)
            for frame in frames:
                file.readinto(frame)
                checksum = zlib.crc32(frame, checksum)
        if checksum != saved.checksum:
            raise OSError(f"{self._path(saved.segment)} is damaged")
        return frames

    def has(self, saved: Saved) -> bool:
        return saved.segment in self._sizes

    def is_whole(self, saved: Saved) -> bool:
        if saved.offset + sum(saved.sizes) <= self._sizes.get(saved.segment, -1):
            with suppress(OSError):
                return self.load(saved) is not None
        return False

    def keep(self, saved: Iterable[Saved]) -> None:
        self._in_use.update(item.segment for item in saved)

    def release(self, saved: Iterable[Saved]) -> None:
        """The journal must already say that these are spent."""
        self._in_use.subtract(item.segment for item in saved)
        # The last segment stays, so that a number that a journal names never comes round again.
        spent = [segment for segment in list(self._sizes)[:-1] if self._in_use[segment] <= 0]
        excess = sum(self._sizes[segment] for segment in spent) - SPENT_BYTES
        for segment in spent:
            if excess > 0:
                excess -= self._sizes.pop(segment)
                self._path(segment).unlink(missing_ok=True)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
