"""The REST API that LXD and Incus share, over a unix socket or TLS: calls, operations, files and commands."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import ssl
import time
import weakref
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from charmwire.errors import Refused
from charmwire_controller.providers.base import BackendDown
from charmwire_controller.providers.lxd.remotes import Remote
from charmwire_host.supervision import uninterrupted

if TYPE_CHECKING:
    import httpx

Json = dict[str, Any]
Report = Callable[[str], Awaitable[None]]

# Some calls that are not operations still copy or delete a volume before they answer.
_TIMEOUT = 120.0
_CONNECT_TIMEOUT = 5.0
_PING_INTERVAL = 3.0
_PING_TIMEOUT = 15.0
_SUCCESS = 200


class ApiError(Refused):
    """The server answered, and refused."""

    def __init__(self, text: str, status: int = 0) -> None:
        super().__init__(f"LXD says: {text}")
        self.status = status


class Client:
    def __init__(self, remote: Remote) -> None:
        import httpx  # Slow to import, and most controllers never need it.

        logging.getLogger("httpx").setLevel(logging.WARNING)  # It would log every call.
        self.remote = remote
        self._http = httpx.AsyncClient(
            base_url="http://lxd" if remote.socket else remote.address,
            transport=_transport(remote),
            timeout=httpx.Timeout(_TIMEOUT, connect=_CONNECT_TIMEOUT, pool=None),
            trust_env=False,
        )
        self._answered = -_PING_INTERVAL
        self._pinging = asyncio.Lock()
        self._editing = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def environment(self) -> Json:
        """What the server says about itself."""
        found: Json = await self.get("/1.0")
        if found["auth"] != "trusted":
            raise Refused(
                f"the LXD remote {self.remote.name} does not trust this user; add it again with a token from "
                "`lxc config trust add`"
            )
        return dict(found["environment"])

    async def ping(self) -> None:
        """Raise BackendDown if the server does not answer. However many ask, it is called once in a while."""
        async with self._pinging:
            if time.monotonic() - self._answered > _PING_INTERVAL:
                await self._send("GET", "/", timeout=_PING_TIMEOUT)

    async def get(self, path: str, **query: str) -> Any:
        return _reply(await self._send("GET", path, query))["metadata"]

    async def find(self, path: str) -> Any:
        """As `get`, but None for what does not exist."""
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    async def change(
        self, method: str, path: str, body: Json | None = None, *, target: str = "", report: Report | None = None
    ) -> Json:
        """Make a call, wait for the operation that it starts, if any, and return that operation's metadata."""
        # Once it has answered, `wait_for_operations` finds what it does. Until then nothing would.
        response = await uninterrupted(self._send(method, path, {"target": target}, json=body))
        return await self._finish(response, report)

    async def edit(self, path: str, change: Callable[[Json], bool]) -> None:
        """Read, change and write back, unless `change` returns false. It starts over if another writer came first."""
        # LXD compares the ETag when it accepts a change, and applies it later, so two of ours must not overlap.
        async with self._editing.setdefault(path, asyncio.Lock()):
            while True:
                response = await self._send("GET", path)
                if not change(record := _reply(response)["metadata"]):
                    return
                response = await self._send("PUT", path, json=record, headers={"If-Match": response.headers["ETag"]})
                if response.status_code != HTTPStatus.PRECONDITION_FAILED:
                    await self._finish(response, None)
                    return

    async def wait_for_operations(self, instance: str, report: Report | None = None) -> None:
        """Let whatever is making or changing the instance end. The daemon goes on with it when its caller dies."""
        listed = await self.get("/1.0/operations", recursion="1") or {}
        for operation in (*listed.get("pending", ()), *listed.get("running", ())):
            concerns = (urlsplit(each).path for each in (operation["resources"] or {}).get("instances", ()))
            is_change = operation["class"] == "task" and operation["description"] != "Executing command"
            if is_change and f"/1.0/instances/{instance}" in concerns:
                with contextlib.suppress(ApiError):  # Its outcome shows in the instance.
                    await self._wait(operation["id"], report)

    async def push(self, instance: str, path: str, content: bytes) -> None:
        """Write a file that only root may read."""
        owner = {"uid": "0", "gid": "0", "mode": "0600"}
        headers = {f"X-{flavour}-{key}": value for flavour in ("LXD", "Incus") for key, value in owner.items()}
        url = f"/1.0/instances/{instance}/files"
        _reply(await self._send("POST", url, {"path": path}, content=content, headers=headers))

    async def execute(self, instance: str, *command: str) -> tuple[int, str]:
        """Run a command as root. Returns its status, and the end of its standard error."""
        body = {"command": command, "record-output": True, "interactive": False, "wait-for-websocket": False}
        result = await self.change("POST", f"/1.0/instances/{instance}/exec", body)
        logs = {number: urlsplit(url).path for number, url in (result.get("output") or {}).items()}
        errors = (await self._send("GET", logs["2"])).text[-1000:] if result["return"] and "2" in logs else ""
        for path in logs.values():
            await self._send("DELETE", path)
        return result["return"], errors

    async def _finish(self, response: httpx.Response, report: Report | None) -> Json:
        reply = _reply(response)
        return await self._wait(reply["metadata"]["id"], report) if reply["type"] == "async" else {}

    async def _wait(self, operation: str, report: Report | None) -> Json:
        shown = ""
        while True:
            response = await self._send(
                "GET", f"/1.0/operations/{operation}/wait", {"timeout": "1" if report else "30"}
            )
            if response.is_error:  # Some versions take the end of the time-out for an error.
                response = await self._send("GET", f"/1.0/operations/{operation}")
            state = _reply(response)["metadata"]
            metadata = state["metadata"] or {}
            if state["status_code"] == _SUCCESS:
                return metadata
            if state["status_code"] > _SUCCESS:
                raise ApiError(state["err"] or state["status"])
            progress = ", ".join(str(text) for key, text in sorted(metadata.items()) if key.endswith("_progress"))
            if report and progress not in ("", shown):
                await report(shown := progress)

    async def _send(
        self, method: str, path: str, query: Mapping[str, str] | None = None, **options: Any
    ) -> httpx.Response:
        import httpx

        given = {"project": self.remote.project, **(query or {})}
        try:
            response = await self._http.request(method, path, params={k: v for k, v in given.items() if v}, **options)
        except httpx.TransportError as error:
            where, why = self.remote.socket or self.remote.address, str(error) or type(error).__name__
            raise BackendDown(f"cannot reach LXD at {where}, and will keep trying: {why}") from None
        self._answered = time.monotonic()
        return response


