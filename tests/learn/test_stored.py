import csv
import io
import json
from pathlib import Path
from zipfile import ZipFile

import pytest

from iel.cli.main import main
from iel.learn import predict
from iel.learn.stored import packed

SAMPLE = Path(__file__).with_name("flowers_v1.model")
NEW = "note,soil,width,length\n=1+1,clay,NA,0.1\nb,peat,NA,4.2\nc,,NA,7.9\n"


@pytest.fixture
def new(tmp_path):
    (tmp_path / "new.csv").write_text(NEW)
    return tmp_path / "new.csv"


def test_a_model_of_version_1_still_predicts(new, capsys):
    assert main(["predict", str(SAMPLE), str(new)]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [(row["note"], row["predicted_kind"]) for row in rows] == [
        ("'=1+1", "iris"),
        ("b", "lily"),
        ("c", "rose"),
    ]


def test_a_regression_predicts_in_the_unit_of_its_target(experiment, new, capsys):
    trained = experiment(target="price", ignore="kind", alpha=1e-6).fit(1)
    new.with_name("price.model").write_bytes(packed(trained))
    # An unknown or missing soil is neither of the two, and so comes halfway.
    wanted = pytest.approx([1103, 1176, 1287], abs=0.1)
    assert predict(new.with_name("price.model"), new) == wanted
    assert main(["predict", str(new.parent), str(new), "--json"]) == 0
    assert [row["predicted_price"] for row in json.loads(capsys.readouterr().out)["rows"]] == wanted


def test_categories_and_classes_keep_their_meaning_where_new_rows_look_like_numbers(experiment, tmp_path):
    (tmp_path / "codes.csv").write_text("code,size,open\n" + "007,1,true\n12,2,false\n" * 20)
    (tmp_path / "new.csv").write_text("code,size\n12,2.0\n")
    for column in ("code", "size"):
        arguments = {"target": "open", "ignore": [], "columns": [column], "transforms": {"encode": [column]}}
        (tmp_path / "codes.model").write_bytes(packed(experiment(table="codes.csv", **arguments).fit(1)))
        assert repr(predict(tmp_path / "codes.model", tmp_path / "new.csv")) == "[False]"
        assert predict(tmp_path / "codes.model", tmp_path / "codes.csv")[:2] == [True, False]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            NEW.replace("length", "Length"),
            'no column "length", which the model needs. Did you mean "Length"?',
        ),
        (NEW.replace("4.2", "4 cm"), 'new.csv:3: "4 cm" in the column "length" is text'),
        (NEW.replace("7.9", "inf"), 'new.csv:4: "length" is inf'),
    ],
)
def test_a_table_that_the_model_cannot_take_is_refused(new, capsys, text, words):
    new.write_text(text)
    assert main(["predict", str(SAMPLE), str(new)]) == 2
    assert words in capsys.readouterr().err


def test_a_file_that_is_no_model_of_this_version_is_refused(new, tmp_path, capsys):
    (tmp_path / "cut.model").write_bytes(SAMPLE.read_bytes()[:300])
    with ZipFile(tmp_path / "later.model", "w") as archive:
        archive.writestr("model.json", '{"version": 2}')
    for name, words in (
        ("cut.model", "is damaged"),
        ("new.csv", "is not a model"),
        ("later.model", "of version 2"),
        ("none.model", "cannot be read"),
        (".", "It has cut.model, later.model"),
    ):
        assert main(["predict", str(tmp_path / name), str(new)]) == 2
        assert words in capsys.readouterr().err
