"""Carries an earlier launch's work over into a new one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from iel.journal.folder import cannot_write
from iel.journal.ledger import carry_over, read_ledger
from iel.journal.past import Past, read_past
from iel.journal.reader import Reader
from iel.journal.records import Handled, Launched, encode
from iel.journal.reuse import Carry, Reuse, count_reasons
from iel.journal.tally import tasks_by_step
from iel.journal.vault import Vault
from iel.ranks.edits import Edits
from iel.schedule.coupling import Units
from iel.transport.messages import Attempt
from iel.tuples.restore import restore
from iel.workflow.collection import no_collection
from iel.workflow.errors import InputError, Problem, count
from iel.workflow.records import Group, Kernel, Workflow
from iel.workflow.tasks import Key, Scope, group_dir, task_dir

if TYPE_CHECKING:
    from iel.ranks.opening import Opened, Terms

REASONS_SHOWN = 12
LINES_AT_ONCE = 1000
KERNEL_CRASH = "the job died again while it ran. Check that the kernel stays within its buffers."


class Resumption:
    def __init__(
        self, workflow: Workflow, folder: Path, launched: Launched, units: Units, vault: Vault, terms: Terms
    ) -> None:
        """Decides what is reused, and notes that in `launched`. Raises InputError."""
        self._workflow, self._folder, self._launched = workflow, folder, launched
        with no_collection():
            self._past = past = read_past(Reader(folder).read()) or Past(replace(launched, number=0))
            if not {group.name for group in past.launched.groups} & {group.name for group in workflow.groups}:
                message = f'holds a run of another workflow, "{past.launched.name}". Give a new --run-dir.'
                raise InputError(Problem(message, str(folder)))
            self._edits = edits = Edits(past, workflow, folder, launched, terms.functions)
            reuse = Reuse(past, workflow.groups, units, edits.change_in, edits.steady_modules(), vault)
            self._carry: Carry = reuse.decide(terms.relaunch)
            if ledger := read_ledger(Reader(folder, skim=True).read(), by_task=True):
                self._carry.others += carry_over(ledger.account(), reuse.kept, reuse.kept_step)
        launched.number, launched.reused = past.launched.number + 1, len(self._carry.done)
        launched.is_from_format_1 = past.launched.is_from_format_1

    def report(self) -> str:
        carry = self._carry
        reasons = count_reasons(carry, self._workflow.groups)
        lines = [f"Resuming: {count(len(carry.done), 'finished task')} reused."]
        if self._launched.settings:
            lines[0] += f" Parameters: {' '.join(self._launched.settings)}."
        for (module, reason), tasks in reasons.most_common(REASONS_SHOWN):
            lines.append(f'  {count(tasks, "task")} of "{module}" to run again: {reason}.')
        if len(reasons) > REASONS_SHOWN:
            rest = reasons.total() - sum(tasks for _, tasks in reasons.most_common(REASONS_SHOWN))
            lines.append(f"  {count(rest, 'task')} of other modules to run again.")
        total = sum(tasks for group in self._workflow.groups for tasks in tasks_by_step(group))
        total += len(carry.late.submitted)
        if (fresh := total - len(carry.done) - len(carry.standing) - reasons.total()) > 0:
            lines.append(f"  {count(fresh, 'task')} to run for the first time.")
        if trusted := self._edits.unchecked(carry.done):
            lines.append(
                f"  The run has no fingerprint of some files of {count(trusted, 'finished task')}, so those "
                "files are taken as they are now. A later change to them will be noticed."
            )
        return "\n".join(lines)

    def apply(self, run: Opened, relaunch: bool) -> None:
        carry = self._carry
        run.head_start, run.late = carry.start, carry.late
        run.after_crash = relaunch and self._past.finished is None
        if not relaunch:  # Whoever resumes a run gives its tasks their retries afresh.
            carry.tried = {key: replace(tried, failures=0) for key, tried in carry.tried.items()}
        with no_collection():
            for record in carry.records():
                run.recorder.add(record)
            done = list(carry.done.values())
            for first in range(0, len(done), LINES_AT_ONCE):
                part = done[first : first + LINES_AT_ONCE]
                run.recorder.add_ended(encode(part), part, all(record.is_plain for record in part))
            for task in list(run.recorder.tally.unhandled):  # Only those that were handled are carried.
                run.recorder.add(Handled(task))
            run.recorder.samples.clear()  # The model library has them already.
            self._restore_attempts(run)
            self._restore_tuples(run)
        self._put_aside_folders()

    def _restore_attempts(self, run: Opened) -> None:
        carry = self._carry
        checkpoints = {
            commit.unit: commit.checkpoint for commit in carry.commits if commit.checkpoint is not None
        }
        for key, tried in carry.tried.items():
            failed = carry.failed.get(key)
            if failed is not None and key in carry.standing:
                run.attempts.next[key] = Attempt(tried.attempts, verdict=failed.error)
                continue
            suspect = run.after_crash and key in carry.running
            is_kernel = isinstance(Scope(self._workflow, self._folder, key).module.kind, Kernel)
            if suspect and is_kernel and tried.attempts > 1:  # No child process can contain a kernel.
                run.attempts.next[key] = Attempt(tried.attempts, verdict=KERNEL_CRASH)
                continue
            run.attempts.next[key] = Attempt(
                tried.attempts + 1, checkpoints.get(key), tried.interrupted, suspect
            )
            run.attempts.failures[key] = tried.failures
        for key in carry.running - carry.tried.keys() if run.after_crash else ():
            run.attempts.next[key] = Attempt(isolate=True)

    def _restore_tuples(self, run: Opened) -> None:
        carry = self._carry
        unfinished = [
            commit
            for commit in carry.commits
            if commit.checkpoint is not None and commit.unit not in carry.done
        ]
        in_use = restore(
            run.space,
            [put for commit in carry.commits for put in commit.puts],
            [get for commit in carry.commits for get in commit.gets],
            Counter(commit.unit for commit in unfinished),
            carry.leases,
            carry.done.__contains__,
        )
        run.vault.keep(in_use)

    def _put_aside_folders(self) -> None:
        """A changed task starts in an empty folder. What it wrote before is moved, not deleted."""
        if (self._folder / "tasks").is_dir():
            self._move_folders(self._workflow.groups, self._carry.void)
            self._move_folders(self._past.launched.groups, self._carry.displaced)

    def _move_folders(self, groups: tuple[Group, ...], keys: Iterable[Key]) -> None:
        folder = self._folder
        has_folders: dict[tuple[int, int], bool] = {}
        for key in keys:
            if (key.group, key.instance) not in has_folders:
                has_folders[key.group, key.instance] = group_dir(folder, groups, key).is_dir()
            if has_folders[key.group, key.instance] and (old := task_dir(folder, groups, key)).exists():
                new = (
                    folder / "replaced" / str(self._past.launched.number) / old.relative_to(folder / "tasks")
                )
                try:
                    new.parent.mkdir(parents=True, exist_ok=True)
                    old.rename(new)
                except OSError as error:
                    raise cannot_write(folder, error) from None
