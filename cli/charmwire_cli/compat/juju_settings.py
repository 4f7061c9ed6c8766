"""Juju's model settings that mean nothing here. Existing test suites set them, and should not fail for it."""

from collections.abc import Mapping
from typing import TypeVar

from charmwire import names
from charmwire.settings import SETTINGS
from charmwire_cli import invocation, terminal

T = TypeVar("T")

_INEFFECTIVE = """
    agent-metadata-url agent-stream apt-mirror authorized-keys backup-dir charmhub-url cloudinit-userdata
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
_FACTS = "agent-version name type uuid"
IGNORED = frozenset(f"{_INEFFECTIVE} {_FACTS}".split()) - SETTINGS.keys()


def effective(given: Mapping[str, T]) -> dict[str, T]:
    """The settings to send, after a warning about the others.

    The controller refuses keys that nobody knows. Juju only warns of those, and so does its shim.
    """
    if ignored := [key for key in given if key in IGNORED or (invocation.as_juju() and key not in SETTINGS)]:
        terminal.warn(f"setting {names.listing(ignored)} has no effect in charmwire")
    return {key: value for key, value in given.items() if key not in ignored}
