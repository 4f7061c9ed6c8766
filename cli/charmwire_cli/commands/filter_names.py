"""The names in a filter of the log, operations or secrets. A mistyped one must not read as all clear."""

import re
from collections.abc import Iterable

from charmwire.errors import NotFound
from charmwire.v1.reports_pb2 import StatusLogRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_cli import invocation, terminal
from charmwire_cli.session import Session


def check(session: Session, given: Iterable[str], *, may_come: bool = False) -> None:
    """Raise for a unit, application or machine that never existed. Only warn if it `may_come`, or as `juju`."""
    for name in given:
        if (error := _never_existed(session, name)) and _never_existed(session, _untagged(name)):
            if not (may_come or invocation.as_juju()):
                raise error
            terminal.warn(str(error))


def _never_existed(session: Session, name: str) -> NotFound | None:
    try:
        session.stub(ReportsStub).GetStatusLog(StatusLogRequest(model=session.model, entity=name, last=1))
    except NotFound as error:
        return None if error.facts.get("life") == "gone" else error
    return None


def _untagged(name: str) -> str:
    if unit := re.fullmatch(r"unit-(.+)-([0-9]+)", name):
        return f"{unit[1]}/{unit[2]}"
    return re.sub(r"^(application|machine)-", "", name)
