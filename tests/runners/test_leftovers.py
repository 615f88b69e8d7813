"""The threads and processes that a call starts: a task waits for their work, and none outlives the job."""

import psutil
import pytest

from iel.runners.descendants import is_running
from tests.running import finish, wait_for


def lives(path):
    return psutil.pid_exists(pid := int(path.read_text())) and is_running(psutil.Process(pid))


@pytest.mark.parametrize("isolate", ["false", "true"])
def test_a_task_ends_when_its_threads_and_processes_have_done_their_work(project, isolate):
    project.run(
        f"""
        modules:
          a: {{call: m.py:a, isolate: {isolate}}}
          b: {{command: [cat, thread, pool, process, fork], depends: [a], stdout: seen}}
        """,
        """
        import concurrent.futures, multiprocessing, os, sys, threading, time
        pool, statuses = concurrent.futures.ThreadPoolExecutor(1), []
        def write(name):
            time.sleep(0.3)
            with open(name, "w") as file:
                file.write(name + " ")
        def a():
            multiprocessing.get_context("fork").Process(target=write, args=["process"]).start()
            for leave in (lambda: sys.exit(3), lambda: 1 / 0, lambda: write("fork")):
                if not (pid := os.fork()):
                    return leave()
                statuses.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            threading.Thread(target=write, args=["thread"]).start()
            pool.submit(write, "pool")
            return statuses
        """,
    )
    assert project.tasks()["a"]["result"] == [3, 1, 0]
    assert (project.folder / "seen").read_text() == "thread pool process fork "


def test_a_failed_call_leaves_nothing_running_and_spares_what_others_started(project):
    project.run(
        """
        modules:
          serve: {call: m.py:serve}
          fails: {call: m.py:fails, depends: [serve]}
          look: {call: m.py:look, after: [fails]}
        """,
        """
        import concurrent.futures, multiprocessing, os, psutil, subprocess, time
        kept = []
        def note(name, pid):
            open(name, "w").write(str(pid))
        def serve():
            kept.append(subprocess.Popen(["sleep", "600"]))
            note("server", kept[0].pid)
        def tick(i):
            while True:
                open("ticks", "a").write(".")
                time.sleep(0.01)
        def fails():
            pool = multiprocessing.get_context("fork").Pool(1)
            note("pooled", pool.apply(os.getpid))
            pool.apply_async(time.sleep, [600])
            subprocess.run("setsid sleep 600 & echo $! > orphan", shell=True)
            concurrent.futures.ThreadPoolExecutor(1).map(tick, range(5))
            time.sleep(0.1)
            raise ValueError
        def lives(name):
            pid = int(open(name).read())
            return psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"
        def look():
            time.sleep(0.1)
            before = os.path.getsize("ticks")
            time.sleep(0.2)
            return [*map(lives, ["server", "pooled", "orphan"]), os.path.getsize("ticks") - before]
        """,
        ranks=2,
        exits=1,
    )
    assert project.tasks()["look"]["result"] == [True, False, False, 0]
    assert not lives(project.folder / "server")


def test_a_stopped_run_leaves_no_program_of_a_call_or_daemon_of_a_command(project):
    project.write(
        "workflow.yaml",
        """
        modules:
          daemon: {command: [setsid, --fork, sh, -c, "echo $$ > daemon; exec sleep 600 > /dev/null 2>&1"]}
          a: {call: m.py:a, depends: [daemon]}
        """,
    )
    project.write(
        "m.py",
        """
        import subprocess
        def a():
            subprocess.run("sh -c 'echo $$ > p; mv p program; exec sleep 600'; true", shell=True)
        """,
    )
    job = project.start()
    wait_for((project.folder / "program").exists)
    project.iel("stop", project.run_dir)
    assert finish(job).returncode == 75
    assert not lives(project.folder / "program")
    assert not (project.folder / "daemon").exists() or not lives(project.folder / "daemon")


def test_a_fork_reaches_the_tuples_only_where_that_is_safe(project):
    project.run(
        "modules: {shared: {call: m.py:a}, own: {call: m.py:a, isolate: true}}",
        """
        import iel, multiprocessing
        def put(i):
            iel.tput("t", bytes([i]) * 1_000_000)
        def a():
            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map(put, range(4))
            return sorted(sum(iel.tget("t")) for _ in range(4))
        """,
        exits=1,
    )
    tasks = project.tasks()
    assert "set `isolate: true`" in tasks["shared"]["error"]
    assert tasks["own"]["result"] == [0, 1_000_000, 2_000_000, 3_000_000]


def test_no_call_can_hide_a_commands_failure(project):
    project.run(
        "modules: {a: {call: m.py:a}, b: {command: [sh, -c, exit 3], depends: [a]}}",
        "import signal\ndef a(): signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        ranks=2,
        exits=1,
    )
    assert "status 3" in project.tasks()["b"]["error"]


def test_a_call_that_is_stuck_in_compiled_code_leaves_no_program(project):
    project.write("workflow.yaml", "modules: {a: {call: m.py:a}}")
    project.write(
        "m.py",
        """
        import ctypes, os, subprocess
        def a():
            open("p", "w").write(str(subprocess.Popen(["sleep", "600"], start_new_session=True).pid))
            lock = ctypes.create_string_buffer(64)
            ctypes.CDLL(None).pthread_mutex_lock(lock), os.rename("p", "program")
            ctypes.CDLL(None).pthread_mutex_lock(lock)
        """,
    )
    job = project.start(ranks=2)
    wait_for((project.folder / "program").exists)
    project.iel("stop", project.run_dir)
    assert finish(job).returncode == 75
    assert not lives(project.folder / "program")
