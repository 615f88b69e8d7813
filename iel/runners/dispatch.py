"""Runs this rank's part of one task, whatever its kind."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from iel.api.context import Context
from iel.journal.records import Ended
from iel.journal.results import ResultError, record_result
from iel.runners.call import CallRunner, Functions
from iel.runners.failure import TaskError
from iel.runners.files import stage, working_directory
from iel.runners.surroundings import widened
from iel.transport.messages import Assign
from iel.workflow.records import Call, Kernel, Module, Search, Workflow
from iel.workflow.template import fill_text

if TYPE_CHECKING:
    from iel.runners.command import CommandRunner


class Runners:
    """Each kind's runner is imported by the first task that needs it."""

    def __init__(self, workflow: Workflow, functions: Functions, hosts: Sequence[str]) -> None:
        self._calls = CallRunner(workflow, functions)
        self._hosts = hosts

    @cached_property
    def _commands(self) -> "CommandRunner":
        from iel.runners.command import CommandRunner

        return CommandRunner()

    def run(self, context: Context, order: Assign, leader: bool, outcome: Ended) -> None:
        """Fills in the outcome's result, or raises. `leader` says that this is the task's rank 0."""
        module = context.module
        if order.cores is None:
            result = self._run(context, module, order, leader, outcome)
        else:
            with widened(order.threads, order.cores, isinstance(module.kind, Call)):
                result = self._run(context, module, order, leader, outcome)
        if not leader:
            return
        if context.step.space is not None:
            result = _scores(context, result)
        if result is not None:
            try:
                outcome.result, outcome.pickled = record_result(result)
            except ResultError as error:
                raise TaskError(str(error)) from None

    def _run(self, context: Context, module: Module, order: Assign, leader: bool, outcome: Ended) -> Any:
        kind = module.kind
        in_ranks = isinstance(kind, Call)
        if not (in_ranks or leader):
            return None
        if in_ranks and len(order.ranks) > 1:
            context.link.comm()  # Collective, so it comes before anything that can fail on one rank.
        if module.env or module.cwd or module.templates or module.inputs:
            _prepare(context, module, leader, in_ranks and len(order.ranks) > 1)
        if isinstance(kind, Call):
            return self._calls.run(context, kind)
        if isinstance(kind, Search):
            from iel.runners.search import conclude

            return conclude(context, kind)
        if isinstance(kind, Kernel):
            from iel.runners.kernel import run_kernel

            assert order.device is not None
            outcome.timing = run_kernel(context, kind, order.device)
            return None if context.step.space is None else {"seconds": outcome.timing.execute}
        return self._commands.run(context, module, [self._hosts[rank] for rank in order.ranks])

    def close(self) -> None:
        self._calls.close()
        if "_commands" in vars(self):
            self._commands.close()


def _prepare(context: Context, module: Module, leader: bool, shared: bool) -> None:
    """Rank 0 sets up the files. Its peers learn how that went, so that none starts early or waits in vain."""
    failure = None
    try:
        if leader:
            stage(context, module, working_directory(context, module))
    except (TaskError, ValueError) as error:
        failure = str(error)
    if failure := context.link.comm().bcast(failure) if shared else failure:
        raise TaskError(failure)
    os.chdir(working_directory(context, module))
    if module.cwd is not None:
        os.environ["PWD"] = os.getcwd()
    os.environ.update((name, fill_text(value, context)) for name, value in module.env)


def _scores(context: Context, result: Any) -> dict[str, Any]:
    from iel.search.scores import read_scores

    search = context.workflow.modules[context.group.steps[context.key.step + 1].module].kind
    assert isinstance(search, Search)
    try:
        return read_scores(result, search.objectives)
    except ValueError as error:
        raise TaskError(str(error)) from None
