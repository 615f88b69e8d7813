"""The time that a run's records carry."""

import time

_offset = time.time() - time.monotonic()


def now() -> float:
    """Unix seconds that advance steadily, whatever the host's clock is set to meanwhile."""
    return _offset + time.monotonic()
