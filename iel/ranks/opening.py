"""Takes hold of a run folder and begins its journal: afresh, or from what an earlier launch left."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field

from iel.journal.folder import holds_a_run, journal_path, log_path, stop_path
from iel.journal.holder import Hold
from iel.journal.late import Late
from iel.journal.records import VERSION, Launched
from iel.journal.replaced import put_aside
from iel.journal.unfinished import sweep
from iel.journal.vault import Vault
from iel.journal.writer import Journal
from iel.ranks.attempts import Attempts
from iel.ranks.recorder import Recorder
from iel.ranks.roles import Roles
from iel.runners.canonical import digest
from iel.runners.digests import module_digests
from iel.schedule.coupling import Units
from iel.schedule.ending import Ending
from iel.schedule.head_start import HeadStart
from iel.schedule.selection import Selection, part_for
from iel.tuples.space import Space
from iel.workflow.claims import Claim
from iel.workflow.records import Workflow
from iel.workflow.spelling import unspelt
from iel.workflow.tasks import Key, Scope

if TYPE_CHECKING:
    from iel.ranks.resuming import Resumption


class Terms(Struct, frozen=True):
    """How a run was asked for."""

    resume: bool = False
    relaunch: bool = False  # `iel run` is starting the job again, so what has failed for good stays failed.
    settings: list[str] = []
    ending: Ending | None = None
    functions: Mapping[str, Callable[..., Any]] = {}
    selection: Selection = Selection()


class Opened(Struct):
    workflow: Workflow
    folder: Path
    roles: Roles
    cores: list[list[int]]  # Of each rank.
    ending: Ending | None
    hold: Hold
    recorder: Recorder
    vault: Vault
    units: Units
    space: Space
    log_sizes: dict[int, int]
    attempts: Attempts
    head_start: HeadStart | None = None
    after_crash: bool = False
    has_moved: bool = False
    late: Late = field(default_factory=Late)  # The executive takes it, and leaves an empty one.
    undo: ExitStack = field(default_factory=ExitStack)  # For whatever else must end with the run.

    def scope(self, task: Key) -> Scope:
        return Scope(self.workflow, self.folder, task)

    def park_unfinished(self, chosen: Callable[[Claim], bool] | None = None) -> list[Path]:
        """Move away the chosen files that this job has half written, or else those of dead jobs."""
        return sweep(self.folder, self.workflow.folder, self.hold.since, chosen)

    def follow_folder(self) -> bool:
        """Returns whether the run folder has been moved. Only rank 0 can follow it."""
        if (folder := self.hold.folder()) != self.folder:
            self.folder, self.has_moved = folder, True
            self.vault.move_to(folder)
        return self.has_moved

    def moved_note(self) -> str:
        return f"its folder was moved to {self.folder}"

    def keep_alive(self) -> None:
        self.hold.beat()
        self.recorder.journal.flush()
        self.recorder.journal.sync()

    def close(self) -> None:
        self.undo.close()
        self.vault.close()
        self.recorder.journal.close()
        with suppress(OSError):
            stop_path(self.folder).unlink()
        self.hold.release()


def describe_launch(
    workflow: Workflow, units: Units, terms: Terms, hosts: list[str], workers: list[int]
) -> Launched:
    """The first line of its journal."""
    return Launched(
        VERSION,
        time(),
        workflow.name,
        str(workflow.folder / workflow.file.name) if workflow.file else None,
        workflow.params,
        workflow.groups,
        hosts,
        workers,
        settings=terms.settings,
        digests={
            name: module_digests(workflow, module, terms.functions.get(name))
            for name, module in workflow.modules.items()
        },
        params_digest=digest(unspelt(workflow.params)),
        param_digests={name: digest(value) for name, value in workflow.params.items()},
        units=units.coupled,
    ).made_writable()


def first_start(workflow: Workflow, units: Units, selection: Selection) -> HeadStart:
    """For a run with no past. Raises InputError if a pattern matches nothing."""
    from iel.ranks.resuming import named_by

    start = HeadStart([bytearray(group.each.size) for group in workflow.groups])
    if only := named_by(selection, workflow, None)[0]:
        start.part = part_for(workflow, units, only, selection.only)
    return start


def open_run(
    workflow: Workflow,
    folder: Path,
    roles: Roles,
    cores: list[list[int]],
    terms: Terms,
    say: Callable[[str], None],
) -> Opened:
    """Raises InputError, and then the folder's run is as it was."""
    with ExitStack() as undo:
        hold = Hold(folder)
        undo.callback(hold.release)
        units, vault = Units(workflow.groups), Vault(folder, workflow)
        launched = describe_launch(workflow, units, terms, roles.hosts, roles.workers)
        launched.folder = str(folder).encode(errors="replace").decode()
        resumption: Resumption | None = None
        if journal_path(folder).exists():
            if not terms.resume:
                raise holds_a_run(folder)
            from iel.ranks.resuming import Resumption

            resumption = Resumption(workflow, folder, launched, units, vault, terms)
            say(resumption.report())
        start = (
            first_start(workflow, units, terms.selection)
            if terms.selection.flags() and not resumption
            else None
        )
        if resumption is None and stop_path(folder).is_file() and stop_path(folder).stat().st_size:
            put_aside(stop_path(folder), folder, folder)  # No run has been here, so it is the user's.
        if not terms.relaunch:
            stop_path(folder).unlink(missing_ok=True)
        journal = Journal(folder, workflow.sources)
        undo.callback(journal.close)
        recorder = Recorder(journal, launched, workflow.groups, roles.planner is not None)
        recorder.add(launched)
        logs = {rank: log_path(folder, rank) for rank in roles.workers}
        log_sizes = {
            rank: path.stat().st_size if resumption and path.exists() else 0 for rank, path in logs.items()
        }
        run = Opened(
            workflow,
            folder,
            roles,
            cores,
            terms.ending,
            hold,
            recorder,
            vault,
            units,
            Space(units.of),
            log_sizes,
            Attempts(workflow.groups),
            start,
        )
        if resumption is not None:
            resumption.apply(run, terms.relaunch, undo)
        journal.install(launched.number)
        undo.pop_all()
    return run
