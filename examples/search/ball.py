from math import radians, sin

import iel


def throw(degrees, speed, target):
    """A trial gets its point of the space as arguments, and returns its scores."""
    distance = speed**2 * sin(2 * radians(degrees)) / 9.81
    return {"miss": abs(distance - target), "distance": distance}


def announce():
    best = iel.tget("aim/best")
    return "{degrees} degrees at {speed} m/s".format(**best["params"])
