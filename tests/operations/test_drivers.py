"""Programs that embed the executive."""

import json
import sys

import pytest

import iel
from iel.transport.launchers import mpiexec_words
from tests.running import finish


def drive(project, code, ranks):
    project.write("driver.py", code)
    done = finish(project.spawn([*mpiexec_words(ranks), sys.executable, "driver.py"]))
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def results(project, run_dir):
    return [task["result"] for task in json.loads(project.iel("status", run_dir, "--json").stdout)["tasks"]]


def test_a_driver_runs_twice_on_a_sub_communicator_and_gets_its_process_back(project):
    project.write("flow/w.yaml", "modules: {sum: {size: 2, args: {scale: 5}}}")
    done = drive(
        project,
        """
        import os, signal
        from mpi4py import MPI
        import iel

        def facts():
            return os.getcwd(), dict(os.environ), signal.getsignal(signal.SIGINT), MPI.COMM_WORLD.size

        world, before = MPI.COMM_WORLD, facts()
        part = world.Split(world.rank == 0, -world.rank)
        codes = []
        if world.rank != 0:
            executive = iel.Executive("flow/w.yaml")
            executive.add_module("sum", lambda scale: scale * iel.comm().allreduce(world.rank))
            codes.append(executive.run(part, "first"))
            executive.add_module("sum", lambda scale: 1 / 0)
            codes.append(executive.run(comm=part, run_dir="second"))
            codes.append(executive.run(part, "first"))
        assert facts() == before
        codes = world.gather(codes)
        if world.rank == 0:
            print("codes", codes)
        """,
        4,
    )
    assert "codes [[], [0, 1, 2], [0, 1, 2], [0, 1, 2]]" in done.stdout
    assert results(project, "first") == [5 * (2 + 1)]


def test_two_halves_of_a_job_run_their_own_workflows_at_once(project):
    drive(
        project,
        """
        from mpi4py import MPI
        import iel

        half = MPI.COMM_WORLD.rank % 2
        executive = iel.Executive({"modules": {"give": {}, "take": {"depends": ["give"]}}})
        executive.add_module("give", lambda: iel.tput("t", half))
        executive.add_module("take", lambda: iel.tget("t"))
        assert executive.run(MPI.COMM_WORLD.Split(half), f"half{half}") == 0
        """,
        4,
    )
    assert [results(project, f"half{half}") for half in (0, 1)] == [[None, 0], [None, 1]]


def test_a_dict_may_hold_numpy_values(project):
    drive(
        project,
        """
        import numpy as np
        import iel

        module = {"args": {"grid": "{{grid}}", "k": "{{k}}"}, "each": {"k": np.linspace(0, 1, 3)}}
        executive = iel.Executive({"params": {"grid": np.ones(4)}, "modules": {"m": module}})
        executive.add_module("m", lambda grid, k: grid.sum() * k)
        assert executive.run(run_dir="run") == 0
        """,
        1,
    )
    assert results(project, "run") == [0, 2, 4]


def test_a_drivers_mistakes_are_bad_input_on_every_rank(project):
    done = drive(
        project,
        """
        import iel

        misnamed = iel.Executive({"modules": {"solve": {}}})
        misnamed.add_module("slove", print)
        others = [{"modules": {"solve": {}}}, {"modules": {"solve": {"size": 0}}}, "absent.yaml"]
        assert [executive.run() for executive in (misnamed, *map(iel.Executive, others))] == [2] * 4
        """,
        2,
    )
    for message in ('Did you mean "solve"?', "has no kind", "modules.solve.size: ", "absent.yaml: cannot be"):
        assert done.stderr.count(message) == 1
    assert not (project.folder / "runs").exists()


def test_add_module_takes_only_functions():
    with pytest.raises(TypeError, match="needs a function, not str"):
        iel.Executive({}).add_module("solve", "solver.py:main")


def test_importing_iel_starts_no_mpi(project):
    code = "import sys, iel; [getattr(iel, name) for name in iel.__all__]; print('mpi4py.MPI' in sys.modules)"
    assert finish(project.spawn([sys.executable, "-c", code])).stdout == "False\n"
