"""From a bundle's files to the Bundle message, with all that can be checked without its charms."""

import base64
import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from charmwire import names, values
from charmwire.charm import directives, yaml_files
from charmwire.charm.yaml_nodes import Node
from charmwire.errors import InvalidInput, TooLarge
from charmwire.v1.bundles_pb2 import Bundle
from charmwire.v1.common_pb2 import Value
from charmwire_cli.bundles import overlays as merging
from charmwire_cli.bundles import placements, references

_TOP_KEYS = ("applications", "machines", "relations", "default-base", "series", "saas", "bundle")
_APPLICATION_KEYS = (
    *("charm", "channel", "revision", "base", "series", "num_units", "scale", "to", "options", "constraints"),
    *("expose", "trust", "annotations", "storage", "resources"),
)
_MACHINE_KEYS = ("base", "series", "constraints", "annotations")
# For people and other tools. Nobody expects them to do anything.
_REMARKS = (
    *("description", "tags", "variables", "name", "local_overlay_enabled", "comment"),
    *("type", "docs", "issues", "source", "website"),
)
_WITHOUT_EFFECT = {
    "bindings": "there are no network spaces",
    "exposed-endpoints": 'there are no network spaces; "expose: true" exposes the whole application',
    "devices": "machine charms have no devices",
    "plan": "there are no metrics plans",
    "offers": "cross-model relations are not supported",
}


def read_bundle(path: Path, overlays: Iterable[Path] = ()) -> tuple[Bundle, list[str]]:
    """The bundle in a file (or in a folder's bundle.yaml) under its overlays, and the warnings for its user."""
    path = path / "bundle.yaml" if os.path.isdir(path) else path
    first, *later = _documents(path) or [Node(source=str(path))]
    warnings: list[str] = []
    if not first.is_map:
        raise first.error('this is not a bundle; it needs an "applications:" section')
    document = merging.modernize(first)
    for overlay in (*later, *(node for file in overlays for node in _documents(file))):
        document = merging.merge(document, overlay, warnings)
    _check_kind(document)
    _note_unknown_keys(document, _TOP_KEYS, warnings)

    base = _base(document, "default-base")
    bundle = Bundle(
        applications=[
            _application(name, node, base, warnings) for name, node in document["applications"].entries().items()
        ],
        machines=[_machine(label, node, base, warnings) for label, node in document["machines"].entries().items()],
        relations=_relations(document),
    )
    placements.check(bundle, document)
    return bundle, list(dict.fromkeys(warnings))


def _documents(path: Path) -> list[Node]:
    return yaml_files.parse_all(yaml_files.read_bytes(path), str(path))


def _check_kind(document: Node) -> None:
    if document["bundle"].text() == "kubernetes":
        raise document["bundle"].error("this is a Kubernetes bundle, and only machine charms run here")
    if document["saas"].entries():
        raise document["saas"].error('cross-model relations are not supported; remove "saas" and its relations')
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
        placements=map(placements.parse, node["to"].elements()),
        options={key: _option(entry) for key, entry in node["options"].entries().items()},
        annotations={key: _included(entry) for key, entry in node["annotations"].entries().items()},
        constraints=_constraints(node),
        expose=node["expose"].boolean(),
        trust=node["trust"].boolean(),
    )
    for key, entry in node["storage"].entries().items():
        with _text(entry) as text:
            application.storage[names.check("storage", key)].CopyFrom(directives.parse_storage(text, warnings))
    for key, entry in node["resources"].entries().items():
        if isinstance(entry.content, int) or not entry.text():
            warnings.append(f"{entry.place}: resource {names.quote(key)} is ignored: there is no store; give a path")
        else:
            application.resources[key] = _beside(entry, entry.text())
    return application


def _charm(application: str, node: Node) -> references.Reference:
    with _text(node) as text:
        if not text:
            raise InvalidInput(f'application {application} has no charm; add "charm: NAME" or "charm: ./PATH"')
        return references.Reference(_beside(node, text)) if text.startswith((".", "/")) else references.parse(text)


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
    if not names.is_valid("machine", label):
        raise node.error(f"invalid machine {names.quote(label)}; label machines with numbers")
    _note_unknown_keys(node, _MACHINE_KEYS, warnings)
    return Bundle.Machine(label=label, base=_base(node) or default_base, constraints=_constraints(node))


def _relations(document: Node) -> Iterator[Bundle.Relation]:
    seen: dict[frozenset[str], Node] = {}
    for node in document["relations"].elements():
        if not node.is_list or len(node.elements()) != 2 or any(end.is_list or end.is_map for end in node.elements()):
            raise node.error("a relation must be a list of two endpoints; write it like [web:db, database]")
        ends = [_endpoint(end, document["applications"]) for end in node.elements()]
        if ends[0].partition(":")[0] == ends[1].partition(":")[0]:
            raise node.error("an application cannot be related to itself; peer relations need no declaring")
        if first := seen.get(frozenset(ends)):
            raise node.error(f"the relation of {ends[0]} and {ends[1]} is already in {first.place}; remove one")
        seen[frozenset(ends)] = node
        yield Bundle.Relation(endpoints=ends)


def _endpoint(node: Node, applications: Node) -> str:
    with _text(node) as text:
        application, colon, endpoint = text.strip().partition(":")
        if application not in applications:
            raise InvalidInput(
                f"the relation names {names.quote(application)}, which is not in the bundle"
                + names.suggestion(application, applications.entries())
            )
        if colon:
            names.check("endpoint", endpoint)
        return text.strip()
