"""Moves what changed and dropped tasks left in the run folder to `replaced/`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from os.path import lexists
from pathlib import Path

from iel.journal.carry import Carry
from iel.journal.folder import cannot_write
from iel.journal.renumber import Renumbering
from iel.workflow.records import Group
from iel.workflow.tasks import Key, group_dir, task_dir


def stale_folders(
    run_dir: Path, old: Sequence[Group], new: Sequence[Group], numbers: Renumbering, carry: Carry
) -> Iterator[Path]:
    """A task's folder, and its instance's too if no task of that is left whose past stands."""
    if not (run_dir / "tasks").is_dir():
        return
    for position, group in enumerate(old):
        found = numbers.groups[position]
        if found is None or group.each != new[found].each:
            gone = (number for number in range(group.each.size) if not numbers.instance(position, number))
            yield from (group_dir(run_dir, old, Key(position, number, 0, 0, 0)) for number in gone)
    if not (carry.void or carry.dropped):
        return
    standing = {(key.group, key.instance) for key in (*carry.done, *carry.tried, *carry.remade)}
    for key in carry.void:
        yield (task_dir if (key.group, key.instance) in standing else group_dir)(run_dir, new, key)
    for key in carry.dropped:
        stands = numbers.instance(key.group, key.instance) in standing
        yield (task_dir if stands else group_dir)(run_dir, old, key)


def put_aside(run_dir: Path, launch: int, paths: Iterable[Path], undo: ExitStack) -> None:
    """Raises InputError. `undo` puts them back, for a resume that cannot begin after all."""
    for path in sorted(set(paths)):  # A folder comes before what is in it.
        if not lexists(path):
            continue
        name = path.relative_to(run_dir)
        target = run_dir / "replaced" / str(launch) / Path(*name.parts[name.parts[0] == "tasks" :])
        while lexists(target):
            target = target.with_name(f"{target.name}~")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
        except OSError as error:
            raise cannot_write(run_dir, error) from None
        undo.callback(_put_back, target, path)


def _put_back(target: Path, path: Path) -> None:
    with suppress(OSError):
        target.rename(path)
