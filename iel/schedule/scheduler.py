"""Events in, instructions out. Time is an argument, and nothing here waits or writes."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from iel.schedule.instance import Crew, Instance, Ready
from iel.schedule.instructions import Admit, Cancel, Drop, Instruction, Start
from iel.schedule.kernels import KernelTask, Stock
from iel.schedule.lane import Booking, Lane, Queue
from iel.schedule.pool import Shape
from iel.schedule.progress import Progress
from iel.workflow.errors import count
from iel.workflow.records import Workflow
from iel.workflow.tasks import Key, shown_tag
from iel.workflow.template import could_be

SINGLE = Shape()


class Scheduler:
    """Tell it what happened, then call `advance` for what to do next."""

    def __init__(self, workflow: Workflow, run_dir: Path, workers: Mapping[int, str], stock: Stock) -> None:
        """`workers` gives the host of each worker's rank."""
        self._workflow = workflow
        self._out: list[Instruction] = []
        self._progress = Progress(workflow, run_dir, workers, stock, self._out)
        self._kernels = self._progress.kernels
        self._main = self._progress.main
        self._lanes: dict[Start, Lane] = {}

    @property
    def finished(self) -> bool:
        return not self._progress.unended

    @property
    def holds_back(self) -> bool:
        """Whether workers idle beside ready work, so that the passing of time alone may start some."""
        return self._main.pool.free > 0 and bool(self._main.queues)

    @property
    def gated(self) -> Iterable[KernelTask]:
        """Kernel tasks that wait for an input."""
        return self._kernels.waiting.values()

    def ended(self, task: Key, succeeded: bool, seconds: float) -> None:
        self._progress.task_ended(task, succeeded, seconds)

    def returned(self, tasks: list[Key]) -> None:
        """Tasks of a batch that were handed back unstarted."""
        runs: list[Ready] = []
        for key in tasks:
            instance = self._progress.active[key.group, key.instance]
            if runs and runs[-1].instance is instance and runs[-1].stop == key.copy:
                runs[-1].stop += 1
            else:
                module = self._workflow.groups[key.group].steps[key.step].module
                runs.append(Ready(instance, module, key.copy, key.copy + 1, None))
        for ready in runs:
            if ready.instance.crew and ready.instance.crew.failure:
                self._progress.copies_ended(ready.instance, ready.stop - ready.first)
            else:
                self._progress.queue(ready, SINGLE)

    def released(self, start: Start, stuck: Iterable[int] = ()) -> None:
        """The workers of a start are idle again, but for those that are stuck."""
        lane = self._lanes.pop(start)
        del lane.bookings[start]
        lane.pool.give(
            [worker for worker in start.workers if worker not in stuck] if stuck else start.workers
        )
        if lane is not self._main:
            self._progress.stirred[lane] = None
        if start.device is not None:
            self._kernels.release(start.device)

    def rejoined(self, worker: int) -> None:
        """A worker that was stuck is idle after all."""
        self._main.pool.give([worker])

    def tuple_put(self, tag: str) -> bool:
        """Returns whether that may let something start."""
        return self._kernels.wake(tag)

    def found_devices(self, hosts: Mapping[str, str]) -> None:
        self._kernels.hosts = hosts

    def planned(self, plan: Iterable[tuple[Key, str]], replaces: bool) -> None:
        self._kernels.follow(plan, replaces)

    def device_failed(self, device: str) -> Admit:
        """Comes before `released`. The task that was on the device must be planned again."""
        return self._kernels.readmit(device)

    def unplannable(self, task: Key, reason: str) -> None:
        if admitted := self._kernels.admitted.get(task):
            self._drop(admitted, Drop(task, "failed", reason))

    def advance(self, now: float, force: bool = False) -> list[Instruction]:
        """With `force`, given when every running task waits, nothing is held back for a better moment."""
        progress = self._progress
        while True:
            while progress.broken:
                self._stop_crew(progress.broken.pop())
            progress.feed()
            if self._kernels.waiting or self._kernels.admitted:
                self._start_kernels(now, force)
            while progress.stirred:
                lane = progress.stirred.popitem()[0]
                while self._start_one(lane, now, True):
                    pass
            if not self._start_one(self._main, now, force):
                break
        out = self._out.copy()
        self._out.clear()
        return out

    def _start_one(self, lane: Lane, now: float, force: bool) -> bool:
        if not lane.queues or not lane.pool.free or not (chosen := lane.choose(now, force)):
            return False
        queue, claim = chosen
        if isinstance(queue.need, Shape) and queue.width == 1:
            self._start_batch(lane, queue, claim[0], now)
            return True
        work, copies = lane.pop(queue, len(claim))
        if isinstance(work, Crew):
            lane.bookings[work] = Booking(queue.width, now, None)
            self._progress.begin_crew(work, claim)
            return True
        assert isinstance(queue.need, Shape)
        if work.first == work.stop:
            self._progress.dequeued(work.instance)
        for copy, workers in zip(copies, claim, strict=True):
            self._book(
                lane, Start([work.instance.key(copy)], workers, queue.need.threads), now, lane.expected(work)
            )
        return True

    def _start_batch(self, lane: Lane, queue: Queue, workers: list[int], now: float) -> None:
        tasks: list[Key] = []
        for ready, copies in lane.pop_batch(queue):
            tasks += map(ready.instance.key, copies)
            if ready.first == ready.stop:
                self._progress.dequeued(ready.instance)
        expected = lane.expected(ready)
        self._book(lane, Start(tasks, workers), now, expected and expected * len(tasks))

    def _start_kernels(self, now: float, force: bool) -> None:
        self._out += self._kernels.admit(force)
        if not force and self._main.is_saving_up(now):
            return
        for task, device, workers in self._kernels.start():
            module = self._workflow.groups[task.key.group].steps[task.key.step].module
            task.instance.lane.pass_wider(task.threads)
            expected = self._progress.measured.by_module.get(module)
            self._book(task.instance.lane, Start([task.key], workers, task.threads, device), now, expected)

    def _book(self, lane: Lane, start: Start, now: float, expected: float | None) -> None:
        lane.bookings[start] = Booking(len(start.workers), now, expected)
        self._lanes[start] = lane
        self._out.append(start)

    def _stop_crew(self, crew: Crew) -> None:
        reason = f"it is coupled, and {crew.failure}"
        for instance in crew.instances:
            if self._progress.active.get((instance.group, instance.number)) is instance:
                instance.failure = instance.failure or reason
                self._out += [
                    Cancel(start, reason) for start in instance.lane.bookings if isinstance(start, Start)
                ]
                self._abandon(instance)

    def _abandon(self, instance: Instance) -> None:
        """End the copies of a coupled instance that have not started."""
        copies = sum(work.stop - work.first for work in instance.lane.drain() if isinstance(work, Ready))
        for task in [*self._kernels.waiting.values(), *self._kernels.admitted.values()]:
            if task.instance is instance:
                self._kernels.remove(task)
                copies += 1
        self._progress.copies_ended(instance, copies)

    def _drop(self, task: KernelTask, drop: Drop) -> None:
        self._kernels.remove(task)
        self._out.append(drop)
        self._progress.task_ended(task.key, False, None)

    def wanting(self) -> int:
        """The workers that the narrowest ready work needs, or 0 if nothing waits for workers."""
        return min((queue.width for queue in self._main.queues.values()), default=0)

    def skip_starved_kernels(self) -> bool:
        """Skip kernel tasks whose input a failed or skipped module should have put.

        Returns whether any were.
        """
        modules = self._workflow.modules
        lost = [(name, tag) for name in sorted(self._progress.lost_modules) for tag in modules[name].puts]
        before = len(self._out)
        for task in list(self.gated):
            tag = shown_tag(task.lacks or "")
            if source := next((name for name, put in lost if could_be(put, tag)), None):
                reason = f'its input "{tag}" comes from module "{source}", which did not succeed'
                self._drop(task, Drop(task.key, "skipped", reason))
        return len(self._out) > before

    def give_up(self) -> None:
        """Nothing runs and nothing can start: end what is blocked, so that `after` groups still run."""
        if self._main.queues:
            reason = f"it needs more than the {count(self._main.pool.free, 'worker')} that are not stuck"
            for work in self._main.drain():
                if isinstance(work, Crew):
                    self._progress.skip_crew(work, reason)
                else:
                    self._progress.dequeued(work.instance)
                    self._progress.fail(work.instance, reason)
                    self._progress.copies_ended(work.instance, work.stop - work.first)
        elif tasks := list(self._kernels.admitted.values()):
            for task in tasks:
                self._drop(
                    task, Drop(task.key, "failed", "too few workers are left on the host of its device")
                )
        elif tasks := list(self.gated):
            # Those that wait for one another's outputs are skipped in the next round.
            modules = {self._workflow.groups[task.key.group].steps[task.key.step].module for task in tasks}
            later = [tag for name in modules for tag in self._workflow.modules[name].puts]
            roots = [
                task for task in tasks if not any(could_be(tag, shown_tag(task.lacks or "")) for tag in later)
            ]
            for task in roots or tasks:
                reason = f'stalled: nothing put its input "{shown_tag(task.lacks or "")}"'
                self._drop(task, Drop(task.key, "failed", reason))
        else:
            assert self._progress.active, "the workflow has work left, and none of it waits for anything"
            for instance in list(self._progress.active.values()):
                self._progress.fail(instance, "a worker that it held is stuck")
