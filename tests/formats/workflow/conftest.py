import textwrap
from pathlib import Path

import pytest

from iel.operations.check import check
from iel.workflow.errors import InputError


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Checks a workflow's text as w.yaml, in a folder of its own beside an m.py that has `main`."""
    monkeypatch.chdir(tmp_path)
    Path("m.py").write_text("def main(): pass\n")

    def read(text, **overrides):
        data = text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
        Path("w.yaml").write_bytes(data)
        return check(Path("w.yaml"), overrides).workflow

    return read


@pytest.fixture
def errors(read):
    """The lines with which a workflow is refused."""

    def errors(text, **overrides):
        with pytest.raises(InputError) as caught:
            read(text, **overrides)
        return [str(problem) for problem in caught.value.problems]

    return errors
