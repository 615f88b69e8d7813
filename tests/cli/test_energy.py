"""`iel energy`, and the joules that a run's summary and `iel status` give."""

import json
import os
import sys

import pytest
from pytest import approx

from iel.cli.main import main
from tests.running import finish

# A stand-in meter: 50 W, and 10 W for each child of its caller, among which it is one.
COUNTS_CHILDREN = "n=$(cat /proc/$PPID/task/*/children | wc -w); echo $((40 + 10 * n))"
AS_IF_IDLE = "import psutil, iel.cli.main as cli; psutil.cpu_percent = lambda seconds: 0.0; cli.main()"


@pytest.fixture
def energy(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IEL_POWERCAP", str(tmp_path))

    def energy(*words, table=None, exits=0):
        if table is not None:
            (tmp_path / "t.csv").write_bytes(table.encode())
        assert main(["energy", *words]) == exits
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in words else out + err

    return energy


def test_it_shows_the_meters_and_the_model(energy):
    text = energy()
    assert "runs estimate their energy" in text and "RAPL has no package zone" in text and "default" in text
    meter = energy("--command", "echo 140 W", "--seconds", "0.1", "--json")["meters"][0]
    assert (meter["watts"], meter["problem"]) == (approx(140), None)


@pytest.mark.parametrize(
    "table",
    [
        "load,watts\n0,60\n0.25,90\n0.5,130\n1,240\n",
        "\ufeffLoad (%);Watts;note\r\n0;60,0;idle\r\n25;90,0;\r\n\r\n50;130,0;\r\n100;240,0;\r\n",
        "load,watts\n0%,60\n25%,90\n50%,130\n100%,240\n",
    ],
)
def test_a_table_calibrates_this_host(energy, table):
    assert "60 + 100 x + 80 x^2 W" in energy("calibrate", "t.csv", table=table)
    assert "Calibrated from t.csv, at 4 points" in energy()


def test_a_table_calibrates_a_gpu(energy):
    text = energy("calibrate", "t.csv", "--gpu", "A100", table="watts\n50\n52\n290\n310\n300\n")
    assert "A100: estimated at 51 W at rest and 300 W at work" in text


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("load,wats\n0,60\n1,90\n", 'no column "watts". Did you mean "wats"?'),
        ("load,watts\n0,60\n1,-90\n", 't.csv:3: "watts" is -90.'),
        ("load,watts\n0,60\n,70\n1,lots\n", 't.csv:3: "load" is empty.'),
        ("load,watts\n0,60\n400,90\n", 't.csv:3: "load" is 400.'),
        ("load,watts\n1,60\n1,90\n", "one load only"),
        ("load,watts\n0,160\n1,90\n", "rise with load"),
        ("load,watts\n", "0 rows"),
    ],
)
def test_a_bad_table_is_refused_and_nothing_is_kept(energy, table, message):
    assert message in energy("calibrate", "t.csv", table=table, exits=2)
    assert not os.listdir(os.environ["IEL_MODELS"])


def test_a_meter_calibrates_this_host_under_stepped_loads_unless_it_is_busy(project, energy, monkeypatch):
    project.write("meter", COUNTS_CHILDREN)
    words = ["calibrate", "--command", "sh meter", "--seconds", "0.1"]
    monkeypatch.setattr("psutil.cpu_percent", lambda seconds: 40.0)
    assert "keeps the host 40% busy" in energy(*words, exits=2)
    monkeypatch.setattr("psutil.cpu_percent", lambda seconds: 0.0)
    done = finish(project.spawn([sys.executable, "-c", AS_IF_IDLE, "energy", *words, "--json"]))
    model = json.loads(done.stdout)["calibration"]["model"]
    assert [model[term] for term in ("idle", "linear", "square")] == approx(
        [50, 10 * model["cores"], 0], abs=0.01
    )
    assert "Cannot calibrate: RAPL has no package zone" in energy("calibrate", "--seconds", "0.1", exits=2)


def test_without_a_meter_a_run_has_estimates_that_add_up(project):
    workflow = """
        modules:
          quick: {call: m.py:quick, copies: 200}
          wide: {shell: sleep 0.1, threads: 2, depends: [quick]}
        """
    env = {"IEL_POWERCAP": str(project.folder), "CUDA_VISIBLE_DEVICES": ""}
    summary = json.loads(project.run(workflow, "def quick(): pass", "--json", env=env).stdout)
    status = project.status()
    tasks, modules = status["tasks"], status["modules"]
    assert {part["energy"] for part in (summary, status, *modules.values(), *tasks)} == {"estimated"}
    assert summary["joules"] == approx(status["joules"]) == status["estimated_joules"]
    assert status["joules"] == approx(sum(task["joules"] for task in tasks) + status["idle_joules"])
    assert modules["quick"]["joules"] == approx(sum(task["joules"] for task in tasks[:-1]))
    assert tasks[-1]["joules"] == approx((5 + 2 * 6) * (tasks[-1]["end"] - tasks[-1]["start"]))
    text = project.iel("status", project.run_dir, "--all").stdout
    assert text.count("J estimated") == 1 + len(modules) + len(tasks) and "while idle" in text
