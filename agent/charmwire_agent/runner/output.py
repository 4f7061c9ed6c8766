"""What we keep of a process's output. However much it prints, all of this stays within a bound."""

import collections
from collections.abc import Callable

from charmwire_agent.connection.logs import LINE_LIMIT

# For each of a run's stdout, stderr and juju-log.
LOGGED_LINES = 10_000
LOGGED_BYTES = 2 * 1024 * 1024
TAIL_LINES = 20
TAIL_BYTES = 8 * 1024
# For each of a task's stdout and stderr.
CAPTURED_BYTES = 1024 * 1024


def last_words(stderr: str, logged_error: str) -> str:
    """What a failed hook said last: the end of its stderr, then of the last error that it gave to juju-log.

    ops sends its traceback to juju-log, whatever else is on stderr. With both, neither can crowd the other out.
    """
    logged = logged_error.encode(errors="replace").decode().rstrip()
    if not stderr or logged in stderr:
        return stderr or logged
    return f"{_end_of(stderr, TAIL_LINES // 2, TAIL_BYTES // 4)}\n{_end_of(logged, TAIL_LINES, TAIL_BYTES // 2)}"


def _end_of(text: str, lines: int, characters: int) -> str:
    return "\n".join(text[-characters:].split("\n")[-lines:])


class Ration:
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


class Lines:
    """Cuts a stream of bytes into lines for a ration."""

    def __init__(self, ration: Ration, level: str) -> None:
        self._ration = ration
        self._level = level
        self._partial = Excerpt(LINE_LIMIT // 2)

    def feed(self, data: bytes) -> None:
        first, newline, rest = data.partition(b"\n")
        self._partial.feed(first)
        if not newline:
            return
        self._add(self._partial.value())
        # A flood must cost no work for each line.
        *lines, last = rest.rsplit(b"\n", TAIL_LINES + 1 if self._ration.spent else -1)
        if self._ration.spent and len(lines) > TAIL_LINES:
            self._ration.skip(lines.pop(0).count(b"\n") + 1)
        for line in lines:
            self._add(line)
        self._partial = Excerpt(LINE_LIMIT // 2)
        self._partial.feed(last)

    def close(self) -> None:
        if rest := self._partial.value():
            self._add(rest)
        self._ration.close()

    def _add(self, line: bytes) -> None:
        self._ration.add(self._level, line.removesuffix(b"\r").decode(errors="replace"))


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
