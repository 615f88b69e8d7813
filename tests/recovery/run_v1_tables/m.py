import iel


def look():
    return iel.task().params["release"]


def scale(value, label, sizes):
    return [value, label, sizes]
