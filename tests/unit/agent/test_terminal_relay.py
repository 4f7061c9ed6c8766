"""A real pseudo-terminal whose person and whose agent are on different controllers."""

import asyncio
import contextlib
import os
import types

import pytest
from tests.support.stores import MemoryStore

from charmwire.errors import NotFound, PermissionDenied, Refused
from charmwire.state.tables import SHARED
from charmwire.v1.records_pb2 import Application, ControllerRun, Identity, Machine, ModelName, Presence, Unit
from charmwire.v1.steps_pb2 import Step
from charmwire.v1.terminals_pb2 import TerminalInput, TerminalOutput
from charmwire_agent.connection.link import Link
from charmwire_agent.exec.debug import DebugSession
from charmwire_agent.exec.execution import Execution
from charmwire_agent.exec.process import Spawner
from charmwire_agent.uniter.interface import Job, StopRequest
from charmwire_controller.core import Core
from charmwire_controller.db.database import Database

UNIT = Unit(id=2, name="db/0", application_id=1, machine="0")
OPEN = TerminalInput(open={"model": "default", "unit": "db/0"})


@pytest.fixture
async def cores():
    """Controllers "near" and "far" on one store. The agent of machine 0 is connected to the near one."""
    store = MemoryStore()
    cores = {
        name: Core(Database(store, "/test"), ControllerRun(controller=name, run=name, address=name), bytes(32))
        for name in ("near", "far")
    }
    running = [asyncio.create_task(core.database.run()) for core in cores.values()]
    near = cores["near"]
    await near.initialize(Identity(id="operator", kind=Identity.OPERATOR, name="admin"))
    model = model_of(near)

    def populate(txn):
        txn.shared.put(Identity(id="reader", kind=Identity.READER, name="guest"))
        for machine in "01":
            txn.put(Machine(name=machine))
            txn.shared.put(Identity(id=f"machine{machine}", kind=Identity.MACHINE, name=machine, model=model))
        for record in (Application(id=1, name="db"), UNIT, Presence(machine="0", connected=True, controller="near")):
            txn.put(record)

    await near.database.transact(model, populate)
    await cores["far"].database.sync()
    yield cores
    for task in running:
        task.cancel()
    await asyncio.wait(running)


def model_of(core):
    return core.database.partition(SHARED).get(ModelName, "default").uuid


async def messages(queue):
    while True:
        yield await queue.get()


def stream(core, method, identity, first):
    queue = asyncio.Queue()
    queue.put_nowait(first)
    return queue, core.api.stream(f"Terminals.{method}", identity, "", messages(queue))


async def test_the_agent_dials_the_controller_that_has_the_person(cores, tmp_path):
    transport = types.SimpleNamespace(
        stream=lambda address, method, request_id, sent: cores[address].api.stream(method.name, "machine0", "", sent)
    )
    keys, outputs = stream(cores["far"], "Open", "operator", OPEN)

    async def run_hook(terminal):
        job = Job(UNIT, Step(hook="start"), 1, cores["near"].database.partition(model_of(cores["near"])), StopRequest())
        session, execution = DebugSession(terminal, job), Execution(capture=False)
        assert await session.connect(Link(transport, ["near"]), "")
        variables = {"PATH": os.defpath, "JUJU_CONTEXT_ID": "test", **session.variables()}
        async with session.relaying(execution):
            program = session.program(None, tmp_path, os.defpath)
            await execution.run(Spawner(tmp_path / "running"), program, variables, job.stop)
        return execution.status

    async with contextlib.aclosing(outputs):
        hook = asyncio.create_task(run_hook((await anext(outputs)).opened))
        assert (await anext(outputs)).started.hook == "start"
        keys.put_nowait(TerminalInput(data=b"seq 50000; exit 7\n"))
        printed = b""
        while not (output := await anext(outputs)).HasField("exited"):
            printed += output.data
        assert output.exited.status == await hook == 7
    assert printed.split()[:50000] == [b"%d" % number for number in range(1, 50001)]


async def test_only_operators_open_a_terminal_and_only_its_machine_serves_it(cores):
    core = cores["near"]
    for identity in ("reader", "machine0"):
        with pytest.raises(PermissionDenied):
            await anext(stream(core, "Open", identity, OPEN)[1])
    async with contextlib.aclosing(stream(core, "Open", "operator", OPEN)[1]) as outputs:
        started = TerminalOutput(started={"terminal": (await anext(outputs)).opened.id})
        for identity in ("operator", "machine1"):
            with pytest.raises(PermissionDenied):
                await anext(stream(core, "Serve", identity, started)[1])


@contextlib.asynccontextmanager
async def offered_shell(core):
    """Yields the client's first output as a task, its later outputs, and the agent's first message."""
    request = TerminalInput(open={"model": "default", "mode": "MACHINE", "machine": "0", "command": "true"})
    async with contextlib.aclosing(stream(core, "Open", "operator", request)[1]) as outputs:
        first = asyncio.create_task(anext(outputs))
        async with asyncio.timeout(30):
            while not (offers := core.database.partition(model_of(core)).get(Presence, "0").shells):
                await asyncio.sleep(0.005)
        yield first, outputs, TerminalOutput(started={"terminal": offers[0].id})


async def test_a_machines_shell_is_served_by_that_machine_alone_and_once(cores):
    core = cores["near"]
    async with offered_shell(core) as (first, _, started):
        with pytest.raises(NotFound):
            await anext(stream(core, "Serve", "machine1", started)[1])
        async with contextlib.aclosing(stream(core, "Serve", "machine0", started)[1]) as inputs:
            assert (await anext(inputs)).open.command == "true"
        await first
        with pytest.raises(NotFound):
            await anext(stream(core, "Serve", "machine0", started)[1])


async def test_a_machines_shell_fails_when_its_agent_goes(cores):
    core = cores["near"]
    async with offered_shell(core) as (first, outputs, started):
        async with contextlib.aclosing(stream(core, "Serve", "machine0", started)[1]) as inputs:
            await anext(inputs)
        assert (await first).HasField("started")
        with pytest.raises(Refused, match="its agent has gone"):
            await anext(outputs)
