"""Reads a workflow's `meters` section."""

from pathlib import Path

from msgspec.structs import replace

from iel.formats.workflow.document import Node
from iel.formats.workflow.fields import FLAG, Reader, Rule
from iel.formats.workflow.lines import split_command
from iel.workflow.durations import read_seconds
from iel.workflow.metering import LONGEST_INTERVAL, SHORTEST_INTERVAL, MeterCommand, Meters

KEYS = ("interval", "rapl", "nvml", "command", "gives", "timeout")


def _period(value: object) -> float | None:
    seconds = read_seconds(value)
    return seconds if seconds is not None and SHORTEST_INTERVAL <= seconds <= LONGEST_INTERVAL else None


PERIOD = Rule(f"a time from {SHORTEST_INTERVAL:g}s to {LONGEST_INTERVAL:g}s", _period)
GIVES = Rule("watts or joules", lambda value: value if value in ("watts", "joules") else None)
FOLDER = Rule(
    "a folder laid out as /sys/class/powercap is, or false",
    lambda value: (
        value if type(value) is bool or (type(value) is str and value and "\0" not in value) else None
    ),
)


def read_meters(reader: Reader, node: Node | None) -> Meters:
    """Programs and folders are not looked for, since the hosts of the run may have what this one lacks."""
    fields = reader.keyed(node, "`meters`", KEYS)
    rapl = reader.constant(fields.get("rapl"), "`rapl`", FOLDER, True)
    meters = Meters(
        reader.constant(fields.get("interval"), "`interval`", PERIOD, None),
        str(reader.folder / Path(rapl)) if isinstance(rapl, str) else rapl,
        reader.constant(fields.get("nvml"), "`nvml`", FLAG, True),
    )
    if "command" not in fields:
        for key, item in fields.items():
            if key in ("gives", "timeout"):
                reader.fail(item.key or item, f"`{key}` is about a meter's `command`. Add one, or remove it.")
        return meters
    if isinstance(rapl, str):
        reader.fail(fields["rapl"], "`command` reads the whole host, so RAPL is not read. Remove one.")
    usual = MeterCommand(())
    command = MeterCommand(
        _read_words(reader, fields["command"]),
        reader.constant(fields.get("gives"), "`gives`", GIVES, usual.gives),
        reader.constant(fields.get("timeout"), "`timeout`", PERIOD, usual.timeout),
    )
    return replace(meters, command=command)


def _read_words(reader: Reader, node: Node) -> tuple[str, ...]:
    items = reader.items(node)
    if isinstance(reader.expanded(node).value, str):
        if (found := split_command(reader, node, 'Write [sh, -c, "..."]')) is None:
            return ()
        items = found
    if not items:
        reader.fail(node, "`command` is empty. Give a program that prints the host's power.")
    return tuple(reader.name(item, "a word of `command`") for item in items)
