"""The dialects of `mpiexec` and `srun`. Nothing here starts MPI."""

import os
import shutil
import subprocess
import sysconfig
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

from iel.workflow.errors import InputError

# What a launcher tells its ranks. A child that inherits these tries to join the job, and dies or hangs.
JOB_PREFIXES = ("PMI_", "PMIX_", "OMPI_", "PRTE_", "ORTE_", "OPAL_", "HYDI_", "MPI_LOCAL")
# Among those, the user's own settings.
KEPT = (
    "OMPI_ALLOW_RUN_AS_ROOT",
    "OMPI_MCA_btl",
    "OMPI_MCA_pml",
    "OMPI_MCA_mtl",
    "OMPI_MCA_osc",
    "OMPI_MCA_coll",
    "OPAL_PREFIX",
)
SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
LAUNCHERS = frozenset({"mpiexec", "mpirun", "srun", "aprun", "jsrun", "ibrun"})

NO_MPI = (
    "Load your site's MPI module, or on a laptop install IEL with its `local` extra, which brings MPICH: "
    'pip install ".[local]"'
)


def launched_size(environ: Mapping[str, str] = os.environ) -> tuple[str, int] | None:
    """The variable by which a launcher says how many processes it started, and that number."""
    for name in SIZE_VARIABLES:
        if environ.get(name, "").isdigit():
            return name, int(environ[name])
    return None


def is_launched(environ: Mapping[str, str] = os.environ) -> bool:
    """Whether this process is a rank. A shell from `srun --pty` is not."""
    if "SLURM_PTY_PORT" in environ:
        environ = {name: value for name, value in environ.items() if not name.startswith("SLURM_")}
    return launched_size(environ) is not None or any(name in environ for name in ("PMI_RANK", "PMIX_RANK"))


def without_job(environ: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environ.items()
        if not name.startswith(JOB_PREFIXES) or name.startswith(KEPT)
    }


def search_path() -> str:
    """PATH, and then this environment's programs, so that they are found without activating it."""
    return os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])


def find_mpiexec() -> str:
    """An MPI in this Python environment is the one that mpi4py loads, so its launcher comes first."""
    found = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if found is None:
        raise InputError(f"There is no mpiexec on PATH. {NO_MPI}")
    return found


@cache
def _is_open_mpi(mpiexec: str) -> bool:
    version = subprocess.run(
        [mpiexec, "--version"], capture_output=True, text=True, env=without_job(os.environ), check=False
    )
    return "open-mpi" in version.stdout or "Open MPI" in version.stdout or "OpenRTE" in version.stdout


def mpiexec_words(ranks: int, hosts: Sequence[str] = ()) -> list[str]:
    """What goes before a program to start it on that many ranks. `hosts`, if given, has the host of each."""
    mpiexec = find_mpiexec()
    words = [mpiexec, "-n", str(ranks)]
    places = ",".join(f"{host}:{count}" for host, count in Counter(hosts).items())
    if _is_open_mpi(mpiexec):
        # Service ranks sleep, so they go on top of the cores, and no rank is tied to one.
        words += ["--oversubscribe", "--bind-to", "none"]
        if os.geteuid() == 0:
            words.append("--allow-run-as-root")
        return [*words, "--host", places] if hosts else words
    return [*words, "-hosts", places] if hosts else words
