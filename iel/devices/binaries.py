"""Prebuilt programs on disk: a vendor's own file, or a driver's binary behind a checksum.

PoCL ends the process on a binary that was cut short, so those that IEL writes can be checked first.
"""

import hashlib
from pathlib import Path

from msgspec import Struct

from iel.devices.errors import KernelError
from iel.workflow.text import read_bytes

MAX_BINARY_BYTES = 2**30

_MAGIC = b"IEL binary 1\n"


class Binary(Struct, frozen=True):
    path: Path
    changed_ns: int  # So that a file that was written again is loaded again.


def find_binary(path: Path | None) -> Binary | None:
    if path is None:
        return None
    try:
        return Binary(path.absolute(), path.stat().st_ctime_ns)
    except OSError as error:
        raise KernelError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None


def seal(content: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(content).digest() + content


def read_binary(path: Path) -> bytes:
    """What to hand to the driver."""
    stored = read_bytes(path, MAX_BINARY_BYTES)
    if not _MAGIC.startswith(stored[: len(_MAGIC)]):
        return stored
    content = stored[len(seal(b"")) :]
    if seal(content) != stored:
        raise KernelError(f"{path}: is damaged. Write it again with `iel profile --save-binary`.")
    return content
