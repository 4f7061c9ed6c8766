"""Who may talk to the dashboard's server, and what a browser may do with its page.

Browsers send a host's cookies to all of its ports, so any other server on loopback may learn ours. The cookie
therefore opens only the page's files. The socket, which carries all data and commands, needs the token as well, and
the page keeps that in storage that belongs to its own port.
"""

import hmac
import secrets
import time

from aiohttp import web
from aiohttp.typedefs import Handler

SOCKET_PATH = "/socket"
_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_LAUNCH_LIFETIME = 120.0
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    """Checks every request to the server on one port."""

    def __init__(self, port: int) -> None:
        self._origin = f"http://127.0.0.1:{port}"
        self._hosts = {f"{host}:{port}" for host in _HOSTS} | (set(_HOSTS) if port == 80 else set())
        self._token = secrets.token_urlsafe(24)
        self._cookie_name, self._cookie = f"charmwire-{port}", secrets.token_urlsafe(24)
        self._launch, self._launch_expires = "", 0.0

    @property
    def address(self) -> str:
        return f"{self._origin}/?token={self._token}"

    def launch_address(self) -> str:
        """An address that leads to the real one once. It is for a browser's command line, which any user can read."""
        self._launch, self._launch_expires = secrets.token_urlsafe(24), time.monotonic() + _LAUNCH_LIFETIME
        return f"{self._origin}/?launch={self._launch}"

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        is_socket = request.path == SOCKET_PATH
        if host not in self._hosts:
            raise web.HTTPForbidden(text="This dashboard answers only at the address that `ctl dashboard` printed.\n")
        if origin != f"http://{host}" and (is_socket or origin is not None):
            raise web.HTTPForbidden(text="This dashboard answers only its own page.\n")
        if time.monotonic() < self._launch_expires and _is_same(request.query.get("launch", ""), self._launch):
            self._launch_expires = 0.0
            raise web.HTTPSeeOther(self.address)
        has_token = _is_same(request.query.get("token", ""), self._token)
        has_cookie = _is_same(request.cookies.get(self._cookie_name, ""), self._cookie)
        if not (has_token or (has_cookie and not is_socket)):
            raise web.HTTPUnauthorized(text="Open the whole address that `ctl dashboard` printed, with its token.\n")
        response = await handler(request)
        if has_token and not is_socket:
            response.set_cookie(self._cookie_name, self._cookie, httponly=True, samesite="Strict")
        return response


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _is_same(given: str, secret: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, secret)
