import iel


def give(well):
    iel.tput("./mine", well)


def take():
    return iel.tget("./mine")


def look():
    return iel.task().params["release"]


def trial(x):
    return {"y": x}
