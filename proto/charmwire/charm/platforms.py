"""What a charm asks of the place where it runs: bases, and the features that it assumes."""

import contextlib
import re

from charmwire import names, version
from charmwire.charm import directives
from charmwire.charm.yaml_nodes import Node
from charmwire.errors import InvalidInput


def check(metadata: Node, warnings: list[str]) -> None:
    """Refuse a Kubernetes charm, and note any other assumption that does not hold here."""
    reasons = {
        "containers": ("it declares containers", bool(metadata["containers"].entries())),
        "deployment": ('it has a "deployment" section', bool(metadata["deployment"].content)),
        "extensions": ("it uses a framework extension", bool(metadata["extensions"].content)),
        "series": ("its series is kubernetes", metadata["series"].texts() == ["kubernetes"]),
    }
    unmet = [feature for node in metadata["assumes"].elements() for feature in _unmet(node)]
    reasons["assumes"] = ("it assumes k8s-api", "k8s-api" in unmet)
    for key, (reason, applies) in reasons.items():
        if applies:
            raise metadata[key].error(
                f"this is a Kubernetes charm ({reason}), and only machine charms run here; use its machine version"
            )
    warnings.extend(
        f"the charm assumes {names.quote(feature)}, but charmwire acts as Juju {version.JUJU_VERSION} on machines"
        for feature in unmet
    )


def bases(manifest: Node, recipe: Node, metadata: Node) -> list[str]:
    """The bases in the first of the files that names any. One that we cannot read only goes unmentioned."""
    runs_on = [base for entry in recipe["bases"].elements() for base in _run_on(entry)]
    targets = [
        target
        for name, platform in recipe["platforms"].entries().items()
        for target in platform["build-for"].texts() or [name]
    ]
    for spellings in (
        [_spell(base) for base in manifest["bases"].elements()],
        [recipe["base"].text(), *map(_spell, runs_on), *(name.rpartition(":")[0] for name in targets)],
        [directives.SERIES.get(series, "") for series in metadata["series"].texts()],
    ):
        found = []
        for spelling in spellings:
            with contextlib.suppress(InvalidInput):
                found.append(directives.parse_base(spelling))
        if found:
            return list(dict.fromkeys(found))
    return []


def _run_on(entry: Node) -> list[Node]:
    if not entry.is_map:
        return [entry]
    return entry["run-on"].elements() or entry["build-on"].elements() or [entry]


def _spell(base: Node) -> str:
    return f"{base['name'].text()}@{base['channel'].text()}" if base.is_map else base.text()


def _unmet(node: Node) -> list[str]:
    """The features that keep an `assumes` expression from holding."""
    if not node.is_map:
        return [] if _holds(node.text()) else [node.text().strip()]
    unmet = [feature for child in node["all-of"].elements() for feature in _unmet(child)]
    choices = [_unmet(child) for child in node["any-of"].elements()]
    return unmet + min(choices, key=lambda features: ("k8s-api" in features, len(features)), default=[])


def _holds(feature: str) -> bool:
    match = re.fullmatch(r"juju\s*(?:(>=|<)\s*([0-9]{1,9}(?:\.[0-9]{1,9})*)\S*)?", feature.strip())
    if not match or not match[1]:
        return bool(match)
    ours, theirs = ([int(part) for part in text.split(".")] for text in (version.JUJU_VERSION, match[2]))
    return (ours >= theirs) == (match[1] == ">=")
