"""A `search` module, from its trials to its table and its best tuple."""

import csv
from pathlib import Path

import pytest


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("ranks", [1, 4])
def test_every_point_runs_once_and_the_best_is_put(project, ranks):
    project.run(
        """
        modules:
          train: {call: m.py:train, args: {offset: 1, number: "{{trial}}"}}
          tune:
            search: train
            space: {rate: {from: 0.1, to: 0.3, step: 0.1}, depth: [2, 4]}
            minimize: loss
          use: {call: m.py:use, depends: [tune]}
        """,
        """
        import numpy as np
        import iel

        def train(rate, depth, offset, number):
            (iel.task().dir / "model").write_text(str(number))
            return {"loss": np.float32(offset + (rate != 0.3) + depth), "number": number}

        def use():
            assert len(iel.results("train")) == 6
            return iel.tget("tune/best")
        """,
        ranks=ranks,
    )
    best = project.tasks()["use"]["result"]
    assert Path(best.pop("dir"), "model").read_text() == "4"
    assert best == {"params": {"rate": 0.3, "depth": 2}, "scores": {"loss": 3, "number": 4}}
    rows = table(project.run_dir / "tune.csv")
    assert [(row["rate"], row["depth"]) for row in rows] == [
        (rate, depth) for rate in ("0.1", "0.2", "0.3") for depth in "24"
    ]
    assert [float(row["loss"]) for row in rows] == [4, 6, 4, 6, 3, 5]


def test_commands_and_wide_calls_can_be_trials_and_each_instance_has_its_own_best(project):
    project.run(
        """
        modules:
          program:
            shell: |
              echo starting
              echo '{"gain": {{x}}}'
          by_program: {search: program, space: {x: [1, 3, 2]}, maximize: gain}
          pair: {call: m.py:pair, size: "{{n}}", args: {k: "{{k}}"}}
          by_pair: {search: pair, space: {n: [1, 2]}, maximize: total, each: {k: [1, -1]}}
          use: {call: m.py:use, each: {k: [1, -1]}, depends: [by_program, by_pair]}
        """,
        """
        import iel

        def pair(k, n):
            return {"total": iel.comm().allreduce(k)}

        def use():
            return [iel.tget(tag, remove=False)["params"] for tag in ("by_program/best", "./by_pair/best")]
        """,
    )
    tasks = project.tasks()
    assert tasks["use[k=1]"]["result"] == [{"x": 3}, {"n": 2}]
    assert tasks["use[k=-1]"]["result"] == [{"x": 3}, {"n": 1}]
    assert len(list(project.run_dir.rglob("by_pair.csv"))) == 2


def test_a_search_goes_on_without_failed_trials_and_its_cells_stay_text(project):
    project.run(
        """
        modules:
          train: {call: m.py:train}
          tune:
            search: train
            space: {state: [raise, nan, misspelt, "=1+1", "a,\\"b\\"\\nc", -2]}
            minimize: loss
          hopeless: {command: [echo, no scores], env: {X: "{{x}}"}}
          futile: {search: hopeless, space: {x: [1, 2]}, minimize: loss}
          use: {call: m.py:use, depends: [tune]}
          unused: {call: m.py:use, depends: [futile]}
        """,
        """
        import iel

        def train(state):
            assert state != "raise", "diverged"
            return {"los" if state == "misspelt" else "loss": float(state if state in ("nan", -2) else 0)}

        def use():
            return iel.tget("tune/best")["params"]
        """,
        exits=1,
    )
    tasks = project.tasks()
    assert tasks["use"]["result"] == {"state": -2}
    assert tasks["unused"]["state"] == "skipped"
    assert "all of its 2 trials failed" in tasks["futile/futile"]["error"]
    rows = table(project.run_dir / "tune.csv")
    assert [row["state"] for row in rows] == ["failed"] * 3 + ["done"] * 3
    assert [row["param_state"] for row in rows[3:]] == ["'=1+1", 'a,"b"\nc', "-2"]
    assert "diverged" in rows[0]["error"] and 'Did you mean "los"?' in rows[2]["error"]
