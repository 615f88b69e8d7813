"""`iel.results` gives what the caller follows or has submitted, whatever else happens to have ended."""

import pytest

from tests.recovery.steps import open_gate, ran, results
from tests.running import AS_ROOT

WORKFLOW = """
    modules:
      part: {call: m.py:own, args: {n: "{{n}}"}}
      pass_on: {call: m.py:own, args: {n: 0}}
      joined: {call: m.py:joined, isolate: true}
      program: {command: [python, -c, "import m; print(m.json.dumps(m.joined()))"]}
      loop: {call: m.py:loop}
      stray: {call: m.py:stray}
      either: {variants: [fast]}
      fast: {call: m.py:own, args: {n: 0}}
      leaf: {call: m.py:own}
      branch: {call: m.py:branch}
      tree: {call: m.py:tree, args: {n: "{{n}}"}}
      forest: {call: m.py:forest}
    groups:
      part: {each: &rows {n: [1, 2]}, max_active: 1}
      pass_on: {each: *rows, depends: [part]}
      joined: {order: [joined, program], each: {n: [2]}, depends: [pass_on]}
      either: {}
      loop: {iterations: 3}
      stray: {}
      tree: {each: *rows, depends: [part]}
      forest: {depends: [tree]}
"""
CODE = """
    import json, iel

    def of(module, **options):
        return [task.result for task in iel.results(module, **options)]

    def refusal(module):
        try:
            return of(module)
        except ValueError as error:
            return str(error)

    def own(n):
        return n

    def joined():
        return {"own": of("part"), "all": of("part", so_far=True), "variant": refusal("fast")}

    def loop():
        return len(of("loop"))

    def stray():
        return [refusal("part"), of("leaf")]

    def branch(n):
        for number in (n, n + 1):
            iel.submit("leaf", n=number)
        return of("part") + of("leaf")

    def tree(n):
        before = of("leaf")
        iel.submit("leaf", n=-n).result()
        iel.submit("leaf", n=n)
        iel.submit("branch", n=10 * n)
        return [before, of("leaf"), of("branch")]

    def forest():
        return of("leaf")
"""


@pytest.mark.parametrize("ranks", [1, 4])
def test_results_are_those_of_the_tasks_followed_on_any_number_of_ranks(project, ranks):
    project.run(WORKFLOW, CODE, ranks=ranks, env=AS_ROOT)
    found = results(project)
    variant = '"fast" runs as a variant of "either". Ask for iel.results("either").'
    for module in ("joined", "program"):
        assert found[f"joined[n=2]/{module}"] == {"own": [2], "all": [1, 2], "variant": variant}
    assert [found[f"loop@{iteration}"] for iteration in range(3)] == [0, 1, 2]
    refusal, leaves = found["stray"]
    assert 'Give "stray" `depends: [part]`, or pass so_far=True' in refusal and leaves == []
    assert [found[f"tree[n={n}]"] for n in (1, 2)] == [
        [[], [-n, n], [[n, -n, 10 * n, 10 * n + 1]]] for n in (1, 2)
    ]
    assert found["forest"] == [-1, 1, 10, 11, -2, 2, 20, 21]


def test_a_parent_that_runs_again_sees_its_children_as_it_did_at_first(project):
    workflow = """
        modules: {parent: {call: m.py:parent}, child: {call: m.py:child}}
        groups: {parent: {}}
    """
    code = """
        import os, iel

        def child(n):
            with open("ran", "a") as file:
                print(n, file=file)
            assert n != 2 or os.path.exists("open"), "it is shut"
            assert n != 3
            return n

        def parent():
            if iel.task().checkpoint is None:
                iel.submit("child", n=0)
                iel.checkpoint("begun")
            seen = []
            for n in (1, 2, 3):
                future = iel.submit("child", n=n)
                if n == 3:
                    future.exception()
                seen.append([task.result for task in iel.results("child")])
            return seen
    """
    project.run(workflow, code, ranks=2, exits=1)
    error = project.tasks()["parent"]["error"]
    assert "it is shut" in error and "exception() before iel.results" in error
    assert ran(project) == ["0", "1", "2"]
    open_gate(project)
    project.run(None, None, "--resume", ranks=2)
    assert results(project)["parent"] == [[0, 1], [0, 1, 2], [0, 1, 2, None]]
    assert ran(project) == ["2", "3"]
