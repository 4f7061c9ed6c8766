"""A daemon's own log, which is bounded."""

import contextlib
import logging
import logging.handlers
import os
from pathlib import Path

OUTPUT_LIMIT = 1 << 20


def log_to(path: Path) -> None:
    """Send this process's logging to the file, keeping two older files of 5 MiB each."""
    handler = logging.handlers.RotatingFileHandler(
        path, maxBytes=5 << 20, backupCount=2, encoding="utf-8", errors="backslashreplace"
    )
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s %(message)s", handlers=[handler])
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # With a full disk, each line would add a traceback to the process's output.


def rotate_output(path: Path) -> None:
    """Keep only the end of a file that a running process appends to, as one older file, once it has grown large."""
    with contextlib.suppress(OSError), path.open("r+b") as file:
        if file.seek(0, os.SEEK_END) > OUTPUT_LIMIT:
            file.seek(-OUTPUT_LIMIT, os.SEEK_END)
            tail = file.read()
            file.truncate(0)
            older = os.open(path.with_name(f"{path.name}.1"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            with open(older, "wb") as copy:
                copy.write(tail)


async def keep_rotating(*outputs: Path, interval: float = 60.0) -> None:
    """For what is printed rather than logged: a daemon's own output, and etcd's log."""
    import asyncio

    while True:
        for path in outputs:
            rotate_output(path)
        await asyncio.sleep(interval)
