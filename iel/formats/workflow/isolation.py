"""Decides whether a call or library that does not set `isolate` needs a process of its own."""

from msgspec.structs import replace

from iel.formats.workflow.fields import Reader
from iel.workflow.records import Call, Library, Module


def with_default_isolation(reader: Reader, module: Module) -> Module:
    # Nothing else can stop a function, and CUDA reads its list of devices once.
    if isinstance(module.kind, Call | Library) and (module.timeout or module.gpus):
        return replace(module, isolate=True)
    return module
