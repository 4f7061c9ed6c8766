"""Showing how the machines differ from a backup that has been restored."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from charmwire import names
from charmwire.v1.backups_pb2 import Drift, DriftRequest
from charmwire.v1.backups_pb2_grpc import BackupsStub
from charmwire.v1.controller_pb2 import ControllerDetails
from charmwire_cli.output import timestamp, without_empty
from charmwire_host.home import Home

if TYPE_CHECKING:
    from charmwire.client.connection import Connection


def read(connection: "Connection", patience: float = 0) -> Drift:
    """Wait for every agent's report, for as long as one comes in every `patience` seconds."""
    deadline, fewest = 0.0, None
    while True:
        drift: Drift = BackupsStub(connection).GetDrift(DriftRequest())
        silent = sum(each.kind == Drift.Finding.UNREPORTED for model in drift.models for each in model.findings)
        if fewest is None or silent < fewest:
            deadline, fewest = time.monotonic() + patience, silent
        if not silent or time.monotonic() >= deadline:
            return drift
        time.sleep(0.1)


def document(drift: Drift) -> dict[str, Any]:
    def finding(found: Drift.Finding) -> dict[str, Any]:
        kind = Drift.Finding.Kind.Name(found.kind).lower()
        return without_empty({"kind": kind, "subject": found.subject, "machine": found.machine, "text": found.text})

    return {
        model.name: {
            "backup": timestamp(model.backup_created),
            "held": not model.released,
            "findings": [finding(each) for each in model.findings],
        }
        for model in drift.models
    }


def lines(drift: Drift) -> Iterator[str]:
    for model in drift.models:
        taken = timestamp(model.backup_created)
        if model.released:
            yield f"Model {names.quote(model.name)} was restored to {taken}, and its hooks run again."
        else:
            yield f"Model {names.quote(model.name)} is as it was at {taken}, and its hooks are held."
        for each in model.findings:
            place = f" on machine {each.machine}" if each.subject.startswith("unit ") else ""
            yield names.printable(f"  {each.subject}{place}: {each.text}")
        if not model.findings:
            yield "  Its machines have the units and charms that the backup knows."
        command = f"ctl continue --all -m {model.name}"
        if not model.released:
            yield f"  `{command}` lets them run; those that ran after the backup may run again."
        if model.released or any(each.kind == Drift.Finding.UNKNOWN and each.machine for each in model.findings):
            yield f"  `{command} --delete-newer` deletes the units and machines that the backup does not know."


def unknown_models(home: Home, details: ControllerDetails) -> Iterator[str]:
    """Nothing is done about these, since there is no model to continue."""
    known = {model.uuid for model in details.models}
    for path in sorted({each.path.parent for each in home.machines() if each.path.parent.name not in known}):
        yield (
            f"the backup does not know the model whose machines are in {path}; "
            "their files and workloads stay until `ctl destroy-controller`"
        )
