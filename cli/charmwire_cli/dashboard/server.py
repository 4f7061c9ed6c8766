"""The dashboard's server: the page's files and its socket, on loopback, in a thread of its own."""

import asyncio
import concurrent.futures
import contextlib
import errno
import socket
import threading
import webbrowser
from collections.abc import Iterator
from pathlib import Path

from aiohttp import WSCloseCode, web

from charmwire.client.connection import Connection
from charmwire.client.home import ClientHome
from charmwire.errors import Refused
from charmwire_cli.dashboard import guard
from charmwire_cli.dashboard.api import Api
from charmwire_cli.dashboard.feeds import Row
from charmwire_cli.dashboard.page import Page
from charmwire_cli.dashboard.topics import Topics

_STATIC = Path(__file__).with_name("static")
# Our own table, since a host's may call a module "text/plain", which a browser will not run.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
# Long enough to reach another controller of three. After it, the page says that the controller is away.
_PATIENCE = 1.5
_HEARTBEAT = 30.0
_LARGEST_MESSAGE = 20 * 2**20
# A browser sends us the cookies of every server that it has met on loopback, and those of earlier dashboards.
_LARGEST_HEADER = 2**18


class Dashboard:
    """A running server. Its methods are for other threads."""

    def __init__(self, listener: socket.socket, connection: Connection, controller: str) -> None:
        self._listener, self._connection = listener, connection
        self._topics = Topics(Api(connection), controller)
        self._guard = guard.Guard(listener.getsockname()[1])
        self._files = {
            f"/{path.relative_to(_STATIC).as_posix()}": path for path in _STATIC.rglob("*") if path.suffix in _TYPES
        }
        self._sockets: set[web.WebSocketResponse] = set()
        self._started: concurrent.futures.Future[asyncio.AbstractEventLoop] = concurrent.futures.Future()
        self._stopping = asyncio.Event()
        self.address = self._guard.address
        # Set once a page has been opened, and whenever one asks for a story's next caption.
        self.opened, self.hurried = threading.Event(), threading.Event()

    def open_browser(self) -> None:
        """It does not wait, since some browsers return only when they are closed."""
        address = self._guard.launch_address()
        threading.Thread(target=webbrowser.open, args=[address], name="browser", daemon=True).start()

    def narrate(self, caption: Row) -> None:
        self._started.result().call_soon_threadsafe(self._topics.story.put, "about", "caption", caption)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=lambda: asyncio.run(self._serve()), name="dashboard")
        thread.start()
        loop = self._started.result()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(self._stopping.set)
            thread.join()

    async def _serve(self) -> None:
        app = web.Application(middlewares=[self._guard.check])
        app.on_response_prepare.append(guard.add_headers)
        app.add_routes([web.get(guard.SOCKET_PATH, self._socket), web.get("/{path:.*}", self._file)])
        # No access log, which would hold the token.
        runner = web.AppRunner(
            app, access_log=None, handle_signals=False, shutdown_timeout=1, max_field_size=_LARGEST_HEADER
        )
        try:
            await runner.setup()
            await web.SockSite(runner, self._listener).start()
        except Exception as error:
            self._started.set_exception(error)
            return
        self._started.set_result(asyncio.get_running_loop())
        await self._stopping.wait()
        await asyncio.gather(*(each.close(code=WSCloseCode.GOING_AWAY) for each in self._sockets))
        await runner.cleanup()
        await self._topics.shared.close()
        self._connection.close()  # Which ends any call that a thread is still waiting for.

    async def _file(self, request: web.Request) -> web.Response:
        if (path := self._files.get("/index.html" if request.path == "/" else request.path)) is None:
            raise web.HTTPNotFound(text="There is no such page.\n")
        return web.Response(body=path.read_bytes(), content_type=_TYPES[path.suffix], charset="utf-8")

    async def _socket(self, request: web.Request) -> web.WebSocketResponse:
        response = web.WebSocketResponse(timeout=1, heartbeat=_HEARTBEAT, compress=False, max_msg_size=_LARGEST_MESSAGE)
        await response.prepare(request)
        self._sockets.add(response)
        self.opened.set()
        try:
            await Page(self._topics, response, self.hurried.set).serve()
        finally:
            self._sockets.discard(response)
        return response


@contextlib.contextmanager
def serving(home: ClientHome, port: int = 0) -> Iterator[Dashboard]:
    """Serve the dashboard of a home's controller, with the home's certificate. Port 0 is any that is free."""
    with Connection.open(home, patience=_PATIENCE, wait=True) as connection, _listen(port) as listener:
        dashboard = Dashboard(listener, connection, home.controller_name())
        with dashboard.running():
            yield dashboard


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = {errno.EADDRINUSE: "it is in use", errno.EACCES: "only root may"}.get(error.errno or 0, error.strerror)
        raise Refused(
            f"cannot listen on port {port}: {reason}; choose another with --port, or leave that out"
        ) from None
