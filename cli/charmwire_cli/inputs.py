"""Options, settings and parameters, from arguments and from the files that they name."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from charmwire import names, values
from charmwire.errors import InvalidInput
from charmwire.v1.common_pb2 import Value
from charmwire.v1.operator_pb2 import StorageWish
from charmwire_cli import options, terminal

if TYPE_CHECKING:
    from charmwire.charm.yaml_nodes import Node
from typing import TypeVar

from charmwire.settings import SETTINGS
from charmwire_cli import invocation

T = TypeVar("T")
# Juju's model settings that mean nothing here. Existing test suites set them, and should not fail for it.
_JUJU_ONLY_SETTINGS = """
    agent-metadata-url agent-stream apt-mirror authorized-keys backup-dir cloudinit-userdata
    container-image-metadata-defaults-disabled container-image-metadata-url container-image-stream
    container-inherit-properties container-networking-method default-series default-space development
    disable-network-management disable-telemetry egress-subnets enable-os-refresh-update enable-os-upgrade extra-info
    fan-config firewall-mode ignore-machine-addresses image-metadata-defaults-disabled image-metadata-url image-stream
    logforward-enabled logging-output lxd-snap-channel max-action-results-age max-action-results-size
    max-status-history-age max-status-history-size mode net-bond-reconfigure-delay num-container-provision-workers
    num-provision-workers operator-storage project provisioner-harvest-mode proxy-ssh resource-tags saas-ingress-allow
    secret-backend snap-store-assertions snap-store-proxy snap-store-proxy-url ssh-allow ssl-hostname-verification
    storage-default-block-source storage-default-filesystem-source test-mode transmit-vendor-metrics workload-storage
"""
# `model-config` lists these, so a file that it printed has them.
_READ_ONLY_SETTINGS = "agent-version name type uuid"
_IGNORED_SETTINGS = frozenset(f"{_JUJU_ONLY_SETTINGS} {_READ_ONLY_SETTINGS}".split()) - SETTINGS.keys()


def path(text: str) -> Path:
    """A path with its tilde expanded, which a shell does not do in `key=~/file`."""
    return Path(os.path.expanduser(text))


def base(base: str, series: str) -> str:
    """The base that --base or --series names, if either is given."""
    from charmwire.charm import directives

    if base and series:
        raise click.UsageError("give --base or --series, not both")
    return directives.parse_base(base) if base else directives.base_of_series(series) if series else ""


def pairs(arguments: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE arguments, where @FILE stands for the file's text."""
    return {key: _text_of(key, value) for key, value in map(options.pair, arguments)}


def encode_given(given: Mapping[str, object]) -> dict[str, Value]:
    """The values that are not null."""
    return values.encode_map({key: value for key, value in given.items() if value is not None})


def options_file(file: str, *applications: str) -> dict[str, Any]:
    """Options under one of the names, as `config` prints them, or at the top of the file."""
    root = _document(file)
    entries = root.entries()
    if "settings" in root and root["settings"].is_map and "application" in root:
        described = root["settings"].entries()
        # A default that is set would outlive the charm's own.
        return {
            key: None if node["source"].text() == "default" else node["value"].data(lossless=True)
            for key, node in described.items()
        }
    for name in applications:
        if name in root and (root[name].is_map or root[name].is_null):
            return {key: node.data(lossless=True) for key, node in root[name].entries().items()}
    if entries and all(node.is_map for node in entries.values()):
        raise root.error(f"there are no options for {names.quote(applications[0])}, only for {names.listing(entries)}")
    return {key: node.data(lossless=True) for key, node in entries.items()}


def settings_file(file: str) -> dict[str, Any]:
    """Model settings, bare or as `model-config` prints them."""

    def value(node: "Node") -> Any:
        field = next((name for name in ("value", "Value") if node.is_map and name in node), None)
        return (node[field] if field else node).data()

    return {key: value(node) for key, node in _document(file).entries().items()}


def charm_options(flags: Iterable[str], *applications: str) -> dict[str, Any]:
    """Repeated `--config KEY=VALUE|FILE`. As in Juju, a pair wins over any file."""
    files, given = _files_and_pairs(flags)
    return {key: value for file in files for key, value in options_file(file, *applications).items()} | given


def model_settings(flags: Iterable[str]) -> dict[str, Any]:
    files, given = _files_and_pairs(flags)
    return {key: value for file in files for key, value in settings_file(file).items()} | given


def action_parameters(arguments: Iterable[str], file: str | None, *, as_strings: bool) -> dict[str, Any]:
    """A file's parameters, overridden by `key.sub=value` arguments."""
    parameters = {key: node.data() for key, node in _document(file).entries().items()} if file else {}
    for key, text in map(options.pair, arguments):
        *parents, last = parts = key.split(".")
        if not all(parts):
            raise click.UsageError(f"invalid parameter name {names.quote(key)}: a dot must stand between two names")
        place = parameters
        for parent in parents:
            if not isinstance(place.get(parent), dict):
                place[parent] = {}
            place = place[parent]
        place[last] = text if as_strings or not text else _yaml_value(key, text)
    return parameters


def storage_wishes(flags: Iterable[str]) -> dict[str, StorageWish]:
    from charmwire.charm import directives

    warnings: list[str] = []
    wishes = directives.parse_storage_flags(flags, warnings)
    for warning in warnings:
        terminal.warn(warning)
    return wishes


def _files_and_pairs(flags: Iterable[str]) -> tuple[list[str], dict[str, Any]]:
    flags = list(flags)
    return [flag for flag in flags if "=" not in flag], pairs(flag for flag in flags if "=" in flag)


def _document(file: str) -> "Node":
    from charmwire.charm import yaml_files

    if file == "-":
        return yaml_files.parse(sys.stdin.buffer.read(yaml_files.MAX_BYTES + 1), "stdin")
    return yaml_files.read(path(file))


def _text_of(key: str, value: str) -> str:
    if not value.startswith("@"):
        return value
    from charmwire.charm import yaml_files

    try:
        return yaml_files.decode(yaml_files.read_bytes(path(value[1:])), value[1:])
    except InvalidInput as error:
        raise InvalidInput(f"cannot set {names.quote(key)} from a file, as its @ asks: {error}") from None


def _yaml_value(key: str, text: str) -> Any:
    from charmwire.charm import yaml_files

    try:
        value = yaml_files.load(text, key)
    except InvalidInput:
        raise InvalidInput(
            f"the value of {names.quote(key)} is not YAML; pass --string-args to send it as text"
        ) from None
    # YAML would take "#fff" for a comment.
    return text if value is None and text.strip().lower() not in ("null", "~") else value


def effective_settings(given: Mapping[str, T]) -> dict[str, T]:
    """The settings to send, after a warning about the others.

    The controller refuses keys that nobody knows. Juju only warns of those, and so does its shim.
    """
    if ignored := [key for key in given if key in _IGNORED_SETTINGS or (invocation.as_juju() and key not in SETTINGS)]:
        terminal.warn(f"setting {names.listing(ignored)} has no effect in charmwire")
    return {key: value for key, value in given.items() if key not in ignored}
