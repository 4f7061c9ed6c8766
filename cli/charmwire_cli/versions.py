"""This host and this program, in Juju's words."""

import os
import sys

from charmwire.version import JUJU_VERSION

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "ppc64el"}


def architecture() -> str:
    machine = os.uname().machine.lower()
    return _ARCHITECTURES.get(machine, machine)


def juju() -> str:
    """Such as "3.6.8-genericlinux-amd64"."""
    return f"{JUJU_VERSION}-{'osx' if sys.platform == 'darwin' else 'genericlinux'}-{architecture()}"
