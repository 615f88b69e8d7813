from marks import hold

import iel


def give(n):
    print("gave", n)
    iel.tput("squares", n * n)


def add():
    first = int(iel.task().checkpoint or iel.tget("squares"))
    iel.checkpoint(str(first))
    second = iel.tget("squares")
    hold()
    return [first, first + second]
