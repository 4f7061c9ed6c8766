#!/usr/bin/env python3
"""Hold every upgrade-charm in the current model until a person approves it.

The breakpoint outlives this program, so nothing slips through while nobody is asking.
Run it again to go on, or remove the breakpoint with `ctl unbreak`.
"""

import contextlib

import charmwire
from charmwire.errors import NotFound, Refused
from charmwire.v1.records_pb2 import Gate


def holds_every_upgrade(gate: Gate) -> bool:
    is_lasting = not (gate.once or gate.attachment)
    return is_lasting and (gate.target, gate.hook, gate.when) == ("*", "upgrade-charm", Gate.BEFORE)


with charmwire.Client() as client, contextlib.suppress(KeyboardInterrupt, EOFError):
    earlier = next(filter(holds_every_upgrade, client.breakpoints()), None)
    gate = earlier or client.add_breakpoint("*", "upgrade-charm")
    print(f"Holding every upgrade with breakpoint {gate.id}.", flush=True)
    for pause in client.pauses():
        if pause.gate != gate.id:
            continue
        print(f"Upgrade {pause.unit} to revision {pause.step.charm.revision}? [y/N]", flush=True)
        if input().strip().lower() not in ("y", "yes"):
            print(f"It stays paused until `ctl continue {pause.unit}`.", flush=True)
            continue
        try:
            client.resume(pause.unit)
        except (NotFound, Refused) as error:  # Someone else has released or removed it meanwhile.
            print(error, flush=True)
