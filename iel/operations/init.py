"""Writes a ready-made workflow, with the modules that it uses, into a folder."""

import re
from pathlib import Path

from iel.workflow.errors import InputError, Problem, suggest
from iel.workflow.records import DEFAULT_FILE

STARTER = "starter"
MODULE_PATH = re.compile(r"\.\./modules/([\w.-]+)")


def catalogue() -> Path:
    """A wheel carries `modules` and `workflows` inside the package, and a checkout has them beside it."""
    package = Path(__file__).parents[1]
    return package / "catalogue" if (package / "catalogue").is_dir() else package.parent


def workflow_names() -> list[str]:
    return sorted(path.stem for path in (catalogue() / "workflows").glob("*.yaml"))


def init(folder: Path, name: str) -> list[Path]:
    """The files written, the workflow first. If any exists already, none is written."""
    if name not in workflow_names():
        raise InputError(f'There is no ready-made workflow "{name}". {suggest(name, workflow_names())}')
    text = (catalogue() / "workflows" / f"{name}.yaml").read_text(encoding="utf-8")
    files = {folder / DEFAULT_FILE: MODULE_PATH.sub(r"\1", text).encode()}
    files |= {
        folder / module: (catalogue() / "modules" / module).read_bytes()
        for module in MODULE_PATH.findall(text)
    }
    if taken := [path for path in files if path.exists() or path.is_symlink()]:
        raise InputError(
            *(Problem("exists already. Give `iel init` another folder.", str(path)) for path in taken)
        )
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        path.write_bytes(content)
    return list(files)
