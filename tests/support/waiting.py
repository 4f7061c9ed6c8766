"""Waiting on a condition in place of a sleep."""

import inspect
import time

from charmwire.errors import CharmwireError

# Generous, because it only ever costs time in a test that fails.
TIMEOUT = 60.0


def eventually(condition, timeout=TIMEOUT):
    """Return the first true result of `condition()`. A failed assertion or lookup inside it counts as "not yet"."""
    __tracebackhide__ = True
    began = time.monotonic()
    while True:
        try:
            if result := condition():
                return result
            last = f"it gave {result!r}"
        except (AssertionError, LookupError, FileNotFoundError, ConnectionError, CharmwireError) as error:
            last = f"it raised {error!r}"
        waited = time.monotonic() - began
        if waited > timeout:
            raise AssertionError(f"not true after {timeout:g}s: {inspect.getsource(condition).strip()}\n{last}")
        time.sleep(min(0.01 + waited / 10, 0.25))
