"""The bundle file format: read a bundle with its overlays into the Bundle message, and write one back.

All that can be checked without the charms is checked here. Each value keeps its file and line, for paths and errors.
"""

import base64
import collections
import contextlib
import dataclasses
import graphlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from charmwire import cidrs, names, offer_urls, settings, values
from charmwire.charm import directives, yaml_files
from charmwire.charm.yaml_nodes import Node
from charmwire.errors import InvalidInput, TooLarge
from charmwire.v1.bundles_pb2 import Bundle
from charmwire.v1.common_pb2 import Value
from charmwire.v1.exposure_pb2 import Exposure
from charmwire_cli.charms import search

_TOP_KEYS = ("applications", "machines", "relations", "default-base", "series", "saas", "bundle")
_APPLICATION_KEYS = (
    *("charm", "channel", "revision", "base", "series", "num_units", "scale", "to", "options", "constraints"),
    *("expose", "exposed-endpoints", "trust", "annotations", "storage", "resources", "machine-kind", "offers"),
)
_MACHINE_KEYS = ("kind", "base", "series", "constraints", "annotations")
# For people and other tools. Nobody expects them to do anything.
_REMARKS = (
    *("description", "tags", "variables", "name", "local_overlay_enabled", "comment"),
    *("type", "docs", "issues", "source", "website"),
)
_WITHOUT_EFFECT = {
    "bindings": "there are no network spaces",
    "devices": "machine charms have no devices",
    "plan": "there are no metrics plans",
}
_CONTAINERS = ("lxd", "lxc", "kvm")
_MERGED_BY_KEY = ("options", "annotations", "bindings", "storage", "devices", "resources", "exposed-endpoints")
_OFFER_LEVELS = ("read", "consume", "admin")
# Juju's name for all who log in through an identity provider. Its exported bundles give them read access.
_EVERYONE = "everyone@external"
# Two ways to say one thing. An overlay that uses one replaces the other too.
_RIVALS = {"num_units": "scale", "base": "series", "default-base": "series", "expose": "exposed-endpoints"}


def read_bundle(path: Path, overlays: Iterable[Path] = ()) -> tuple[Bundle, list[str]]:
    """The bundle in a file (or in a folder's bundle.yaml) under its overlays, and the warnings for its user."""
    path = path / "bundle.yaml" if os.path.isdir(path) else path
    first, *later = _documents(path) or [Node(source=str(path))]
    warnings: list[str] = []
    if not first.is_map:
        raise first.error('this is not a bundle; it needs an "applications:" section')
    document = _rename_services(first)
    for overlay in (*later, *(node for file in overlays for node in _documents(file))):
        document = _merge_overlay(document, overlay, warnings)
    _check_kind(document)
    _note_unknown_keys(document, _TOP_KEYS, warnings)

    base = _base(document, "default-base")
    bundle = Bundle(
        applications=[
            _application(name, node, base, warnings) for name, node in document["applications"].entries().items()
        ],
        machines=[_machine(label, node, base, warnings) for label, node in document["machines"].entries().items()],
        saas=[_saas(name, node, document, warnings) for name, node in document["saas"].entries().items()],
        relations=_relations(document),
    )
    _check_offer_names(document)
    _check_placements(bundle, document)
    return bundle, list(dict.fromkeys(warnings))


def check_untrusted(path: Path) -> None:
    """Refuse what a store's bundle may not do: upload this host's files, choose a kind of machine, or cross models."""
    for document in _documents(path):
        applications = [*document["applications"].entries().values(), *document["services"].entries().values()]
        machines = document["machines"].entries().values()
        for crossing in (document["saas"], *(node["offers"] for node in applications)):
            if crossing.entries():
                raise crossing.error("it makes or consumes an offer, which only a local one may")
        for kind in (*(node["machine-kind"] for node in applications), *(node["kind"] for node in machines)):
            if kind.text():
                raise kind.error("it chooses a kind of machine, which only a local one may")
        for node in applications:
            given = (*node["options"].entries().values(), *node["annotations"].entries().values())
            named = [each for each in given if each.text().startswith(("include-file://", "include-base64://"))]
            named += filter(_is_path, node["resources"].entries().values())
            named += [node["charm"]] if node["charm"].text().startswith((".", "/")) else []
            if named:
                raise named[0].error(f"it names the file {names.quote(named[0].text())}, which only a local one may")


def base_of(bundle: Bundle, application: Bundle.Application) -> str:
    """The application's own base, or else that of the first of the bundle's machines that it is placed on."""
    bases = {machine.label: machine.base for machine in bundle.machines}
    return application.base or next(filter(None, map(bases.get, application.placements)), "")


