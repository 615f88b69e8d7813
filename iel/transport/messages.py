"""What ranks say to one another."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from iel.workflow.device import Device
from iel.workflow.tasks import Key

Frames = Sequence[Any]  # Buffers that travel with a message, out of band if they are large.


class Base(Struct, tag=True, array_like=True):
    pass


# Start-up and shutdown.


class Hello(Base):
    host: str
    cores: list[int]


class Setup(Base):
    """Its frame is the pickled workflow."""

    run_dir: bytes
    hosts: list[str]
    workers: list[int]
    planner: int | None
    scouts: list[int]  # The ranks that send the planner their host's devices.


class Halt(Base):
    """A rank got a signal, and asks for the run to end."""

    reason: str


class Lost(Base):
    """From a rank's own MPI, where that outlives the death of other ranks."""

    ranks: list[int]


class Stop(Base):
    code: int
    abrupt: bool = False  # Leave without finalizing MPI, which would wait for ranks that cannot come.


# Between the executive and a worker.


class Attempt(Struct, frozen=True, array_like=True):
    number: int = 1
    checkpoint: str | None = None
    restart: bool = False  # An earlier attempt was interrupted.
    isolate: bool = False  # It may have killed a rank.
    verdict: str | None = (
        None  # It failed for good before the job was launched again, so it only fails so again.
    )


class Assign(Base):
    tasks: list[Key]
    ranks: list[int]
    threads: int = 1
    cores: list[int] | None = None  # Of the workers booked for it, if they are more than itself.
    device: str | None = None
    predicted: float | None = None
    again: list[tuple[Key, Attempt]] = []  # For the tasks that are not on their first attempt.
    survivors: str | None = None  # Once ranks have died: a name under which to form the communicator.


class Interrupt(Base):
    reason: str
    grace: float = 0.0  # The seconds between a program's SIGTERM and its SIGKILL.
    blameless: bool = False  # The task did nothing wrong.


class Checkpoint(Base):
    ticket: int
    task: Key
    name: str


class Remark(Base):
    lines: bytes  # For the journal.


class Outcome(Base):
    """From an isolated call to its worker."""

    result: bytes
    pickled: bytes | None
    error: str | None


class Fault(Struct, array_like=True):
    """A device could not run a kernel, through no fault of the kernel's."""

    device: str
    text: str
    lost: bool  # It can run nothing more, rather than just not this launch.


class Report(Base):
    lines: bytes  # For the journal: an `Ended` for each task since the last report.
    log_size: int  # Where the output of the next task starts.
    final: bool = True
    returned: list[Key] = []
    running: Key | None = None
    since: float = 0.0
    fault: Fault | None = None  # Why a kernel task is returned.


class AskResults(Base):
    ticket: int
    topic: str | Key  # A module, or the first trial of a search.


# Between a task and the tuple space.


class Put(Base):
    task: Key
    rank: int  # Within the task.
    tag: str
    shape: tuple[int, ...] | None
    nbytes: int
    declared: bool


class Get(Base):
    ticket: int
    task: Key
    rank: int
    tag: str
    remove: bool
    timeout: float | None
    alone: bool  # No other thread of the rank could put the tuple.


class AskRoom(Base):
    """Comes before a `Put` with a limit."""

    ticket: int
    task: Key
    rank: int
    tag: str
    limit: int
    alone: bool


class Alone(Base):
    """What `alone` says has become true of an earlier `Get`."""

    ticket: int


class Reply(Base):
    ticket: int
    found: bool = True
    closed: bool = False  # None was found since the stream has ended.


# Between the executive and the planner.


class Inventory(Base):
    devices: list[Device]


class Admitted(Base):
    task: Key
    inputs: dict[str, tuple[tuple[int, ...] | None, int]]
    hosts: list[str] | None
    fault: Fault | None = None  # Set if the task comes back from a device.


class Happened(Base):
    lines: bytes  # From the journal.


class Advice(Base):
    admitted: int  # How many `Admitted` it takes into account.
    lines: bytes = b""  # For the journal.
    plan: list[tuple[Key, str, float | None]] = []  # Task, device and predicted seconds, in order.
    replaces: bool = False  # Otherwise it is added to the plan before.
    refused: list[tuple[Key, str]] = []


Message = (
    Hello
    | Setup
    | Halt
    | Lost
    | Stop
    | Checkpoint
    | Remark
    | Outcome
    | Assign
    | Interrupt
    | Report
    | AskResults
    | Put
    | Get
    | AskRoom
    | Alone
    | Reply
    | Inventory
    | Admitted
    | Happened
    | Advice
)
