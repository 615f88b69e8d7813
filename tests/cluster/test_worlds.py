"""Whole workflows on several hosts, whose MPI programs each get a world of their own."""

import os
import sys
from pathlib import Path

import pytest

from tests.cluster.worlds import OPEN_MPI, build, columns
from tests.running import IEL, ROOT

pytestmark = pytest.mark.cluster

WORKFLOW = """
modules:
  spread: {call: m.py:spread, size: 4}
  collect: {call: m.py:collect, size: 4, gpus: 1, depends: [spread]}
  mpich: {command: [./mpich, ":"], size: 4, gpus: 1, stdout: mpich.txt, env: {WORD: "$(word)"}}
  lammps: {shell: cd . && lmp -log none, size: 3, stdin: box.lmp, stdout: lammps.txt}
  stubborn: {command: [./stubborn], size: 3, timeout: 6s}
"""
CODE = """
import os, socket
import iel

def spread():
    iel.dist_tput(f"from/{iel.comm().rank}", socket.gethostname())

def collect():
    comm = iel.comm()
    sender = iel.dist_tget(f"from/{comm.size - 1 - comm.rank}")
    assert iel.task().devices == (os.environ["CUDA_VISIBLE_DEVICES"],)
    return comm.gather([socket.gethostname(), sender, *iel.task().devices])
"""
BOX = "region all block 0 9 0 9 0 9\ncreate_box 1 all\nmass 1 1\nrun 0\n"
STUBBORN = """
#!/bin/sh
trap 'hostname >>warned.txt' TERM
(trap '' TERM; exec setsid sleep 987) &
while :; do sleep 0.1; done
"""
# Each host has two GPUs, with a gap between them. Open MPI's ranks would otherwise spin on the few cores.
GRANT = {"CUDA_VISIBLE_DEVICES": "1,3", "OMPI_MCA_mpi_yield_when_idle": "1"}


def write_workflow(project, servers):
    build(project, "mpich")
    project.write("workflow.yaml", f"tuple_servers: {servers}{WORKFLOW}")
    project.write("m.py", CODE)
    project.write("box.lmp", BOX)
    project.write("stubborn", STUBBORN).chmod(0o755)


def check_run(cluster, project, *counts):
    """`counts` has the job's ranks on each host."""
    layout = [host for host, count in zip(cluster.names, counts, strict=True) for _ in range(count)]
    tasks = project.tasks()
    assert [name for name, task in tasks.items() if task["state"] != "done"] == ["stubborn"], tasks
    places = {name: [layout[rank] for rank in task["ranks"]] for name, task in tasks.items()}
    assert len(set(places["spread"])) > 1

    hosts, senders, gpus = map(list, zip(*tasks["collect"]["result"], strict=True))
    assert (hosts, senders) == (places["collect"], places["spread"][::-1])
    assert len(set(zip(hosts, gpus, strict=True))) == 4 and set(gpus) == {"1", "3"}

    sizes, hosts, cores, gpus, words = columns((project.folder / "mpich.txt").read_text())
    assert (sizes, hosts, words) == (["4"] * 4, places["mpich"], ["$(word)"] * 4)
    assert len(set(zip(hosts, gpus, strict=True))) == 4 and set(gpus) == {"1", "3"}
    assert len(set(zip(hosts, cores, strict=True))) == 4 or len(os.sched_getaffinity(0)) == 1

    assert (project.folder / "lammps.txt").read_text().count("on 3 procs") == 1
    assert len(set(places["lammps"])) > 1

    assert "timed out" in tasks["stubborn"]["error"]
    assert sorted((project.folder / "warned.txt").read_text().split()) == sorted(places["stubborn"])
    assert "sleep 987" not in cluster.run("ps", "-eo", "args").stdout


def test_three_hosts_under_mpich(hosts, project):
    write_workflow(project, servers=2)
    hosts.run_workflow(3, 2, 2, env=GRANT, exits=1)
    check_run(hosts, project, 3, 2, 2)


def test_three_hosts_under_open_mpi(hosts, project):
    write_workflow(project, servers=0)
    exported = [word for name in GRANT for word in ("-x", name)]
    words = [*hosts.mpiexec(2, 1, 2, environment=OPEN_MPI), *exported, OPEN_MPI / "bin" / "python", *IEL[1:]]
    hosts.run(*words, "run", "--run-dir", project.run_dir, env=GRANT, exits=1)
    check_run(hosts, project, 2, 1, 2)


def test_three_hosts_under_srun_from_the_batch_script_in_drivers(slurm, project):
    write_workflow(project, servers=0)
    env = GRANT | {"PATH": f"{Path(sys.executable).parent}:{slurm.env['PATH']}"}
    slurm.run("sbatch", "--nodes=3", ROOT / "drivers" / "job.slurm", "workflow.yaml", "run", env=env)
    slurm.wait_for_jobs()
    check_run(slurm, project, 2, 2, 2)


def test_a_program_under_the_wrong_launcher_fails_and_says_what_to_set(project):
    build(project, "mpich", "openmpi")
    project.write("hidden", "#!/usr/bin/perl\nexec @ARGV;\n").chmod(0o755)
    script = "#!/bin/bash\n# ./mpich\necho ./mpich >/dev/null\nnice -n 1 ./openmpi\n"
    project.write("script", script).chmod(0o755)
    project.run(
        f"""
        modules:
          hidden: {{command: [./hidden, lmp, -log, none], size: 2, stdout: hidden.txt}}
          wrong: {{command: [./mpich], size: 2, stdout: wrong.txt, env: {{IEL_LAUNCHER: mpiexec.openmpi}}}}
          absent: {{command: [./mpich], size: 2, env: {{IEL_LAUNCHER: mpiexek}}}}
          script: {{command: [./script], size: 2, stdout: script.txt}}
          named:
            command: [./hidden, ./openmpi]
            size: 2
            stdout: named.txt
            env: {{IEL_LAUNCHER: "{OPEN_MPI}/bin/mpiexec --bind-to none"}}
          template:
            command: [./mpich]
            size: 2
            stdout: template.txt
            env: {{IEL_LAUNCHER: "mpiexec.mpich -np {{ranks}}"}}
          own: {{shell: 'mpiexec.mpich -hosts "$IEL_HOSTS" ./mpich', size: 2, stdout: own.txt}}
        """,
        exits=1,
    )
    tasks = project.tasks()
    for name in ("hidden", "wrong", "absent"):
        assert "IEL_LAUNCHER" in tasks[name]["error"].splitlines()[0]
    unfinished = project.run_dir / "replaced" / "unfinished"
    assert (unfinished / "hidden.txt").read_text() == (unfinished / "wrong.txt").read_text() == ""
    for name in ("script", "named", "template", "own"):
        assert columns((project.folder / f"{name}.txt").read_text())[0] == ["2", "2"]
