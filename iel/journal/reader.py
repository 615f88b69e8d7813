"""Reads a journal, which may still be growing."""

from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import msgspec

from iel.journal.folder import journal_path
from iel.journal.migration import from_version_1
from iel.journal.records import VERSION, Batch, Launched, Record, decode
from iel.workflow.errors import InputError, Problem

CHUNK_BYTES = 4 * 2**20
OPENING_BYTES = 64
EVENTS = {kind.__struct_config__.tag for kind in get_args(Record)}
BATCH = b'{"event":"batch",'

_decode_batch = msgspec.json.Decoder(Batch).decode


class _Header(msgspec.Struct):
    event: str
    version: int = VERSION


def _next_batch(lines: bytes, position: int) -> int:
    """`position` is the start of a line."""
    if lines.startswith(BATCH, position):
        return position
    found = lines.find(b"\n" + BATCH, position)
    return found + 1 if found >= 0 else -1


class Reader:
    def __init__(self, run_dir: Path, skim: bool = False) -> None:
        """With `skim`, it gives a `Batch` in place of the lines that it sums up. Otherwise it gives none."""
        self.path = journal_path(run_dir)
        self._skim = skim
        self._opening = b""
        self._offset = 0
        self._lines = 0
        self._version = VERSION

    def read(self) -> Iterator[Record]:
        """The records added since the last call. A last line that is cut short is left for the next."""
        with self.path.open("rb") as file:
            # A resume begins a new journal, as does a new run in the same place. Each opens with its time.
            if (opening := file.read(OPENING_BYTES)) != self._opening:
                self._opening, self._offset, self._lines = opening, 0, 0
            file.seek(self._offset)
            while chunk := file.read(CHUNK_BYTES) + file.readline():
                # After a host fails, a file may end in zeros where its last blocks should be.
                whole = chunk[: chunk.rfind(b"\n", 0, chunk.find(b"\0") if b"\0" in chunk else None) + 1]
                yield from self._decode(whole)
                self._offset += len(whole)
                self._lines += whole.count(b"\n")
                if len(whole) < len(chunk):
                    return

    def launched(self) -> Launched | None:
        """The first line alone."""
        with self.path.open("rb") as file:
            line = file.readline()
        found = self._decode(line) if line.endswith(b"\n") else []
        return found[0] if found and isinstance(found[0], Launched) else None

    def _decode(self, lines: bytes) -> list[Record]:
        if not self._offset and lines:
            self._version = self._read_version(lines[: lines.index(b"\n")])
        records = self._decode_known(lines)
        return list(map(from_version_1, records)) if self._version == 1 else records

    def _decode_known(self, lines: bytes) -> list[Record]:
        try:
            return decode.decode_lines(b"".join(self._once_each(lines)))
        except (msgspec.DecodeError, UnicodeError):
            numbered = enumerate(lines.splitlines(), self._lines + 1)
            known = (line for number, line in numbered if line.strip() and self._is_known(line, number))
            return [record for record in map(decode.decode, known) if not isinstance(record, Batch)]

    def _once_each(self, lines: bytes) -> Iterator[bytes]:
        """Leaves out either a batch or its lines. If those are not all there, it is the batch."""
        position = 0
        while (start := _next_batch(lines, position)) >= 0:
            body = lines.index(b"\n", start) + 1
            end = body + _decode_batch(lines[start:body]).size if self._skim else 0
            is_whole = self._skim and lines[end - 1 : end] == b"\n"
            yield lines[position : body if is_whole else start]
            position = end if is_whole else body
        yield lines[position:]

    def _read_version(self, line: bytes) -> int:
        header = self._header(line, 1)
        if header.version > VERSION:
            message = f"has format {header.version}, and this IEL reads up to {VERSION}. Upgrade IEL."
            raise InputError(Problem(message, str(self.path), 1))
        if header.event != Launched.__struct_config__.tag:
            raise self._damaged(1, "it does not begin a run")
        return header.version

    def _header(self, line: bytes, number: int) -> _Header:
        try:
            return msgspec.json.decode(line, type=_Header)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self._damaged(number, str(error)) from None

    def _is_known(self, line: bytes, number: int) -> bool:
        """Events that a later release added are passed over."""
        if self._header(line, number).event not in EVENTS:
            return False
        try:
            decode.decode(line)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self._damaged(number, str(error)) from None
        return True

    def _damaged(self, number: int, cause: str) -> InputError:
        message = (
            f"this line is damaged ({cause}). Restore the file, or delete the line from a copy of the run."
        )
        return InputError(Problem(message, str(self.path), number))
