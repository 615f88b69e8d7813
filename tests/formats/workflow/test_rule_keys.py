import pytest

from iel.formats.workflow import document
from iel.formats.workflow.fields import Reader
from iel.formats.workflow.rules import read_rules
from iel.workflow.records import Call, Command, Module, Variants
from iel.workflow.rules import Response, Rule, Trigger

MODULES = {
    module.name: module
    for module in (
        Module("solve", Command(("./solver",)), timeout=60.0),
        Module("train", Call("train.py:fit", {})),
        Module("gpu", Command(("gpu",))),
        Module("cpu", Command(("cpu",))),
        Module("job", Variants(("gpu", "cpu"))),
    )
}


@pytest.fixture
def rules(tmp_path):
    """The rules on these lines, and the problems with them."""
    (tmp_path / "train.py").write_text("import steps\n")
    (tmp_path / "steps.py").write_text("def step(): iel.report(loss=f(1), energy=2)\n")

    def rules(*lines):
        reader = Reader("w.yaml", tmp_path, [])
        node = document.parse("".join(f"- {{{line}}}\n" for line in lines), "w.yaml", reader.problems)
        return read_rules(reader, node, MODULES), [str(item) for item in reader.problems]

    return rules


def test_a_rule_is_read_into_records(rules):
    found, problems = rules(
        "when: power, of: solve, above: 300, times: 2, do: pause, for: 10m, cooldown: 60s"
    )
    pause = Response("pause", "solve", "most_power", 600, pausable=frozenset({"solve"}))
    trigger = Trigger("power", of="solve", above=300, times=2)
    assert (found, problems) == ((Rule("power of solve above 300: pause", trigger, (pause,), 60),), [])


def test_units_steps_and_variants(rules):
    (energy, slow, idle, loss), problems = rules(
        "when: energy, reported: false, above: 2kWh, do: power_cap, by: -0.5kW, then: [fewer_workers, kill]",
        "when: seconds, of: solve, above: 50s, do: time_limit, by: 1m, max: 1h",
        "when: idle_host, do: switch, target: gpu, variant: cpu",
        "when: loss, of: train, below: 1e-3, do: command, command: [tell, '{{reason}}']",
    )
    assert problems == []
    assert energy.trigger.above == 7.2e6
    assert [(step.do, step.by) for step in energy.responses] == [
        ("power_cap", -500),
        ("fewer_workers", -1),
        ("kill", None),
    ]
    assert slow.responses == (Response("time_limit", "solve", by=60, most=3600, timeout=60),)
    assert idle.responses == (Response("switch", "job", "last_started", variant="cpu"),)
    assert loss.trigger.reported


def test_a_watched_host_is_found_in_any_case_and_without_its_domain(rules):
    (rule,), _ = rules("when: host_power, host: Node7, above: 1, do: kill")
    assert rule.among(["node70.site", "node7.site", "node7.site"]).trigger.host == "node7.site"
    assert rule.among(["node7.a", "node7.b"]) == rule.among(["node8"]) == rule


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("when: powr, above: 1, do: kill", '1:10: "powr" is no built-in metric or event'),
        ("when: loss, of: solve, above: 1, do: kill", "no module is seen to report it"),
        ("when: energy, of: train, below: 0, do: kill", "is built in, and a module reports it too"),
        ("when: power, above: 1, do: paws", '"paws" is no action'),
        ("when: power, of: solv, above: 1, do: kill", 'not a module. Did you mean "solve"?'),
        ("when: cron, at: '61 * * * *', do: resume", "is a bad cron line"),
        ("when: cron, at: '0 0 31 2 *', do: resume", "is a bad cron line"),
        ("when: cron, at: [1], do: resume", "`at` must be text"),
        ("when: cron, do: resume", "needs `at`"),
        ("when: power, of: train, above: 1, do: pause", 'Add `isolate: true` to "train"'),
        ("when: power, do: kill", "needs a threshold"),
        ("when: power, above: .nan, do: kill", "Give watts"),
        ("when: power, above: 9, below: 3, do: kill", "no value is both"),
        ("when: power, above: 1", "`do` is missing"),
        ("when: [power], above: 1, do: kill", "`when` must be text"),
        ("when: power, above: 1, do: [kill]", "`do` must be text"),
        ("when: power, above: 1, do: kill, victim: oldest", "is no victim"),
        ("when: power, above: 1, do: kill, for: 1m", "`for` does not go with `do: kill`"),
        ("when: power, above: 1, do: power_cap", "needs `to` or `by`"),
        ("when: idle_host, do: switch, target: solve", 'module "solve" has none'),
        ("when: idle_host, do: switch, variant: fpga", "none of the variants"),
        ("when: idle_host, do: host_off", "Add `command`"),
        ("when: idle_host, do: host_off, command: [off, '{{hots}}']", 'Did you mean "host"?'),
    ],
)
def test_a_bad_rule_gets_one_error_with_its_place(rules, line, message):
    _, problems = rules(line)
    assert len(problems) == 1 and problems[0].startswith("w.yaml:1:") and message in problems[0], problems
