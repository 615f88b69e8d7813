import re
import sys

import pytest

from iel.transport.launchers import mpiexec_words
from tests.running import ROOT, finish


def test_a_driver_runs_a_workflow_on_some_of_its_ranks(project):
    driver = ROOT / "drivers" / "subcommunicator.py"
    done = finish(project.spawn([*mpiexec_words(4), sys.executable, driver, project.run_dir]))
    assert done.returncode == 0, done.stdout + done.stderr
    areas = {int(power): float(area) for power, area in re.findall(r"x\^(\d): ([\d.]+)", done.stdout)}
    assert areas == pytest.approx({1: 1 / 2, 2: 1 / 3, 3: 1 / 4}, abs=1e-6)
    assert project.status()["ranks"] == 3
