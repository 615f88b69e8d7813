"""A task's working directory: its templates and linked inputs."""

import os
from pathlib import Path

from iel.api.context import Context
from iel.runners.failure import TaskError
from iel.workflow.errors import InputError
from iel.workflow.records import Module
from iel.workflow.template import fill_text, fill_texts, parse
from iel.workflow.text import read_text


def working_directory(context: Context, module: Module) -> Path:
    if module.cwd is None:
        return context.workflow.folder
    folder = context.workflow.folder / fill_text(module.cwd, context)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TaskError(f"its cwd {folder} cannot be made: {error.strerror}") from None
    return folder


def stage(context: Context, module: Module, cwd: Path) -> None:
    folder = context.workflow.folder
    try:
        sources = _inputs(context, module)
        if module.stdout is not None:
            stdout = os.path.normpath(cwd / fill_text(module.stdout, context))
            for name in (name for name in sources if stdout == os.path.normpath(cwd / name)):
                raise TaskError(
                    f"its stdout would overwrite its input {sources[name]}. Give it another name."
                )
        for linked in sources.values():
            _link(linked, cwd)
        for target, source in module.templates:
            _write(context, folder / fill_text(source, context), cwd / fill_text(target, context))
    except InputError as error:
        raise TaskError(f"its template {error}") from None
    except OSError as error:
        raise TaskError(f"its files cannot be set up: {error.filename}: {error.strerror}") from None


def _inputs(context: Context, module: Module) -> dict[str, Path]:
    """By the name of its link."""
    sources: dict[str, Path] = {}
    for item in module.inputs:
        for name in fill_texts(item, context):
            source = context.workflow.folder / name
            if (other := sources.setdefault(source.name, source)) != source:
                raise TaskError(f"its inputs {other} and {source} have the same name. List their folders.")
    return sources


def _link(source: Path, cwd: Path) -> None:
    if not source.exists():
        raise TaskError(f"its input {source} does not exist")
    link = cwd / source.name
    if link.is_symlink() and not (link.exists() and link.samefile(source)):
        link.unlink(missing_ok=True)
    try:
        link.symlink_to(source)
    except FileExistsError:
        if not link.samefile(source):
            raise TaskError(
                f"its input cannot be linked, since {link} is another file. Remove that."
            ) from None


def _write(context: Context, source: Path, target: Path) -> None:
    try:
        text = fill_text(parse(read_text(source)), context)
    except KeyError as error:
        raise TaskError(
            f"its template {source} has {{{{{error.args[0]}}}}}, which is not a parameter"
        ) from None
    # A link to the source may be replaced, unless it is the very file that the workflow names.
    if os.path.lexists(target) and any(
        os.path.samestat(target.lstat(), found) for found in (source.lstat(), source.stat())
    ):
        raise TaskError(f"its template {source} would overwrite itself. Give the module a cwd.")
    if target.is_symlink():
        target.unlink()  # Never write through a link, into someone's input.
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(text, encoding="utf-8")
    if os.access(source, os.X_OK):
        target.chmod(target.stat().st_mode | 0o111)
