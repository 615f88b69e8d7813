import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pytest import approx

from iel.cost import files, store
from iel.cost.library import Library, Measurement, Prediction, Query
from iel.workflow.errors import InputError

SAMPLE = Path(__file__).with_name("library_v1")


def test_the_first_format_still_opens(tmp_path):
    """Never write this sample again: users' folders hold files like it."""
    library = Library(shutil.copytree(SAMPLE, tmp_path / "models"))
    assert len(library.measurements()) == 13
    assert library.measurements()[-1] == Measurement("solve", "host", {"size": 2, "arg_cells": 64}, 3.5)
    assert library.predict([Query("blur", "gpu", {"items": 5000})]) == [
        Prediction(approx(0.006, rel=0.05), approx(120, rel=0.05), 12)
    ]


def test_jobs_that_save_and_merge_at_once_lose_and_repeat_nothing(tmp_path):
    script = """
import sys
from pathlib import Path
from iel.cost import store
from iel.cost.library import Library, Measurement
store.MAX_FILES = 2
print(flush=True)
sys.stdin.read()
for number in range(40):
    library = Library(Path(sys.argv[1]))
    assert sum(row.subject == sys.argv[2] for row in library.measurements()) == number
    library.add([Measurement(sys.argv[2], "d", {"items": number}, 1.0)])
    library.save()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    jobs = [subprocess.Popen([sys.executable, "-c", script, tmp_path, name], **pipes) for name in "abc"]
    for job in jobs:
        job.stdout.readline()
    for job in jobs:
        job.stdin.close()
    assert [job.wait() for job in jobs] == [0, 0, 0]
    kept = [(row.subject, row.features["items"]) for row in Library(tmp_path).measurements()]
    assert sorted(kept) == [(name, number) for name in "abc" for number in range(40)]
    assert len(list(tmp_path.iterdir())) <= 6


def test_the_folder_is_bounded_and_repeats_push_out_no_other_size(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_ROWS_PER_PAIR", 6)
    monkeypatch.setattr(store, "MAX_ROWS", 8)
    rows = [Measurement(f"old {number}", "d", {}, 1.0) for number in range(4)]
    rows += [Measurement("k", "d", {"items": 1 if time == 1 else 9}, time) for time in range(1, 21)]
    for row in rows:
        library = Library(tmp_path)
        library.add([row])
        library.save()
    assert Library(tmp_path).measurements() == rows[2:5] + rows[-5:]


@pytest.mark.parametrize("pattern", ["measurements-*", "fits-*"])
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data[: len(data) // 2], "is damaged.*Delete it"),
        (lambda data: b"", "is damaged.*Delete it"),
        (lambda data: b"\x80\x04\xff" + data, "is damaged.*Delete it"),
        (lambda data: data.replace(b"gpu", b"cpu", 1), "checksum"),
        (lambda data: data.replace(b'"version":1', b'"version":99'), "newer IEL.*Upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_named_with_the_remedy(tmp_path, pattern, spoil, words):
    library = Library(tmp_path)
    library.add([Measurement("k", "gpu", {}, 1.0)] * 2)
    library.fit()
    library.save()
    (path,) = tmp_path.glob(pattern)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=words) as caught:
        Library(tmp_path)
    assert caught.value.problems[0].file == str(path)
    path.unlink()
    assert len(Library(tmp_path).measurements()) == (2 if pattern == "fits-*" else 0)


def test_a_failed_save_leaves_nothing_and_can_be_tried_again(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    library = Library(tmp_path)
    library.add([Measurement("k", "d", {}, 1.0)])
    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(files.os, "fsync", full)
        library.save()
    assert list(tmp_path.iterdir()) == []
    library.save()
    library.save()
    assert len(Library(tmp_path).measurements()) == 1


def test_a_stored_fit_does_not_hide_new_rows_of_a_pair_at_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_ROWS_PER_PAIR", 40)
    for times in ([1.0] * 40, [5.0] * 3):
        library = Library(tmp_path)
        library.add(Measurement("k", "d", {}, time) for time in times)
        if len(times) == 40:
            library.fit()
        library.save()
    assert Library(tmp_path).predict([Query("k", "d", {})]) == [Prediction(approx(5), None, 40)]
