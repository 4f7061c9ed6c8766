"""Virtual time, and processes that can be killed between any two steps of the event loop."""

import asyncio
import contextvars

EPOCH = 1_800_000_000.0

_process = contextvars.ContextVar("process", default=None)


class VirtualLoop(asyncio.BaseEventLoop):
    """Where a real loop would wait for its next timer, this one sets the clock to it."""

    def __init__(self):
        super().__init__()
        self._selector = self
        self._clock_resolution = 1e-6
        self._now = 0.0
        self._turn = 0
        self._alarms = {}
        self.set_task_factory(_make_task)

    def time(self):
        return self._now

    def wall_time(self):
        return EPOCH + self._now

    def after_turns(self, turns, action):
        """Act between two turns of the loop, which can be at any await of any task."""
        self._alarms.setdefault(self._turn + turns, []).append(action)

    def run_in_executor(self, executor, function, *arguments):
        """A thread would run in real time, so its work is done at once."""
        done = self.create_future()
        done.set_result(function(*arguments))
        return done

    def select(self, timeout):
        self._turn += 1
        if actions := self._alarms.pop(self._turn, None):
            for action in actions:
                self.call_soon(action)
            return
        assert timeout is not None, "deadlock: every task waits, and no timer is set"
        self._now += timeout

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


def _make_task(loop, coroutine, **options):
    task = asyncio.Task(coroutine, loop=loop, **options)
    context = options.get("context")
    if process := context.get(_process) if context else _process.get():
        process.adopt(task)
    return task


class Process:
    """Owns every task that is started inside it. Once it is killed, nothing that they do has any effect."""

    def __init__(self, name, on_error):
        self.name = name
        self.alive = True
        self._on_error = on_error
        self._tasks = {}
        self._context = contextvars.Context()
        self._context.run(_process.set, self)

    def spawn(self, coroutine):
        return asyncio.get_running_loop().create_task(coroutine, context=self._context.copy())

    def run(self, coroutine):
        """Start work that must not fail."""

        def ended(task):
            if not task.cancelled() and task.exception() and self.alive:
                self._on_error(task.exception())

        self.spawn(coroutine).add_done_callback(ended)

    def adopt(self, task):
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        if not self.alive:
            task.cancel()

    def kill(self):
        self.alive = False
        for task in list(self._tasks):
            task.cancel()

    def require_alive(self):
        """Called at every edge, since Python runs a cancelled task's clean-up and a killed process runs nothing."""
        if not self.alive:
            raise asyncio.CancelledError
