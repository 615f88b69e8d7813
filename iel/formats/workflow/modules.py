"""Reads one module."""

import re
from typing import Any

from msgspec.structs import replace

from iel.formats.workflow.document import Node
from iel.formats.workflow.fields import COUNT, Reader, shown
from iel.formats.workflow.isolation import with_default_isolation
from iel.formats.workflow.lines import check_shell_in_command, read_script, read_variable, split_command
from iel.formats.workflow.outputs import read_outputs, read_paths
from iel.formats.workflow.spaces import read_pruning
from iel.workflow.errors import suggest
from iel.workflow.limits import LIMITS
from iel.workflow.records import (
    BufferArgument,
    Call,
    Command,
    Kernel,
    Kind,
    Library,
    LocalArgument,
    Module,
    Objective,
    Search,
    Shell,
    Variants,
)
from iel.workflow.space import Sampling
from iel.workflow.template import Count, Template, Text

GROUP_KEYS = (
    "iterations",
    "until",
    "must_converge",
    "each",
    "max_active",
    "depends",
    "after",
    "with",
    "priority",
)
RESOURCE_KEYS = (
    "copies",
    "together",
    "threads",
    "estimate",
    "env",
    "cwd",
    "templates",
    "inputs",
    "reads",
    "retries",
    "timeout",
)
RANK_KEYS = ("size", "gpus", "memory", "outputs")
PROGRAM_KEYS = (*RESOURCE_KEYS, *RANK_KEYS, "puts", "gets", "stdin", "stdout", "restart", "grace", "wrap")
KEYS_OF_KIND = {
    "call": (*RESOURCE_KEYS, *RANK_KEYS, "puts", "gets", "args", "isolate", "wrap"),
    "library": (*RESOURCE_KEYS, *RANK_KEYS, "puts", "gets", "args", "isolate", "wrap"),
    "command": PROGRAM_KEYS,
    "shell": PROGRAM_KEYS,
    "kernel": (*RESOURCE_KEYS, "args", "global", "local", "defines", "device", "binary"),
    "search": ("space", "method", "trials", "minimize", "maximize", "seed", "prune", "budget", "scores"),
    "variants": ("copies", "retries"),
}
KEYS = tuple(
    dict.fromkeys([*KEYS_OF_KIND, *(key for keys in KEYS_OF_KIND.values() for key in keys), *GROUP_KEYS])
)
REMEDIES = {"search": "Put it on the module that is searched.", "variants": "Put it on each variant."}
LIMIT = LIMITS["timeout"]
TARGETS = {
    "call": (r".+:[^\W\d][\w.]*", "file.py:function or package.module:function"),
    "library": (r".+:[A-Za-z_]\w*", "libx.so:symbol"),
    "kernel": (r".+:[A-Za-z_]\w*", "file.cl:name"),
}


def read_module(reader: Reader, name: str, fields: dict[str, Node], sampling: Sampling) -> Module:
    kinds = [key for key in fields if key in KEYS_OF_KIND]
    for extra in kinds[1:]:
        node = fields[extra]
        reader.fail(node.key or node, f'module "{name}" has both `{kinds[0]}` and `{extra}`. Keep one kind.')
    kind_name = kinds[0] if kinds else "call"
    allowed = {kind_name, *KEYS_OF_KIND[kind_name], *GROUP_KEYS}
    for key, node in fields.items():
        if key not in allowed and key not in kinds and len(kinds) < 2:
            owners = " or ".join(f"`{owner}`" for owner, keys in KEYS_OF_KIND.items() if key in keys)
            remedy = REMEDIES.get(kind_name, "Remove it.")
            reader.fail(node.key or node, f"`{key}` is for a {owners} module, not a `{kind_name}`. {remedy}")
    fields = {key: node for key, node in fields.items() if key in allowed}

    def optional(key: str) -> Text | None:
        return reader.text(fields[key], f"`{key}`") if key in fields else None

    def texts(key: str) -> tuple[Text, ...]:
        return tuple(reader.text(item, f"an entry of `{key}`") for item in reader.items(fields.get(key)))

    kind = _read_kind(reader, name, kind_name, fields, sampling)
    buffers = kind.buffers.values() if isinstance(kind, Kernel) else ()
    own_tags = [f"{name}/best"] if isinstance(kind, Search) else [b.put for b in buffers if b.put is not None]
    templates = _mapping(reader, fields, "templates").values()
    sizes = _read_size(reader, fields.get("size"))
    limits = {
        key: value
        for key, rule in LIMITS.items()
        if key in fields and key != "size"
        if (value := reader.field(fields[key], f"`{key}`", rule, None)) is not None
    }
    if sizes[1] is not None and limits.get("together"):
        reader.fail(fields["together"], "copies that start `together` need one `size`. Give a number.")
    module = Module(
        name,
        kind,
        size=sizes[0],
        max_size=sizes[1],
        **limits,
        restart=_read_restart(reader, kind_name, fields),
        env=_read_env(reader, fields),
        cwd=optional("cwd"),
        stdin=optional("stdin"),
        stdout=optional("stdout"),
        templates=tuple(
            (reader.text(item.key or item, "a file"), reader.text(item, "a template")) for item in templates
        ),
        inputs=texts("inputs"),
        puts=(*texts("puts"), *own_tags),
        gets=(*texts("gets"), *(buffer.source for buffer in buffers if buffer.source is not None)),
        outputs=tuple(read_outputs(reader, fields.get("outputs"))),
        counts_copies="copies" in fields and "{{" in (fields["copies"].text or ""),
        reads=read_paths(reader, fields.get("reads")),
        wrap=_read_words(reader, fields["wrap"], "`wrap`") if "wrap" in fields else (),
    )
    if module.wrap and isinstance(kind, Call | Library):
        if limits.get("isolate", True) is not True:
            reader.fail(fields["isolate"], "`wrap` needs a process of its own to wrap. Remove `isolate`.")
        return replace(module, isolate=True)
    return module if "isolate" in limits else with_default_isolation(reader, module)


