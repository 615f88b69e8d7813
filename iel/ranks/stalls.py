"""Says who waits for what, when nothing can go on."""

from collections.abc import Iterable

from iel.tuples.store import Store, Waiter
from iel.workflow.records import Workflow
from iel.workflow.tasks import shown_tag, task_id

WAITS_SHOWN = 10


def list_waits(workflow: Workflow, store: Store, waiters: Iterable[Waiter]) -> list[str]:
    waits = list(waiters)
    lines = []
    for waiter in waits[:WAITS_SHOWN]:
        near = dict.fromkeys(f'"{shown_tag(tag)}"' for tag in store.around(waiter.tag, 2))
        held = f"the space holds {', '.join(near)}" if near else "the space is empty"
        who = f"{task_id(workflow.groups, waiter.task)} (rank {waiter.client[0]})"
        lines.append(f'  {who} waits for "{shown_tag(waiter.tag)}"; {held}.')
    if len(waits) > WAITS_SHOWN:
        lines.append(f"  ... and {len(waits) - WAITS_SHOWN:,} more.")
    return lines


def stall_report(workflow: Workflow, store: Store, waiters: Iterable[Waiter], more_ranks: int | None) -> str:
    """`more_ranks` is the -n that would let a ready task start, if any waits for workers."""
    lines = ["Stalled: every running task waits for a tuple that nothing can put."]
    lines += list_waits(workflow, store, waiters)
    if more_ranks is not None:
        lines.append(
            f"  Other tasks wait for workers. If they put these tuples, run with -n {more_ranks} "
            "or more, couple their groups by `with`, or order them by `depends`."
        )
    return "\n".join(lines)
