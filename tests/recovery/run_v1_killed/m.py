from marks import hold

import iel


def give(well):
    iel.tput("./mine", well)


def gather():
    hold()


def read():
    return iel.tget("./mine", remove=False)
