"""Python functions as modules: how they are found, and what they can and cannot disturb."""

import os

import pytest


def test_exits_are_outcomes_and_the_next_task_finds_its_rank_as_it_was(project):
    project.run(
        """
        modules:
          zero: {call: m.py:leave, args: {code: 0}}
          three: {call: m.py:leave, args: {code: 3}}
          words: {call: m.py:leave, args: {code: no mesh}}
          meddle: {call: m.py:meddle, env: {MINE: 1.10}, cwd: "made/{{copy}}"}
          look: {call: m.py:look, after: [zero, three, words, meddle]}
        """,
        """
        import os, sys

        def leave(code):
            sys.exit(code)

        def look():
            return [os.getcwd(), *map(os.environ.get, ("MINE", "ADDED", "KEPT"))]

        def meddle():
            seen = look()
            os.chdir("/")
            os.environ["ADDED"] = "1"
            del os.environ["KEPT"]
            return seen
        """,
        ranks=2,
        env={"KEPT": "yes"},
        exits=1,
    )
    tasks = project.tasks()
    assert [tasks[name]["state"] for name in ("zero", "three", "words")] == ["done", "failed", "failed"]
    assert "sys.exit(3)" in tasks["three"]["error"] and "no mesh" in tasks["words"]["error"]
    assert tasks["meddle"]["result"] == [str(project.folder / "made/0"), "1.10", None, "yes"]
    assert tasks["look"]["result"] == [str(project.folder), None, None, "yes"]


@pytest.mark.parametrize(
    "meddling",
    [
        "sys.stdout.close()",
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding='utf-8')",
        "sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding='utf-8')",
        "os.dup2(os.open(os.devnull, os.O_WRONLY), 1)",
    ],
)
def test_a_task_that_replaces_its_stdout_does_not_silence_the_next(project, meddling):
    project.run(
        "modules: {meddle: {call: m.py:meddle}, speak: {call: m.py:speak, depends: [meddle]}}",
        f"import io, os, sys\ndef meddle(): {meddling}\ndef speak(): print('heard')",
        ranks=1,
    )
    assert project.iel("logs", project.run_dir, "speak").stdout == "heard\n"


def test_a_stand_alone_mpi_script_sees_its_own_ranks_as_the_world(project):
    project.write(
        "script.py",
        """
        from mpi4py import MPI

        comm = MPI.COMM_WORLD
        SIZE = comm.Get_size()

        def main():
            total = comm.allreduce(1)
            MPI.Finalize()
            return [SIZE, total]
        """,
    )
    project.run(
        """
        modules:
          script: {call: script.py:main, size: "{{n}}", each: {n: [2, 1, 3]}, iterations: 2}
          inline: {call: m.py:main, size: 2}
        """,
        """
        def main():
            from mpi4py.MPI import COMM_WORLD
            return [COMM_WORLD.size, COMM_WORLD.allreduce(1)]
        """,
        ranks=4,
    )
    assert [task["result"] for task in project.status()["tasks"]] == [[n, n] for n in (2, 2, 1, 1, 3, 3, 2)]


def test_a_world_that_is_kept_between_tasks_is_an_error_that_names_the_remedy(project):
    project.run(
        "modules: {m: {call: m.py:main, iterations: 2}}",
        """
        from functools import cache
        from mpi4py import MPI

        @cache
        def world():
            return MPI.COMM_WORLD

        def main():
            world().Barrier()
        """,
        ranks=1,
        exits=1,
    )
    error = project.tasks()["m@1"]["error"]
    assert "iel.comm()" in error and "command" in error


def test_called_files_import_their_own_neighbours_wherever_the_job_starts(project):
    for name in ("a", "b é"):
        project.write(f"flow/{name}/part.py", f"NAME = {name!r}")
        project.write(f"flow/{name}/main.py", "import part\ndef run(): return part.NAME")
    project.write("flow/package/tool.py", "class Tool:\n  def run(): return open('data').read()")
    project.write("flow/random.py", "def run(): return 'mine'")
    project.write("flow/data", "beside the workflow")
    project.write(
        "flow/w.yaml",
        """
        modules:
          a: {call: a/main.py:run}
          b: {call: b é/main.py:run}
          dotted: {call: package.tool:Tool.run}
          shadow: {call: random.py:run}
          installed: {call: textwrap:shorten, args: {text: one   two, width: 20}}
        groups:
          g: {order: [a, b, a, dotted, shadow, installed]}
        """,
    )
    done = project.iel("run", "flow/w.yaml", "-n", "2", "--run-dir", "run")
    assert done.returncode == 0, done.stdout + done.stderr
    results = [task["result"] for task in project.status()["tasks"]]
    assert results == ["a", "b é", "a", "beside the workflow", "mine", "one two"]


