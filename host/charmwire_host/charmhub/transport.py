"""HTTP calls to a store: time limits, retries, proxies, and downloads that are checked against their hashes."""

import contextlib
import hashlib
import json
import ssl
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from time import sleep
from typing import TypeVar

import httpx

from charmwire import names
from charmwire.errors import NotFound, Refused, Unavailable
from charmwire.version import __version__
from charmwire_host.charmhub.releases import File
from charmwire_host.charmhub.replies import Reply

T = TypeVar("T")

MAX_REPLY_BYTES = 16 * 2**20
_TIMEOUT = httpx.Timeout(10, connect=4)
_ATTEMPTS = 3
_BUSY = (429, 502, 503, 504)
_PAUSE = 0.25
# A store that asks for a longer wait than this is reported, and not waited for.
_LONGEST_PAUSE = 10


class _TryAgain(Exception):
    def __init__(self, reason: str, pause: float = _PAUSE) -> None:
        super().__init__(reason)
        self.pause = pause


class Transport:
    """Raises Unavailable when the store gives no usable answer, and NotFound or Refused when it says no."""

    def __init__(self, address: str) -> None:
        self.address = address
        try:
            self._client = httpx.Client(
                headers={"User-Agent": f"charmwire/{__version__}"},
                timeout=_TIMEOUT,
                follow_redirects=True,
                verify=ssl.create_default_context(),  # The system's authorities, which include a site's own.
                mounts={"all://127.0.0.1": None, "all://localhost": None},  # No proxy can reach these for us.
            )
        except (ImportError, ValueError, httpx.InvalidURL):
            raise Refused("cannot use the proxy of $https_proxy, $http_proxy or $all_proxy; name an HTTP one") from None

    def close(self) -> None:
        self._client.close()

    def call(self, path: str, *, query: Mapping[str, str] | None = None, body: object = None) -> Reply:
        """GET, or POST if there is a body."""

        def attempt() -> Reply:
            method, headers = "GET" if body is None else "POST", {"Accept": "application/json"}
            with self._client.stream(method, self.address + path, params=query, json=body, headers=headers) as response:
                _check_busy(response)
                if self.address.startswith("https:") and response.url.scheme != "https":
                    raise Refused(f"the store {self.address} redirects to an address without TLS, which is not trusted")
                content = b"".join(_at_most(MAX_REPLY_BYTES, response))
            return self._read(response.status_code, content)

        return _retried(attempt, f"cannot reach the store {self.address}")

    def _read(self, status: int, content: bytes) -> Reply:
        reply = Reply()
        with contextlib.suppress(ValueError, RecursionError):
            reply = Reply(json.loads(content))
        if status < 500 and (errors := reply["error-list"].elements()):
            raise refusal(errors[0], is_missing=status == 404)
        if status != 200 or not isinstance(reply.value, dict):
            problem = "with something other than Charmhub's JSON" if status == 200 else f"HTTP {status}"
            raise Unavailable(f"the store {self.address} answered {problem}")
        return reply

    def download(self, file: File, destination: Path, what: str, progress: Callable[[int], None]) -> None:
        """Write the file, telling `progress` how many bytes have come. After an error, what is written is no good."""

        def attempt() -> None:
            digest = hashlib.sha256()
            with self._client.stream("GET", file.url) as response, destination.open("wb") as output:
                _check_busy(response)
                if response.status_code != 200:
                    raise Unavailable(f"cannot download {what}: the store answered HTTP {response.status_code}")
                for chunk in _at_most(file.size, response):
                    digest.update(chunk)
                    output.write(chunk)
                    progress(output.tell())
            if digest.hexdigest() != file.sha256:
                raise _TryAgain("what came does not have the SHA-256 that the store announced")

        _retried(attempt, f"cannot download {what}")


def refusal(error: Reply, *, is_missing: bool = False) -> NotFound | Refused:
    """The exception for one of the store's errors."""
    code = error["code"].text()
    kind = NotFound if is_missing or code.endswith("not-found") else Refused
    return kind(f"the store says {names.quote(error['message'].text() or code, 300)}")


def _retried(attempt: Callable[[], T], cannot: str) -> T:
    for remaining in reversed(range(_ATTEMPTS)):
        try:
            return attempt()
        except _TryAgain as error:
            reason, pause = str(error), error.pause
        except (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
            reason, pause = "the connection was cut", _PAUSE
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            reason = "it did not answer in time" if isinstance(error, httpx.TimeoutException) else str(error)
            break
        if not remaining or pause > _LONGEST_PAUSE:
            break
        sleep(pause)
    raise Unavailable(f"{cannot}: {names.printable(reason[:300])}")


def _check_busy(response: httpx.Response) -> None:
    if response.status_code in _BUSY:
        reason = f"it is busy (HTTP {response.status_code})"
        if names.is_number(seconds := response.headers.get("Retry-After", "")[:9]):
            raise _TryAgain(f"{reason}, and asks for a wait of {seconds}s", int(seconds))
        raise _TryAgain(reason, pause=1)


def _at_most(size: int, response: httpx.Response) -> Iterator[bytes]:
    for chunk in response.iter_bytes():
        if (size := size - len(chunk)) < 0:
            raise _TryAgain("it sent more bytes than it should")
        yield chunk
