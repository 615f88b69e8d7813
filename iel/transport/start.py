"""Starts MPI, and refuses a launcher that does not belong to it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from iel.transport.launchers import NO_MPI, launched_size
from iel.workflow.errors import InputError

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


def start_mpi() -> Intracomm:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(f"mpi4py found no MPI: {str(error).splitlines()[0]}. {NO_MPI}") from None
    launched = launched_size()
    if launched is not None and launched[1] > 1 and MPI.COMM_WORLD.Get_size() == 1:
        library = " ".join(MPI.Get_library_version().splitlines()[0].strip("\0").split())
        raise InputError(
            f"The launcher started {launched[1]} processes ({launched[0]}), "
            "but MPI sees each as rank 0 of 1. "
            f"So the launcher is from another MPI than mpi4py's ({library}). Use that MPI's mpiexec, which "
            "`iel run FILE` finds by itself; or rebuild mpi4py against yours; or with srun, "
            "try --mpi=pmi2 or pmix."
        )
    return MPI.COMM_WORLD
