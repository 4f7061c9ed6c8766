"""One process of a hook or a task: running it, keeping a bounded part of its output, and explaining its failure."""

import codecs
import collections
import dataclasses
import errno
import functools
import os
import shutil
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from charmwire import names
from charmwire.v1.records_pb2 import TaskResult
from charmwire_agent.connection.logs import LINE_LIMIT
from charmwire_agent.exec import groups
from charmwire_agent.exec.process import Spawner, Starter, StatusLost, spawn
from charmwire_agent.uniter.interface import StopRequest

# For each of a run's stdout, stderr and juju-log.
LOGGED_LINES = 10_000
LOGGED_BYTES = 2 * 1024 * 1024
TAIL_LINES = 20
TAIL_BYTES = 8 * 1024
# For each of a task's stdout and stderr.
CAPTURED_BYTES = 1024 * 1024


@dataclasses.dataclass(frozen=True)
class Program:
    command: Sequence[str]
    directory: Path
    # The charm's file that it is, such as "dispatch". A shell command is none.
    script: str = ""
    start: Starter = spawn

    @classmethod
    def of_script(cls, charm: Path, script: str) -> "Program":
        # Not resolved: charmhelpers picks the handler by the name that it was started with.
        return cls([f"{charm}/{script}"], charm, script)

    @classmethod
    def of_shell(cls, command: str, directory: Path, search_path: str) -> "Program":
        return cls([shutil.which("bash", path=search_path) or "/bin/sh", "-c", command], directory)


class Execution:
    """A process's exit status and output. With `capture` a task keeps the output, and `log` is given each line."""

    def __init__(self, *, capture: bool, log: Callable[[str, str], None] | None = None) -> None:
        # None unless a process ran to its own end.
        self.status: int | None = None
        # Empty after a success.
        self.problem = ""
        self.pid: int | None = None
        limit = CAPTURED_BYTES if capture else 0
        self.stdout, self.stderr = Excerpt(limit), Excerpt(limit)
        self._log = log
        # By log level, for each stream that has printed something.
        self._lines: dict[str, _LineSplitter] = {}

    async def run(
        self,
        spawner: Spawner,
        program: Program,
        environment: Mapping[str, str],
        stop: StopRequest,
        started: Callable[[int], object] = lambda pid: None,
    ) -> None:
        if stop.requested.is_set():
            self.problem = stop.reason
            return

        def note_pid(pid: int) -> None:
            self.pid = pid
            started(pid)

        sinks = (
            functools.partial(self._feed, self.stdout, "DEBUG"),
            functools.partial(self._feed, self.stderr, "WARNING"),
        )
        try:
            status = await spawner.run(
                program.command, program.directory, environment, sinks, stop, note_pid, program.start
            )
        except StatusLost:
            stop.request("interrupted: the warm process that it was forked from died", interrupted=True)
            status = None
        except OSError as error:
            plain = f"cannot run the command: {(error.strerror or str(error)).lower()}"
            self.problem = (
                _explain_start(error, program.directory / program.script, program.script) if program.script else plain
            )
            return
        except ValueError:
            self.problem = "cannot start it: its command or its environment holds a NUL character"
            return
        for _, lines in sorted(self._lines.items()):
            lines.close()
        if status is None:
            self.problem = stop.reason
        else:
            self.status = status
            self.problem = _explain_exit(status, program) if status else ""

    def kill(self) -> None:
        if self.pid and self.status is None and not self.problem:
            groups.send(self.pid, signal.SIGKILL)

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

    def _feed(self, excerpt: "Excerpt", level: str, data: bytes) -> None:
        excerpt.feed(data)
        if self._log:
            if level not in self._lines:
                self._lines[level] = _LineSplitter(LogLimiter(self._log), level)
            self._lines[level].feed(data)


def _explain_exit(status: int, program: Program) -> str:
    if status < 0:
        return f"signal: {(signal.strsignal(-status) or str(-status)).lower()}"
    # `#!/usr/bin/env bash\r` does start, and fails with a message that hides the reason.
    if program.script and _has_crlf(_first_line(program.directory / program.script)):
        return f"exit status {status}: {_crlf(program.script)}"
    return f"exit status {status}"


