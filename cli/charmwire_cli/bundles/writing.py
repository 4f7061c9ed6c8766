"""A Bundle as `ctl export-bundle` prints it."""

import collections
from typing import Any

from charmwire import names, values
from charmwire.charm import directives, yaml_files
from charmwire.v1.bundles_pb2 import Bundle
from charmwire_cli.bundles import placements


def dump_bundle(bundle: Bundle) -> str:
    """YAML that `read_bundle` reads back. Machines with no unit are left out, since a bundle cannot have them."""
    applications = sorted(bundle.applications, key=lambda application: application.name)
    used = {placements.machine_label(placement) for application in applications for placement in application.placements}
    machines = sorted((m for m in bundle.machines if m.label in used), key=lambda machine: names.natural(machine.label))
    bases = collections.Counter([*(a.base for a in applications), *(machine.base for machine in machines)])
    default_base = "" if "" in bases else max(bases, key=bases.__getitem__, default="")
    document = {
        "default-base": default_base,
        "applications": {application.name: _application(application, default_base) for application in applications},
        "machines": {machine.label: _present(_hardware(machine, default_base)) for machine in machines},
        "relations": sorted(list(relation.endpoints) for relation in bundle.relations),
    }
    return yaml_files.dump(_present(document) or {"applications": {}})


def _application(application: Bundle.Application, default_base: str) -> dict[str, Any]:
    label = _present({"charm": application.charm, "channel": application.channel})
    if application.HasField("revision"):
        label["revision"] = application.revision
    return label | _present(
        {
            "resources": dict(sorted(application.resources.items())),
            "num_units": application.units,
            "to": list(application.placements),
            "expose": application.expose,
            "options": values.decode_map(application.options),
            "annotations": dict(sorted(application.annotations.items())),
            **_hardware(application, default_base),
            "storage": {name: directives.format_storage(wish) for name, wish in sorted(application.storage.items())},
            "trust": application.trust,
        }
    )


def _hardware(subject: Bundle.Application | Bundle.Machine, default_base: str) -> dict[str, str]:
    return {
        "base": "" if subject.base == default_base else subject.base,
        "constraints": directives.format_constraints(subject.constraints),
    }


def _present(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if value}
