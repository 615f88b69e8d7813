"""Keeps what IEL derives from a file from being more readable than that file."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def withheld(sources: Iterable[Path], target: Path, group: int) -> int:
    """The permission bits that `target`, which belongs to `group`, must not have.

    A folder that guards a source counts too, unless the target is in it as well.
    """
    bits = 0
    place = Path(os.path.realpath(target))
    for source in sources:
        real = Path(os.path.realpath(source))
        with suppress(OSError):
            bits |= _shut_out(real.stat(), stat.S_IROTH, group)
            for folder in real.parents:
                if place.is_relative_to(folder):
                    break
                bits |= _shut_out(folder.stat(), stat.S_IXOTH, group)
    return bits


def _shut_out(status: os.stat_result, needed: int, group: int) -> int:
    """`needed` is the bit that lets others in."""
    others, members = status.st_mode & needed, status.st_mode & needed << 3
    if others and members:
        return 0
    return stat.S_IRWXO if members and status.st_gid == group else stat.S_IRWXO | stat.S_IRWXG


def restrict(target: Path, sources: Iterable[Path]) -> None:
    """Take from a file or folder the permissions that its sources do not give."""
    with suppress(OSError):  # It is another user's, or its file system has no permissions.
        status = target.stat()
        if bits := status.st_mode & withheld(sources, target, status.st_gid):
            target.chmod(stat.S_IMODE(status.st_mode) & ~bits)
