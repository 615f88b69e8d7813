"""Isolated calls are forked from a server that has their libraries, and still start as new processes."""

import pytest

from tests.running import AS_ROOT


@pytest.fixture
def run(project):
    """Runs on one worker, with these installed libraries, and gives each module's results."""

    def run(workflow, code, exits=0, ranks=2, **libraries):
        for name, text in libraries.items():
            project.write(f"site-packages/{name}.py", text)
        env = project.installed() | AS_ROOT | {"CUDA_VISIBLE_DEVICES": "0"}
        project.run(workflow, code, ranks=ranks, env=env, exits=exits)
        found = {}
        for task in project.tasks().values():
            found.setdefault(task["module"], []).append(task.get("result") or task.get("error"))
        return found

    return run


LOADED = "import os\nLOADER = os.getpid()\n"


def test_libraries_are_loaded_once_and_the_users_file_for_each_task(run):
    found = run(
        "modules: {a: {call: m.py:a, copies: 4, isolate: true}}",
        """
        import os, random
        import numpy as np
        import early
        calls = []
        def a():
            import late
            calls.append(1)
            draws = [random.random(), np.random.random(), early.numpys.random(), early.pythons.random()]
            shared = [library.LOADER != os.getpid() for library in (early, late)]
            return [shared, len(calls), early.fixed.random(), draws]
        """,
        early=LOADED + "import random, numpy.random as r\n"
        "numpys, pythons, fixed = r.default_rng(), random.Random(), random.Random(0)",
        late=LOADED,
    )["a"]
    assert [result[0] for result in found] == [[True, False], *[[True, True]] * 3]
    assert [result[1:3] for result in found] == [[1, 0.8444218515250481]] * 4
    assert len({draw for result in found for draw in result[3]}) == 16


def test_a_library_that_forks_cannot_share_is_imported_by_each_task(run, project):
    project.write("b.py", "import missing\ndef b(): pass")
    found = run(
        "modules: {a: {call: m.py:a, copies: 2, isolate: true}, b: {call: b.py:b, isolate: true}}",
        """
        import threads, uses_mpi, seeds, safe
        import os, random
        def a():
            own = [library.LOADER == os.getpid() for library in (threads, uses_mpi, seeds, safe)]
            return [*own, threads.thread.is_alive(), random.random()]
        """,
        exits=1,
        threads=LOADED + "import threading, time\n"
        "thread = threading.Thread(target=time.sleep, args=[60], daemon=True); thread.start()",
        uses_mpi=LOADED + "from mpi4py import MPI",
        seeds=LOADED + "import random; random.seed(0)",
        safe=LOADED,
    )
    assert found["a"] == [[True, True, True, False, True, 0.8444218515250481]] * 2
    assert "No module named 'missing'" in found["b"][0]


def test_a_library_sees_each_tasks_variables_as_it_is_loaded(run):
    found = run(
        """
        modules:
          python: {call: m.py:a, each: &v {v: [1, 2, 3]}, env: {FLAVOUR: "{{v}}"}, isolate: true}
          compiled: {call: m.py:a, each: *v, env: {UNNAMED: "{{v}}"}, isolate: true}
          threads: {call: m.py:a, each: *v, env: {OMP_NUM_THREADS: "{{v}}"}}
          own: {call: m.py:a, each: *v, env: {CASE: "{{v}}"}, isolate: true}
        """,
        """
        import os, reads
        def a():
            return [reads.SEEN + os.getenv("CASE", ""), reads.LOADER, os.getenv("FLAVOUR")]
        """,
        reads=LOADED + "import ctypes\ngetenv = ctypes.CDLL(None).getenv; getenv.restype = ctypes.c_char_p\n"
        "SEEN = os.getenv('FLAVOUR', '') + (getenv(b'UNNAMED') or b'').decode()\n"
        "SEEN += getenv(b'OMP_NUM_THREADS').decode()",
    )
    seen = {module: [result[0] for result in results] for module, results in found.items()}
    assert seen == {
        "python": ["11", "21", "31"],
        "compiled": ["11", "21", "31"],
        "threads": ["1", "2", "3"],
        "own": ["11", "12", "13"],
    }
    assert len({result[1] for result in found["own"]}) == 1


