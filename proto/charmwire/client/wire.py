"""The gRPC conventions of a connection to the controllers, blocking or asyncio: metadata, options, errors, retries."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import grpc

from charmwire import errors
from charmwire.client import tls

if TYPE_CHECKING:
    from random import Random

# The same on every retry of a request, so that it applies once.
REQUEST_ID = "charmwire-request-id"
# The version of ctl or of the Python client. A controller refuses one that it cannot serve.
CLIENT_VERSION = "charmwire-version"
# In the trailing metadata of an error that the controller raised, as opposed to one from the transport.
CONTROLLER_ERROR = "charmwire-error"
# Beside it: the error's reason code, and its facts as a JSON object of strings.
ERROR_REASON = "charmwire-error-reason"
ERROR_FACTS = "charmwire-error-facts"
# A caller that sends this gets every controller's address in the reply's trailing metadata, with spaces between.
CONTROLLERS = "charmwire-controllers"

MAX_MESSAGE_BYTES = 128 << 20

COMMON_OPTIONS: tuple[tuple[str, int | str], ...] = (
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # An error's message travels as metadata.
    ("grpc.max_metadata_size", 4 << 20),
    # Pings notice a peer that is frozen or cut off.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
)
CHANNEL_OPTIONS = (
    *COMMON_OPTIONS,
    ("grpc.ssl_target_name_override", tls.SERVER_NAME),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # Despite its name, this is how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 5_000),
)
# With another controller to turn to, one that is frozen or cut off is given up within 3 s. One that is merely busy
# still answers pings, which gRPC does outside Python.
_IMPATIENT_OPTIONS = {
    "grpc.keepalive_time_ms": 1_000,
    "grpc.keepalive_timeout_ms": 2_000,
    "grpc.http2.ping_timeout_ms": 2_000,
    "grpc.min_reconnect_backoff_ms": 2_000,
}

_FIRST_RETRY_DELAY = 0.02
_LONGEST_RETRY_DELAY = 0.5

_BROKEN_CONNECTION = ("UNAVAILABLE", "CANCELLED", "UNKNOWN")


def channel_credentials(credentials: tls.Credentials) -> grpc.ChannelCredentials:
    return grpc.ssl_channel_credentials(credentials.ca, credentials.key, credentials.certificate)


def channel_options(*, has_others: bool) -> list[tuple[str, int | str]]:
    return list({**dict(CHANNEL_OPTIONS), **(_IMPATIENT_OPTIONS if has_others else {})}.items())


def is_from_controller(failure: Any) -> bool:
    return any(key == CONTROLLER_ERROR for key, _ in failure.trailing_metadata() or ())


def error_metadata(error: errors.CharmwireError) -> tuple[tuple[str, str], ...]:
    """The trailing metadata with which a controller sends an error."""
    import json  # Only a failed call needs it, and every command's start would pay.

    return (CONTROLLER_ERROR, "1"), (ERROR_REASON, error.reason), (ERROR_FACTS, json.dumps(error.facts))


def new_request_id() -> str:
    return os.urandom(16).hex()


def failover_order(addresses: Sequence[str], failed: str) -> list[str]:
    """The addresses in the order to try them after a failure: from the next one round to the one that failed."""
    start = addresses.index(failed) + 1 if failed in addresses else 0
    return [*addresses[start:], *addresses[:start]]


def retry_delay(failures: int, addresses: int, rng: "Random | None" = None) -> float:
    """Seconds to wait after so many failures in a row: none while an address is untried, then backoff with jitter."""
    if not (rounds := failures // addresses):
        return 0
    import random

    rng = rng or random.SystemRandom()
    return min(_FIRST_RETRY_DELAY * 2.0 ** min(rounds, 10), _LONGEST_RETRY_DELAY) * rng.uniform(0.5, 1)


def error_of(failure: Any, address: str) -> errors.CharmwireError:
    """Our error for a grpc.RpcError, from a blocking or an asyncio call to that address."""
    code, details = failure.code().name, failure.details() or ""
    if is_from_controller(failure):
        import json

        metadata = dict(iter(failure.trailing_metadata()))
        facts = json.loads(metadata.get(ERROR_FACTS, "{}"))
        return errors.from_status(code, details, metadata.get(ERROR_REASON, ""), facts)
    if code in _BROKEN_CONNECTION or (code == "INTERNAL" and "RST_STREAM" in details):
        return errors.Unavailable(f"cannot reach the controller at {address}: {_reason(details)}")
    if code == "DEADLINE_EXCEEDED":
        return errors.TimedOut(f"the controller at {address} did not answer in time")
    if code == "RESOURCE_EXHAUSTED":
        return errors.TooLarge(f"cannot send or receive a message of more than {MAX_MESSAGE_BYTES >> 20} MiB")
    if code == "UNIMPLEMENTED":
        return errors.Refused(
            f"the controller at {address} does not know this call, so it is older than this client; "
            "run `ctl upgrade` in its home"
        )
    return errors.from_status(code, details)


def _reason(details: str) -> str:
    """gRPC's account of a failed connection, in a few words."""
    lowered = details.lower()
    if "refused" in lowered:
        return "nothing listens there"
    if "timed out" in lowered or "timeout" in lowered:
        return "it does not answer"
    if "certificate" in lowered or "ssl" in lowered or "tls" in lowered:
        return "the TLS handshake failed, so it may be another controller"
    return "the connection was lost"
