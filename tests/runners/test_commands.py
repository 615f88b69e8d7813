"""Programs and shell lines as modules, with their files."""

import json
import sys

import pytest

from tests.running import AS_ROOT

HOSTILE = ["$(touch x)", "`touch x`", "; touch x", "{{y}}", "=1+1", "<script>", 'it\'s "so" \\', "*", "../x"]


def test_a_command_that_fails_gives_its_status_or_cause_and_the_end_of_its_stderr(project):
    project.write("plain.sh", "#!/bin/sh\n")
    project.write("orphan.sh", "#!/no/such/shell\n").chmod(0o755)
    project.run(
        """
        modules:
          status: {shell: "seq 9000 >&2; echo out of cheese >&2; exit 3"}
          killed: {shell: "kill -SEGV $$"}
          missing: {command: [no-such-program]}
          no_file: {command: ./absent}
          no_bit: {command: ./plain.sh}
          no_dot: {command: orphan.sh}
          no_interpreter: {command: ./orphan.sh}
          no_stdin: {command: cat, stdin: absent.txt}
          no_cwd: {command: pwd, cwd: plain.sh/below}
          quiet: {command: cat}
        """,
        exits=1,
    )
    tasks = project.tasks()
    causes = {
        "status": "exited with status 3: out of cheese",
        "killed": "SIGSEGV",
        "missing": '"no-such-program" was not found',
        "no_file": "does not exist",
        "no_bit": "chmod +x",
        "no_dot": "Write ./orphan.sh",
        "no_interpreter": "#!",
        "no_stdin": "absent.txt",
        "no_cwd": "cannot be made",
    }
    for name, cause in causes.items():
        assert cause in tasks[name]["error"] and "Traceback" not in tasks[name]["error"]
    assert len(tasks["status"]["error"]) < 3000
    assert tasks["quiet"]["state"] == "done"


def test_a_parameter_stays_text_in_lines_words_variables_decks_and_paths(project):
    project.write("deck", "{{v}}")
    project.run(
        f"""
        params: {{y: scanned twice, values: {json.dumps(HOSTILE)}}}
        """
        """
        modules:
          line:
            shell: printf '%s\\n' {{v}} "{{v}}" '{{v}}' "$V" "$(cat in)"
            env: {V: "{{v}}"}
            templates: {in: deck}
            cwd: "{{task_dir}}"
            stdout: out
          words: {command: "printf '%s\\\\n' {{v}}", stdout: "{{task_dir}}/out"}
          gather: {call: m.py:gather}
        groups:
          all: {order: [line, words], each: {v: "{{values}}"}}
          gather: {order: [gather], depends: [all]}
        """,
        """
        import iel

        def gather():
            return [(task.dir / "out").read_text() for task in iel.results("line") + iel.results("words")]
        """,
    )
    assert project.tasks()["gather"]["result"] == [
        f"{text}\n" * times for times in (5, 1) for text in HOSTILE
    ]
    assert not list(project.folder.rglob("x"))


@pytest.mark.portable
def test_an_mpi_program_gets_a_world_of_its_own(project):
    project.write(
        "world.py",
        """
        from mpi4py import MPI

        total = MPI.COMM_WORLD.allreduce(1)
        if MPI.COMM_WORLD.rank == 0:
            print(total)
        """,
    )
    project.run(
        """
        params: {python: python}
        modules:
          alone: {command: ["{{python}}", world.py], stdout: alone}
          wide: {command: ["{{python}}", world.py], size: 2, stdout: wide}
          itself: {shell: "mpiexec -n 2 {{python}} world.py", size: 2, stdout: itself}
        """,
        None,
        f"--set=python={sys.executable}",
        env=AS_ROOT,
    )
    assert [(project.folder / name).read_text() for name in ("alone", "wide", "itself")] == [
        "1\n",
        "2\n",
        "2\n",
    ]


def test_templates_and_inputs_never_damage_the_users_files(project):
    project.write("deck", "n={{copy}}")
    project.write("a/data", "a")
    project.write("b/data", "b")
    project.write("taken/data", "the user's")
    project.write("script", "#!/bin/sh\necho {{copy}}\n").chmod(0o755)
    (project.folder / "alias").symlink_to("deck")
    project.run(
        """
        modules:
          over_link: {command: cat deck, inputs: [deck], templates: {deck: deck}, cwd: w, stdout: out}
          runnable: {command: ./go, templates: {go: script}, cwd: w, stdout: ran}
          over_itself: {command: "true", templates: {deck: deck}}
          over_alias: {command: "true", templates: {alias: alias}}
          over_file: {command: "true", inputs: [a/data], cwd: taken}
          one_name: {command: "true", inputs: [a/data, b/data], cwd: "{{task_dir}}"}
          wide: {call: os:getcwd, size: 2, inputs: [absent], after: [over_link]}
        """,
        exits=1,
    )
    tasks = project.tasks()
    read = {name: (project.folder / name).read_text() for name in ("deck", "alias", "taken/data", "a/data")}
    assert read == {"deck": "n={{copy}}", "alias": "n={{copy}}", "taken/data": "the user's", "a/data": "a"}
    assert [(project.folder / "w" / name).read_text() for name in ("out", "ran")] == ["n=0", "0\n"]
    assert "overwrite itself" in tasks["over_itself"]["error"]
    assert "overwrite itself" in tasks["over_alias"]["error"]
    assert "is another file" in tasks["over_file"]["error"]
    assert "a/data" in tasks["one_name"]["error"] and "b/data" in tasks["one_name"]["error"]
    assert "absent does not exist" in tasks["wide"]["error"]
