"""Reads a module's `outputs` and `reads`."""

import os
import re
from collections.abc import Iterator

from iel.formats.workflow.document import Node
from iel.formats.workflow.fields import Reader, shown
from iel.workflow.records import Output
from iel.workflow.template import Text

NAME = re.compile(r"\w([\w-]*\w)?")


def read_outputs(reader: Reader, node: Node | None) -> Iterator[Output]:
    if node is None:
        return
    node = reader.expanded(node)
    if not isinstance(node.value, dict):
        reader.fail(node, f"`outputs` is {shown(node)}. Give each path a name, as in {{table: out.csv}}.")
        return
    for name, item in node.value.items():
        what = f'the output "{name}"'
        if not NAME.fullmatch(name):
            reader.fail(item.key or item, f'"{name}" cannot name an output. Write `NAME: PATH`, with a word.')
        item = reader.expanded(item)
        if is_temp := isinstance(item.value, dict):
            errors = len(reader.problems)
            if (inner := reader.keyed(item, what, ("temp",)).get("temp")) is None:
                if len(reader.problems) == errors:
                    reader.fail(item, f"{what} has no path. Write PATH or {{temp: PATH}}.")
                continue
            item = inner
        yield Output(name, _read_output(reader, item, what), is_temp)


def _read_output(reader: Reader, node: Node, what: str) -> Text:
    if isinstance(node.value, list):
        reader.fail(node, f"{what} is a list. Give each path a name of its own, or name their folder.")
        return ""
    if node.value is None or isinstance(node.value, bool):
        reader.fail(node, f"{what} has no path. Write PATH or {{temp: PATH}}.")
        return ""
    errors = len(reader.problems)
    path = reader.text(node, what)
    if len(reader.problems) > errors:
        return path
    if isinstance(path, str) and os.path.basename(os.path.normpath(path)) in ("", ".", ".."):
        reader.fail(node, f'{what} is "{path}", which is not the task\'s own. Name a file or a folder in it.')
    elif "*" in (node.text or ""):
        reader.fail(node, f"{what} cannot be a glob. Name each file, or a folder that holds them.")
    return path


def read_paths(reader: Reader, node: Node | None) -> tuple[Text, ...]:
    paths = []
    for item in (item for entry in reader.items(node) for item in reader.items(entry)):
        errors = len(reader.problems)
        if path := reader.text(item, "an entry of `reads`"):
            paths.append(path)
        elif len(reader.problems) == errors and "{{" not in (item.text or ""):
            reader.fail(item, "an entry of `reads` is empty. Give a file, a folder or a glob.")
    return tuple(paths)
