"""Keeps compilers' caches on this host, where no other host's lock or half-written file can be met."""

import os
import socket
import stat
import tempfile
from functools import cache
from pathlib import Path

import psutil

from iel.devices.vendors import CACHE_VARIABLES

_SHARED_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "beegfs", "cifs", "smb", "ceph", "panfs", "afs", "fuse.")


def localise_caches() -> None:
    """Call this before PyOpenCL is imported. Variables that the user has set are left alone."""
    # PyOpenCL's and pytools' caches can only be moved with XDG_CACHE_HOME, which would move those
    # of users' modules too. They take locks, and drivers have caches of their own.
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    for variable, name in CACHE_VARIABLES.items():
        if not os.environ.get(variable):
            folder = cache_folder() / name
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.environ[variable] = str(folder)


@cache
def cache_folder() -> Path:
    """A folder on this host that only this user can enter: compiled code is loaded from it."""
    candidates = [Path(name) for name in (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm")]
    parent = next(filter(_is_suitable, candidates), candidates[0])
    folder = parent / f"iel-kernels-{os.getuid()}-{socket.gethostname()}"
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return folder
    except FileExistsError:
        pass
    return Path(tempfile.mkdtemp(prefix=f"{folder.name}-", dir=parent))


def _is_suitable(folder: Path) -> bool:
    # PoCL loads shared libraries from its cache, so the mount must allow running code.
    if not os.access(folder, os.W_OK | os.X_OK) or os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0):
        return False
    real = folder.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    innermost = max(mounts, key=lambda mount: len(mount.mountpoint), default=None)
    return innermost is None or not innermost.fstype.startswith(_SHARED_FILE_SYSTEMS)
