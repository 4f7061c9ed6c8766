"""Text that is redrawn in place on a terminal."""

import os
import unicodedata
from collections.abc import Sequence
from typing import TextIO

from charmwire import names

_HIDE_CURSOR, _SHOW_CURSOR, _ERASE_BELOW = "\x1b[?25l", "\x1b[?25h", "\x1b[J"


def _can_redraw(stream: TextIO | None) -> bool:
    return bool(stream and stream.isatty() and os.environ.get("TERM") != "dumb")


def size(stream: TextIO) -> os.terminal_size:
    """A terminal's size. Some report none."""
    found = os.get_terminal_size(stream.fileno())
    return os.terminal_size((found.columns or 80, found.lines or 24))


def cut(line: str, columns: int) -> str:
    """The line, shortened if it would wrap."""
    used = 0
    for index, char in enumerate(line):
        used += 2 if unicodedata.east_asian_width(char) in "WF" else 1
        if used > columns:
            return line[: max(index - 3, 0)] + "..."
    return line


class Screen:
    """Draws nothing unless the stream is a terminal."""

    def __init__(self, stream: TextIO) -> None:
        self.is_live = _can_redraw(stream)
        self._stream = stream
        self._drawn: list[str] = []

    def draw(self, lines: Sequence[str]) -> None:
        if not self.is_live:
            return
        columns, rows = size(self._stream)
        if len(lines) >= rows:
            lines = [*lines[: rows - 2], f"... and {len(lines) - rows + 2} more lines"]
        lines = [cut(names.printable(line), columns) for line in lines]
        if lines != self._drawn:
            up = f"\x1b[{len(self._drawn)}A" if self._drawn else ""
            text = "".join(f"{line}\n" for line in lines)
            self._stream.write(f"{_HIDE_CURSOR}\r{up}{_ERASE_BELOW}{text}{_SHOW_CURSOR}")
            self._stream.flush()
            self._drawn = lines

    def clear(self) -> None:
        self.draw([])