def test_a_variable_that_the_call_sets_comes_before_its_import(run):
    found = run(
        "modules: {a: {call: m.py:a, each: {v: [0, 1, '', 2]}, isolate: true}}",
        """
        import os
        def a(v):
            if v:
                os.environ["FLAVOUR"] = str(v)
            import reads
            return reads.SEEN
        """,
        reads="import os\nSEEN = os.getenv('FLAVOUR', 'none')",
    )
    assert found["a"] == ["none", "1", "none", "2"]


def test_a_fork_exits_as_python_does_and_crashes_alone(run, project):
    found = run(
        """
        modules:
          crash: {call: m.py:crash, isolate: true}
          slow: {call: m.py:slow, timeout: 2s, after: [crash]}
          a: {call: m.py:a, isolate: true, after: [slow]}
          b: {shell: "zcat packed.gz | cat - handler compiled > seen", depends: [a]}
        """,
        """
        import atexit, ctypes, gzip, time
        def crash():
            ctypes.string_at(0)
        def slow():
            time.sleep(600)
        def a():
            global packed
            packed = gzip.open("packed.gz", "wt")
            packed.write("packed ")
            atexit.register(lambda: open("handler", "w").write("handler "))
            libc = ctypes.CDLL(None)
            libc.fopen.restype = ctypes.c_void_p
            libc.fputs(b"compiled", ctypes.c_void_p(libc.fopen(b"compiled", b"w")))
        """,
        exits=1,
    )
    assert "SIGSEGV" in found["crash"][0] and "timed out" in found["slow"][0]
    assert (project.folder / "seen").read_text() == "packed handler compiled"


GPU_CODE = """
import os, psutil, random
def use(fail=False):
    print(os.getpid(), file=open("users", "a"))
    others = set(map(int, open("users"))) - {os.getpid()}
    assert not [pid for pid in others if psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"]
    assert random.random() != 0.8444218515250481 and not fail
    random.seed(0)
    return [os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]]
"""


@pytest.mark.parametrize("ranks", [2, 4])
def test_a_child_stays_for_its_module_on_its_gpu_and_ends_before_others_book_that(run, ranks):
    found = run(
        """
        modules:
          train: {call: m.py:use, gpus: 1, copies: 5}
          other: {call: m.py:use, gpus: 1, copies: 2, depends: [train]}
          wide: {command: [python, -c, "import m; m.use()"], gpus: 1, depends: [other]}
          asked: {call: m.py:use, gpus: 1, copies: 2, isolate: true, depends: [wide]}
          fails: {call: m.py:use, gpus: 1, each: {fail: [0, 1, '']}, depends: [asked]}
        """,
        GPU_CODE,
        ranks=ranks,
        exits=1,
    )
    children = {
        module: len({result[0] for result in found[module]}) for module in ("train", "other", "asked")
    }
    assert children == {"train": 1, "other": 1, "asked": 2}
    assert {result[1] for result in found["train"]} == {"0"} and found["wide"] == [None]
    first, failed, last = found["fails"]
    assert "AssertionError" in failed and first[0] != last[0]


def test_isolated_calls_go_on_after_a_call_with_another_folder(run):
    found = run(
        """
        modules:
          first: {call: m.py:a, isolate: true, cwd: here}
          plain: {call: m.py:a, cwd: there, depends: [first]}
          last: {call: m.py:a, isolate: true, depends: [plain]}
        """,
        "def a(): return 1",
    )
    assert found == {"first": [1], "plain": [1], "last": [1]}


@pytest.mark.slow
def test_an_isolated_call_does_not_succeed_while_its_thread_has_work_left(run):
    found = run(
        "modules: {a: {call: m.py:a, isolate: true}}",
        "import threading, time\ndef a(): threading.Thread(target=lambda: time.sleep(600)).start()",
        exits=1,
    )
    assert "Join it" in found["a"][0]
