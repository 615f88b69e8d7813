"""`tput` and `tget`, as tasks see them under mpiexec."""

import pytest

import iel
from tests.running import finish

VALUES = """
    import dataclasses
    import numpy as np
    import iel

    @dataclasses.dataclass
    class Particle:
        mass: float

    def samples():
        square = np.arange(90_000.0).reshape(300, 300)
        return {
            "large": square,
            "fortran": np.asfortranarray(square),
            "strided": square[::2, ::3].copy()[::-1],
            "small": np.arange(3, dtype=">i2"),
            "empty": np.zeros((0, 4)),
            "records": np.zeros(2000, dtype=[("a", "i4"), ("b", "f8")]),
            "dates": np.arange(2000).astype("datetime64[s]"),
        }

    PLAIN = [b"", bytes(range(256)) * 100, None, False, "é", 2**100, (1, [2]), Particle(1.5)]

    def give():
        for tag, array in samples().items():
            array = array.copy(order="A") if tag == "large" else array
            iel.tput(tag, array)
            array[...] = np.ones(1, array.dtype)
        for value in PLAIN:
            iel.IEL_tput(7, value)
        growing = [1]
        iel.tput("list", growing)
        growing.append(2)

    def take():
        iel.tget("large", remove=False)[...] = -1
        for tag, array in samples().items():
            got = iel.tget(tag)
            assert got.dtype == array.dtype and np.array_equal(got, array), tag
            assert got.flags.writeable, tag
        assert [iel.IEL_tget("7") for _ in PLAIN] == PLAIN
        return iel.tget("list")
"""


@pytest.mark.parametrize("ranks", [1, 3])
def test_values_arrive_as_they_were_when_put(project, ranks):
    project.run(
        """
        modules:
          give: {call: m.py:give}
          take: {call: m.py:take, depends: [give]}
        """,
        VALUES,
        ranks=ranks,
    )
    assert project.tasks()["take"]["result"] == [1]


def test_each_tuple_is_taken_once_and_in_order_per_sender(project):
    project.run(
        """
        modules:
          give: {call: m.py:give, copies: 2}
          take: {call: m.py:take, copies: 2, with: [give]}
        """,
        """
        import iel

        def give():
            for number in range(300):
                # Every tenth travels out of band, and must not be overtaken.
                iel.tput("work", (iel.task().copy, number, bytes(100_000 * (number % 10 == 0))))

        def take():
            return [iel.tget("work")[:2] for _ in range(300)]
        """,
        ranks=5,
    )
    tasks = project.tasks()
    taken = [tasks[f"take#{copy}"]["result"] for copy in range(2)]
    assert sorted(taken[0] + taken[1]) == [[sender, number] for sender in range(2) for number in range(300)]
    for values in taken:
        for sender in range(2):
            numbers = [number for source, number in values if source == sender]
            assert numbers == sorted(numbers)


@pytest.mark.parametrize("ranks", [1, 2])
def test_reading_leaves_a_tuple_and_a_wait_that_timed_out_takes_none(project, ranks):
    project.run(
        "modules: {m: {call: m.py:main}}",
        """
        import time
        import iel

        def attempt(**options):
            try:
                return iel.tget("t", **options)
            except TimeoutError as error:
                return str(error)

        def main():
            began = time.monotonic()
            seen = [attempt(timeout=0), attempt(timeout=0.2)]
            assert time.monotonic() - began >= 0.2
            iel.tput("t", "first")
            iel.tput("t", "second")
            seen += [attempt(remove=False), attempt(remove=False, timeout=0), attempt(), attempt(timeout=0)]
            return [*seen, attempt(timeout=0, remove=False)]
        """,
        ranks=ranks,
    )
    at_once, later = (f'no tuple came under "t" within {seconds} s' for seconds in (0, 0.2))
    assert project.tasks()["m"]["result"] == [at_once, later, "first", "first", "first", "second", at_once]


def test_dot_slash_tags_are_private_to_each_values(project):
    project.run(
        """
        modules:
          give: {call: m.py:give, each: {k: [1, "1", b]}}
          take: {call: m.py:take, each: {k: [b, "1", 1.0]}, depends: [give]}
          outsider: {call: m.py:look, depends: [give]}
        """,
        """
        import iel

        def give():
            iel.tput("./k", iel.task().params["k"])

        def take():
            return iel.tget("./k", remove=False)

        def look():
            for tag in ("./k", "k"):
                try:
                    return iel.tget(tag, timeout=0)
                except TimeoutError:
                    pass
            return "nothing"
        """,
    )
    tasks = project.status()["tasks"]
    assert [task["result"] for task in tasks[3:]] == ["b", "1", 1, "nothing"]


def test_what_cannot_travel_or_be_recorded_fails_only_its_task_and_names_the_type(project):
    project.run(
        """
        modules:
          put: {call: m.py:put}
          give: {call: m.py:give}
          take: {call: m.py:take, depends: [give]}
          result: {call: m.py:result}
          unreadable: {call: m.py:Brittle}
          tag: {call: m.py:tag}
          fine: {call: m.py:fine, after: [put, take, result, unreadable, tag]}
        """,
        """
        import threading
        import iel

        def refuse():
            raise RuntimeError("no way back")

        class Brittle:
            def __reduce__(self):
                return refuse, ()

        def put(): iel.tput("t", threading.Lock())
        def give(): iel.tput("brittle", Brittle())
        def take(): iel.tget("brittle")
        def result(): return (n for n in range(3))
        def tag(): iel.tput(1.5, 0)
        def fine(): return "fine"
        """,
        exits=1,
    )
    tasks = project.tasks()
    named = {"put": "lock", "take": "Brittle", "result": "generator", "unreadable": "Brittle", "tag": "float"}
    for name, kind in named.items():
        assert tasks[name]["state"] == "failed"
        assert kind in tasks[name]["error"].splitlines()[0]
    assert (tasks["give"]["state"], tasks["fine"]["result"]) == ("done", "fine")


def test_a_wait_that_nothing_can_end_is_reported_with_similar_tags(project):
    done = project.run(
        """
        modules:
          give: {call: m.py:give}
          take: {call: m.py:take, depends: [give]}
        """,
        """
        import iel

        def give(): iel.tput("field/8", 0)
        def take(): iel.tget("field/9")
        """,
        exits=1,
    )
    assert all(word in done.stdout for word in ("Stalled", '"field/9"', '"field/8"'))


def test_a_thread_that_an_earlier_task_left_behind_does_not_hide_a_stall(project):
    project.write(
        "workflow.yaml",
        """
        modules:
          pool: {call: m.py:pool}
          take: {call: m.py:take, depends: [pool]}
        """,
    )
    project.write(
        "m.py",
        """
        from concurrent.futures import ThreadPoolExecutor
        import iel

        POOL = ThreadPoolExecutor(1)

        def pool(): return POOL.submit(abs, -1).result()
        def take(): iel.tget("never")
        """,
    )
    done = finish(project.start(ranks=2), limit=20)
    assert done.returncode == 1
    assert "Stalled" in done.stdout


@pytest.mark.parametrize("call", [iel.comm, iel.task, lambda: iel.tget("t"), lambda: iel.tput("t", 1)])
def test_outside_a_task_the_api_says_how_to_get_into_one(call):
    with pytest.raises(RuntimeError, match="iel run"):
        call()
