import numpy as np

import iel


def sample(points):
    iel.tput("wave", np.sin(np.linspace(0, 2 * np.pi, points, endpoint=False)))


def inspect():
    """A sine is beyond a half for two thirds of its period."""
    wave = np.abs(iel.tget("flattened"))
    return {"peak": float(wave.max()), "flat_share": float(np.mean(wave == wave.max()))}