def _reply(response: httpx.Response) -> Json:
    try:
        reply: Json = response.json()
        is_error = reply["type"] == "error"
    except (ValueError, KeyError, TypeError):
        raise Refused(f"what answers at {response.url.host} is not LXD: it sent HTTP {response.status_code}") from None
    if is_error:
        raise ApiError(reply["error"], reply["error_code"])
    return reply


def _transport(remote: Remote) -> httpx.AsyncHTTPTransport:
    import httpx

    if remote.socket:
        return httpx.AsyncHTTPTransport(uds=remote.socket, verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    if not (remote.folder and remote.address.startswith("https://")):
        raise Refused(f"the address of the LXD remote {remote.name} is neither https:// nor unix:; add it again")
    try:
        context = ssl.create_default_context(cafile=remote.certificate)
        if remote.certificate:
            # That one certificate is all that is trusted, and it names none of the server's addresses.
            context.check_hostname = False
            context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        context.load_cert_chain(remote.folder / "client.crt", remote.folder / "client.key", password="")
    except OSError as error:
        raise Refused(
            f"cannot use the certificates in {remote.folder} for the LXD remote {remote.name}: {error.strerror}; "
            "add it again, with a key that has no password"
        ) from None
    return httpx.AsyncHTTPTransport(verify=context)
