"""Removes the links that a task made in an earlier launch, to items that its list of `inputs` has lost."""

import os
from contextlib import suppress
from pathlib import Path

from iel.api.context import Context
from iel.journal.holder import live_holder
from iel.runners.ownership import Owner, stamp_of
from iel.workflow.claims import entry_of
from iel.workflow.files import File
from iel.workflow.template import Template, is_list


def drop_old_links(context: Context, owner: Owner, files: list[File]) -> None:
    """Otherwise a glob in its `cwd` would still find a sample that has been dropped."""
    module, group = context.module, context.group
    names = (text.sole_name for text in module.inputs if isinstance(text, Template))
    if group.is_submitted or not any(name and is_list(context[name]) for name in names):
        return
    if (group.each.size > 1 or context.step.copies != 1) and not isinstance(module.cwd, Template):
        return  # The others in this folder may be those of a sibling.
    wanted = {entry_of(file.path) for file in files}
    with suppress(FileNotFoundError), os.scandir(context.cwd) as entries:
        for path in {entry_of(entry.path) for entry in entries if entry.is_symlink()} - wanted:
            claims = owner.claims_for(Path(path))
            if claims is None or (claim := claims.latest(path)) is None or claim.launch == owner.launch:
                continue
            run = claims.located(claim.run)
            is_own = (claim.key, claim.module, claim.stamp) == ("inputs", module.name, stamp_of(path))
            if is_own and (run == context.run_dir or not live_holder(run)):
                os.unlink(path)