def _documents(path: Path) -> list[Node]:
    return yaml_files.parse_all(yaml_files.read_bytes(path), str(path))


def _check_kind(document: Node) -> None:
    if document["bundle"].text() == "kubernetes":
        raise document["bundle"].error("this is a Kubernetes bundle, and only machine charms run here")
    if document["applications"].entries():
        return
    for name, node in document.entries().items():
        if node.is_map and ("services" in node or "applications" in node or "inherits" in node):
            raise node.error(f"this is juju-deployer's format; move what is under {names.quote(name)} to the top level")
    raise document["applications"].error('a bundle needs at least one application under "applications"')


def _note_unknown_keys(node: Node, known: tuple[str, ...], warnings: list[str]) -> None:
    for key, entry in node.entries().items():
        if key in _WITHOUT_EFFECT:
            if entry.content:
                warnings.append(f'"{key}" is ignored: {_WITHOUT_EFFECT[key]}')
        elif key not in known and key not in _REMARKS:
            warnings.append(f"{entry.place}: unknown key {names.quote(key)} is ignored{names.suggestion(key, known)}")


@contextlib.contextmanager
def _text(node: Node) -> Iterator[str]:
    """The node's text, and its place on any error about that text."""
    text = node.text()
    try:
        yield text
    except (InvalidInput, TooLarge) as error:
        raise node.error(error) from None


def _base(node: Node, key: str = "base") -> str:
    with _text(node[key]) as text:
        base = text and directives.parse_base(text)
    with _text(node["series"]) as text:
        by_series = text and directives.base_of_series(text)
    if base and by_series and base != by_series:
        raise node["series"].error(f"the series is {by_series} but the base is {base}; remove the series")
    return base or by_series


def _kind(node: Node) -> str:
    with _text(node) as text:
        return text and settings.check_machine_kind(text)


def _constraints(node: Node) -> dict[str, str]:
    with _text(node["constraints"]) as text:
        return directives.parse_constraints(text)


def _application(name: str, node: Node, default_base: str, warnings: list[str]) -> Bundle.Application:
    with _text(Node(name, name, node.source, node.line)):
        names.check("application", name)
    _note_unknown_keys(node, _APPLICATION_KEYS, warnings)
    if not node["num_units"].is_null and not node["scale"].is_null:
        raise node["scale"].error('"scale" is another name for "num_units"; use only one of them')
    charm = _charm(name, node["charm"])
    application = Bundle.Application(
        name=name,
        charm=charm.name,
        revision=charm.revision if node["revision"].text("-1") == "-1" else node["revision"].count(),
        channel=node["channel"].text(),
        base=_base(node) or charm.base or default_base,
        units=node["num_units"].count(node["scale"].count()),
        machine_kind=_kind(node["machine-kind"]),
        placements=map(_placement, node["to"].elements()),
        options={key: _option(entry) for key, entry in node["options"].entries().items()},
        annotations={key: _included(entry) for key, entry in node["annotations"].entries().items()},
        constraints=_constraints(node),
        expose=node["expose"].boolean(),
        exposed_endpoints={key: _exposure(entry) for key, entry in node["exposed-endpoints"].entries().items()},
        trust=node["trust"].boolean(),
        offers={key: _offer(key, entry, warnings) for key, entry in node["offers"].entries().items()},
    )
    for key, entry in node["storage"].entries().items():
        with _text(entry) as text:
            application.storage[names.check("storage", key)].CopyFrom(directives.parse_storage(text, warnings))
    if not (is_in_store := search.is_store_name(node["charm"].text())):
        application.origin.local.SetInParent()
    for key, entry in node["resources"].entries().items():
        if _is_path(entry):
            application.resources[key] = _beside(entry, entry.text())
        elif entry.text("-1") in ("", "-1"):  # Juju's way to ask for the channel's revision.
            continue
        elif is_in_store:
            application.origin.store.resources[key] = entry.count()
        else:
            warnings.append(f"{entry.place}: resource {names.quote(key)} is ignored: the charm is local; give a path")
    return application


def _offer(name: str, node: Node, warnings: list[str]) -> Bundle.Offer:
    if not names.is_valid("application", name):
        raise node.error(f"invalid offer name {names.quote(name)}; name it as you would an application")
    _note_unknown_keys(node, ("endpoints", "acl"), warnings)
    offer = Bundle.Offer()
    for endpoint in node["endpoints"].elements():
        with _text(endpoint) as text:
            offer.endpoints.append(names.check("endpoint", text.strip()))
    if not offer.endpoints:
        raise node.error(f'offer {name} has no endpoints; add "endpoints: [NAME]"')
    for user, entry in node["acl"].entries().items():
        if (level := entry.text().strip().lower()) not in _OFFER_LEVELS:
            raise entry.error(f"invalid access {names.quote(entry.text())} to offer {name}; use read, consume or admin")
        if user == _EVERYONE:
            warnings.append(f"{entry.place}: {_EVERYONE} is ignored: there are no external users")
        else:
            offer.acl[user] = level
    return offer


