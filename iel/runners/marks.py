"""The variables by which IEL finds processes that it has started, even one that has left its session."""

MARK = "IEL_CHILD"  # Of one attempt of a command or an isolated call.
ORDER_MARK = "IEL_ORDER"  # The same on all of a task's ranks, so each finds a program's ranks on its host.
KEPT_MARK = "IEL_KEPT"  # Of a child that stays for its module's next task.
STARTED_BY = "IEL_STARTED_BY"  # Of one worker.


def read_proc(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return file.readall().decode(errors="replace")
