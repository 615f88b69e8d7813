"""Programs of several ranks, on one host. Those on several are in tests/cluster."""

import sys

import pytest

from tests.running import finish, wait_for

pytestmark = pytest.mark.portable


def test_a_rank_that_fails_before_mpi_begins_ends_the_others_and_only_the_first_has_input(project):
    project.write("long.txt", "line\n" * 200_000)
    project.run(
        f"""
        modules:
          early:
            shell: |
              if [ $IEL_SEAT = 1 ]; then echo no licence >&2; exit 3; fi
              {sys.executable} -c 'from mpi4py import MPI; MPI.COMM_WORLD.Barrier()'
            size: 2
          count:
            shell: sleep 0.3; wc -l >$OMPI_MCA_word$IEL_SEAT.txt
            size: 2
            stdin: long.txt
            env: {{OMPI_MCA_word: lines}}
        """,
        exits=1,
    )
    error = project.tasks()["early"]["error"]
    assert "exited with status 3" in error and "no licence" in error
    assert [int((project.folder / f"lines{rank}.txt").read_text()) for rank in range(2)] == [200_000, 0]


def test_no_rank_writes_over_what_another_sent_to_the_same_file(project):
    project.write("world.py", "from mpi4py import MPI\nprint(end=f'rank {MPI.COMM_WORLD.rank}\\n')")
    for name in ("out", "teed", "piped"):
        project.write(name, "left by an earlier run\n" * 3)
    project.run(
        f"""
        modules:
          solve:
            shell: |
              seq 2 >deck
              {sys.executable} world.py >out 2>&1
            size: 2
          tee: {{shell: {sys.executable} world.py | tee teed | cat &>piped, size: 2}}
          loop: {{shell: "f() {{ {sys.executable} world.py; }}; for n in 1; do f; done >looped", size: 2}}
          exec: {{shell: exec >rest; {sys.executable} world.py, size: 2}}
        """
    )
    for name in ("out", "teed", "piped", "looped", "rest"):
        assert sorted((project.folder / name).read_text().splitlines()) == ["rank 0", "rank 1"]
    assert (project.folder / "deck").read_text() == "1\n2\n"


def test_a_program_that_would_lack_its_ranks_fails_with_the_remedy(project):
    project.write("world.py", "from mpi4py import MPI")
    world = f"{sys.executable} world.py"
    project.run(
        f"""
        modules:
          branch: {{shell: "if false; then srun {world}; else A=1 {world}; fi", size: 2}}
          variable: {{shell: "RUN=; if false; then RUN=srun; fi; $RUN {world}", size: 2}}
          serial: {{shell: "{world}; if false; then srun {world}; fi", size: 2}}
          second: {{shell: "{world}; {world}; false", size: 2}}
        """,
        exits=1,
    )
    tasks = project.tasks()
    assert all("would run on one rank" in tasks[name]["error"] for name in ("branch", "variable"))
    assert tasks["serial"]["state"] == "done" and "only one MPI program" in tasks["second"]["error"]


def test_every_rank_gets_its_grace_even_below_a_shell(project):
    line = f"{sys.executable} solve.py; touch after"
    project.write("workflow.yaml", f"modules: {{a: {{shell: {line}, size: 2, grace: 60s}}}}")
    project.write(
        "solve.py",
        """
        import pathlib, signal, time
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        from mpi4py import MPI

        rank = MPI.COMM_WORLD.rank
        pathlib.Path(f"began{rank}").touch()
        signal.sigwait([signal.SIGTERM])
        time.sleep(3)
        pathlib.Path(f"saved{rank}").touch()
        """,
    )
    job = project.start()
    wait_for(lambda: len(list(project.folder.glob("began*"))) == 2)
    project.iel("stop", project.run_dir)
    assert finish(job).returncode == 75
    assert len(list(project.folder.glob("saved*"))) == 2 and not (project.folder / "after").exists()