def test_a_call_that_cannot_start_fails_with_its_cause(project):
    project.write("broken.py", "import not_installed\ndef main(): pass")
    project.run(
        """
        modules:
          imports: {call: broken.py:main}
          absent: {call: not_installed:main}
          misnamed: {call: textwrap:shortn}
          argument: {call: m.py:main, args: {celsl: 1}}
          chained: {call: m.py:chained}
          interrupt: {call: m.py:interrupt}
        """,
        """
        def main(cells=0): pass
        def interrupt(): raise KeyboardInterrupt
        def chained():
            try:
                {}["first"]
            except KeyError as error:
                raise ValueError("second\\n  more") from error
        """,
        exits=1,
    )
    errors = {name: task["error"] for name, task in project.tasks().items()}
    assert "not_installed" in errors["imports"] and 'broken.py", line 1' in errors["imports"]
    assert "not_installed" in errors["absent"]
    assert 'Did you mean "shorten"?' in errors["misnamed"]
    assert "celsl" in errors["argument"]
    assert errors["chained"].startswith("ValueError: second") and "KeyError: 'first'" in errors["chained"]
    assert errors["interrupt"].startswith("KeyboardInterrupt")


def test_placeholders_keep_their_types_and_no_task_changes_anothers_arguments(project):
    project.run(
        """
        params: {rate: 1e-3, list: [1, no], text: "{{rate}}"}
        modules:
          m:
            call: m.py:main
            copies: 2
            args:
              values: ["{{rate}}", "r={{rate}}", "{{list}}", "{{text}}", {"k{{copy}}": "{{iteration}}"}]
              folders: ["{{task_dir}}", "{{group_dir}}", "{{run_dir}}", "{{workflow_dir}}"]
        """,
        """
        import copy, os
        import iel

        def main(values, folders):
            assert all(map(os.path.isdir, folders)) and folders[0] == str(iel.task().dir)
            seen = copy.deepcopy(values)
            values[2].append("changed")
            iel.task().params["list"].clear()
            return seen, folders
        """,
        ranks=2,
    )
    first, second = (task["result"] for task in project.status()["tasks"])
    assert second[0] == [0.001, "r=1e-3", [1, "no"], "{{rate}}", {"k1": 0}]
    assert first[1][0] != second[1][0] and first[1][1] == second[1][1]
    assert second[1][2:] == [str(project.run_dir), str(project.folder)]


def test_threads_book_workers_and_set_the_thread_counts(project):
    project.run(
        """
        modules:
          two: {call: m.py:main, threads: 2, copies: 2}
          program: {shell: "echo $OMP_NUM_THREADS", threads: 2, stdout: threads.txt}
          one: {call: m.py:main, depends: [two, program]}
        """,
        """
        import os, time
        import iel

        def main():
            time.sleep(0.05)
            return [os.environ["OMP_NUM_THREADS"], iel.comm().size, len(os.sched_getaffinity(0))]
        """,
    )
    tasks = project.tasks()
    assert tasks["two#0"]["result"] == ["2", 1, len(os.sched_getaffinity(0))]
    assert tasks["two#1"]["start"] >= tasks["two#0"]["end"]
    assert tasks["one"]["result"][0] == "1"
    assert (project.folder / "threads.txt").read_text() == "2\n"


def test_a_script_sees_neither_iels_arguments_nor_the_jobs_launcher(project):
    project.run(
        "modules: {options: {call: m.py:options}, child: {call: m.py:child}}",
        """
        import argparse, subprocess, sys

        def options():
            parser = argparse.ArgumentParser()
            parser.add_argument("--steps", default=10)
            return parser.parse_args().steps

        def child():
            code = "from mpi4py import MPI; print(MPI.COMM_WORLD.size)"
            return subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60)
        """,
    )
    assert [task["result"] for task in project.status()["tasks"]] == [10, "1\n"]


@pytest.mark.parametrize("source", ["m.py", "m"])
def test_a_file_that_a_task_leaves_open_is_written_when_the_rank_exits(project, source):
    code = """
    class Log:
        file = open("left.txt", "w")

    def main():
        Log.file.write("kept")
    """
    project.run(f"modules: {{a: {{call: '{source}:main'}}}}", code, ranks=2)
    assert (project.folder / "left.txt").read_text() == "kept"
