"""Which calls get a process of their own without asking for one."""

import pytest

from iel.operations.check import check


@pytest.mark.parametrize(
    ("keys", "code", "isolate", "keeps_child"),
    [
        ("", "import numpy  # not keras, and no setrlimit()", False, False),
        ("env: {CASE: a}", "", False, False),
        ("env: {OMP_NUM_THREADS: 4}", "", True, False),
        ("env: {LD_LIBRARY_PATH: lib}", "", True, False),
        ("", "def g():\n    from tensorflow import keras", True, False),
        ("", "from petsc4py import PETSc", True, False),
        ("", "def g():\n    resource.setrlimit(0, (1, 1))", True, False),
        ("isolate: false", "import keras", False, False),
        ("", "import keras\ndef g():\n    iel.intercomm('b')", False, False),
        ("gpus: 1", "", True, True),
        ("gpus: 1", "import keras", True, False),
        ("gpus: 1, timeout: 5", "", True, False),
        ("gpus: 1, isolate: true", "", True, False),
    ],
)
def test_a_call_is_isolated_where_a_worker_could_not_be_reset(project, keys, code, isolate, keeps_child):
    project.write("m.py", f"{code}\ndef f(): pass")
    file = project.write("workflow.yaml", f"modules: {{a: {{call: m.py:f, {keys}}}}}")
    module = check(file, {}).workflow.modules["a"]
    assert (module.isolate, module.keeps_child) == (isolate, keeps_child)
