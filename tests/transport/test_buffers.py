"""Memory is received into again only once nothing can reach what it held."""

import sys

from tests.running import finish

# In a process of its own, since importing the buffers starts MPI.
CHECK = """
import gc, pickle
import numpy as np
from iel.transport.buffers import Buffers

gc.disable()
holders = [
    lambda view: view,
    lambda view: view[8:],
    lambda view: np.frombuffer(view)[1:].T,
    lambda view: np.ndarray(len(view), np.uint8, buffer=view),
    pickle.PickleBuffer,
]
address = lambda view: np.frombuffer(view).ctypes.data
for size in (800_000, 5_000_000):
    for hold in holders:
        buffers = Buffers()
        view = buffers.take(size)
        first, held = address(view), hold(view)
        del view
        other = buffers.take(size)
        assert address(other) != first
        del held
        assert address(buffers.take(size)) == first
"""


def test_a_buffer_is_reused_when_its_last_holder_has_gone_and_no_sooner(project):
    done = finish(project.spawn([sys.executable, "-c", CHECK]))
    assert done.returncode == 0, done.stderr


def test_arrays_that_are_queued_together_keep_their_values(project):
    code = """
        import numpy as np
        import iel

        def both():
            for value in range(1, 7):
                iel.tput("field", np.full(100_000, value))
            return [np.unique(field).tolist() for field in [iel.tget("field") for _ in range(6)]]
        """
    project.run("modules: {both: {call: m.py:both}}", code, ranks=2)
    assert project.tasks()["both"]["result"] == [[1], [2], [3], [4], [5], [6]]
