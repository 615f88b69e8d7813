"""Deterministic stages whose results change if a tuple is lost, doubled or out of order."""

from contextlib import suppress
from time import sleep

import iel

ITEMS = 30
PAUSE = 0.004


def source():
    stream = iel.task().copy
    if stream == 0:
        iel.tput("state", 1)
    for number in range(ITEMS):
        iel.tput(f"stream/{stream}", (100 * stream + number, bytes(500 * number)))
        sleep(PAUSE)


def relay():
    for step in range(int(iel.task().checkpoint or 0), ITEMS):
        (left, padding), (right, _) = iel.tget("stream/0"), iel.tget("stream/1")
        iel.tput("sums", left * right + len(padding))
        sleep(PAUSE)
        if step % 7 == 6:
            iel.checkpoint(str(step + 1))


def sink():
    return [iel.tget("sums") for _ in range(ITEMS - 5)]


def ping():
    iel.tput("there", iel.tget("state") + iel.task().iteration)
    sleep(PAUSE)
    iel.tput("state", iel.tget("back"))


def pong():
    value = iel.tget("there")
    sleep(PAUSE)
    iel.tput("back", 3 * value)
    return value


def draw():
    sleep(PAUSE)
    iel.tput("./n", iel.task().params["n"])


def square():
    value = iel.comm().allreduce(iel.tget("./n", remove=False))
    sleep(PAUSE)
    iel.tput("squares", value**2)


def total():
    left = {tag: [] for tag in ("stream/0", "stream/1", "sums", "state", "there", "back", "squares")}
    for tag, values in left.items():
        with suppress(TimeoutError):
            while True:
                values.append(iel.tget(tag, timeout=0))
    left["squares"].sort()
    return left
