"""A tag that starts with ./ is private to one sample, so no stage can take another sample's bases."""

from pathlib import Path

import iel


def trim(path):
    iel.tput("./bases", Path(path).read_text().strip().strip("N"))


def measure():
    """The share of G and C."""
    bases = iel.tget("./bases")
    return sum(base in "GC" for base in bases) / len(bases)


def rank():
    """The samples, richest in G and C first."""
    measured = sorted(iel.results("measure"), key=lambda task: -task.result)
    return [Path(task.params["sample"]).stem for task in measured]
