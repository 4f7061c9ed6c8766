"""Merging overlays into a bundle. Every value keeps its own file and line, which paths and errors need."""

import dataclasses

from charmwire import names
from charmwire.charm.yaml_nodes import Node

_MERGED_BY_KEY = ("options", "annotations", "bindings", "storage", "devices", "resources", "offers")
# Two ways to say one thing. An overlay that uses one replaces the other too.
_RIVALS = {"num_units": "scale", "base": "series", "default-base": "series"}


def modernize(bundle: Node) -> Node:
    """The bundle with `services` under its present name."""
    entries = dict(bundle.entries())
    if "services" in entries:
        if "applications" in entries:
            raise entries["services"].error('"services" is the old name of "applications"; use only one of them')
        entries["applications"] = entries.pop("services")
    return dataclasses.replace(bundle, content=entries)


def merge(bundle: Node, overlay: Node, warnings: list[str]) -> Node:
    if "services" in overlay:
        raise overlay["services"].error('an overlay cannot use "services"; write "applications"')
    applications = dict(bundle["applications"].entries())
    removed = set()
    for name, body in overlay["applications"].entries().items():
        if not body.is_null:
            applications[name] = _application(applications.get(name, dataclasses.replace(body, content={})), body)
        elif applications.pop(name, None):
            removed.add(name)
        else:
            warnings.append(f"{body.place}: there is no application {names.quote(name)} to remove")
    relations = [
        relation
        for relation in (*bundle["relations"].elements(), *overlay["relations"].elements())
        if not any(end.spelling.partition(":")[0] in removed for end in relation.elements())
    ]
    return dataclasses.replace(
        bundle,
        content={
            **_replace(bundle, {key: node for key, node in overlay.entries().items() if not node.is_null}),
            "applications": dataclasses.replace(bundle["applications"], content=applications),
            "relations": dataclasses.replace(bundle["relations"], content=relations),
        },
    )


def _application(old: Node, new: Node) -> Node:
    entries = _replace(old, new.entries())
    for key in _MERGED_BY_KEY:
        if not new[key].is_null:
            kept = {name: node for name, node in old[key].entries().items() if name not in new[key]}
            given = {name: node for name, node in new[key].entries().items() if not node.is_null}
            entries[key] = dataclasses.replace(new[key], content=kept | given)
    return dataclasses.replace(old, content=entries)


def _replace(old: Node, new: dict[str, Node]) -> dict[str, Node]:
    outdated = {rival for pair in _RIVALS.items() if any(key in new for key in pair) for rival in pair}
    return {key: node for key, node in old.entries().items() if key not in outdated} | new
