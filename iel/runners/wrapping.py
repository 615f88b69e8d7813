"""Starts a task's program inside its `wrap`: an environment or a container."""

import os
from importlib.util import find_spec

from iel.api.context import Context
from iel.workflow.template import fill_texts

LENT = ("iel", "msgspec", "psutil", "cloudpickle")
NEEDS = "its `wrap` must lead to a python of 3.11 or later that has msgspec, and sees IEL's files or has IEL."
# It takes this IEL, so that both ends agree, and the other packages only where the environment lacks them.
START = f"""
import sys
from importlib.machinery import PathFinder
def finder(names, folders=sys.argv[1].split({os.pathsep!r})):
    find = lambda name, *_: PathFinder.find_spec(name, folders) if name in names else None
    return type("Finder", (), {{"find_spec": staticmethod(find)}})
sys.meta_path[:] = [finder({LENT[:1]!r}), *sys.meta_path, finder({LENT[1:]!r})]
from iel.runners.child import main
main(sys.argv[2], is_wrapped=True)
"""


def wrap_of(context: Context) -> list[str]:
    return [text for word in context.module.wrap for text in fill_texts(word, context)]


def python_words() -> list[str]:
    """What runs an isolated call with the `python` that its wrap finds. The task's address follows."""
    files = (spec.origin for spec in map(find_spec, LENT) if spec and spec.origin)
    folders = dict.fromkeys(os.path.dirname(os.path.dirname(file)) for file in files)
    return ["python", "-P", "-c", START, os.pathsep.join(folders)]
