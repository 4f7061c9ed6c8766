"""What the controller, the agents and ctl share, and the public Python client."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from charmwire.client.client import Client

__all__ = ["Client"]


def __getattr__(name: str) -> object:
    # Importing gRPC takes a tenth of a second, which most importers of this package never need.
    if name == "Client":
        from charmwire.client.client import Client

        return Client
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
