"""Virtual time, and processes that can be killed between any two steps of the event loop."""

import asyncio
import collections
import contextvars
import functools
import heapq
import itertools

EPOCH = 1_800_000_000.0
_RESOLUTION = 1e-6

_process = contextvars.ContextVar("process", default=None)


class _Call:
    """As much of `asyncio.TimerHandle` as is used."""

    __slots__ = ("arguments", "callback", "context")
    _source_traceback = None

    def cancel(self):
        self.callback = self.arguments = self.context = None

    def cancelled(self):
        return self.callback is None


class VirtualLoop(asyncio.BaseEventLoop):
    """Where a real loop would wait for its next timer, this one sets the clock to it.

    It keeps its own queues: asyncio's, with their checks and their timers compared in Python, cost a tenth of a run.
    """

    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._turn = 0
        self._alarms = {}
        self._due = collections.deque()
        self._timers, self._order = [], itertools.count()
        # Every future calls these two, so neither is a function written in Python.
        self.create_future = functools.partial(asyncio.Future, loop=self)
        self.get_debug = bool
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

    def call_soon(self, callback, *arguments, context=None):
        call = _Call()
        call.callback, call.arguments = callback, arguments
        call.context = contextvars.copy_context() if context is None else context
        self._due.append(call)
        return call

    call_soon_threadsafe = call_soon

    def call_at(self, when, callback, *arguments, context=None):
        self.call_soon(callback, *arguments, context=context)
        call = self._due.pop()
        heapq.heappush(self._timers, (when, next(self._order), call))
        return call

    def _run_once(self):
        due, timers = self._due, self._timers
        self._turn += 1
        for action in self._alarms.pop(self._turn, ()):
            self.call_soon(action)
        if not due and not self._stopping:
            while timers and timers[0][2].callback is None:
                heapq.heappop(timers)
            assert timers, "deadlock: every task waits, and no timer is set"
            self._now = max(self._now, timers[0][0])
        while timers and timers[0][0] < self._now + _RESOLUTION:
            due.append(heapq.heappop(timers)[2])
        for _ in range(len(due)):
            call = due.popleft()
            if call.callback is not None:
                try:
                    call.context.run(call.callback, *call.arguments)
                except Exception as error:
                    self.call_exception_handler({"message": "a callback failed", "exception": error})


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
