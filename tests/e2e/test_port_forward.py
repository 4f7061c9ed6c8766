"""`ctl port-forward` to a local machine. test_containers.py has it for a container."""

import concurrent.futures
import contextlib
import random
import signal
import socket
import sys

import pytest
from tests.support.controller import Ctl
from tests.support.scenario import Scenario, stage
from tests.support.waiting import TIMEOUT, eventually

# It answers only at the end of its input, with that input.
SERVER = """
import socketserver, sys
class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read())
server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo)
print(server.server_address[1], flush=True)
server.serve_forever()
"""


@contextlib.contextmanager
def forwarding(ctl, port):
    with ctl.spawn("port-forward", "web/0", f":{port}") as process:
        try:
            host, _, local = process.stdout.readline().split()[1].partition(":")
            yield process, (host, int(local))
        finally:
            process.kill()


def echoed(address, data):
    with socket.create_connection(address, TIMEOUT) as client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return client.makefile("rb").read()


class TestPortForward(Scenario):
    @stage
    def serving(cls, model, make_charm):
        start = f'#!/bin/sh\n[ "$JUJU_HOOK_NAME" != start ] || {sys.executable} server.py >port 2>/dev/null &\n'
        model.ctl("deploy", make_charm("web", files={"dispatch": start, "server.py": SERVER}))
        model.wait()
        cls.port = int(eventually(lambda: model.ctl("exec", "--unit", "web/0", "cat port").stdout.strip()))
        return model

    def test_a_colleague_has_several_connections_at_once(self, serving, tmp_path):
        colleague = Ctl(tmp_path / "colleague", serving.name)
        colleague.ctl(*serving.ctl("add-user", "forwarder").stdout.split()[1:])
        serving.ctl("grant", "forwarder", "superuser")  # Where nothing can be confined, the machine is a host one.
        sent = [random.Random(seed).randbytes(2 << 20) for seed in range(4)]
        try:
            with (
                forwarding(colleague, self.port) as (_, address),
                socket.create_connection(address),  # An idle one holds nobody up.
                concurrent.futures.ThreadPoolExecutor() as pool,
            ):
                assert address[0] == "127.0.0.1"
                assert list(pool.map(echoed, [address] * 4, sent)) == sent
        finally:
            serving.ctl("remove-user", "forwarder", "--no-prompt")

    def test_a_service_of_the_host_is_not_the_machines(self, serving):
        with (
            socket.create_server(("127.0.0.1", 0)) as other,
            forwarding(serving, other.getsockname()[1]) as (process, address),
        ):
            with socket.create_connection(address, TIMEOUT) as client, pytest.raises(ConnectionResetError):
                client.recv(1)
            assert "nothing of the machine's listens there" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(TIMEOUT) == 0

    def test_a_local_port_that_is_taken_is_refused(self, serving):
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert "or :80 for any free one" in serving.fails("port-forward", "web/0", f"{other.getsockname()[1]}:80")

    @pytest.mark.parametrize("text", ["0", "65536:80", "example.com:80"])
    def test_only_ports_are_taken(self, serving, text):
        assert "invalid port" in serving.fails("port-forward", "web/0", text)
