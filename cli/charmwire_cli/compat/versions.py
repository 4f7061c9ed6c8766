"""This program's version in Juju's words."""

import sys

from charmwire.version import JUJU_VERSION


def juju() -> str:
    """Such as "3.6.8-genericlinux-amd64"."""
    from charmwire_host import system

    return f"{JUJU_VERSION}-{'osx' if sys.platform == 'darwin' else 'genericlinux'}-{system.architecture()}"
