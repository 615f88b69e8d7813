"""Reads a journal, which may still be growing."""

import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import msgspec

from iel.journal.folder import journal_path
from iel.journal.records import VERSION, Holder, Launched, Record, decode
from iel.workflow.errors import InputError, Problem

CHUNK_BYTES = 4 * 2**20
SILENT_SECONDS = 120  # A run on another host that has not touched its journal for this long is dead.
EVENTS = {kind.__struct_config__.tag for kind in get_args(Record)}


class _Header(msgspec.Struct):
    event: str
    version: int = VERSION


class Reader:
    def __init__(self, run_dir: Path) -> None:
        self.path = journal_path(run_dir)
        self._offset = 0
        self._lines = 0

    def read(self) -> Iterator[Record]:
        """The records added since the last call. A last line that is cut short is left for the next."""
        with self.path.open("rb") as file:
            file.seek(self._offset)
            while chunk := file.read(CHUNK_BYTES) + file.readline():
                whole = chunk[: chunk.rfind(b"\n") + 1]
                yield from self._decode(whole)
                self._offset += len(whole)
                self._lines += whole.count(b"\n")
                if len(whole) < len(chunk):
                    return

    def _decode(self, lines: bytes) -> list[Record]:
        if not self._offset and lines:
            self._check_version(lines[: lines.index(b"\n")])
        try:
            return decode.decode_lines(lines)
        except msgspec.DecodeError:
            numbered = enumerate(lines.splitlines(), self._lines + 1)
            return [
                decode.decode(line)
                for number, line in numbered
                if line.strip() and self._is_known(line, number)
            ]

    def _check_version(self, line: bytes) -> None:
        header = self._header(line, 1)
        if header.version > VERSION:
            message = f"has format {header.version}, and this IEL reads up to {VERSION}. Upgrade IEL."
            raise InputError(Problem(message, str(self.path), 1))
        if header.event != Launched.__struct_config__.tag:
            raise self._damaged(1, "it does not begin a run")

    def _header(self, line: bytes, number: int) -> _Header:
        try:
            return msgspec.json.decode(line, type=_Header)
        except msgspec.DecodeError as error:
            raise self._damaged(number, str(error)) from None

    def _is_known(self, line: bytes, number: int) -> bool:
        """Events that a later release added are passed over."""
        if self._header(line, number).event not in EVENTS:
            return False
        try:
            decode.decode(line)
        except msgspec.DecodeError as error:
            raise self._damaged(number, str(error)) from None
        return True

    def _damaged(self, number: int, cause: str) -> InputError:
        message = (
            f"this line is damaged ({cause}). Restore the file, or delete the line from a copy of the run."
        )
        return InputError(Problem(message, str(self.path), number))

    def is_alive(self, holder: Holder, launched: float) -> bool:
        if holder.host != socket.gethostname():
            return time.time() - self.path.stat().st_mtime < SILENT_SECONDS
        import psutil

        try:
            process = psutil.Process(holder.pid)
            # A process that began after the launch only has the same number.
            return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < launched + 2
        except psutil.Error:
            return False
