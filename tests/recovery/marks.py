"""Copied beside a test's workflow: lets its tasks say that they ran, and wait where the test wants them."""

import os
import time
from pathlib import Path

HERE = Path(__file__).parent


def ran(name):
    with open(HERE / "ran", "a") as file:
        file.write(f"{name}\n")


def hold():
    """Waits to be killed, unless the test has opened the gate."""
    if not (HERE / "open").exists():
        ran_on = HERE / f"held-{os.getpid()}"
        ran_on.touch()
        while not (HERE / "open").exists():
            time.sleep(0.02)
