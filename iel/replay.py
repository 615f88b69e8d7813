"""The module that stands in for each task of an imported trace. Workflows name it, so it stays here."""

import time


def wait(seconds: float) -> None:
    time.sleep(seconds)
