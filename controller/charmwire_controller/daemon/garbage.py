"""Pacing Python's full garbage collections, each of which stops every model for as long as all objects take to visit.

Python makes one whenever a quarter as many objects have aged as there are. Under load that is every few seconds, though
reference counts have freed nearly all of them by then.
"""

import contextlib
import gc
import time
from collections.abc import Callable, Iterator

# A full collection is followed by this many times its cost with young ones only: 5 s if the controller is small.
REST_FACTOR = 500
_OLDEST = 2
_NEVER = 2**30


@contextlib.contextmanager
def paced(clock: Callable[[], float] = time.monotonic, spent: Callable[[], float] = time.thread_time) -> Iterator[None]:
    usual = gc.get_threshold()
    began = rest_ends = 0.0

    def notice(phase: str, info: dict[str, int]) -> None:
        nonlocal began, rest_ends
        if info["generation"] != _OLDEST:
            if rest_ends and clock() >= rest_ends:
                rest_ends = 0.0
                gc.set_threshold(*usual)
        elif phase == "start":
            began = spent()
        else:
            rest_ends = clock() + (spent() - began) * REST_FACTOR
            gc.set_threshold(usual[0], usual[1], _NEVER)

    gc.callbacks.append(notice)
    try:
        yield
    finally:
        gc.callbacks.remove(notice)
        gc.set_threshold(*usual)