def _explain_start(error: OSError, script: Path, name: str) -> str:
    """Why a script did not start, in its author's terms. The kernel says "no such file" for half of these."""
    first_line = _first_line(script)
    if script.is_symlink() and not script.exists():
        return f"{name} is a link to {names.quote(os.readlink(script))}, which does not exist"
    if script.is_dir():
        return f"{name} is a directory, not a program"
    if error.errno == errno.EACCES and script.exists() and not script.stat().st_mode & 0o111:
        return f"{name} is not executable; run `chmod +x {name}` in the charm and refresh it"
    if first_line.startswith(codecs.BOM_UTF8):
        return f"{name} starts with a byte order mark; run `dos2unix {name}` in the charm and refresh it"
    if _has_crlf(first_line):
        return _crlf(name)
    if error.errno == errno.ENOEXEC and not first_line.startswith(b"\x7fELF"):
        return f"{name} does not say how to run it; start it with a line such as #!/bin/sh"
    if error.errno in (errno.ENOENT, errno.EACCES) and (words := first_line.removeprefix(b"#!").split()):
        interpreter = os.fsdecode(words[0])
        if first_line.startswith(b"#!") and not os.access(interpreter, os.X_OK):
            return f"{name} needs the interpreter {names.quote(interpreter)}, which this machine does not have"
    return f"cannot run {name}: {(error.strerror or str(error)).lower()}"


def _has_crlf(first_line: bytes) -> bool:
    return first_line.startswith(b"#!") and first_line.endswith(b"\r")


def _crlf(name: str) -> str:
    return f"{name} has Windows (CRLF) line ends; run `dos2unix {name}` in the charm and refresh it"


def _first_line(script: Path) -> bytes:
    try:
        if not script.is_file():
            return b""
        with script.open("rb") as file:
            return file.read(512).partition(b"\n")[0]
    except OSError:
        return b""


def failure_output(stderr: str, logged_error: str) -> str:
    """What a failed hook said last: the end of its stderr, then of the last error that it gave to juju-log.

    ops sends its traceback to juju-log, whatever else is on stderr. With both, neither can crowd the other out.
    """
    logged = logged_error.encode(errors="replace").decode().rstrip()
    if not stderr or logged in stderr:
        return stderr or logged
    return f"{_end_of(stderr, TAIL_LINES // 2, TAIL_BYTES // 4)}\n{_end_of(logged, TAIL_LINES, TAIL_BYTES // 2)}"


def _end_of(text: str, lines: int, characters: int) -> str:
    return "\n".join(text[-characters:].split("\n")[-lines:])


class LogLimiter:
    """Logs the first lines of one source at once and, after a flood, its last ones at the end."""

    def __init__(self, log: Callable[[str, str], None]) -> None:
        self._log = log
        self._lines_left, self._bytes_left = LOGGED_LINES, LOGGED_BYTES
        self._held: collections.deque[tuple[str, str]] = collections.deque(maxlen=TAIL_LINES)
        self._withheld = 0

    @property
    def spent(self) -> bool:
        return self._lines_left <= 0 or self._bytes_left <= 0

    def add(self, level: str, message: str) -> None:
        if self.spent:
            self._held.append((level, message))
            self._withheld += 1
        else:
            self._lines_left -= 1
            self._bytes_left -= min(len(message), LINE_LIMIT)
            self._log(level, message)

    def skip(self, count: int) -> None:
        self._withheld += count

    def close(self) -> None:
        if dropped := self._withheld - len(self._held):
            self._log("WARNING", f"too much output: dropped {dropped} lines here")
        for level, message in self._held:
            self._log(level, message)


class _LineSplitter:
    """Cuts a stream of bytes into lines for a LogLimiter."""

    def __init__(self, limiter: LogLimiter, level: str) -> None:
        self._limiter = limiter
        self._level = level
        self._partial = Excerpt(LINE_LIMIT // 2)

    def feed(self, data: bytes) -> None:
        first, newline, rest = data.partition(b"\n")
        self._partial.feed(first)
        if not newline:
            return
        self._add(self._partial.value())
        # A flood must cost no work for each line.
        *lines, last = rest.rsplit(b"\n", TAIL_LINES + 1 if self._limiter.spent else -1)
        if self._limiter.spent and len(lines) > TAIL_LINES:
            self._limiter.skip(lines.pop(0).count(b"\n") + 1)
        for line in lines:
            self._add(line)
        self._partial = Excerpt(LINE_LIMIT // 2)
        self._partial.feed(last)

    def close(self) -> None:
        if rest := self._partial.value():
            self._add(rest)
        self._limiter.close()

    def _add(self, line: bytes) -> None:
        self._limiter.add(self._level, line.removesuffix(b"\r").decode(errors="replace"))


class Excerpt:
    """The start of a stream, and its end."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head = bytearray()
        self._tail = b""
        self._size = 0

    def feed(self, data: bytes) -> None:
        self._head += data[: self._limit - len(self._head)]
        self._tail = (self._tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        self._size += len(data)

    def value(self) -> bytes:
        missing = self._size - len(self._head)
        if missing <= TAIL_BYTES:
            return bytes(self._head) + self._tail[len(self._tail) - missing :]
        return bytes(self._head) + b" [dropped %d bytes] " % (missing - TAIL_BYTES) + self._tail

    def last_lines(self) -> str:
        return "\n".join(self._tail.decode(errors="replace").rstrip().split("\n")[-TAIL_LINES:])
