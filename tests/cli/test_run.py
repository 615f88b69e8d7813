"""`iel run`, when it starts mpiexec itself."""

import json
import os
import pty
import subprocess
import termios
import threading
from contextlib import suppress

from tests.running import IEL, finish


def test_it_starts_enough_ranks_and_passes_settings_on(project):
    project.write(
        "my flow é/w 1.yaml",
        """
        name: ../odd name
        params: {text: default}
        modules: {wide: {call: m.py:main, size: 3, args: {text: "{{text}}"}}}
        """,
    )
    project.write("my flow é/m.py", "import iel\ndef main(text): return [iel.comm().size, text]")
    done = project.iel("run", "my flow é/w 1.yaml", "--set", "text=-n 2 : $x=é", "--json")
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert (summary["state"], summary["ranks"]) == ("done", 4)
    assert [str(path) for path in (project.folder / "runs").iterdir()] == [summary["run_dir"]]
    assert json.loads(project.iel("status", "--json").stdout)["tasks"][0]["result"] == [3, "-n 2 : $x=é"]


def test_a_run_ends_with_what_ran_what_failed_and_how_busy_it_was(project):
    project.write("workflow.yaml", "modules: {good: {shell: exit 0}, bad: {shell: echo why >&2; exit 4}}")
    done = project.iel("run", "workflow.yaml", "-n", "2")
    assert done.returncode == 1
    for part in ("Tasks: 1 done, 1 failed", "bad failed: the shell line exited with status 4: why", "% busy"):
        assert done.stdout.count(part) == 1


def test_too_few_ranks_are_refused_before_anything_is_written(project):
    project.write("workflow.yaml", "modules: {wide: {command: hostname, size: 9}}")
    done = project.iel("run", "workflow.yaml", "-n", "4")
    assert done.returncode == 2 and "-n 10" in done.stderr
    assert not (project.folder / "runs").exists()


def test_on_a_terminal_it_shows_live_progress_and_leaves_the_terminal_as_it_was(project):
    project.write("workflow.yaml", 'modules: {"hold[b]": {shell: "until [ -e go ]; do sleep 0.05; done"}}')
    screen, terminal = pty.openpty()
    modes = termios.tcgetattr(screen)
    shown = bytearray()

    def watch():
        with suppress(OSError):  # This is how Linux says that the other end has closed.
            while data := os.read(screen, 4096):
                shown.extend(data)
                if b"1 running" in shown:
                    (project.folder / "go").touch()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    job = subprocess.Popen(
        [*IEL, "run"],
        cwd=project.folder,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
    )
    os.close(terminal)
    assert finish(job).returncode == 0
    watcher.join(30)
    assert termios.tcgetattr(screen) == modes
    os.close(screen)
    live, _, summary = shown.rpartition(b"\x1b[?25h")  # The cursor comes back.
    assert b"hold[b]" in live and b"0/1" in live
    assert b"1/1 done" in summary and b"\x1b[?25l" not in summary
