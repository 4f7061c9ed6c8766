"""From a charm's YAML files to the Charm message. Like Juju, it passes over keys that it has no use for."""

import contextlib
import re
from collections.abc import Iterator, Mapping

from charmwire import names, version
from charmwire.charm import actions, directives, hooks, options, yaml_files
from charmwire.charm.yaml_nodes import Node
from charmwire.errors import InvalidInput
from charmwire.v1.charm_pb2 import Charm, Endpoint, Option, ResourceSpec, StorageSpec

FILES = ("metadata.yaml", "config.yaml", "actions.yaml", "manifest.yaml", "charmcraft.yaml")
ROLES = {"provides": Endpoint.PROVIDER, "requires": Endpoint.REQUIRER, "peers": Endpoint.PEER}


def parse(files: Mapping[str, bytes], warnings: list[str] | None = None) -> Charm:
    """The charm that the files declare. charmcraft.yaml stands in for each of the others that is missing."""
    warnings = [] if warnings is None else warnings
    documents = {name: yaml_files.parse(files[name], name, warnings) for name in FILES if name in files}
    recipe = documents.get("charmcraft.yaml", Node())
    if recipe["type"].text() == "bundle":
        raise recipe["type"].error("this is a bundle, not a charm; deploy its bundle.yaml")
    if "metadata.yaml" not in documents and "name" not in recipe:
        raise InvalidInput("it has no metadata.yaml, nor a charmcraft.yaml with a name; name the top of a charm")
    metadata = documents.get("metadata.yaml", recipe)
    if "name" not in metadata:
        raise metadata.error('"name" is missing; add a line such as "name: my-charm"')
    if missing := [key for key in ("summary", "description") if key not in metadata]:
        warnings.append(f"the charm has no {' or '.join(missing)}, which Juju would require")
    _check_platform(metadata, warnings)

    name = _name("application", metadata["name"].text(), metadata["name"], "charm")
    endpoints = _endpoints(name, metadata)
    return Charm(
        name=name,
        summary=metadata["summary"].text().strip(),
        subordinate=metadata["subordinate"].boolean(),
        endpoints=endpoints,
        extra_bindings=_extra_bindings(metadata["extra-bindings"], endpoints),
        options=_options(documents.get("config.yaml", recipe["config"])),
        actions={
            _name("action", action, node): actions.declared(action, node)
            for action, node in documents.get("actions.yaml", recipe["actions"]).entries().items()
        },
        storage={_name("storage", key, node): _storage(node) for key, node in metadata["storage"].entries().items()},
        resources=dict(_resources(metadata["resources"], warnings)),
        bases=_bases(documents.get("manifest.yaml", Node()), recipe, metadata),
    )


def hook_names(charm: Charm) -> list[str]:
    """Every hook that the charm can be asked to run."""
    return hooks.every_name([endpoint.name for endpoint in charm.endpoints], sorted(charm.storage))


def _name(kind: str, name: str, node: Node, noun: str = "") -> str:
    try:
        return names.check(kind, name)
    except InvalidInput as error:
        raise node.error(str(error).replace(kind, noun or kind, 1)) from None


def _is_reserved(charm: str, name: str) -> bool:
    return (name == "juju" or name.startswith("juju-")) and not charm.startswith("juju-")


def _endpoints(charm: str, metadata: Node) -> list[Endpoint]:
    subordinate = metadata["subordinate"].boolean()
    endpoints: dict[str, Endpoint] = {}
    attaches = False
    for section, role in ROLES.items():
        for name, node in metadata[section].entries().items():
            endpoint = _endpoint(_name("endpoint", name, node), role, node)
            to_principal = subordinate and role == Endpoint.REQUIRER and endpoint.container_scope
            attaches |= to_principal
            if name in endpoints:
                raise node.error(f"the endpoint {names.quote(name)} is declared in two roles; rename one")
            if _is_reserved(charm, name) and not to_principal:
                raise node.error(f"the endpoint name {names.quote(name)} is reserved; rename it")
            if _is_reserved(charm, endpoint.interface) and role != Endpoint.REQUIRER:
                raise node.error(
                    f'the interface {names.quote(endpoint.interface)} is reserved; it can only be in "requires"'
                )
            endpoints[name] = endpoint
    if subordinate and not attaches:
        raise metadata["subordinate"].error(
            'a subordinate needs a "requires" endpoint with "scope: container"; add one'
        )
    return [endpoints[name] for name in sorted(endpoints)]


