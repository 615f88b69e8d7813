"""Called code is the module that it would be if it ran alone, and gets the values that it names."""

import pytest

MODEL = """
import dataclasses, iel
from constants import NAME
@dataclasses.dataclass
class State:
    def who(self):
        return NAME
def put():
    import model
    assert model.State is State
    iel.tput(NAME, State())
    return State()
"""


@pytest.mark.parametrize("isolate", ["false", "true"])
def test_files_of_one_name_keep_their_own_classes_and_neighbours(project, isolate):
    for name in ("ocean", "air"):
        project.write(f"{name}/model.py", MODEL)
        project.write(f"{name}/constants.py", f"NAME = {name!r}")
    project.write("lab/__init__.py", "")
    project.write("lab/constants.py", "G = 9.81")
    project.write("lab/physics.py", "from .constants import G\ndef fall(): return G")
    project.write("random.v2.py", "import random\ndef draw(): return random.Random(0).random()")
    project.run(
        f"""
        modules:
          ocean: {{call: ocean/model.py:put, isolate: {isolate}}}
          air: {{call: air/model.py:put, isolate: {isolate}}}
          look: {{call: m.py:look, depends: [ocean, air], isolate: {isolate}}}
          fall: {{call: lab/physics.py:fall, isolate: {isolate}}}
          draw: {{call: random.v2.py:draw, isolate: {isolate}}}
        """,
        """
        import iel
        def look():
            names = ("ocean", "air")
            return [iel.tget(name).who() for name in names] + [iel.results(n)[0].result.who() for n in names]
        """,
    )
    tasks = project.tasks()
    assert tasks["look"]["result"] == ["ocean", "air"] * 2
    assert (tasks["fall"]["result"], tasks["draw"]["result"]) == (9.81, 0.8444218515250481)


def test_a_function_gets_the_each_keys_that_it_has_parameters_for(project):
    project.run(
        """
        modules:
          plain: {call: m.py:plain, each: &row {a: [1], b: [2], unused: [3]}}
          given: {call: m.py:plain, each: *row, args: {b: 7}}
          wrapped: {call: m.py:wrapped, each: *row}
          decorated: {call: m.py:decorated, each: *row}
          rest: {call: m.py:rest, each: *row}
          waits: {call: m.py:waits, each: *row, isolate: true}
        """,
        """
        import asyncio, functools
        def plain(a, *, b=0, c=5):
            return [a, b, c]
        wrapped = functools.cache(plain)
        decorated = (lambda inner: lambda *words, **named: inner(*words, **named))(plain)
        def rest(a, **others):
            return [a, others]
        async def waits(b):
            return await asyncio.sleep(0, b)
        """,
    )
    found = [task["result"] for task in project.tasks().values()]
    assert found == [[1, 2, 5], [1, 7, 5], [1, 2, 5], [1, 2, 5], [1, {}], 2]