def _check_offer_names(document: Node) -> None:
    seen: dict[str, Node] = {}
    for application in document["applications"].entries().values():
        for name, node in application["offers"].entries().items():
            if name in seen:
                raise node.error(f"offer {name} is already in {seen[name].place}; rename one")
            seen[name] = node


def _saas(name: str, node: Node, document: Node, warnings: list[str]) -> Bundle.Saas:
    if not names.is_valid("application", name):
        raise node.error(f"invalid SAAS name {names.quote(name)}; name it as you would an application")
    if name in document["applications"]:
        raise node.error(f'{name} is both an application and under "saas"; rename one')
    _note_unknown_keys(node, ("url",), warnings)
    with _text(node["url"]) as text:
        if not text:
            raise InvalidInput(f'SAAS application {name} has no URL; add "url: MODEL.OFFER"')
        try:
            url = offer_urls.parse(text.strip())
        except InvalidInput as error:
            raise InvalidInput(f"invalid offer URL for SAAS application {name}: {error}") from None
        if url.endpoint:
            raise InvalidInput(f"invalid offer URL for SAAS application {name}: name the endpoint in its relation")
    return Bundle.Saas(name=name, url=str(url))


def _is_path(resource: Node) -> bool:
    return bool(resource.text()) and not isinstance(resource.content, int)


def _exposure(node: Node) -> Exposure:
    """Nothing here is ignored with a warning, since that would let everybody in."""
    for key, entry in node.entries().items():
        if key == "expose-to-spaces" and entry.elements():
            raise entry.error('there are no network spaces; use "expose-to-cidrs"')
        if key not in ("expose-to-cidrs", "expose-to-spaces"):
            raise entry.error(f'unknown key {names.quote(key)}; an exposed endpoint takes "expose-to-cidrs"')
    given = node["expose-to-cidrs"].texts()
    try:
        return Exposure(cidrs=cidrs.parse(given))
    except InvalidInput as error:
        raise node["expose-to-cidrs"].error(error) from None


def _charm(application: str, node: Node) -> search.Reference:
    with _text(node) as text:
        if not text:
            raise InvalidInput(f'application {application} has no charm; add "charm: NAME" or "charm: ./PATH"')
        return search.Reference(_beside(node, text)) if text.startswith((".", "/")) else search.parse_reference(text)


def _beside(node: Node, path: str) -> str:
    """The absolute form of a path, which is relative to the file that names it."""
    return values.text(os.path.normpath(os.path.join(os.path.realpath(os.path.dirname(node.source)), path)))


def _option(node: Node) -> Value:
    node.text()  # Refuses a list or a map.
    return Value(text=_included(node)) if isinstance(node.content, str) else values.encode(node.data(lossless=True))


def _included(node: Node) -> str:
    with _text(node) as text:
        scheme, separator, path = text.partition("://")
        if not separator or scheme not in ("include-file", "include-base64"):
            return text
        data = yaml_files.read_bytes(Path(_beside(node, path)))
        if scheme == "include-base64":
            return base64.b64encode(data).decode()
        try:
            return yaml_files.decode(data, path)
        except InvalidInput:
            raise InvalidInput(f"{names.quote(path)} is not UTF-8 text; use include-base64://") from None


def _machine(label: str, node: Node, default_base: str, warnings: list[str]) -> Bundle.Machine:
    if not names.is_number(label):
        raise node.error(f"invalid machine {names.quote(label)}; label machines with numbers")
    _note_unknown_keys(node, _MACHINE_KEYS, warnings)
    return Bundle.Machine(
        label=label, kind=_kind(node["kind"]), base=_base(node) or default_base, constraints=_constraints(node)
    )