def _read_size(reader: Reader, node: Node | None) -> tuple[Count, Count | None]:
    """The least, and the most if that differs."""
    if node is None or not isinstance(reader.expanded(node).value, dict):
        return reader.field(node, "`size`", COUNT, 1), None
    errors = len(reader.problems)
    ends = reader.keyed(reader.expanded(node), "`size`", ("min", "max"))
    least = reader.constant(ends.get("min"), "`min`", COUNT, 1)
    most = reader.constant(ends.get("max"), "`max`", COUNT, least)
    if "max" not in ends and len(reader.problems) == errors:
        reader.fail(node, "an elastic `size` needs `max`, as in {min: 1, max: 8}.")
    elif least > most:
        reader.fail(ends["min"], f"`min` is {least}, which is above `max`, {most}. Swap them, or change one.")
    return least, most if most > least else None


def _mapping(reader: Reader, fields: dict[str, Node], key: str) -> dict[str, Node]:
    return reader.mapping(reader.expanded(fields[key]), f"`{key}`") if key in fields else {}


def _read_env(reader: Reader, fields: dict[str, Node]) -> tuple[tuple[str, Text], ...]:
    variables = _mapping(reader, fields, "env")
    for name, node in variables.items():
        if not re.fullmatch(r"[^=\0]+", name):
            reader.fail(node.key or node, f'"{name}" cannot name a variable. Write `NAME: value`.')
    return tuple((name, read_variable(reader, name, node)) for name, node in variables.items())


def _read_kind(reader: Reader, name: str, kind: str, fields: dict[str, Node], sampling: Sampling) -> Kind:
    if kind == "shell":
        return Shell(read_script(reader, fields[kind], "`shell`", _is_wide(fields)))
    if kind == "command":
        return Command(_read_words(reader, fields[kind]))
    if kind == "search":
        return _read_search(reader, name, fields, sampling)
    if kind == "variants":
        names = [reader.name(item, "an entry of `variants`") for item in reader.items(fields[kind])]
        if not names:
            reader.fail(fields[kind], "`variants` is empty. List the modules that do this job.")
        return Variants(tuple(dict.fromkeys(names)))
    target = _read_target(reader, kind, fields[kind]) if kind in fields else None
    arguments = _mapping(reader, fields, "args")
    if kind == "call":
        return Call(target, {key: reader.value(node) for key, node in arguments.items()})
    assert target is not None
    if kind == "library":
        return Library(target, {key: reader.value(node) for key, node in arguments.items()})
    return _read_kernel(reader, target, fields, arguments)


def _is_wide(fields: dict[str, Node]) -> bool:
    return "size" in fields and fields["size"].value != 1


def _read_restart(reader: Reader, kind: str, fields: dict[str, Node]) -> Command | Shell | None:
    if (node := fields.get("restart")) is None:
        return None
    if kind == "shell" and not isinstance(node.value, list):
        return Shell(read_script(reader, node, "`restart`", _is_wide(fields)))
    return Command(_read_words(reader, node))


def _read_target(reader: Reader, kind: str, node: Node) -> Text:
    target = reader.text(node, f"`{kind}`")
    pattern, form = TARGETS[kind]
    if (
        isinstance(target, str)
        and not isinstance(node.value, list | dict)
        and not re.fullmatch(pattern, target)
    ):
        reader.fail(node, f"`{kind}` is {shown(node)}. Write it as {form}.")
        return ""
    return target


