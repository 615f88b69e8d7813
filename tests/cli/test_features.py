import json

import pytest

from iel.cli.main import main

SOURCE = """
__kernel void fill(__global float *a, int n) { for (int j = 0; j < n * TIMES; j++) a[get_global_id(0)] = j; }
__kernel void idle() {}
"""


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "two kernels.cl"
    path.write_text(SOURCE)
    return str(path)


def test_defines_and_arguments_reach_the_counts(source, capsys):
    assert main(["features", source, "-DTIMES=3", "--arg", "n=5", "--kernel", "fill", "--json"]) == 0
    (kernel,) = json.loads(capsys.readouterr().out)["kernels"]
    assert kernel["parameters"] == ["__global float *a", "int n"]
    assert kernel["features"]["mem"] == kernel["features"]["coalesced"] == 15


def test_the_table_has_every_kernel_and_owns_up_to_unknown_loops(source, capsys):
    assert main(["features", source, "-D", "TIMES"]) == 0
    output = capsys.readouterr().out
    assert "idle" in output and "fill: 1 loop of unknown length" in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "two kernels.cl:2:72: use of undeclared identifier 'TIMES'"),
        (["--kernel", "fil"], 'Did you mean "fill"?'),
        (["--arg", "nn=1"], 'Did you mean "n"?'),
        (["--arg", "n"], "such as n=1024"),
        (["--arg", "n=nan"], "must be finite"),
        (["--arg", "n=1.5"], "Give a whole number"),
        (["--global", "0"], "whole numbers from 1"),
        (["--global", "10", "--local", "4"], "does not divide"),
        (["-D", "=1"], "is not a C name"),
    ],
)
def test_bad_input(source, capsys, options, message):
    assert main(["features", source, *options]) == 2
    assert message in capsys.readouterr().err
