"""Runs the real `iel` under the real `mpiexec`, each time under a time limit."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil

from iel.transport.launchers import mpiexec_words

ROOT = Path(__file__).parents[1]
IEL = [sys.executable, "-P", "-m", "iel"]
LIMIT_SECONDS = 90
# For a bare mpiexec, which must be this environment's even if the system has another.
AS_ROOT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
}


def kill_tree(process):
    """Ends a process that a test started, and all its descendants, at once."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        for member in [*parent.children(recursive=True), parent]:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
    process.wait()


def finish(process, limit=LIMIT_SECONDS):
    try:
        out, err = process.communicate(timeout=limit)
    except subprocess.TimeoutExpired:
        kill_tree(process)
        raise AssertionError(f"{process.args} still ran after {limit} s") from None
    code = process.returncode
    # After an abort, MPICH's launcher now and then gives the signal with which it killed the other ranks.
    if code == 9 and (aborted := re.search(r"^Abort\((\d+)\) on node", str(err), re.MULTILINE)):
        code = int(aborted[1])
    return subprocess.CompletedProcess(process.args, code, out, err)


def wait_for(condition, limit=LIMIT_SECONDS):
    deadline = time.monotonic() + limit
    while not (found := condition()):
        assert time.monotonic() < deadline, "what the test waited for never came"
        time.sleep(0.02)
    return found


class Project:
    """A folder with a workflow, in which commands run."""

    def __init__(self, folder):
        self.folder = folder
        self.run_dir = folder / "run"
        self._started = []

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def installed(self):
        """The variables under which the files in its site-packages are installed libraries."""
        folders = [str(self.folder / "site-packages"), os.environ.get("PYTHONPATH")]
        return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}

    def spawn(self, words, env=None):
        process = subprocess.Popen(
            [str(word) for word in words],
            cwd=self.folder,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._started.append(process)
        return process

    def iel(self, *words, env=None):
        return finish(self.spawn([*IEL, *words], env))

    def start(self, *words, ranks=3, env=None):
        """Starts `mpiexec -n RANKS iel run workflow.yaml`, and returns at once."""
        return self.spawn(
            [*mpiexec_words(ranks), *IEL, "run", "workflow.yaml", "--run-dir", self.run_dir, *words], env
        )

    def run(self, workflow=None, code=None, *words, ranks=3, env=None, exits=0):
        """Writes workflow.yaml and m.py if they are given, runs them, and checks the exit code."""
        if workflow is not None:
            self.write("workflow.yaml", workflow)
        if code is not None:
            self.write("m.py", code)
        done = finish(self.start(*words, ranks=ranks, env=env))
        assert done.returncode == exits, done.stdout + done.stderr
        return done

    def status(self):
        done = self.iel("status", self.run_dir, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def tasks(self):
        return {task["id"]: task for task in self.status()["tasks"]}

    def close(self):
        for process in self._started:
            if process.poll() is None:
                kill_tree(process)
            process.stdout.close()
            process.stderr.close()