def _read_words(reader: Reader, node: Node, what: str = "`command`") -> tuple[Any, ...]:
    expanded, is_wrap = reader.expanded(node), what == "`wrap`"
    if isinstance(expanded.value, list):
        nodes: list[Node] | None = expanded.value
    elif isinstance(node.value, dict):
        return (reader.text(node, what),)
    else:
        nodes = split_command(reader, node, "Put it in a script" if is_wrap else "Use `shell`", what)
    if nodes is None:
        return ("",)
    words = [reader.text(word, f"a word of {what}") for item in nodes for word in reader.items(item)]
    if is_wrap:  # An empty parameter turns it off.
        return () if words == [""] else tuple(words)
    if not words:
        reader.fail(node, "`command` is empty. Give a program and its arguments.")
    else:
        check_shell_in_command(reader, node, words)
    return tuple(words)


def _read_kernel(reader: Reader, target: Text, fields: dict[str, Node], arguments: dict[str, Node]) -> Kernel:
    args = {name: _read_argument(reader, name, node) for name, node in arguments.items()}
    arrays = [name for name, value in args.items() if isinstance(value, BufferArgument)]
    if "global" not in fields:
        reader.fail(
            fields["kernel"], "a kernel needs `global`: its sizes, or the argument whose shape they are."
        )
    for name, node in arguments.items():
        if isinstance(args[name], BufferArgument) and "shape" in node.value:
            _read_sizes(reader, node.value["shape"], "`shape`", arrays, 32)
    return Kernel(
        target,
        _read_sizes(reader, fields.get("global"), "`global`", arrays, 3),
        _read_sizes(reader, fields.get("local"), "`local`", arrays, 3),
        {name: reader.value(node) for name, node in _mapping(reader, fields, "defines").items()},
        reader.text(fields["device"], "`device`") if "device" in fields else None,
        reader.text(fields["binary"], "`binary`") if "binary" in fields else None,
        args,
    )


def _read_sizes(reader: Reader, node: Node | None, what: str, arrays: list[str], most: int) -> Any:
    sizes = reader.value(node)
    if node is None or isinstance(sizes, Template):
        return sizes
    listed = sizes if isinstance(sizes, list) else [sizes]
    if isinstance(sizes, str):
        if sizes not in arrays:
            reader.fail(node, f'{what} names "{sizes}", which is no array argument. {suggest(sizes, arrays)}')
    elif not 1 <= len(listed) <= most or not all(isinstance(n, Template) or _is_size(n) for n in listed):
        reader.fail(node, f"{what} must be 1 to {most} whole numbers, or the name of an array argument.")
    return sizes


def _is_size(value: Any) -> bool:
    return type(value) in (int, float) and 1 <= value < 2**63 and value == int(value)


def _read_argument(reader: Reader, name: str, node: Node) -> Any:
    if not isinstance(node.value, dict):
        return reader.value(node)
    what = f'the argument "{name}"'
    errors = len(reader.problems)
    fields = reader.keyed(node, what, ("get", "read", "put", "shape", "local"))
    sources = [key for key in ("get", "read") if key in fields]
    if "local" in fields and len(fields) == 1:
        return LocalArgument(reader.field(fields["local"], "`local`", COUNT, 1))
    if "local" in fields or len(sources) > 1 or (sources and "shape" in fields) or not fields:
        if len(reader.problems) == errors:
            forms = (
                "{get: TAG}, {read: TAG}, {put: TAG, shape: SIZES}, {get: TAG, put: TAG} or {local: COUNT}"
            )
            reader.fail(node, f"{what} must be a value, or one of {forms}.")
        return BufferArgument()
    return BufferArgument(
        reader.text(fields[sources[0]], "a tag") if sources else None,
        "read" not in fields,
        reader.text(fields["put"], "a tag") if "put" in fields else None,
        reader.value(fields.get("shape")),
    )


def _read_search(reader: Reader, name: str, fields: dict[str, Node], sampling: Sampling) -> Search:
    node = fields["search"]
    if "space" not in fields or fields["space"].value == {}:
        reader.fail(node, f'the search "{name}" needs a `space`, such as {{rate: [0.1, 0.01]}}.')
    objectives = tuple(
        Objective(reader.name(item, "a score"), key == "maximize")
        for key in fields
        if key in ("minimize", "maximize")
        for item in reader.items(fields[key])
    )
    if not objectives:
        reader.fail(node, f'the search "{name}" needs `minimize` or `maximize`, with the name of a score.')
    return Search(
        reader.name(node, "`search`"),
        sampling.space,
        sampling.trials,
        objectives,
        prune=read_pruning(reader, fields.get("prune")),
        method=sampling.method,
        budget=reader.constant(fields.get("budget"), "`budget`", LIMIT, None),
        scores=reader.text(fields["scores"], "`scores`") if "scores" in fields else None,
    )
