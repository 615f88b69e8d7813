import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.recovery.steps import survivors


@pytest.fixture
def project(project):
    shutil.copy(Path(__file__).with_name("marks.py"), project.folder)
    yield project
    for process in survivors(project):  # Only a test that has failed leaves any.
        with suppress(psutil.Error):
            process.kill()
