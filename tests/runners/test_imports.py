"""A file that stays imported does for each task what a new import would."""

import os
import sys

import pytest

from tests.running import finish

FIRST_DRAW = 0.8444218515250481  # Of seed 0.


def results(project, files, modules, **options):
    """Each module is called three times on one worker, in the order given."""
    for name, text in files.items():
        project.write(name, text)
    lines = [f"  {name}: {{call: '{target}'}}" for name, target in modules.items()]
    group = f"groups: {{g: {{order: [{', '.join(modules)}], each: {{n: [1, 2, 3]}}}}}}"
    project.run("\n".join(["modules:", *lines, group]), ranks=2, **options)
    tasks = project.tasks().values()
    return {name: [task["result"] for task in tasks if task["module"] == name] for name in modules}


def test_a_seed_at_import_is_repeated_only_if_it_is_fixed(project):
    draw = "\ndef f(): return random.random()"
    files = {
        "fixed.py": "import random, time\nSEED = 0\nrandom.seed(SEED)\nprint('seed', time.ctime())" + draw,
        "none.py": "import random\nSEED = None\nrandom.seed(SEED)" + draw,
        "clock.py": "import random, time\nstamp = time.time_ns()\nrandom.seed(stamp)" + draw,
        "model.py": "import random\nWEIGHT = random.random()",
        "late.py": "import random\ndef f(n):\n  random.seed(n - 1)\n  import model\n  return model.WEIGHT",
    }
    found = results(project, files, {name: f"{name}.py:f" for name in ("fixed", "none", "clock", "late")})
    assert found.pop("fixed") == [FIRST_DRAW] * 3 and found["late"][0] == FIRST_DRAW
    assert [len(set(draws)) for draws in found.values()] == [3] * 3


def test_settings_hold_however_their_file_was_first_reached(project):
    digits = "\ndef f(): return decimal.getcontext().prec"
    files = {
        "config.py": "import decimal\ndecimal.getcontext().prec = 50",
        "first.py": "import decimal, config, second, same" + digits,
        "second.py": "import decimal, config" + digits,
        "same.py": "import decimal\ndecimal.getcontext().prec = 50" + digits,
        "cached.py": "import decimal, functools\n@functools.cache\n"
        "def setup(): decimal.getcontext().prec = 50\ndef f(): return setup() or decimal.getcontext().prec",
        "plain.py": "import decimal" + digits,
    }
    found = results(project, files, {name[:-3]: f"{name}:f" for name in files if name != "config.py"})
    assert found.pop("plain") == [28] * 3
    assert list(found.values()) == [[50] * 3] * 4


def test_globals_stay_beside_settings_and_helpers(project):
    files = {
        "helper.py": "calls = []",
        "a.py": "import os, warnings\nwarnings.simplefilter('ignore')\nimport helper\n"
        "def f():\n    os.umask(0)\n    helper.calls.append(1)\n    return len(helper.calls)",
    }
    assert sorted(results(project, files, {"a": "a.py:f"})["a"]) == [1, 2, 3]


def test_a_stream_that_closes_its_descriptor_harms_no_later_file(project):
    code = """
        import os, sys
        def f(n):
            with open(f"{n}.txt", "w") as file:
                print("for the log")
                file.write("data")
            sys.stdout = os.fdopen(sys.stdout.fileno(), "w", 1)
            return open(f"{n}.txt").read()
        """
    assert results(project, {"a.py": code}, {"a": "a.py:f"}) == {"a": ["data"] * 3}


def test_a_library_outside_site_packages_is_loaded_once(project):
    files = {
        "target/once-1.0.dist-info/RECORD": "once/__init__.py,,\n",
        "target/once/__init__.py": "import iel\nassert not hasattr(iel, 'once')\niel.once = iel.task().id",
        "a.py": "import once\ndef f(): return 1",
    }
    env = {"PYTHONPATH": project.installed()["PYTHONPATH"].replace("site-packages", "target", 1)}
    assert results(project, files, {"a": "a.py:f"}, env=env) == {"a": [1] * 3}


def test_a_neighbour_comes_first_and_a_lone_file_keeps_its_name(project):
    files = {
        "utils.py": "WHO = 'top'",
        "lab/__init__.py": "",
        "lab/utils.py": "WHO = 'lab'",
        "lab/work.py": "import utils\ndef f(): return utils.WHO",
        "train/train.py": "def f(): return __name__",
    }
    found = results(project, files, {"lab": "lab/work.py:f", "train": "train/train.py:f"})
    assert found == {"lab": ["lab"] * 3, "train": ["train"] * 3}


@pytest.mark.parametrize("isolate", [False, True])
def test_a_drivers_seed_reaches_no_task_and_goes_on_afterwards(project, isolate):
    driver = project.write(
        "driver.py",
        f"""
        import iel, numpy as np
        np.random.seed(0)
        executive = iel.Executive({{"modules": {{"a": {{"copies": 20, "isolate": {isolate}}}}}}})
        executive.add_module("a", lambda: np.random.random())
        assert executive.run(run_dir="run") == 0
        assert np.random.random() == np.random.RandomState(0).random()
        """,
    )
    done = finish(project.spawn([sys.executable, driver]))
    assert done.returncode == 0, done.stderr
    assert len({task["result"] for task in project.tasks().values()}) == 20


def test_an_installed_module_that_is_called_in_isolation_is_imported_by_each_task(project):
    project.write("site-packages/mine.py", "import os\nLOADER = os.getpid()\ndef f(): return LOADER")
    project.run("modules: {a: {call: 'mine:f', copies: 3, isolate: true}}", ranks=2, env=project.installed())
    assert len({task["result"] for task in project.tasks().values()}) == 3


def test_an_edit_that_keeps_a_files_size_and_time_is_not_hidden_by_its_bytecode(project):
    project.write("m.py", "from lab import constants\ndef f(): return constants.K")
    project.write("lab/__init__.py", "")
    for k in (1, 2):
        os.utime(project.write("lab/constants.py", f"K = {k}"), (1e9, 1e9))
        project.run_dir = project.folder / f"run{k}"
        project.run("modules: {a: {call: m.py:f}}", ranks=1, env={"PYTHONDONTWRITEBYTECODE": ""})
        assert project.tasks()["a"]["result"] == k
