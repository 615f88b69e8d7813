"""Tasks that could write one file at the same time."""

from pathlib import Path

import pytest

OUT = "command: hostname, stdout: out"
OWN = "command: hostname, stdout: 'out{{x}}', each: {x: [1, 2]}"


@pytest.fixture(autouse=True)
def files(read):
    for name in ("1", "2"):
        Path(name).mkdir()
        Path(name, "deck").touch()


@pytest.mark.parametrize(
    "modules",
    [
        f"a: {{{OUT}, copies: 2}}",
        f"a: {{{OUT}, each: {{x: [1, 2]}}}}",
        f"a: {{{OUT}, copies: 2, cwd: '{{{{group_dir}}}}'}}",
        f"a: {{{OUT}}}, b: {{command: hostname, cwd: below, stdout: ../out}}",
        f"a: {{{OUT}}}, b: {{templates: {{out: 1/deck}}, with: [a]}}",
        "a: {shell: 'a {{x}}', stdout: out}, s: {search: a, space: {x: [1, 2]}, minimize: loss}",
        f"a: {{{OWN}}}, b: {{command: a, stdout: 'out{{{{y}}}}', each: {{x: [1], y: [2]}}, depends: [a]}}",
        "a: {inputs: ['{{x}}/deck'], each: {x: [1, 2]}, cwd: work}",
    ],
)
def test_tasks_that_could_overlap_may_not_share_a_file(errors, modules):
    (line,) = errors(f"modules: {{{modules}}}")
    assert "could both write" in line and "{{task_dir}}" in line


@pytest.mark.parametrize(
    "modules",
    [
        f"a: {{{OUT}, iterations: 3, size: 2}}",
        f"a: {{{OUT}, copies: 2, cwd: '{{{{task_dir}}}}'}}",
        f"a: {{{OUT}, copies: 2, cwd: 'copy{{{{copy}}}}'}}",
        f"a: {{{OUT}, each: {{x: [1, 2]}}, cwd: '{{{{group_dir}}}}'}}",
        f"a: {{{OUT}}}, between: {{after: [a]}}, b: {{{OUT}, depends: [between]}}",
        f"a: {{{OWN}}}, b: {{{OWN}, depends: [a]}}",
        "a: {command: hostname, stdout: /dev/null, copies: 2}",
        "a: {inputs: [1/deck], copies: 100, cwd: work}",
    ],
)
def test_tasks_that_take_turns_or_have_their_own_folders_may(read, modules):
    assert "a" in read(f"modules: {{{modules}}}").modules
