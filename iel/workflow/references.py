"""Placeholders that name another module's outputs or result."""

import re
from collections.abc import Container

from msgspec import Struct

OWN_OUTPUT = "outputs."
PART = re.compile(r"\.(?=outputs\.|result(?:\.|$))")


class NotKnownYet(LookupError):
    """A placeholder needs a result, which only a running task is given."""


class Reference(Struct, frozen=True):
    name: str  # The whole placeholder.
    module: str
    output: str | None = None
    keys: tuple[str, ...] = ()  # The way into a result.


def reference_in(name: str, modules: Container[str]) -> Reference | None:
    for dot in PART.finditer(name):
        module, rest = name[: dot.start()], name[dot.end() :]
        if module in modules:
            if rest.startswith(OWN_OUTPUT):
                return Reference(name, module, rest.removeprefix(OWN_OUTPUT))
            return Reference(name, module, keys=tuple(rest.split(".")[1:]))
    return None
