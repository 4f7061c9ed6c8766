"""One process from its start to its end, and what that end means for a hook or a task."""

import dataclasses
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from charmwire.v1.records_pb2 import TaskResult
from charmwire_agent.runner import diagnosis
from charmwire_agent.runner.output import CAPTURED_BYTES, Excerpt, Lines, Ration
from charmwire_agent.runner.spawning import Process, Spawner
from charmwire_agent.uniter.interface import Stop


@dataclasses.dataclass(frozen=True)
class Program:
    command: Sequence[str]
    directory: Path
    # The charm's file that it is, such as "dispatch". A shell command is none.
    script: str = ""

    @classmethod
    def of_script(cls, charm: Path, script: str) -> "Program":
        # Not resolved: charmhelpers picks the handler by the name that it was started with.
        return cls([str(charm / script)], charm, script)

    @classmethod
    def of_shell(cls, command: str, directory: Path, search_path: str) -> "Program":
        return cls([shutil.which("bash", path=search_path) or "/bin/sh", "-c", command], directory)


class Execution:
    def __init__(self, *, capture: bool, log: Callable[[str, str], None] | None = None) -> None:
        # None unless a process ran to its own end.
        self.status: int | None = None
        # Empty after a success.
        self.problem = ""
        self.process: Process | None = None
        self.stdout, self.stderr = Excerpt(CAPTURED_BYTES * capture), Excerpt(CAPTURED_BYTES * capture)
        self._lines = [Lines(Ration(log), "DEBUG"), Lines(Ration(log), "WARNING")] if log else []

    async def run(
        self,
        spawner: Spawner,
        program: Program,
        environment: Mapping[str, str],
        stop: Stop,
        started: Callable[[int], object] = lambda pid: None,
    ) -> None:
        script = program.directory / program.script if program.script else None
        if stop.requested.is_set():
            self.problem = stop.reason
            return
        try:
            self.process = spawner.start(
                program.command, program.directory, environment, self._sink(self.stdout, 0), self._sink(self.stderr, 1)
            )
        except OSError as error:
            plain = f"cannot run the command: {(error.strerror or str(error)).lower()}"
            self.problem = diagnosis.of_start(error, script, program.script) if script else plain
            return
        except ValueError:
            self.problem = "cannot start it: its command or its environment holds a NUL character"
            return
        started(self.process.pid)
        status = await self.process.wait(stop.requested)
        for lines in self._lines:
            lines.close()
        if self.process.stopped:
            self.problem = stop.reason
        else:
            self.status = status
            self.problem = diagnosis.of_exit(status, script, program.script) if status else ""

    def task_result(self, *, is_action: bool, reported: TaskResult | None = None) -> TaskResult:
        """`reported` is what action-set and action-fail gave. A command that ran to its end has not failed."""
        result = TaskResult(stdout=self.stdout.value(), stderr=self.stderr.value())
        if reported:
            result.MergeFrom(reported)
        if self.status is not None:
            result.return_code = self.status if self.status >= 0 else 128 - self.status
        if self.problem and self.status is None:
            result.failed, result.message = True, self.problem
        elif self.problem and is_action:
            result.failed, result.message = True, result.message or self.problem
        return result

    def _sink(self, excerpt: Excerpt, index: int) -> Callable[[bytes], None]:
        def feed(data: bytes) -> None:
            excerpt.feed(data)
            if self._lines:
                self._lines[index].feed(data)

        return feed
