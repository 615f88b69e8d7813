"""The keys of modules and groups. To add one, add its line."""

from iel.formats.schema import shapes
from iel.formats.schema.shapes import (
    AMOUNT,
    ANY,
    COUNT,
    FLAG,
    MEMORY,
    NUMBER,
    TEXT,
    TEXTS,
    TIME,
    WHOLE,
    Described,
    Shape,
    choice,
    either,
    keyed,
    mapping,
    named,
    several,
)
from iel.formats.workflow import ranges
from iel.formats.workflow.modules import GROUP_KEYS, KEYS, KEYS_OF_KIND
from iel.formats.workflow.spaces import METHODS, PRUNERS

AXIS: Described = {
    "from": (NUMBER, "The first value of a range."),
    "to": (NUMBER, "The last value of a range, which is included."),
    "step": (NUMBER, "The distance between a range's values (1)."),
    "count": (COUNT, "How many values the range has, evenly spread."),
    "log": (FLAG, "Spread or draw the values evenly in their logarithm."),
    "values": (ANY, "The values, as a list."),
    "glob": (TEXT, "A pattern of paths, such as scans/**/*.tif. Each match is a value."),
    "match": (TEXT, "A path with one *, such as reads/*.fastq. Each text that the * matches is a value."),
    "when": (named(ANY), "The values that other keys must have for this key to apply."),
}
AXIS_KEYS = (*ranges.RULES, "values", "glob", "match")


def _sweep(*keys: str) -> Shape:
    """Lists, ranges and globs by name, or the path of a CSV file."""
    return either("object", named(either("object", keyed(keys, AXIS), ANY)), TEXT)


ANY_WATCHER: Described = {
    "any": (TEXT, "A tag. The first group or instance to put it stops all that watch it.")
}

GROUP: Described = {
    "order": (TEXTS, "Modules to run one after another (the module with the group's name)."),
    "iterations": (COUNT, "How many times to run the order (1, or no limit with `until`)."),
    "until": (
        either("object", mapping(ANY_WATCHER, ["any"]), TEXT),
        "A tag. A tuple under it, unless from another watcher, stops an instance after its iteration.",
    ),
    "must_converge": (FLAG, "Whether the group fails if `iterations` runs out before `until` (true)."),
    "each": (_sweep(*AXIS_KEYS), "One instance for each point of these values, or each row of a CSV file."),
    "max_active": (COUNT, "The most instances that may be under way at once."),
    "depends": (TEXTS, "Groups that must succeed first. If one does not, this one is skipped."),
    "after": (TEXTS, "Groups that must end first, in any state."),
    "with": (TEXTS, "Groups that must run at the same time as this one."),
    "priority": (choice(("high", "normal", "low"), True), "Whose ready tasks get workers first (normal)."),
}

PRUNER_NAMES = choice((*PRUNERS, "none", False), any_case=True)
PRUNE: Described = {
    "method": (PRUNER_NAMES, "asha compares trials at rungs; curve forecasts each trial's last score."),
    "first": (COUNT, "No trial is stopped before this many reports."),
    "factor": (AMOUNT, "For asha: one trial in so many passes each rung (3)."),
    "confidence": (AMOUNT, "For curve: how sure it must be that a trial will not be the best (0.95)."),
    "steps": (COUNT, "For curve: how many reports a whole trial makes."),
}
PRUNE_KEYS = ("method", *(key for _, options in PRUNERS.values() for key in options))
PRUNING = either("object", keyed(PRUNE_KEYS, PRUNE, ["method"]), PRUNER_NAMES)

ELASTIC: Described = {
    "min": (COUNT, "The fewest ranks (1)."),
    "max": (COUNT, "The most ranks."),
}
SIZE = either("object", mapping(ELASTIC, ["max"]), COUNT)
SIZES = either("array", {"items": shapes.whole(1), "minItems": 1}, TEXT)
WORDS = several(TEXTS)
TEMP: Described = {"temp": (TEXT, "A path that is removed once all that need it have succeeded.")}
OUTPUT = either("object", mapping(TEMP, ["temp"]), TEXT)

ARGUMENT: Described = {
    "get": (TEXT, "The tag of an array to take from the tuple space."),
    "read": (TEXT, "The tag of an array to read, and leave in the tuple space."),
    "put": (TEXT, "The tag under which to put the array when the kernel ends."),
    "shape": (SIZES, "An output's sizes, or the argument whose shape it has (`global`)."),
    "local": (COUNT, "So many elements of local memory."),
}

