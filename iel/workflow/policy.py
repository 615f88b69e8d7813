"""What the planner aims for."""

from typing import Literal

from msgspec import Struct

Goal = Literal["time", "energy", "balanced"]


class Policy(Struct, frozen=True):
    minimize: Goal = "time"
    deadline: float | None = None  # Seconds.
    max_energy: float | None = None  # Joules.
    algorithm: str = "nsga2"
    seed: int = 0


ALGORITHMS = ("nsga2", "heft", "exact")
