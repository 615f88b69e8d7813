"""One job at a time holds a run folder.

Locks of the file system are missing on some clusters, so each job creates the next numbered file
instead. Creating a file that must not exist is atomic on NFS and Lustre too.
"""

import os
import socket
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from iel.journal.folder import cannot_write
from iel.workflow.errors import InputError, Problem

SILENT_SECONDS = 60  # A holder on another host that has not touched its file for this long is dead.
DYING_SECONDS = 2.0  # A job that was just killed is given this long to be gone.


class Holder(Struct, frozen=True):
    """The executive's process."""

    host: str
    pid: int
    since: float
    job: str | None = None  # Slurm's id.

    def __str__(self) -> str:
        job = f", Slurm job {self.job}" if self.job else ""
        since = time.strftime("%F %T", time.localtime(self.since))
        return f"process {self.pid} on {self.host}{job}, since {since}"


def _newest(run_dir: Path) -> tuple[int, Path]:
    names = (path.stem for path in (run_dir / "holders").glob("*.*"))
    number = max((int(name) for name in names if name.isdigit()), default=0)
    return number, run_dir / "holders" / f"{number}.json"


def live_holder(run_dir: Path) -> Holder | None:
    return _holder_in(_newest(run_dir)[1])


def _holder_in(path: Path) -> Holder | None:
    try:
        data, touched = path.read_bytes(), path.stat().st_mtime
        holder = msgspec.json.decode(data, type=Holder)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:  # It is being written, or its writer died at it.
        return Holder("a host that is just starting", 0, touched) if time.time() - touched < 1 else None
    if holder.host != socket.gethostname():
        return holder if time.time() - touched < SILENT_SECONDS else None
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(holder.pid)
        # A process that began later only has the same number.
        if process.status() != psutil.STATUS_ZOMBIE and process.create_time() < holder.since + 2:
            return holder
    return None


def refuse_if_held(run_dir: Path) -> int:
    """Returns the number of the last holder, which is gone."""
    patience = time.monotonic() + DYING_SECONDS
    while True:
        number, path = _newest(run_dir)
        if (holder := _holder_in(path)) is None:
            return number
        if time.monotonic() > patience:
            message = f"is in use by {holder}. Wait for that job, or end it with `iel stop`."
            if holder.host != socket.gethostname():
                message += f" If it has died, the folder is free {SILENT_SECONDS} s later."
            raise InputError(Problem(message, str(run_dir)))
        time.sleep(0.05)


class Hold:
    def __init__(self, run_dir: Path) -> None:
        """Raises InputError if a live job holds the folder."""
        holder = Holder(socket.gethostname(), os.getpid(), time.time(), os.environ.get("SLURM_JOB_ID"))
        try:
            (run_dir / "holders").mkdir(exist_ok=True)
            while True:
                self._path = run_dir / "holders" / f"{refuse_if_held(run_dir) + 1}.json"
                with suppress(FileExistsError), self._path.open("xb") as file:
                    file.write(msgspec.json.encode(holder))
                    return
        except OSError as error:
            raise cannot_write(run_dir, error) from None

    def beat(self) -> None:
        with suppress(OSError):
            os.utime(self._path)

    def release(self) -> None:
        with suppress(OSError):
            self._path.rename(self._path.with_suffix(".released"))
