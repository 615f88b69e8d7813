"""What only Open MPI can do, or needs both MPIs. `make test-openmpi` runs these."""

import json
import os
import signal

import pytest

from iel.transport.launchers import mpiexec_words
from tests.recovery.steps import assert_none_survives, held, open_gate, results, wait_until_held
from tests.running import IEL, ROOT, finish

pytestmark = pytest.mark.openmpi


def start_tolerant(project, workflow, code, ranks):
    project.write("workflow.yaml", workflow)
    project.write("m.py", code)
    return project.spawn([*mpiexec_words(ranks), "--with-ft", "ulfm", *IEL, "run", "--run-dir", "run"])


def test_forming_a_communicator_is_not_mistaken_for_a_message(project):
    project.run(
        """
        modules:
          wide: {call: m.py:wide, size: "{{n}}", each: {n: [2, 3]}, iterations: 200}
          nap: {call: m.py:nap, iterations: 100}
        """,
        """
        import time
        import iel

        def wide():
            assert iel.comm().allreduce(1) == iel.task().params["n"]

        def nap():
            time.sleep(0.003)
        """,
        ranks=5,
    )


@pytest.mark.parametrize("ending", ["pass", "raise ValueError"])
def test_under_ulfm_the_survivors_of_a_killed_rank_finish_the_run(project, ending):
    job = start_tolerant(
        project,
        """
        modules:
          give: {call: m.py:give}
          victim: {call: m.py:victim, size: 2, depends: [give]}
          pairs: {call: m.py:pairs, size: 2, iterations: 3, depends: [victim]}
          last: {call: m.py:last, depends: [pairs]}
        """,
        f"""
        import iel
        from marks import hold

        def give():
            iel.tput("t", 5)

        def victim():
            value = iel.tget("t") if iel.comm().rank == 1 else 0
            if value:
                hold()
            return iel.comm().allreduce(value)

        def pairs():
            return iel.comm().allreduce(1)

        def last():
            {ending}
        """,
        ranks=4,
    )
    wait_until_held(project, job)
    os.kill(held(project)[0], signal.SIGKILL)
    open_gate(project)
    done = finish(job, 40)
    assert done.returncode == (0 if ending == "pass" else 1), done.stdout + done.stderr
    assert list(results(project).values()) == [None, 5, 2, 2, 2, None]
    assert "died" in project.status()["notes"][0]
    assert_none_survives(project)


def test_under_ulfm_a_rank_that_raises_frees_its_peer_from_a_barrier(project):
    job = start_tolerant(
        project,
        "modules: {pair: {call: m.py:pair, size: 2}, again: {call: m.py:again, size: 2, after: [pair]}}",
        """
        import iel

        def pair():
            if iel.comm().rank == 1:
                raise ValueError("negative density")
            iel.comm().Barrier()

        def again():
            return iel.comm().allreduce(1)
        """,
        ranks=3,
    )
    done = finish(job, 40)
    assert done.returncode == 1, done.stdout + done.stderr
    tasks = project.tasks()
    assert tasks["pair"]["error"].startswith("ValueError: negative density")
    assert tasks["again"]["result"] == 2


def test_under_ulfm_the_job_ends_when_the_executive_is_killed(project):
    job = start_tolerant(project, "modules: {wait: {call: marks.py:hold}}", "", ranks=3)
    wait_until_held(project, job)
    os.kill(json.loads(next(project.run_dir.glob("holders/*.json")).read_text())["pid"], signal.SIGKILL)
    assert finish(job, 40).returncode != 0
    assert_none_survives(project)
    open_gate(project)
    project.run(None, None, "--resume")


@pytest.mark.parametrize("launcher", ["Open MPI", "MPICH"])
def test_one_mpis_launcher_with_the_others_ranks_is_refused(project, launcher):
    project.write("workflow.yaml", "modules: {m: {shell: touch ran}}")
    mpich = ROOT / ".venv" / "bin"
    if launcher == "MPICH":
        words = [mpich / "mpiexec", "-n", "2", *IEL]
    else:
        words = [*mpiexec_words(2), mpich / "python", *IEL[1:]]
    done = finish(project.spawn([*words, "run"]))
    assert done.returncode == 2 and "The launcher is from another MPI" in done.stderr, done.stderr
    assert not (project.folder / "runs").exists()
