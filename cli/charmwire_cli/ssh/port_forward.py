"""`ctl port-forward`: listens on this computer's loopback, and gives each connection an exec stream to the machine."""

import contextlib
import os
import re
import selectors
import socket
import struct
import threading
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from charmwire import names
from charmwire.errors import CharmwireError, InvalidInput, Refused
from charmwire_cli import terminal
from charmwire_cli.ssh.shell import CHUNK, Target

HOST = "127.0.0.1"
# Each takes three threads here, and a stream at the controller. Later ones wait their turn.
MAX_CONNECTIONS = 64


class Forward(NamedTuple):
    # 0 for any free one.
    local: int
    remote: int

    @classmethod
    def parse(cls, text: str) -> "Forward":
        if match := re.fullmatch(r"(?:([0-9]{0,5}):)?([0-9]{1,5})(?:/tcp)?", text):
            found = cls(int(match[2] if match[1] is None else match[1] or 0), int(match[2]))
            if found.remote and max(found) <= 65535:
                return found
        raise InvalidInput(f"invalid port {names.quote(text)}: write a TCP port like 80, 8080:80 or :80, up to 65535")


def serve(target: Target, name: str, forwards: Sequence[Forward]) -> NoReturn:
    """Runs until it is interrupted. `name` is what the person called the target."""
    room = threading.Semaphore(MAX_CONNECTIONS)
    with contextlib.ExitStack() as undo:
        selector = undo.enter_context(selectors.DefaultSelector())
        listeners = [(undo.enter_context(_listen(each)), each.remote) for each in forwards]
        for listener, port in listeners:
            selector.register(listener, selectors.EVENT_READ, (listener, port))
            print(f"Forwarding {HOST}:{listener.getsockname()[1]} to port {port} of {name}", flush=True)
        while True:
            for ready, _ in selector.select():
                listener, port = ready.data
                room.acquire()
                client, _ = listener.accept()
                threading.Thread(target=_relay, args=[target, client, port, room], daemon=True).start()


def _listen(forward: Forward) -> socket.socket:
    try:
        return socket.create_server((HOST, forward.local), backlog=socket.SOMAXCONN)
    except OSError as error:
        raise Refused(
            f"cannot listen on {HOST}:{forward.local}: {os.strerror(error.errno or 0).lower()}; "
            f"write LOCAL:{forward.remote} for another port, or :{forward.remote} for any free one"
        ) from None


def _relay(target: Target, client: socket.socket, port: int, room: threading.Semaphore) -> None:
    is_whole = False
    try:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        is_whole = target.connect(port, iter(lambda: client.recv(CHUNK), b""), client.sendall)
    except CharmwireError as error:
        terminal.warn(str(error))
    except OSError:
        pass  # The client has gone.
    finally:
        with contextlib.suppress(OSError):
            if not is_whole:  # A reset, so that half an answer does not pass for all of it.
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.shutdown(socket.SHUT_RDWR if is_whole else socket.SHUT_RD)  # Which wakes the thread that reads.
        client.close()
        room.release()
