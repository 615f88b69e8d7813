"""Calls that each look at their process, and then leave it in a mess.

As a program, it runs each alone in a fork of a plain Python, and prints what they returned.
"""

import asyncio
import builtins
import csv
import ctypes
import decimal
import gc
import io
import json
import locale
import logging
import multiprocessing
import os
import random
import signal
import socket
import sys
import tempfile
import time
import warnings
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import sklearn

libc = ctypes.CDLL(None)
libc.getenv.restype = ctypes.c_char_p
libm = ctypes.CDLL("libm.so.6")
held = []


def seeded_draws(seed, draw):
    seed(0)
    return {draw() for _ in range(50)}


SEEDED = seeded_draws(random.Random(0).seed, random.Random(0).random) | set(
    np.random.RandomState(0).random(50)
)


def look():
    mask = os.umask(0)
    os.umask(mask)
    with warnings.catch_warnings(record=True):
        try:
            warnings.warn("mild", UserWarning, stacklevel=1)
            raises = False
        except UserWarning:
            raises = True
    print("printed é")
    return {
        "seeded": [random.random() in SEEDED, np.random.random() in SEEDED],
        "variable": [os.environ.get("MESS"), bool(libc.getenv(b"MESS"))],
        "zone": time.strftime("%Z", time.localtime(0)),
        "folder": os.path.exists("untidy.py"),
        "umask": mask,
        "signals": [
            signal.getsignal(number) == signal.SIG_IGN for number in (signal.SIGCHLD, signal.SIGALRM)
        ],
        "blocked": len(signal.pthread_sigmask(signal.SIG_BLOCK, ())),
        "alarm": signal.getitimer(signal.ITIMER_REAL)[0],
        "input": sys.stdin.read(),
        "streams": [sys.stdout.fileno(), sys.stderr.fileno(), os.path.sameopenfile(1, 2)],
        "warnings": raises,
        "recursion": sys.getrecursionlimit(),
        "path": "/nowhere" in sys.path,
        "builtins": hasattr(builtins, "mess"),
        "collection": gc.isenabled(),
        "locale": locale.setlocale(locale.LC_NUMERIC),
        "rounding": libm.fegetround(),
        "logging": [logging.root.level, len(logging.root.handlers), logging.getLogger("model").level],
        "decimal": str(decimal.Decimal(1) / 3),
        "csv": csv.field_size_limit(),
        "socket": socket.getdefaulttimeout(),
        "temporary": tempfile.gettempdir(),
        "start": multiprocessing.get_start_method(allow_none=True),
        "loop": asyncio.run(asyncio.sleep(0, "ran")),
        "numpy": [np.geterr(), str(np.array([1 / 3]))],
        "figures": [plt.get_fignums(), plt.rcParams["lines.linewidth"]],
        "sklearn": sklearn.get_config()["assume_finite"],
        "joblib": joblib.effective_n_jobs(None),
    }


def leave_open(path):
    held.append(open(path, "w"))  # noqa: SIM115
    held[-1].write("left open")


def log_to(path):
    logging.basicConfig(filename=path, level=logging.INFO, format="%(message)s")
    logging.info("logged")


def print_to(path):
    sys.stdout = open(path, "w")  # noqa: SIM115
    print("redirected")


def set_zone(path):
    os.environ["TZ"] = "EST5"
    time.tzset()


MESSES = {
    "random": lambda path: random.seed(0),
    "random_state": lambda path: random.setstate(random.Random(0).getstate()),
    "numpy_seed": lambda path: np.random.seed(0),
    "numpy_state": lambda path: np.random.set_state(np.random.RandomState(0).get_state()),
    "environ": lambda path: os.environ.update(MESS="1"),
    "putenv": lambda path: os.putenv("MESS", "1"),
    "zone": set_zone,
    "chdir": lambda path: os.chdir("/"),
    "umask": lambda path: os.umask(0o077),
    "sigchld": lambda path: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    "alarm": lambda path: (signal.signal(signal.SIGALRM, signal.SIG_IGN), signal.alarm(500)),
    "block": lambda path: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2]),
    "close_stdin": lambda path: sys.stdin.close(),
    "close_descriptor": lambda path: os.close(0),
    "replace_stdin": lambda path: setattr(sys, "stdin", io.StringIO("typed")),
    "close_stdout": lambda path: sys.stdout.close(),
    "ascii_stdout": lambda path: sys.stdout.reconfigure(encoding="ascii", errors="strict"),
    "wrap_stdout": lambda path: setattr(sys, "stdout", io.TextIOWrapper(sys.stdout.buffer)),
    "dup2": lambda path: os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), 1),
    "print_to": print_to,
    "leave_open": leave_open,
    "log_to": log_to,
    "log_level": lambda path: logging.getLogger("model").setLevel(logging.ERROR),
    "warnings": lambda path: warnings.simplefilter("error"),
    "recursion": lambda path: sys.setrecursionlimit(5000),
    "path": lambda path: sys.path.append("/nowhere"),
    "builtins": lambda path: setattr(builtins, "mess", 1),
    "collection": lambda path: gc.disable(),
    "locale": lambda path: locale.setlocale(locale.LC_NUMERIC, "C.UTF-8"),
    "rounding": lambda path: libm.fesetround(0x400 if os.uname().machine == "x86_64" else 0x400000),
    "decimal": lambda path: setattr(decimal.getcontext(), "prec", 3),
    "csv": lambda path: csv.field_size_limit(10),
    "socket": lambda path: socket.setdefaulttimeout(3),
    "temporary": lambda path: setattr(tempfile, "tempdir", "/nowhere"),
    "start": lambda path: multiprocessing.set_start_method("spawn"),
    "numpy_errors": lambda path: np.seterr(all="raise"),
    "numpy_printing": lambda path: np.set_printoptions(precision=2),
    "figure": lambda path: plt.figure(),
    "style": lambda path: plt.rcParams.update({"lines.linewidth": 9}),
    "sklearn": lambda path: sklearn.set_config(assume_finite=True),
    "joblib": lambda path: joblib.parallel_config(n_jobs=3),
    "raises": lambda path: (random.seed(0), os.chdir("/"), sys.exit(0)),
}


def call(mess, file):
    seen = look()
    MESSES[mess](file)
    return seen


def alone(mess, file):
    with tempfile.TemporaryFile("w+") as answer:
        if not (pid := os.fork()):
            np.random.seed()
            os.dup2(2, 1)
            try:
                json.dump(call(mess, file), answer)
            except SystemExit:
                json.dump(None, answer)
            answer.flush()
            for file in filter(lambda file: not file.closed, [*held, sys.stdout]):
                file.flush()
            os._exit(0)
        os.waitpid(pid, 0)
        answer.seek(0)
        return json.load(answer)


if __name__ == "__main__":
    Path("alone").mkdir()
    print(json.dumps({mess: alone(mess, f"alone/{mess}") for mess in MESSES}))
