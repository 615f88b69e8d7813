"""`wrap` puts an environment round a command, a script or a call."""

import subprocess
import sys

import pytest


@pytest.fixture
def project(project):
    """With a bare Python, a program and a library that only `./enter` reaches."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.folder / "env"], check=True)
    next(project.folder.glob("env/lib/*/site-packages")).joinpath("inside.py").write_text("NAME = 'library'")
    project.write("env/bin/tool", '#!/bin/sh\necho "{\\"tool\\": \\"$1\\"}"').chmod(0o755)
    enter = f'#!/bin/sh\nexec env -i PATH={project.folder}/env/bin:/usr/bin:/bin WHERE=inside "$@"'
    project.write("enter", enter).chmod(0o755)
    return project


def test_each_kind_runs_inside_its_wrap_with_its_values(project):
    project.run(
        """
        params: {text: "it's $(a) *", none: []}
        modules:
          command: {command: [tool, "{{text}}"], wrap: [./enter], cwd: "{{task_dir}}"}
          shell: {shell: "sleep 0 & wait; tool {{text}} | cat", wrap: ./enter}
          script:
            shell: "#!python\\nimport inside, json\\nprint(json.dumps({'a': inside.NAME}))"
            wrap: [./enter]
          call: {call: m.py:look, wrap: [./enter]}
          wide: {call: m.py:ranks, size: 2, wrap: [env, WHERE=wide]}
          off: {command: [echo, "{}"], wrap: "{{none}}"}
        """,
        """
        import importlib.util, os, iel
        def look():
            import inside
            iel.tput("t", inside.NAME)
            return [iel.tget("t"), os.environ["WHERE"], importlib.util.find_spec("numpy") is None]
        def ranks():
            return iel.comm().allgather(os.environ["WHERE"])
        """,
    )
    assert {name: task["result"] for name, task in project.tasks().items()} == {
        "command": {"tool": "it's $(a) *"},
        "shell": {"tool": "it's $(a) *"},
        "script": {"a": "library"},
        "call": ["library", "inside", True],
        "wide": ["wide", "wide"],
        "off": {},
    }


def test_a_failure_inside_a_wrap_fails_the_task(project):
    project.run(
        """
        modules:
          pipe: {shell: "echo a\\nfalse | cat\\necho b", wrap: [./enter]}
          absent: {command: [tool], wrap: [no-such-wrapper]}
          idle: {call: m.py:f, wrap: ["true"]}
        """,
        "def f(): pass",
        exits=1,
    )
    errors = {name: task["error"] for name, task in project.tasks().items()}
    assert "line 2" in errors["pipe"] and '"no-such-wrapper" was not found' in errors["absent"]
    assert "3.11 or later" in errors["idle"]
