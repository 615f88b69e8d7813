import os
import subprocess
import sys

import pytest

from iel.devices.inventory import discover


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        devices = discover()
        metafunc.parametrize("device", [item.id for item in devices], ids=[item.name for item in devices])


@pytest.fixture
def write(tmp_path):
    def write_file(text, name="kernel.cl"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    return write_file


@pytest.fixture
def python():
    """Starts a fresh interpreter. A variable given as None is unset."""

    def start(code, *arguments, **variables):
        environment = {
            key: str(value) for key, value in (os.environ | variables).items() if value is not None
        }
        command = [sys.executable, "-c", code, *map(str, arguments)]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    return start
