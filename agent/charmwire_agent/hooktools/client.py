"""A hook tool's process: `client.py SOCKET CALLER TOOL [ARGUMENT ...]`. server.py describes what it says to the agent.

client.c is the same program, and is used where it was built. This one runs under `python -SI` and imports only what
is built into the interpreter, because start-up is most of its cost. For a workload user it runs on the machine's own
python3, which may be as old as 3.9.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import itertools
import os
import sys
import time

MAX_FILE_BYTES = 64 * 2**20
SECONDS = (("ms", 0.001), ("s", 1), ("m", 60), ("h", 3600), ("d", 86400), ("", 1))


class ToolClient:
    def __init__(self, socket_path: str, words: list[str]) -> None:
        self.socket_path, self.words = socket_path, words
        self.request_id = os.urandom(16).hex()
        self.started = time.monotonic()
        self.timeout = parse_timeout(words[2:])
        self.output = 1
        self.bookmark = b""
        # Standard input can be read only once, so it is kept for the next try.
        self.inputs: dict[bytes, bytes] = {}
        try:
            self.here = os.open(".", os.O_PATH)
        except OSError:
            self.here = -1

    def run(self) -> int:
        directory, name = os.path.split(self.socket_path)
        while True:
            try:
                os.chdir(directory)  # The whole path may be too long for a socket's address.
            except OSError as error:
                return fail("reach the agent in", directory, error)
            self.socket = _socket.socket(_socket.AF_UNIX)
            try:
                self.socket.settimeout(max(self.time_left(), 1) if self.timeout else None)
                self.socket.connect(name)
                return self.converse()
            except PermissionError as error:
                return fail("reach the agent in", directory, error)
            except OSError:
                self.socket.close()
            if self.timeout and self.time_left() <= 0:
                os.write(2, b"ERROR timed out: the machine's agent does not answer, so nothing is confirmed\n")
                return 1
            time.sleep(0.05)

    def time_left(self) -> float:
        return self.timeout - (time.monotonic() - self.started)

    def converse(self) -> int:
        waited = f"{time.monotonic() - self.started:.3f}"
        fields = [self.request_id, waited, os.environ.get("JUJU_CONTEXT_ID", ""), *self.words]
        self.send(b"Q", b"".join(os.fsencode(field) + b"\0" for field in fields))
        self.send(b"B", self.bookmark)
        while True:
            header = self.receive(5)
            kind, payload = header[:1], self.receive(int.from_bytes(header[1:], "big"))
            if kind == b"A":
                self.socket.settimeout(None)
            elif kind == b"B":
                self.bookmark = payload
            elif kind == b"X":
                return payload[0]
            else:
                try:
                    self.obey(kind, payload)
                except OSError as error:
                    verb = "read" if kind == b"R" else "write"
                    return fail(verb, os.fsdecode(payload) if kind in b"RO" else "the output", error)
                if kind == b"R":
                    self.send(b"I", self.inputs[payload])

    def obey(self, kind: bytes, payload: bytes) -> None:
        if kind == b"R" and payload not in self.inputs:
            with open(
                0 if payload == b"-" else os.open(payload, os.O_RDONLY, dir_fd=self.here), "rb", closefd=False
            ) as file:
                self.inputs[payload] = file.read(MAX_FILE_BYTES + 1)
            self.started = time.monotonic()
        elif kind == b"O" and self.output == 1:
            self.output = os.open(payload, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666, dir_fd=self.here)
        elif kind in b"12":
            rest = memoryview(payload)
            while rest:
                rest = rest[os.write(self.output if kind == b"1" else 2, rest) :]

    def send(self, kind: bytes, payload: bytes) -> None:
        self.socket.sendall(kind + len(payload).to_bytes(4, "big") + payload, _socket.MSG_NOSIGNAL)

    def receive(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (more := self.socket.recv(min(size - len(data), 2**20))):
                raise ConnectionError
            data += more
        return bytes(data)


def parse_timeout(arguments: list[str]) -> float:
    """The seconds to wait for an agent that is down, and so cannot read --timeout for us; 0 for no end."""
    default, given = 60, ""
    for word, following in itertools.zip_longest(arguments, arguments[1:], fillvalue=""):
        if word == "--":
            break
        if word in ("--wait", "--follow"):
            default = 0
        elif word.partition("=")[0] == "--timeout":
            given = word.partition("=")[2] or following
    total, rest = 0.0, given
    while rest:
        tail = rest.lstrip("0123456789.")
        unit, factor = next(pair for pair in SECONDS if tail.startswith(pair[0]))
        try:
            total += float(rest[: len(rest) - len(tail)]) * factor
        except ValueError:
            return 1  # The agent would refuse it.
        rest = tail[len(unit) :]
    return total if given else default


def fail(verb: str, subject: str, error: OSError) -> int:
    os.write(2, os.fsencode(f"ERROR cannot {verb} {subject}: {error.strerror}\n"))
    return 1


def main() -> None:
    for number in (_signal.SIGINT, _signal.SIGPIPE):
        if number == _signal.SIGPIPE or _signal.getsignal(number) != _signal.SIG_IGN:
            _signal.signal(number, _signal.SIG_DFL)
    # The socket must not take the place of a closed standard stream.
    while os.open(os.devnull, os.O_RDWR) <= 2:
        pass
    os._exit(ToolClient(sys.argv[1], sys.argv[2:]).run())


if __name__ == "__main__":
    main()
