import numpy as np

import iel


def bowl(x):
    return {"value": x * x}


def descend(x):
    for step in range(4):
        iel.report(value=x * x + 1 / (step + 1))
    return {"value": x * x}


def give():
    iel.tput("a", np.arange(4, dtype="f4"))


def take():
    return iel.tget("b").tolist()


def left():
    iel.tput("there", iel.task().iteration)
    return iel.tget("back")


def right():
    iel.tput("back", iel.tget("there") + 10)


def relax():
    if iel.task().iteration == 2:
        iel.tput("./calm", True)
