"""The versions that charmwire reports."""

__version__ = "0.2.0"

# Charm libraries and test tools switch features on by this number.
JUJU_VERSION = "3.6.8"
