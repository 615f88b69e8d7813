"""The time that a run's records carry: rank 0's clock as it stood at the start, advanced steadily."""

import time

DELIVERY_SECONDS = 0.1  # A clock that is ahead of a message's time by less than this agrees with it.

_offset = time.time() - time.monotonic()


def now() -> float:
    """Unix seconds that advance steadily, whatever the host's clock is set to meanwhile."""
    return _offset + time.monotonic()


def offset() -> float:
    """What `now` adds to the monotonic clock, which all the processes of a host share."""
    return _offset


def adopt(sent: float, same_host_offset: float | None) -> None:
    """Go by the clock of the process that has just sent its time. Its offset makes that exact."""
    global _offset
    if same_host_offset is not None and 0 <= same_host_offset + time.monotonic() - sent < 60:
        _offset = same_host_offset
    elif not 0 <= now() - sent < DELIVERY_SECONDS:
        _offset = sent - time.monotonic()
