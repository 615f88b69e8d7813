"""Other modules' results and outputs, as running tasks get them."""

CODE = """
    import os, numpy, iel

    def fit(n):
        return {"n": n, "text": "$(touch hacked); 'a b'", "deep": {"a.b": numpy.arange(2) + n}}
    def echo(**given):
        return given
    def turn(n):
        if iel.task().iteration == n:
            iel.tput("./over", 1)
        (iel.task().dir / "state").write_text(str(iel.task().iteration))
        return iel.task().iteration
    def parent():
        return iel.submit("child").result()
    def gated():
        assert os.path.exists("go")
"""


def results(project):
    return {name: task.get("result") for name, task in project.tasks().items()}


def test_results_reach_every_kind_of_task_and_survive_a_resume(project):
    project.write("deck.in", "{{fit.result.n}}\n")
    workflow = """
        modules:
          fit: {call: m.py:fit}
          turn: {call: m.py:turn, outputs: {state: "{{task_dir}}/state"}}
          step: {call: m.py:echo, args: {got: "{{turn.result}}"}}
          gate: {call: m.py:gated}
          line:
            shell: printf '%s|' {{fit.result.text}} {{fit.result.deep.a.b}} $N $(cat deck -) > {{outputs.o}}
            cwd: "work{{n}}"
            env: {N: "{{turn.result}}"}
            stdin: "{{turn.outputs.state}}"
            templates: {deck: deck.in}
            outputs: {o: out}
          words: {command: [echo, '{"got": {{fit.result.n}}}']}
          apart:
            call: m.py:echo
            isolate: true
            args: {n: "{{fit.result.deep.a.b.1}}", words: "{{words.result.got}}", last: "{{step.result.got}}"}
          parent: {call: m.py:parent}
          child: {call: m.py:echo, args: {n: "{{fit.result.n}}"}}
        groups:
          fit: {each: &n {n: [2, 1]}}
          loop: {order: [turn, step], each: *n, until: ./over}
          gate:
          line: {each: *n, depends: [gate]}
          words:
          apart: {depends: [gate]}
          parent: {each: *n, depends: [fit]}
    """
    project.run(workflow, CODE, exits=1)
    project.write("go", "")
    project.run(None, None, "--resume")
    found = results(project)
    assert [found[f"loop[n=2]/step@{turn}"] for turn in range(3)] == [{"got": turn} for turn in range(3)]
    assert found["apart"] == {"n": [3, 2], "words": [2, 1], "last": [2, 1]}
    assert found["parent[n=1]"] == {"n": 1}
    assert (project.folder / "work2/out").read_text() == "$(touch hacked); 'a b'|2|3|2|2|2|"
    assert not list(project.folder.rglob("hacked"))


def test_a_value_that_is_not_there_fails_the_task_that_needs_it(project):
    workflow = """
        modules:
          fit: {call: m.py:fit, args: {n: 1}}
          silent: {command: "true"}
          broken: {shell: "touch {{outputs.o}}; false", outputs: {o: half}}
          key: {command: [echo, "{{fit.result.txt}}"]}
          absent: {command: "true", reads: ["data{{fit.result.n}}"]}
          none: {shell: "echo {{silent.result}}"}
          result: {call: m.py:echo, args: {x: "{{broken.result}}"}, after: [broken], isolate: true}
          output: {shell: "echo {{broken.outputs.o}}", after: [broken]}
    """
    project.run(workflow, CODE, exits=1)
    errors = {name: task.get("error") for name, task in project.tasks().items()}
    assert errors["key"].startswith(
        '{{fit.result.txt}} has no value: the result of fit has no "txt". Did you'
    )
    assert "data1, which it `reads`, does not exist" in errors["absent"]
    assert errors["none"].startswith("{{silent.result}} has no value, since silent gave no result.")
    assert errors["result"].startswith("{{broken.result}} has no value, since broken failed.")
    assert errors["output"].startswith("{{broken.outputs.o}} has no value, since broken failed.")


def test_a_dropped_sample_leaves_the_links_and_a_loop_gives_its_last_file(project):
    for name in ("007", "1E2"):
        project.write(f"in/{name}.txt", f"{name}\n")
    workflow = """
        modules:
          copy:
            each: {s: {match: "in/*.txt"}}
            command: [cp, "in/{{s}}.txt", "{{outputs.o}}"]
            outputs: {o: "mid/{{s}}.txt"}
          loop:
            shell: echo {{iteration}} > {{outputs.o}}; [ {{iteration}} != 2 ] || iel tput over
            outputs: {o: "state{{iteration}}"}
            until: over
          join: {shell: "cat *.txt {{loop.outputs.o}}", inputs: ["{{copy.outputs.o}}"], cwd: w, stdout: all}
    """
    project.run(workflow)
    (project.folder / "w/mine.txt").symlink_to("../in/1E2.txt")
    (project.folder / "in/007.txt").unlink()
    project.run(None, None, "--resume")
    assert (project.folder / "w/all").read_text().split() == ["1E2", "1E2", "2"]