def _endpoint(name: str, role: Endpoint.Role.ValueType, node: Node) -> Endpoint:
    interface = (node["interface"] if node.is_map else node).text()
    if not interface:
        raise node.error(f'the endpoint {names.quote(name)} has no interface; add "interface: NAME"')
    if not node.is_map:
        return Endpoint(name=name, role=role, interface=interface)
    scope = node["scope"].text("global")
    if scope not in ("global", "container"):
        raise node["scope"].error(f"unknown scope {names.quote(scope)}; use global or container")
    return Endpoint(
        name=name,
        role=role,
        interface=interface,
        limit=node["limit"].count(),
        container_scope=scope == "container",
        optional=node["optional"].boolean(),
    )


def _extra_bindings(section: Node, endpoints: list[Endpoint]) -> list[str]:
    for endpoint in endpoints:
        if endpoint.name in section:
            raise section[endpoint.name].error(f"{names.quote(endpoint.name)} is already an endpoint; remove it here")
    return sorted(section.entries())


def _options(config: Node) -> dict[str, Option]:
    if config.entries() and "options" not in config:
        raise config.error('"options" is missing; put the options under an "options:" line')
    return {name: _option(name, node) for name, node in config["options"].entries().items()}


def _option(name: str, node: Node) -> Option:
    spelled = node["type"].text("string")
    if spelled not in options.TYPES:
        raise node["type"].error(
            f"option {names.quote(name)} has unknown type {names.quote(spelled)}"
            + names.suggestion(spelled, options.TYPES)
        )
    kind, default = options.TYPES[spelled], node["default"]
    given = default.data(lossless=kind != Option.INT)
    try:
        value = options.coerce(kind, None if given == "" and kind not in (Option.STRING, Option.SECRET) else given)
    except InvalidInput as error:
        raise default.error(f"the default of option {names.quote(name)} {error}") from None
    return Option(type=kind, default=value, description=node["description"].text())


def _storage(node: Node) -> StorageSpec:
    kind = node["type"].text()
    if kind not in ("filesystem", "block"):
        raise node["type"].error(f"storage {names.quote(node.key)} needs a type; use filesystem or block")
    if kind == "block" and node["location"].text():
        raise node["location"].error("block storage cannot have a location; remove it")
    spec = StorageSpec(
        block=kind == "block",
        location=node["location"].text(),
        minimum=1,
        maximum=1,
        read_only=node["read-only"].boolean(),
    )
    size = node["minimum-size"].text("0")
    try:
        spec.minimum_size_mib = directives.parse_size(size)
    except InvalidInput as error:
        raise node["minimum-size"].error(error) from None
    if not (counts := node["multiple"]["range"]).is_null:
        match = re.fullmatch(r"([0-9]{1,9})(?:(\+|-)|-([0-9]{1,9}))?", counts.text().replace(" ", ""))
        if not match or not (match[2] or int(match[3] or match[1]) >= max(int(match[1]), 1)):
            raise counts.error(f"invalid range {names.quote(counts.text())}; write it like 2, 0-5 or 1+")
        spec.minimum, spec.maximum = int(match[1]), int(match[3] or match[1])
        if spec.minimum > directives.MAX_STORAGE_COUNT:
            raise counts.error(f"a unit can have at most {directives.MAX_STORAGE_COUNT} instances; lower the range")
        if match[2]:
            spec.ClearField("maximum")
    return spec


def _resources(section: Node, warnings: list[str]) -> Iterator[tuple[str, ResourceSpec]]:
    for name, node in section.entries().items():
        kind, filename = node["type"].text("file"), node["filename"].text()
        if kind == "oci-image":
            warnings.append(f"{node.place}: resource {names.quote(name)} is ignored: only files are supported")
            continue
        if kind != "file":
            raise node["type"].error(f"resource {names.quote(name)} has unknown type {names.quote(kind)}; use file")
        if not _is_file_name(name):
            raise node.error(f"invalid resource name {names.quote(name)}: it must be usable as a file name")
        if not _is_file_name(filename):
            raise node["filename"].error(f'resource {names.quote(name)} needs a "filename" with no folder in it')
        yield name, ResourceSpec(filename=filename, description=node["description"].text())


def _is_file_name(text: str) -> bool:
    return text not in ("", ".", "..") and "/" not in text and text.isprintable() and len(text.encode()) <= 255


def _check_platform(metadata: Node, warnings: list[str]) -> None:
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


def _bases(manifest: Node, recipe: Node, metadata: Node) -> list[str]:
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
