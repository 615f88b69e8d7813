"""What a submitted task needs. Its values were not there for `iel check`, so they are checked here."""

from iel.schedule.needs import step_shape
from iel.schedule.pool import Shape
from iel.workflow.limits import LIMITS
from iel.workflow.records import Step, Workflow
from iel.workflow.references import OWN_OUTPUT
from iel.workflow.sweep import Point
from iel.workflow.tasks import placeholders_of
from iel.workflow.template import TASK_NAMES, Template


def submitted_shape(workflow: Workflow, name: str, own: Point) -> Shape:
    """Raises ValueError."""
    module, values = workflow.for_submission(name), workflow.params | own
    known = {*TASK_NAMES, *module.references, *(OWN_OUTPUT + output.name for output in module.outputs)}
    for placeholder in placeholders_of(module):
        if placeholder not in values and placeholder not in known:
            raise ValueError(f'module "{name}" uses {{{{{placeholder}}}}}. Give a value for it.')
    for key, rule in LIMITS.items():
        if isinstance(limit := getattr(module, key), Template):
            value = values.get(limit.sole_name or "")
            if rule.convert(value) is None:
                raise ValueError(f'the `{key}` of module "{name}" would be {value!r}. Give {rule.wanted}.')
    return step_shape(module, Step(name), values, coupled=False)
