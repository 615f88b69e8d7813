"""PyOpenCL, imported only once the compilers' caches have been moved. Others import it from here."""

from iel.devices.caches import localise_caches

localise_caches()

import pyopencl as cl  # noqa: E402

__all__ = ["cl"]
