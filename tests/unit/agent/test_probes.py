"""Probes against real sockets and processes, and what is made of their results."""

import asyncio
import contextlib
import socket
import subprocess
import types

import pytest
from tests.support.servers import Server, free_port

from charmwire import conditions
from charmwire.state.snapshot import Snapshot
from charmwire.v1.agent_pb2 import LastHeartbeat
from charmwire.v1.ties_pb2 import Condition, Tie
from charmwire_agent.probes.network import HttpProbe, TcpProbe, Turns
from charmwire_agent.probes.processes import PidProbe
from charmwire_agent.uniter import verdicts
from charmwire_agent.uniter.heartbeats import HeartbeatProbe
from charmwire_host import workloads


def probe(text):
    kind = TcpProbe if text.startswith("tcp") else HttpProbe
    return kind(conditions.parse(Condition(check=text)), "127.0.0.1")


@pytest.fixture
def server():
    server = Server().start()
    yield server
    server.stop()


@pytest.mark.parametrize(("status", "holds"), [(200, True), (204, True), (302, True), (404, False), (503, False)])
async def test_http_holds_for_2xx_and_3xx_with_no_redirect_or_proxy(server, status, holds, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port('127.0.0.1')}")
    server.status = status
    problem = await probe(f"http://:{server.port}/health?x=1").check()
    assert problem == ("" if holds else f"HTTP status {status} on {server.port}")
    assert server.requests == ["/health?x=1"]


@pytest.mark.parametrize(
    ("answer", "holds"),
    [
        (b"HTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\nHTTP/1.1 200 OK\r\n\r\n", True),
        (b"HTTP/1.1 200 OK\r\n\r\n" + b"x" * 2**20, True),
        (b"HTTP/1.1 200 OK\r\n\r\nand it never ends", True),
        (b"SSH-2.0-OpenSSH\r\n", False),
        (b"HTTP/" + b"x" * 2**20, False),
    ],
    ids=["interim", "large", "endless", "not HTTP", "endless status"],
)
async def test_an_odd_answer_is_judged_without_waiting_for_its_end(answer, holds):
    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            writer.write(answer)
            await reader.read()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as listening:
        port = listening.sockets[0].getsockname()[1]
        assert await probe(f"http://:{port}/").check() == ("" if holds else f"no HTTP answer on {port}")


async def test_https_to_a_plain_server_says_so(server):
    assert await probe(f"https://:{server.port}/").check() == f"TLS failed on {server.port}"


async def test_a_host_s_name_is_resolved(server):
    assert await probe(f"tcp:localhost:{server.port}").check() == ""


async def test_the_cheap_test_notices_a_port_open_and_close():
    port = free_port("127.0.0.1")
    tcp = probe(f"tcp:{port}")
    assert (await tcp.check(), tcp.may_have_changed()) == (f"connection refused on {port}", False)
    with socket.create_server(("127.0.0.1", port)):
        assert (tcp.may_have_changed(), await tcp.check(), tcp.may_have_changed()) == (True, "", False)
    assert tcp.may_have_changed()


@pytest.fixture
def sleeper():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


async def test_a_process_s_exit_is_reported_without_polling_even_before_it_is_reaped(sleeper):
    exited = asyncio.Event()
    pid = PidProbe(sleeper.pid, "", 0, "boot", exited)
    assert (await pid.check(), pid.is_polled, pid.process) == ("", False, workloads.fingerprint(sleeper.pid, "boot"))
    sleeper.kill()
    await exited.wait()
    assert await pid.check() == f"process {sleeper.pid} has exited"


@pytest.mark.parametrize("case", ["another start", "younger than the tie"])
async def test_a_later_process_with_the_same_pid_does_not_count(sleeper, case):
    process = "boot 1" if case == "another start" else ""
    problem = await PidProbe(sleeper.pid, process, 3600, "boot", asyncio.Event()).check()
    assert problem == f"process {sleeper.pid} has exited"


async def test_a_process_that_outlives_its_machine_s_reboot_does_not_count(sleeper):
    pid = PidProbe(sleeper.pid, workloads.fingerprint(sleeper.pid, "earlier"), 0, "boot", asyncio.Event())
    assert await pid.check() == f"the machine has rebooted since process {sleeper.pid} was tied"


async def most_at_once(turns, checks, work):
    running, counts = set(), []

    async def check(number):
        async with turns.take():
            running.add(number)
            counts.append(len(running))
            await work()
            running.remove(number)

    await asyncio.gather(*map(check, range(checks)))
    return max(counts)


async def test_checks_that_end_take_turns():
    assert await most_at_once(Turns(2, stall=60), 20, lambda: asyncio.sleep(0)) == 2


async def test_checks_that_hang_keep_no_other_from_starting():
    turns = Turns(2, stall=0.05)
    assert await asyncio.wait_for(most_at_once(turns, 20, asyncio.Barrier(20).wait), 30) == 20


@pytest.mark.parametrize(("age", "problem"), [(0, ""), (None, "no heartbeat for 1s")])
async def test_a_controller_that_has_stalled_gets_time_to_take_the_heartbeats_that_it_held_up(age, problem):
    answers = [LastHeartbeat(listening_for=60), LastHeartbeat(listening_for=60, age=age)]

    async def ask(name, timeout, address):
        await asyncio.sleep(0.11 if len(answers) == 2 else 0)
        return answers.pop(0)

    link = types.SimpleNamespace(addresses=["one"], agent=types.SimpleNamespace(GetLastHeartbeat=ask))
    view = types.SimpleNamespace(listings=1, state=Snapshot(), now=lambda: 0)
    with contextlib.closing(HeartbeatProbe(link, view, Tie(condition=Condition(ttl=1)), asyncio.Event())) as beats:
        assert await beats.check() == problem


def reports(problems, state=Tie.HOLDING, reason="", **options):
    """What is reported after each of the probes, which are a second apart."""
    tie = Tie(condition=Condition(check="tcp:1", **options), state=state, reason=reason)
    judge = verdicts.Judge(tie)
    return [seen and seen.state for seen in (judge.take(tie, each, now) for now, each in enumerate(problems))]


def test_only_failures_in_a_row_withdraw():
    assert reports(["slow", "slow", "", "slow", "refused", "slow"]) == [None] * 5 + [Tie.FAILING]
    assert reports(["slow"], failures=1) == [Tie.FAILING]


def test_a_reason_is_replaced_only_by_one_that_lasts():
    assert not any(reports(["slow", "503"] * 10, Tie.FAILING, "refused"))
    assert reports(["503"] * 4, Tie.FAILING, "refused") == [None] * 3 + [Tie.FAILING]
