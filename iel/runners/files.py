"""A task's working directory: its templates and linked inputs."""

import os
from pathlib import Path

from iel.api.context import Context
from iel.runners.failure import TaskError
from iel.workflow.errors import InputError
from iel.workflow.records import Module
from iel.workflow.template import fill, fill_text, parse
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
        for item in module.inputs:
            names = fill(item, context)
            for name in names if isinstance(names, list) else [names]:
                _link(folder / str(name), cwd)
        for target, source in module.templates:
            _write(context, folder / fill_text(source, context), cwd / fill_text(target, context))
    except InputError as error:
        raise TaskError(f"its template {error}") from None
    except OSError as error:
        raise TaskError(f"its files cannot be set up: {error.filename}: {error.strerror}") from None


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
    if target.is_symlink():
        target.unlink()  # Never write through a link, into someone's input.
    elif target.exists() and target.samefile(source):
        raise TaskError(f"its template {source} would overwrite itself. Give the module a cwd.")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(text, encoding="utf-8")
    if os.access(source, os.X_OK):
        target.chmod(target.stat().st_mode | 0o111)
