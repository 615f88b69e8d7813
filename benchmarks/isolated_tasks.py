"""The call of the isolation benchmark. As a program, it makes that call once."""

import os
import time

from sklearn.linear_model import LogisticRegression


def stamp() -> tuple[float, int]:
    LogisticRegression()
    return time.time(), os.getpid()


if __name__ == "__main__":
    print(stamp())
