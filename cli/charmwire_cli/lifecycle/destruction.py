"""The orderly part of destroying a controller: saying what will be lost, and letting charms tear themselves down."""

import time
from collections.abc import Iterator

from charmwire import names
from charmwire.disk.home import Home
from charmwire.errors import TimedOut, Unauthenticated, Unavailable
from charmwire.rpc.connection import Connection
from charmwire.v1.operator_pb2 import DestroyModelRequest, ListModelsRequest
from charmwire.v1.operator_pb2_grpc import ModelsStub
from charmwire_cli import terminal
from charmwire_cli.lifecycle import running
from charmwire_cli.reports.waiting import wait_until_gone
from charmwire_cli.session import Session


def losses(home: Home, *, keep_storage: bool) -> Iterator[str]:
    try:
        yield from _models(home)
    except (Unavailable, TimedOut, Unauthenticated):
        machines = terminal.count(len(home.machines()), "local machine")
        yield f"every model, with {machines} (the controller does not answer, so it cannot list them)"
    yield "every process that a hook started on a local machine"
    if count := running.containers(home):
        yield f"{terminal.count(count, 'container')}, with every file inside"
    if not keep_storage and (instances := list(home.storage_root.glob("*/*/*/"))):
        yield f"{terminal.count(len(instances), 'storage instance')} in {home.storage_root}, released ones included"
    yield f"the controller's records, secrets and keys in {home.path}"


def _models(home: Home) -> Iterator[str]:
    if not home.client.exists():
        return
    with Connection.open(home) as connection:
        models = ModelsStub(connection).List(ListModelsRequest(), timeout=5).models
    for each in models:
        parts = [terminal.count(each.units, "unit"), terminal.count(len(each.machines), "machine")]
        applications = f" ({names.listing(each.applications)})" if each.applications else ""
        yield f"model {names.quote(each.model.name)}: {' and '.join(parts)}{applications}"


def destroy_models(session: Session, *, keep_storage: bool, timeout: float | None) -> None:
    """Return when no model is left."""
    stub = ModelsStub(session.connection)
    deadline = None if timeout is None else time.monotonic() + timeout
    while models := [each.model for each in stub.List(ListModelsRequest()).models]:
        for model in models:
            terminal.note(f"Destroying model {names.quote(model.name)}")
            stub.Destroy(
                DestroyModelRequest(model=model.uuid, destroy_storage=not keep_storage, release_storage=keep_storage)
            )
        for model in models:
            try:
                wait_until_gone(session, model.uuid, deadline and max(deadline - time.monotonic(), 0.1))
            except TimedOut as error:
                raise TimedOut(f"{error}\n`ctl destroy-controller --force` skips the hooks") from None
