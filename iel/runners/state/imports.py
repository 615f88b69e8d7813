"""Watches what tasks import, so that a module stays loaded and each task still gets what its import does.

A user's module that changes a setting as it is imported, say by seeding a generator, is put to sleep after
the task. The next task to import it gets the same module, with its globals, and the changes are made again.
One that looked at its task is imported afresh for another.
"""

import gc
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from msgspec import Struct

from iel.api import context as api
from iel.runners.homes import Homes
from iel.runners.state.baseline import Baseline, Changes, Values, differ
from iel.runners.state.code import import_code, is_own

READS_ENVIRONMENT = {"environ", "getenv", "expandvars"}
READS_FOLDER = {"getcwd", "cwd"}
# A library may be imported early, ahead of the user's code, only while that has left these alone.
STEERS_IMPORTS = ("environment", "C environment", "folder", "sys.path", "sys.meta_path")

_machinery: Any = importlib._bootstrap


class OwnImport(Struct):
    """One of the user's modules, and what importing it did."""

    module: ModuleType
    changes: Changes
    inner: list[str]  # The user's modules that it imported.
    conditions: list[tuple[Callable[[], object], object]]  # What it read of its task, and what it found.


class Imports:
    def __init__(self, baseline: Baseline, homes: Homes, tasks_differ: bool) -> None:
        """`tasks_differ` is whether any call has variables, a folder or templates of its own."""
        self.is_interruptible = True  # False while an interrupt could leave a library half imported.
        self.is_idle = True  # No module is to be put to sleep or forgotten when the task ends.
        self.libraries: list[str] | None = None  # If set, it collects those that may be imported early.
        self._baseline, self._homes, self._tasks_differ = baseline, homes, tasks_differ
        self._own: dict[str, OwnImport] = {}
        self._conditional: set[str] = set()
        self._asleep: set[str] = set()
        self._awake: list[str] = []  # Those that this task has imported or woken, in order.
        self._used_task = False
        self._is_steered = False
        self._unsteered: Values = {}
        self._snapshots: list[Values] = []  # Taken before each of the user's imports that is under way.
        self._thread = threading.local()
        # Every import of a module that is not loaded passes here, whether by a statement or by importlib.
        self._find_and_load = _machinery._find_and_load
        _machinery._find_and_load = self._load

    def close(self) -> None:
        _machinery._find_and_load = self._find_and_load
        for name in list(self._asleep):
            self._wake(name)

    def collect_libraries(self) -> None:
        """From now on, note those that are imported with the settings that the process now has."""
        self.libraries, self._unsteered = [], self._baseline.read()

    def _load(self, name: str, *rest: Any) -> Any:
        if name in sys.modules or getattr(self._thread, "in_library", False):
            return self._find_and_load(name, *rest)
        if threading.current_thread().name.startswith("iel-"):  # What changes meanwhile is the task's doing.
            try:
                return self._find_and_load(name, *rest)
            finally:
                self._baseline.adopt_libraries()
        with self._interruptible(False):
            if name in self._asleep:
                self._wake(name)
                self._baseline.apply(self._own[name].changes)
                return sys.modules[name]
            if not is_own(place := self._homes.place_of(name)):
                return self._load_library(name, rest)
            if (proper := self._homes.proper_name(name, place)) == name:
                return self._load_own(name, rest)
            with self._interruptible(True):
                module = importlib.import_module(proper)
            self._homes.alias(name, module)
            self.is_idle = False
            return module

    @contextmanager
    def _interruptible(self, allowed: bool) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before, self.is_interruptible = self.is_interruptible, allowed
        try:
            yield
        finally:
            self.is_interruptible = before

    def _load_library(self, name: str, rest: tuple[Any, ...]) -> Any:
        baseline = self._baseline
        before = baseline.read()
        if self.libraries is not None:
            self._is_steered |= any(
                differ(before[setting], self._unsteered[setting]) for setting in STEERS_IMPORTS
            )
        self._thread.in_library = True
        try:
            module = self._find_and_load(name, *rest)
        finally:
            try:
                baseline.adopt_libraries()
                baseline.follow_library(baseline.changes_since(before), self._unsteered, *self._snapshots)
            finally:
                self._thread.in_library = False
        if self.libraries is not None and not self._is_steered:
            self.libraries.append(name)
        return module

    def _load_own(self, name: str, rest: tuple[Any, ...]) -> Any:
        before, first, calls = self._baseline.read(), len(self._awake), api.calls
        self._snapshots.append(before)
        self.is_idle = False
        try:
            with self._homes.visiting(name), self._interruptible(True):
                module = self._find_and_load(name, *rest)
        finally:
            self._snapshots[:] = [snapshot for snapshot in self._snapshots if snapshot is not before]
            self._used_task |= api.calls != calls
        file = getattr(module, "__file__", None) or ""
        if file and not file.endswith(".py"):  # Compiled code cannot be imported a second time.
            return module
        record = OwnImport(module, self._baseline.changes_since(before), self._awake[first:], [])
        if file and (self._tasks_differ or _seeds(record.changes)):
            self._look_into(file, record, before)
        for inner in filter(None, map(self._own.get, record.inner)):
            record.conditions += inner.conditions
            for setting in _seeds(record.changes):
                if setting not in inner.changes and _is_unsteady(inner):
                    del record.changes[setting]
        self._own[name] = record
        self._awake.append(name)
        if record.conditions:
            self._conditional.add(name)
        return module

    def _look_into(self, file: str, record: OwnImport, before: Values) -> None:
        code = import_code(file)
        for setting in _seeds(record.changes) if code.seeds_unsteadily else ():
            del record.changes[setting]  # The next task gets entropy, as its own import would give it.
        if not self._tasks_differ:
            return
        for text in code.texts if code.names & READS_ENVIRONMENT else ():
            found = before["environment"].get(name := text.encode(errors="replace"))
            record.conditions.append((partial(vars(os.environ)["_data"].get, name), found))
        is_relative = (not os.path.isabs(text) and os.path.lexists(text) for text in code.texts - {".", ".."})
        if code.names & READS_FOLDER or any(is_relative):
            record.conditions.append((_folder, _folder(before["folder"])))

    def check_conditions(self) -> bool:
        """Forget the modules that read something which differs for this task. Returns whether it did."""
        stale = [
            name
            for name in self._conditional
            if any(read() != found for read, found in self._own[name].conditions)
        ]
        if stale:
            self.forget(stale + self._holders(stale))
        return bool(stale)

    def _holders(self, names: list[str]) -> list[str]:
        """A module that was imported later may hold what it took from one of these."""
        order = list(self._own)
        return order[min(map(order.index, names)) :]

    def is_asleep(self, name: str) -> bool:
        return name in self._asleep

    def _wake(self, name: str) -> None:
        for one in (*self._own[name].inner, name):
            if one in self._asleep:
                self._asleep.remove(one)
                self._awake.append(one)
                _attach(one, self._own[one].module)
        self.is_idle = False

    def end_task(self) -> bool:
        """Returns whether any module was forgotten."""
        awake, self._awake, self.is_idle = self._awake, [], True
        used_task, self._used_task = self._used_task, False
        self._homes.drop_aliases()
        if used_task:
            self.forget(awake)
        for name in awake:
            if name in self._own and self._own[name].changes:
                self._asleep.add(name)
                _detach(name, self._own[name].module)
        return used_task

    @contextmanager
    def put_aside(self) -> Iterator[None]:
        """The running task lends its rank, and gets its modules back afterwards."""
        records = {name: self._own[name] for name in self._awake if name in self._own}
        used_task = self._used_task
        self.end_task()
        yield
        for name, record in records.items():
            self._own[name] = record
            self._asleep.discard(name)
            _attach(name, record.module)
        self._awake, self._used_task, self.is_idle = list(records), used_task, False

    def forget(self, names: list[str] | None = None) -> None:
        """Have these modules, or all the user's, imported afresh."""
        for name in list(self._own) if names is None else names:
            if record := self._own.pop(name, None):
                self._asleep.discard(name)
                self._conditional.discard(name)
                _detach(name, record.module)

    def free_modules(self) -> None:
        """As Python does at its exit, so that the files in their globals are closed."""
        spaces = [vars(record.module) for record in reversed(self._own.values())]
        for is_kept in (_is_code, None):  # What is freed first may need the module's imports and functions.
            for space in spaces:
                for name in [name for name, value in space.items() if not (is_kept and is_kept(value))]:
                    if not name.startswith("__"):
                        space[name] = None
            gc.collect()


def _is_code(value: object) -> bool:
    return isinstance(value, ModuleType | FunctionType | type | str | int | float)


def _seeds(changes: Changes) -> list[str]:
    return [name for name in changes if name.endswith(" random")]


def _is_unsteady(record: OwnImport) -> bool:
    file = getattr(record.module, "__file__", None)
    return bool(file and import_code(file).seeds_unsteadily)


def _folder(path: str | None = None) -> object:
    """The task's folder. One in which IEL writes templates is new for each task."""
    task = api.running
    return object() if task is not None and task.module.templates else path or os.getcwd()


def _attach(name: str, module: ModuleType) -> None:
    sys.modules[name] = module
    package, _, last = name.rpartition(".")
    if package in sys.modules:
        vars(sys.modules[package]).setdefault(last, module)


def _detach(name: str, module: ModuleType) -> None:
    """`from package import module` imports nothing while the package has that attribute."""
    sys.modules.pop(name, None)
    package, _, last = name.rpartition(".")
    if package in sys.modules and vars(sys.modules[package]).get(last) is module:
        del vars(sys.modules[package])[last]
