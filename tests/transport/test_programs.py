"""A launcher that a line runs is told from one that it only mentions."""

import os

import pytest

from iel.transport.programs import Survey
from iel.workflow.template import parse

RUN = [
    "./mesh && mpiexec -n 2 ./solve >log",
    "time OMP_NUM_THREADS=2 /opt/mpi/bin/mpirun ./solve",
    "if true; then x=$(timeout 5 srun ./solve | tail -1); fi",
    'RUN="mpirun -n 2"\n$RUN ./solve',
    'run=(srun -n 2); "${run[@]}" ./solve',
    "${LAUNCH:-mpiexec} ./solve",
    "$(which mpirun) ./solve",
    "$FROM_THE_JOB ./solve",
    "{{launcher}} ./solve",
    "{{words}} ./solve",
    "micromamba run -n work mpirun ./solve",
    "bash -c 'mpirun ./solve'",
    "./job.sh",
    "bash <<END\nmpirun ./solve\nEND",
    "cat >made.sh <<END\nmpirun ./solve\nEND\nbash made.sh",
    'export ASE_COMMAND="mpirun vasp"; python relax.py',
    'python relax.py --solver "mpirun -n 2 vasp"',
    "#!/usr/bin/env python\nimport subprocess\nsubprocess.run(['mpirun', 'solve'])",
]
MENTIONED = [
    "# No mpirun here.\n./solve # nor srun",
    "echo mpirun -n 2 is not needed; ./solve",
    "cat >notes <<END\nmpirun -n 2 ./solve\nEND\n./solve notes",
    "./solve mpirun.in logs/srun/out --mode srun >mpirun",
    "./solve --title 'without mpirun'",
    "which mpirun; command -v srun; mpirun --version; ./solve",
    "mpirun=no; OLD='mpirun -n 2'; ./solve",
    "time ./solve {{launcher}}",
    "#!/usr/bin/env python\n# os.system('mpirun solve')",
]


@pytest.mark.parametrize("line", RUN + MENTIONED)
def test_a_line_starts_its_own_ranks_only_if_it_runs_a_launcher(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    for name, text in {"job.sh": "#!/bin/sh\nsrun ./solve", "solve": "#!/bin/sh\n# mpirun"}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    survey = Survey({"PATH": os.defpath, "FROM_THE_JOB": "srun --mpi=pmix"})
    survey.read_line(parse(line), {"launcher": "/usr/bin/mpiexec", "words": ["srun", "-n", 2]})
    assert survey.starts_ranks == (line in RUN)


@pytest.mark.parametrize(
    ("line", "programs"),
    [
        ("seq 2 >in; sh world.py >out; sort out >sorted", ["sh"]),
        ("module load lammps; date >began; no-such-lmp >log", ["no-such-lmp"]),
        ("cd . && sort >out", ["sort"]),
        ("./mesh >in; ./solve >out", []),
    ],
)
def test_the_mpi_program_is_told_from_the_commands_around_it(tmp_path, monkeypatch, line, programs):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "world.py").write_text("from mpi4py import MPI")
    survey = Survey({"PATH": os.defpath})
    survey.read_line(line, {})
    assert [line[start:end] for start, end in survey.mpi_programs()] == programs