def _relations(document: Node) -> Iterator[Bundle.Relation]:
    seen: dict[frozenset[str], Node] = {}
    known = {*document["applications"].entries(), *document["saas"].entries()}
    for node in document["relations"].elements():
        if not node.is_list or len(node.elements()) != 2 or any(end.is_list or end.is_map for end in node.elements()):
            raise node.error("a relation must be a list of two endpoints; write it like [web:db, database]")
        ends = [_endpoint(end, known) for end in node.elements()]
        if ends[0].partition(":")[0] == ends[1].partition(":")[0]:
            raise node.error("an application cannot be related to itself; peer relations need no declaring")
        if all(end.partition(":")[0] in document["saas"] for end in ends):
            raise node.error("two SAAS applications cannot be related; one end must be an application of the bundle")
        if first := seen.get(frozenset(ends)):
            raise node.error(f"the relation of {ends[0]} and {ends[1]} is already in {first.place}; remove one")
        seen[frozenset(ends)] = node
        yield Bundle.Relation(endpoints=ends)


def _endpoint(node: Node, applications: set[str]) -> str:
    with _text(node) as text:
        application, colon, endpoint = text.strip().partition(":")
        if application not in applications:
            raise InvalidInput(
                f"the relation names {names.quote(application)}, which is not in the bundle"
                + names.suggestion(application, applications)
            )
        if colon:
            names.check("endpoint", endpoint)
        return text.strip()


def _placement(node: Node) -> str:
    """One entry of `to`, with every kind of container spelled lxd."""
    text = node.text().strip()
    container, colon, target = (f"{text}:new" if text in _CONTAINERS else text).rpartition(":")
    if (colon and container not in _CONTAINERS) or not any(
        names.is_valid(kind, target) for kind in ("machine", "application", "unit")
    ):
        raise node.error(
            f"invalid placement {names.quote(text)}; use a machine's number, new, APP or APP/N, perhaps after lxd:"
        )
    return f"lxd:{target}" if colon else target


def _machine_label(placement: str) -> str | None:
    target = placement.removeprefix("lxd:")
    return target if re.fullmatch(r"[0-9]+", target) else None


def _check_placements(bundle: Bundle, document: Node) -> None:
    units = {application.name: application.units for application in bundle.applications}
    declared = {machine.label for machine in bundle.machines}
    used = set()
    hosts: dict[str, list[str]] = {}
    for application in bundle.applications:
        to = document["applications"][application.name]["to"]
        if len(application.placements) > application.units:
            raise to.error(
                f'"to" has more entries ({len(application.placements)}) than {application.name} has units '
                f"({application.units}); raise num_units or shorten the list"
            )
        for placement, node in zip(application.placements, to.elements(), strict=True):
            target = placement.removeprefix("lxd:")
            if label := _machine_label(placement):
                if label not in declared:
                    raise node.error(f'machine {label} is not declared; add it under "machines"')
                used.add(label)
            elif target != "new":
                hosts.setdefault(application.name, []).append(_placement_host(target, units, node))
    for label in sorted(declared - used, key=names.natural):
        raise document["machines"][label].error(f'no unit is placed on machine {label}; name it in a "to" or remove it')
    try:
        graphlib.TopologicalSorter(hosts).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        raise document["applications"][circle[0]]["to"].error(
            f"the placements go in a circle ({' on '.join(circle)}); place one of them on a machine"
        ) from None


def _placement_host(target: str, units: dict[str, int], node: Node) -> str:
    host = names.application_of(target)
    if host not in units:
        raise node.error(
            f"the placement names {names.quote(host)}, which is not in the bundle{names.suggestion(host, units)}"
        )
    if units[host] <= (names.unit_number(target) if names.is_unit(target) else 0):
        raise node.error(f"the placement names {target}, but {host} has num_units {units[host]}; raise it")
    return host


def _rename_services(bundle: Node) -> Node:
    """The bundle with `services` under its present name."""
    entries = dict(bundle.entries())
    if "services" in entries:
        if "applications" in entries:
            raise entries["services"].error('"services" is the old name of "applications"; use only one of them')
        entries["applications"] = entries.pop("services")
    return dataclasses.replace(bundle, content=entries)


def _merge_overlay(bundle: Node, overlay: Node, warnings: list[str]) -> Node:
    if "services" in overlay:
        raise overlay["services"].error('an overlay cannot use "services"; write "applications"')
    applications = dict(bundle["applications"].entries())
    removed = set()
    for name, body in overlay["applications"].entries().items():
        if not body.is_null:
            applications[name] = _merge_application(applications.get(name, dataclasses.replace(body, content={})), body)
        elif applications.pop(name, None):
            removed.add(name)
        else:
            warnings.append(f"{body.place}: there is no application {names.quote(name)} to remove")
    saas = _merge_by_key(bundle["saas"], overlay["saas"])
    removed |= bundle["saas"].entries().keys() - saas.entries().keys()
    # An application that has moved to another model, or back, keeps its relations.
    removed -= {*applications, *saas.entries()}
    relations = [
        relation
        for relation in (*bundle["relations"].elements(), *overlay["relations"].elements())
        if not any(end.spelling.partition(":")[0] in removed for end in relation.elements())
    ]
    return dataclasses.replace(
        bundle,
        content={
            **_replace_keys(bundle, {key: node for key, node in overlay.entries().items() if not node.is_null}),
            "applications": dataclasses.replace(bundle["applications"], content=applications),
            "relations": dataclasses.replace(bundle["relations"], content=relations),
            "saas": saas,
        },
    )


