"""A daemon's own log, which is bounded."""

import logging
import logging.handlers
from pathlib import Path


def log_to(path: Path) -> None:
    """Send this process's logging to the file, keeping two older files of 5 MiB each."""
    handler = logging.handlers.RotatingFileHandler(
        path, maxBytes=5 << 20, backupCount=2, encoding="utf-8", errors="backslashreplace"
    )
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s %(message)s", handlers=[handler])
    logging.captureWarnings(True)
