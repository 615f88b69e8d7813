"""Which rank does what, and whether the ranks are enough."""

from collections import Counter

from msgspec import Struct

from iel.schedule.needs import Demand, demands, describe
from iel.schedule.pool import Pool
from iel.workflow.errors import InputError, Problem, count
from iel.workflow.records import Workflow


class Needs(Struct, frozen=True):
    workers: int
    services: int  # The executive, and a planner if the workflow has one.
    widest: str

    @property
    def ranks(self) -> int:
        """With a rank for each role."""
        return self.workers + self.services

    @property
    def fewest(self) -> int:
        """The planner can share rank 0, and so can a lone worker."""
        return self.workers + 1 if self.workers > 1 else 1


def needs_of(workflow: Workflow, found: list[Demand] | None = None) -> Needs:
    widest = (found or demands(workflow))[0]
    return Needs(widest.need.width, 1 + (workflow.planner is not None), describe(workflow, widest))


class Roles(Struct, frozen=True):
    hosts: list[str]
    workers: list[int]
    planner: int | None

    def ranks_for(self, workers: int) -> int:
        return workers + 1 + (self.planner is not None)

    def scouts(self) -> dict[str, int]:
        """For each host with workers, the rank that looks for its devices."""
        scouts = {self.hosts[rank]: rank for rank in reversed(self.workers)}
        if self.planner is not None and self.hosts[self.planner] in scouts:
            scouts[self.hosts[self.planner]] = self.planner
        return scouts


def assign_roles(workflow: Workflow, hosts: list[str]) -> Roles:
    """Raises InputError if some step could never start on these ranks."""
    found = demands(workflow)
    needs = needs_of(workflow, found)
    file = str(workflow.file) if workflow.file else None
    if len(hosts) < needs.fewest:
        raise InputError(Problem(too_few(needs, len(hosts)), file))
    workers = list(range(1, len(hosts))) or [0]
    choices = [Roles(hosts, workers, None if workflow.planner is None else 0)]
    if workflow.planner is not None and len(hosts) >= needs.ranks:
        choices.insert(0, Roles(hosts, workers[1:], 1))
    for roles in choices:
        where = {rank: hosts[rank] for rank in roles.workers}
        misfit = next((demand for demand in found if not _fits(demand, where)), None)
        if misfit is None:
            return roles
    assert misfit is not None
    most = max(Counter(where.values()).values())
    message = (
        f"{describe(workflow, misfit)} needs each rank's threads on one host, and no host has more than "
        f"{count(most, 'worker')}. Start more ranks on each host, or lower `threads`."
    )
    raise InputError(Problem(message, file))


def _fits(demand: Demand, workers: dict[int, str]) -> bool:
    return demand.need.width == 1 or demand.need.claim(Pool(workers, workers)) is not None


def too_few(needs: Needs, ranks: int) -> str:
    return (
        f"{needs.widest} needs {count(needs.workers, 'worker')}, and -n {ranks} gives {max(ranks - 1, 1)}. "
        f"Run with -n {needs.ranks}."
    )
