"""Brings the record of the providers' bases up to date before each call that may add a machine.

The rules refuse a base from that record, and an image may have been added or removed a moment before.
"""

import asyncio
import functools
import logging

from google.protobuf.message import Message

from charmwire.state.tables import SHARED, key_of
from charmwire.v1.records_pb2 import Bases, ControllerRun
from charmwire_controller.api.call import ApiCall, Handler, Routes, Write
from charmwire_controller.db.txn import Txn
from charmwire_controller.providers import registry

logger = logging.getLogger(__name__)

_ADDING = ("Applications.Deploy", "Units.Add", "Machines.Add", "Bundles.Apply", "Bundles.Rollback")


def refreshing(routes: Routes, this: ControllerRun) -> Routes:
    """Replacements for those of the routes that may add a machine."""
    return {
        method: Handler(functools.partial(_handle, route, key_of(this)), route.action)
        for method in _ADDING
        if isinstance(route := routes[method], Write | Handler)
    }


async def _handle(route: Write | Handler, key: str, call: ApiCall, request: Message) -> Message:
    if run := call.database.partition(SHARED).get(ControllerRun, key):
        offered = await asyncio.to_thread(_offered, run)

        def record(shared: Txn) -> None:
            if stored := shared.get(ControllerRun, key):
                with shared.edit(stored) as draft:
                    for kind, bases in offered.items():
                        draft.providers[kind].bases.CopyFrom(bases)

        if any(run.providers[kind].bases != bases for kind, bases in offered.items()):
            await call.database.transact(SHARED, record)
    reply: Message = await (
        call.change(route.rule, request, once=route.once) if isinstance(route, Write) else route.handle(call, request)
    )
    return reply


def _offered(run: ControllerRun) -> dict[str, Bases]:
    found = {}
    for kind, provider in registry.installed().items():
        if not isinstance(provider, str) and kind in run.providers and not run.providers[kind].problem:
            try:
                if (bases := provider.bases()) is not None:
                    found[kind] = bases
            except Exception:
                logger.exception("the provider %s cannot list its bases", kind)
    return found
