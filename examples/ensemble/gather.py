import iel


def periods():
    """The period at each place, or None where the member failed."""
    return {
        member.params["place"]: read_period(member.dir) if member.state == "done" else None
        for member in iel.results("swing")
    }


def read_period(folder):
    return float((folder / "period.txt").read_text())
