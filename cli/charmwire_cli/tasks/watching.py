"""Following tasks to their end, and printing them."""

import contextlib
import math
import time
from collections.abc import Iterable, Iterator, Sequence

from charmwire import names
from charmwire.client.connection import resumed
from charmwire.errors import TimedOut, Unavailable
from charmwire.v1.operator_pb2 import TasksRequest
from charmwire.v1.operator_pb2_grpc import TasksStub
from charmwire.v1.records_pb2 import Task
from charmwire_cli import terminal
from charmwire_cli.output import Output, to_yaml
from charmwire_cli.session import Session
from charmwire_cli.tasks import results


def watch(
    session: Session,
    tasks: Iterable[Task],
    wait: float,
    *,
    show_log: bool,
    utc: bool,
    cancel_on_disconnect: bool = False,
) -> list[Task]:
    """The tasks as they are when all have ended, or after `wait` seconds (0 for no limit)."""
    latest = {task.id: task for task in tasks}
    request = TasksRequest(model=session.model, ids=latest, cancel_on_disconnect=cancel_on_disconnect)
    deadline = time.monotonic() + (wait or math.inf)
    shown: set[tuple[int, float, str]] = set()

    def open_stream() -> Iterator[Task]:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimedOut
        return session.stub(TasksStub).Watch(request, timeout=left)

    with contextlib.suppress(TimedOut):
        for task in resumed(open_stream):
            if isinstance(task, Unavailable):
                continue
            latest[task.id] = task
            for line in task.log if show_log else ():
                if (task.id, line.time, line.text) not in shown:
                    shown.add((task.id, line.time, line.text))
                    source = f" {results.label(task)}:" if len(latest) > 1 else ""
                    clock = results.moment(line.time, utc=utc, form="%H:%M:%S")
                    terminal.note(*f"{clock}{source} {line.text}".splitlines())
    return list(latest.values())


def show_plain(tasks: Sequence[Task], output: Output, *, headed: bool) -> None:
    """Results and output on stdout, and the process's stderr on ours."""
    for task in tasks:
        text = to_yaml(found).encode() if (found := results.action_results(task)) else b""
        text += task.result.stdout
        if headed:
            text = f"{results.label(task)}:\n".encode() + text + b"\n" * (text[-1:] not in b"\n")
        output.write_bytes(text)
        if errors := task.result.stderr:
            terminal.relay(errors if errors.endswith(b"\n") else errors + b"\n", err=True)
        if task.result.message:
            terminal.note(*f"Task {task.id} {results.status(task)}: {task.result.message}".splitlines())


def timed_out(unfinished: Sequence[Task], advice: str) -> TimedOut:
    return TimedOut(f"timed out waiting for results from {names.listing(map(results.label, unfinished))}; {advice}")
