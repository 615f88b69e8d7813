import json
import math

import pytest

from iel.cli.main import main
from iel.operations.check import check
from iel.operations.init import init, workflow_names


def test_the_starter_runs_as_it_is(project):
    assert project.iel("init").returncode == 0
    project.run()
    estimate = project.tasks()["combine"]["result"]
    assert estimate["pi"] == pytest.approx(math.pi, abs=0.02)


@pytest.mark.parametrize("name", workflow_names())
def test_each_ready_made_workflow_is_whole_in_its_new_folder(tmp_path, name):
    files = init(tmp_path / "new é", name)
    assert "../modules" not in files[0].read_text()
    assert check(files[0], {}).warnings == []


def test_it_overwrites_nothing(tmp_path, capsys):
    (tmp_path / "pi.py").write_text("mine")
    assert main(["init", str(tmp_path), "--json"]) == 2
    assert json.loads(capsys.readouterr().out)["errors"][0]["file"] == str(tmp_path / "pi.py")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_unknown_name_gets_a_suggestion(tmp_path, capsys):
    assert main(["init", str(tmp_path), "--from", "strater"]) == 2
    assert 'Did you mean "starter"?' in capsys.readouterr().err
