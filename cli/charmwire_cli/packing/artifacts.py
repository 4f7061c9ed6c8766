"""The names that charmcraft gives its archives. Test suites and Makefiles spell them out."""

from collections.abc import Collection

from charmwire.charm.yaml_nodes import Node


def platforms(recipe: Node, architecture: str, bases: Collection[int] = ()) -> list[str]:
    """What follows `NAME_` in each archive that charmcraft would build on a host of this architecture.

    `bases` picks entries of that list by their index.
    """
    labels = [
        label
        for label, platform in recipe["platforms"].entries().items()
        if architecture in map(_architecture, platform["build-on"].texts() or [label])
    ]
    for index, entry in enumerate(recipe["bases"].elements()):
        if entry.is_map and (index in bases or not bases):
            builders = entry["build-on"].elements() or [entry]
            if any(architecture in _architectures(base, architecture) for base in builders):
                labels.append("_".join(_label(base, architecture) for base in entry["run-on"].elements() or builders))
    return list(dict.fromkeys(map(in_file_name, labels))) or [architecture] * (not bases)


def in_file_name(label: str) -> str:
    return label.replace(":", "-").replace("/", "-")


def _architecture(platform: str) -> str:
    return platform.rpartition(":")[2]


def _architectures(base: Node, default: str) -> list[str]:
    return base["architectures"].texts() or [default]


def _label(base: Node, architecture: str) -> str:
    return "-".join([base["name"].text(), base["channel"].text(), *_architectures(base, architecture)])