MODULE: Described = {
    "call": (TEXT, "A Python function, as file.py:function or package.module:function."),
    "library": (TEXT, "A C, C++ or Fortran function, as libx.so:symbol."),
    "command": (WORDS, "A program and its arguments, run with no shell."),
    "shell": (
        TEXT,
        "A line or a script for Bash, which stops at a failure. A #! line names another language.",
    ),
    "kernel": (TEXT, "An OpenCL kernel, as file.cl:name."),
    "search": (TEXT, "Another module, to run once for each trial."),
    "variants": (TEXTS, "Other modules that do the same job. Each task runs as one of them."),
    "args": (named(ANY), "The function's or the kernel's arguments, by name."),
    "size": (SIZE, "Ranks for each copy (1), or {min, max} for the planner to choose from."),
    "copies": (COUNT, "Independent copies, which run as workers come free (1)."),
    "together": (FLAG, "Start all the copies at once."),
    "threads": (COUNT, "Workers booked for each rank, on one host (1)."),
    "gpus": (AMOUNT, "GPUs for each rank: a whole number, or a share of one such as 0.25."),
    "memory": (MEMORY, "Memory booked for each rank."),
    "estimate": (TIME, "The expected time on one rank, used until the module has been measured."),
    "retries": (WHOLE, "Further attempts after a failure (0)."),
    "timeout": (TIME, "A limit on each attempt."),
    "isolate": (FLAG, "Run it in a child process, which can crash, be paused or be killed alone."),
    "restart": (WORDS, "What to run after an interrupted attempt."),
    "grace": (TIME, "How long before the allocation ends it gets SIGTERM (60s)."),
    "env": (named(TEXT), "Variables to add to the environment."),
    "cwd": (TEXT, "The working directory, made if missing (the workflow's folder)."),
    "stdin": (TEXT, "A file to give it as standard input."),
    "stdout": (TEXT, "A file for its standard output (the task's log)."),
    "templates": (named(TEXT), "Files to write in `cwd`, each from a source whose placeholders are filled."),
    "inputs": (TEXTS, "Files or folders to link into `cwd`."),
    "reads": (TEXTS, "Files, folders or globs whose change makes the task run again. They are not linked."),
    "outputs": (named(OUTPUT), "Files or folders that the task makes, by name, relative to `cwd`."),
    "wrap": (WORDS, "Words put before the program, the shell or a call's Python, such as a container's."),
    "puts": (TEXTS, "Tags that it puts, so that the planner sees the edges."),
    "gets": (TEXTS, "Tags that it takes, so that the planner sees the edges."),
    "global": (SIZES, "A kernel's one to three sizes, or the argument whose shape they are."),
    "local": (SIZES, "The sizes of a kernel's work-group (the driver's choice)."),
    "defines": (named(ANY), "Macros for the kernel's build."),
    "device": (shapes.hinted(("cpu", "gpu", "fpga")), "The type, or a name pattern, of the devices to use."),
    "binary": (TEXT, "A prebuilt binary to use in place of building the kernel."),
    "space": (_sweep(*AXIS_KEYS, "when"), "A search's parameters and their values, or a CSV file of points."),
    "method": (choice(METHODS, any_case=True), "How a search picks its trials (grid)."),
    "trials": (COUNT, "The most trials to run."),
    "budget": (TIME, "The time after which a search starts no more trials."),
    "minimize": (TEXTS, "The score to make small. Several give a Pareto front."),
    "maximize": (TEXTS, "The score to make large. Several give a Pareto front."),
    "scores": (TEXT, "The JSON file in which a searched command writes its scores."),
    "prune": (PRUNING, "How to stop poor trials early, from what they report."),
    "seed": (WHOLE, "One seed gives one sequence of random trials (0)."),
}


def module() -> Shape:
    """Each kind allows only its own keys. With no kind, a driver supplies a function."""
    kinds = []
    for kind, keys in KEYS_OF_KIND.items():
        allowed: Shape = {"propertyNames": {"enum": [kind, *keys, *GROUP_KEYS]}}
        if kind == "kernel":
            arguments = named(either("object", mapping(ARGUMENT), ANY))
            allowed |= {"properties": {"args": {"description": MODULE["args"][1], **arguments}}}
        kinds.append({"if": {"required": [kind]}, "then": allowed})
    return keyed(KEYS, {**GROUP, **MODULE}) | {"allOf": kinds}


def group() -> Shape:
    return keyed(("order", *GROUP_KEYS), GROUP)
