"""One year of each population in a model of Lotka and Volterra."""

import time

import iel


def hares(pause):
    own = iel.tget("./hares") if iel.task().iteration else 30.0
    iel.send("lynxes", own)
    own *= 1.2 - 0.02 * iel.recv("lynxes")
    time.sleep(pause)  # Leaves time to stop the run by hand.
    iel.tput("./hares", own)
    return own


def lynxes():
    own = iel.tget("./lynxes") if iel.task().iteration else 4.0
    iel.send("hares", own)
    own *= 0.8 + 0.005 * iel.recv("hares")
    iel.tput("./lynxes", own)
    return own
