"""Asking stores what their channels hold now, so that status can say `can-upgrade-to` without a network."""

import asyncio
import contextlib
import functools
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NoReturn

from charmwire import settings
from charmwire.errors import CharmwireError
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.state.tables import SHARED
from charmwire.v1.access_pb2 import Access
from charmwire.v1.records_pb2 import Application, ChannelHead, Model
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import rights
from charmwire_controller.workers.model_loop import try_in_model
from charmwire_host.supervision import wait_for_event

logger = logging.getLogger(__name__)

# A store's address, and the charm's id, channel, base and architecture there.
_Followed = tuple[str, str, str, str, str]


async def run(database: Database) -> NoReturn:
    """Ask about a model when one of its applications starts to follow a channel, and then at the model's interval."""
    changed = asyncio.Event()
    asked: dict[str, float] = {}

    def notice(changes: Sequence[RecordChange]) -> None:
        for change in changes:
            if change.table is Model:
                changed.set()
            elif (followed := _followed(change.new)) and followed != _followed(change.old):
                asked.pop(change.partition, None)
                changed.set()

    with database.subscribed(notice, [Model, Application]):
        while True:
            waits = []
            for model in database.models():
                if not (interval := _interval(database.partition(model))):
                    continue
                if model not in asked or asked[model] + interval <= database.now():
                    asked[model] = database.now()
                    await try_in_model(model, functools.partial(_update, database, model))
                waits.append(asked.get(model, 0) + interval - database.now())
            for model in asked.keys() - set(database.models()):
                del asked[model]
            await wait_for_event(changed, min(waits, default=None))


def _followed(application: object) -> _Followed | None:
    if not isinstance(application, Application) or not application.charm.origin.HasField("store"):
        return None
    store = application.charm.origin.store
    return store.address, store.id, application.channel, store.base, store.architecture


def _interval(state: State) -> float:
    """0 for a model that has nothing to ask."""
    model = state.get(Model, "model")
    if model is None or not any(map(_followed, state.all(Application))):
        return 0
    return settings.seconds(model, "charmhub-check-interval")


async def _update(database: Database, model: str) -> None:
    by_store = defaultdict(list)
    state, shared = database.partition(model), database.partition(SHARED)
    for application in state.all(Application):
        if _followed(application) and not queries.is_dying(application) and _may_ask(state, shared, application):
            by_store[application.charm.origin.store.address].append(application)
    for address, applications in by_store.items():
        try:
            newest = await asyncio.to_thread(_ask, address, applications)
        except CharmwireError as error:
            logger.warning("cannot look for newer revisions of charms: %s", error)
        else:
            await database.transact(model, functools.partial(_record, newest))


def _may_ask(state: State, shared: State, application: Application) -> bool:
    """The address came with a request, and only a superuser chooses what the controller's host connects to."""
    chosen = settings.store_address(settings.text(queries.model(state), "charmhub-url"))
    author = rights.user_named(shared, application.charm_cause.actor)
    is_known = application.charm.origin.store.address in (settings.CHARMHUB, chosen)
    return is_known or rights.on_controller(author) == Access.SUPERUSER


def _ask(address: str, applications: Sequence[Application]) -> dict[_Followed | None, int | None]:
    from charmwire_host.charmhub.client import Charmhub  # Most controllers never need an HTTP library.

    with contextlib.closing(Charmhub(address)) as store:
        found = store.newest([(each.charm.origin.store, each.channel, each.charm.revision) for each in applications])
    return dict(zip(map(_followed, applications), found, strict=True))


def _record(newest: Mapping[_Followed | None, int | None], txn: Txn) -> None:
    for application in txn.all(Application):
        if (revision := newest.get(_followed(application))) is not None:
            store = application.charm.origin.store
            head = ChannelHead(id=store.id, channel=application.channel, base=store.base, revision=revision)
            with txn.edit(application) as draft:
                draft.channel_head.CopyFrom(head)
