import csv
import io
import json

import pytest
from pytest import approx

from iel.cli.main import main

TABLE = "kernel,device,work_items,note,seconds,watts\n" + "".join(
    f"{kernel},{device},{items},ok,{cost * items / speed},{watts}\n"
    for kernel, cost in (("blur", 1e-4), ("=sum", 2e-4))
    for device, speed, watts in (("cpu", 1, 40), ("gpu", 5, 200))
    for items in (100, 1000, 10_000)
)


@pytest.fixture
def iel(tmp_path, capsys):
    def run(*arguments, table=None, code=0):
        if table is not None:
            (tmp_path / "rows.csv").write_text(table)
            arguments = (*arguments, tmp_path / "rows.csv")
        assert main(["models", *map(str, arguments)]) == code
        return capsys.readouterr()

    return run


def test_fit_then_predict_rows_with_new_sizes_kernels_and_devices(iel, tmp_path):
    folder = tmp_path / "my models"
    assert "left out: note" in iel("fit", "--models", folder, table=TABLE).out
    asked = (
        "KERNEL;Device;Work Items\nblur;gpu;100000\n=sum;cpu;500\nnew;cpu;1000\nblur;fpga;1000\nx;y;1000\n"
    )
    header, *rows = csv.reader(io.StringIO(iel("predict", "--models", folder, table=asked).out))
    assert header == ["KERNEL", "Device", "Work Items", "predicted_seconds", "predicted_watts"]
    assert [row[0] for row in rows] == ["blur", "'=sum", "new", "blur", "x"]
    assert [float(cell) for row in rows[:2] for cell in row[3:]] == approx([2, 200, 0.1, 40], rel=0.05)
    assert 0.1 <= float(rows[2][3]) <= 0.2
    assert all(0.02 <= float(row[3]) <= 0.2 for row in rows[3:])


def test_measured_columns_are_passed_through_and_never_used(iel):
    iel("fit", table=TABLE)
    asked = "kernel,device,work_items,seconds,watts,predicted_seconds\nblur,cpu,1000,99,NA,7\n"
    (row,) = json.loads(iel("predict", "--json", table=asked).out)["rows"]
    assert list(row.values()) == ["blur", "cpu", 1000, 99, "NA", approx(0.1, rel=0.02), approx(40)]


def test_no_power_column_without_power_and_a_warning_for_an_absent_feature(iel):
    iel("fit", table="kernel,device,n,seconds\nk,d,3,2\n")
    result = iel("predict", table="kernel,device\nk,d\n")
    assert result.out == "kernel,device,predicted_seconds\nk,d,2.0\n"
    assert "no numbers for n" in result.err


def test_list_shows_kind_rows_and_error_and_a_second_fit_adds_nothing(iel):
    assert "no models yet" in iel().out
    assert [json.loads(iel("fit", "--json", table=TABLE).out)["added"] for _ in range(2)] == [12, 0]
    listed = json.loads(iel("--json", "list").out)["models"]
    by_name = {(model["subject"], model["device"], model["target"]): model for model in listed}
    blur = by_name["blur", "gpu", "seconds"]
    assert (len(listed), blur["kind"], blur["rows"], blur["error"] < 0.5) == (12, "linear", 3, True)
    assert by_name[None, "gpu", "seconds"]["error"] == approx(1, abs=0.1)  # The kernels differ twofold.
    assert iel().out == iel("list").out
    assert "blur gpu seconds linear 3" in " ".join(iel().out.split())


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("kernel,device,secnds\nk,d,1\n", 'no column "seconds"'),
        ("kernel,device,seconds\n", "has 0 rows"),
        ("kernel,device,seconds\nk,d,1\nk,d,NaN\n", ':3: "seconds" is missing or NaN'),
        ("kernel,device,seconds\nk,d,-1\n", ':2: "seconds" is -1'),
        ("kernel,device,seconds,watts\nk,d,1,inf\n", ':2: "watts" is inf'),
        ("kernel,device,seconds\nk,d,1\nk,d,3 ms\n", ':3: "3 ms" in column "seconds"'),
        ("kernel,device,n,seconds\nk,d,1,1\nk,d,2,1\nk,d,3O,1\n", ':4: "3O" in column "n"'),
        ("kernel,device,seconds\n,d,1\n", ':2: "kernel" is empty'),
        ("kernel,device,seconds,Seconds\nk,d,1,1\n", "the same name"),
        ("kernel,device,seconds\n" + "k,d,1\n" * 5001, "the limit for one kernel on one device is 5,000"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_table_is_refused_and_nothing_is_stored(iel, table, words):
    assert words in iel("fit", table=table, code=2).err
    assert "no models yet" in iel().out


def test_a_library_that_is_empty_or_not_a_folder(iel, tmp_path):
    assert "iel models fit" in iel("predict", table=TABLE, code=2).err
    assert "cannot hold a model library" in iel("--models", tmp_path / "rows.csv", code=2).err


def test_a_slip_in_a_name_or_a_column_gives_no_other_prediction(iel):
    iel("fit", table=TABLE)
    (row,) = json.loads(iel("predict", "--json", table="kernel,device,work_items\nBlur,GPU,1000\n").out)[
        "rows"
    ]
    assert (row["device"], row["predicted_seconds"]) == ("GPU", approx(0.02, rel=0.02))
    refusal = iel("predict", table="kernel,device,workitems\nblur,gpu,1000\n", code=2).err
    assert 'have "work_items", and no "workitems"' in refusal
    assert '"GPU" and "gpu" count as two devices' in iel("fit", table=TABLE.replace("gpu", "GPU")).err