def _merge_application(old: Node, new: Node) -> Node:
    entries = _replace_keys(old, new.entries())
    for key in _MERGED_BY_KEY:
        if not new[key].is_null:
            entries[key] = _merge_by_key(old[key], new[key])
    if not new["offers"].is_null:
        entries["offers"] = _merge_by_key(old["offers"], new["offers"], deeply=True)
    return dataclasses.replace(old, content=entries)


def _merge_by_key(old: Node, new: Node, deeply: bool = False) -> Node:
    """A null entry drops its key. With `deeply`, so it does in a map that both have under one key."""
    kept = {name: node for name, node in old.entries().items() if name not in new}
    given = {
        name: _merge_by_key(old[name], node, deeply) if deeply and node.is_map and old[name].is_map else node
        for name, node in new.entries().items()
        if not node.is_null
    }
    return dataclasses.replace(old if new.is_null else new, content=kept | given)


def _replace_keys(old: Node, new: dict[str, Node]) -> dict[str, Node]:
    outdated = {rival for pair in _RIVALS.items() if any(key in new for key in pair) for rival in pair}
    return {key: node for key, node in old.entries().items() if key not in outdated} | new


def dump_bundle(bundle: Bundle) -> str:
    """YAML that `read_bundle` reads back. Machines with no unit are left out, since a bundle cannot have them."""
    applications = sorted(bundle.applications, key=lambda application: application.name)
    used = {_machine_label(placement) for application in applications for placement in application.placements}
    machines = sorted((m for m in bundle.machines if m.label in used), key=lambda machine: names.natural(machine.label))
    bases = collections.Counter([*(a.base for a in applications), *(machine.base for machine in machines)])
    default_base = "" if "" in bases else max(bases, key=bases.__getitem__, default="")
    document = {
        "default-base": default_base,
        "saas": {each.name: {"url": each.url} for each in sorted(bundle.saas, key=lambda each: each.name)},
        "applications": {
            application.name: _dump_application(application, default_base) for application in applications
        },
        "machines": {
            machine.label: _without_empty({"kind": machine.kind, **_base_and_constraints(machine, default_base)})
            for machine in machines
        },
        "relations": sorted(list(relation.endpoints) for relation in bundle.relations),
    }
    text = yaml_files.dump(_without_empty(document) or {"applications": {}})
    # Juju takes offers only in an overlay.
    if offered := {each.name: {"offers": _dump_offers(each)} for each in applications if each.offers}:
        text += "--- # overlay.yaml\n" + yaml_files.dump({"applications": offered})
    return text


def _dump_offers(application: Bundle.Application) -> dict[str, Any]:
    return {
        name: _without_empty({"endpoints": list(offer.endpoints), "acl": dict(sorted(offer.acl.items()))})
        for name, offer in sorted(application.offers.items())
    }


def _dump_application(application: Bundle.Application, default_base: str) -> dict[str, Any]:
    is_local_name = application.origin.HasField("local") and not application.charm.startswith((".", "/"))
    charm = f"local:{application.charm}" if is_local_name else application.charm
    label = _without_empty({"charm": charm, "channel": application.channel})
    if application.HasField("revision"):
        label["revision"] = application.revision
    return label | _without_empty(
        {
            "resources": dict(sorted({**application.origin.store.resources, **application.resources}.items())),
            "num_units": application.units,
            "to": list(application.placements),
            "machine-kind": application.machine_kind,
            "expose": application.expose,
            "exposed-endpoints": {
                name: {"expose-to-cidrs": list(each.cidrs)}
                for name, each in sorted(application.exposed_endpoints.items())
            },
            "options": values.decode_map(application.options),
            "annotations": dict(sorted(application.annotations.items())),
            **_base_and_constraints(application, default_base),
            "storage": {name: directives.format_storage(wish) for name, wish in sorted(application.storage.items())},
            "trust": application.trust,
        }
    )


def _base_and_constraints(subject: Bundle.Application | Bundle.Machine, default_base: str) -> dict[str, str]:
    return {
        "base": "" if subject.base == default_base else subject.base,
        "constraints": directives.format_constraints(subject.constraints),
    }


def _without_empty(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if value}
