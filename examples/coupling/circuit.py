"""A wire heats up, which raises its resistance, which lowers the heat. Where does it settle?"""

import iel


def wire(volts):
    # The first iteration starts cold. Each later one takes what `air` put in the one before.
    warming = iel.tget("warming") if iel.task().iteration else 0.0
    ohms = 5 * (1 + 0.004 * warming)
    iel.tput("heat", (warming, volts**2 / ohms))


def air(tolerance):
    assumed, watts = iel.tget("heat")
    warming = 6 * watts
    iel.tput("warming", warming)
    if abs(warming - assumed) < tolerance:
        iel.tput("settled", True)
    return warming
