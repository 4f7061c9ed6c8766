"""Both clients, through their launchers and a real socket, against a scripted controller."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import pytest
from tests.unit.agent.hooktools.world import UNIT, ScriptedUnit, relation_step

from charmwire.errors import Unavailable
from charmwire.v1.operator_pb2 import EnqueueReply
from charmwire.v1.records_pb2 import Task, TaskResult
from charmwire.v1.relation_data_pb2 import BagValues, SetBagReply
from charmwire.v1.steps_pb2 import Step
from charmwire_agent.hooktools import dispatch, launchers, server
from charmwire_host import public_tools

CHANGED = relation_step(Step.RELATION_CHANGED, "pg/0")
BUILDS = {"c": ["-O2"], "c-sanitized": ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]}
AWKWARD = 'it\'s a "long" $path é ' + "x" * 150


@pytest.fixture(scope="module", params=["python", *BUILDS])
def client(request, tmp_path_factory):
    """The sanitized one has a path that fits a "#!" line, so its launchers start no shell. The others' do."""
    directory = tmp_path_factory.mktemp("client") / ("" if request.param == "c-sanitized" else f"{AWKWARD}/{AWKWARD}")
    directory.mkdir(parents=True, exist_ok=True)
    if request.param == "python":
        (directory / "python").symlink_to(Path(sys.executable).resolve())
        return [str(directory / "python"), *launchers.PYTHON_CLIENT[1:]]
    source, binary = launchers.COMPILED_CLIENT.with_name("client.c"), directory / launchers.COMPILED_CLIENT.name
    try:
        subprocess.run(["cc", "-Wall", "-Wextra", *BUILDS[request.param], "-o", binary, source], check=True)
    except FileNotFoundError:
        warnings.warn("there is no C compiler, so the compiled client is not tested", stacklevel=1)
        pytest.skip("no C compiler")
    assert launchers.best_client(binary) == (str(binary),)
    return [str(binary)]


class Machine(ScriptedUnit):
    def __init__(self, path, client):
        super().__init__()
        self.path, self.client, self.tools = path, client, path / "tools"
        self.running = contextlib.AsyncExitStack()
        self.processes = []

    async def start(self):
        self.server = server.ToolServer(self.path / "agent.sock", self.link, self.state, print, "boot", self.client)
        await self.running.enter_async_context(self.server.serving())
        await self.server.install(UNIT, self.tools)

    async def stop(self):
        await self.running.aclose()

    def admit(self, step=CHANGED):
        hook = self.hook(step)
        return hook, self.server.register(hook, self.tools, os.defpath)

    async def spawn(self, *command, env=None):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            *command, env=env or {}, cwd=self.path.parent, start_new_session=True, **pipes
        )
        self.processes.append(process)
        return process

    def tool(self, name, *arguments):
        """One of $CHARMWIRE_TOOLS, with an empty environment."""
        return self.spawn(self.tools / launchers.OUT_OF_BAND / name, *arguments)

    def shell(self, script, env):
        return self.spawn("bash", "--norc", "-ec", script, env=env)

    async def called(self, method, times=1):
        await until(lambda: len(self.controller.requests(method)) >= times)
        return self.controller.requests(method)[-1]


@pytest.fixture
async def machine(tmp_path, client):
    machine = Machine(tmp_path / AWKWARD, client)
    machine.path.mkdir()
    await machine.start()
    yield machine
    for process in machine.processes:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
        await process.communicate()
    await machine.stop()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


async def finish(process, stdin=b""):
    async with asyncio.timeout(30):
        stdout, stderr = await process.communicate(stdin)
    return process.returncode, stdout.decode(), stderr.decode()


async def test_files_and_streams_are_the_callers_own(machine, tmp_path):
    hook, env = machine.admit()
    big = "é" * 2**20
    script = """
        relation-get host  # It must leave standard input alone.
        relation-set --file /dev/stdin
        relation-set --file <(echo "piped: $(relation-get host)") '' 2>&1 || echo "exit $?"
        relation-get --format=json | relation-set --file -
        echo 'relative: yes' >in.yaml && relation-set --file in.yaml "odd=$(printf 'a\\nb')" <&- >&- 2>&-
        relation-get --format=json -o out.json - web/0
        relation-get -o empty absent
        relation-set --file missing 2>&1 || echo "exit $?"
        relation-set --file . 2>&1 || echo "exit $?"
        config-get -o missing/out 2>&1 || echo "exit $?"
        config-get 2>&1 >/dev/full || echo "exit $?"
        relation-set --file /dev/zero 2>&1 || echo "exit $?"
        cd / && relation-get big web/0 | wc -c
    """
    code, stdout, stderr = await finish(await machine.shell(script, env), json.dumps({"big": big}).encode())
    assert (code, stderr) == (0, "")
    assert stdout.splitlines() == [
        "a",
        *('ERROR expected "key=value", got ""', "exit 2"),
        *("ERROR cannot read missing: No such file or directory", "exit 1"),
        *("ERROR cannot read .: Is a directory", "exit 1"),
        *("ERROR cannot write missing/out: No such file or directory", "exit 1"),
        *("ERROR cannot write the output: No space left on device", "exit 1"),
        *('ERROR cannot read "/dev/zero": it is over 64 MiB; pass a reference to large data', "exit 1"),
        str(2**21 + 1),
    ]
    written = {"big": big, "host": "a", "port": "010", "relative": "yes", "odd": "a\nb"}
    assert json.loads((tmp_path / "out.json").read_text()) == written | {"ready": "true"}
    assert (tmp_path / "empty").read_text() == ""
    assert [dict(write.values) for write in (await hook.close()).writes.bags] == [written]


async def test_a_leftover_process_goes_out_of_band_and_keeps_its_relation(machine):
    hook, env = machine.admit()
    reading = await machine.shell('"$CHARMWIRE_TOOLS/relation-set" -r logs a=1; relation-set --file -', env)
    assert (await machine.called("RelationData.Set")).relation == "logs"
    assert not (await hook.close()).writes.bags
    assert await finish(reading, b"b: 2") == (0, "", "")
    await machine.stop()
    await machine.start()
    code, stdout, stderr = await finish(await machine.shell("relation-set c=3; config-get port; status-get", env))
    assert (code, stdout) == (1, "8080\n") and "needs a hook" in stderr and "juju-exec" in stderr
    later = machine.controller.requests("RelationData.Set")[1:]
    assert [(each.actor.unit_id, each.relation, *each.values) for each in later] == [(10, "7", "b"), (10, "7", "c")]


async def test_a_write_outlasts_the_controller_and_the_agent_under_one_id(machine):
    machine.controller.replies["RelationData.Set"] = Unavailable("down")
    writing = await machine.tool("relation-set", "--timeout", "0", "--file", "-")
    finishing = asyncio.create_task(finish(writing, b"a: b"))
    await machine.called("RelationData.Set", 2)
    await machine.stop()
    machine.controller.replies["RelationData.Set"] = SetBagReply()
    await machine.start()
    assert await finishing == (0, "", "")
    assert len({(request_id, *request.values) for _, request_id, request in machine.controller.calls}) == 1


async def test_a_write_that_is_not_stored_fails(machine):
    machine.controller.replies["RelationData.Set"] = Unavailable("down")
    code, _, stderr = await finish(await machine.tool("relation-set", "a=b", "--timeout=100ms"))
    assert code == 1 and "the controller did not answer within 100ms" in stderr
    await machine.stop()
    code, _, stderr = await finish(await machine.tool("relation-set", "--timeout", "0m0.1s", "a=b"))
    assert code == 1 and "agent does not answer" in stderr
    with contextlib.chdir(machine.path), socket.socket(socket.AF_UNIX) as frozen_agent:
        os.unlink("agent.sock")
        frozen_agent.bind("agent.sock")
        frozen_agent.listen()
        code, _, stderr = await finish(await machine.tool("relation-set", "--timeout", "0.1", "a=b"))
    assert code == 1 and "agent does not answer" in stderr


async def test_following_repeats_nothing_across_restarts(machine):
    async def send(*replies):
        for reply in replies:
            await machine.controller.streamed.put(BagValues(values={"k": reply}) if isinstance(reply, str) else reply)

    following = await machine.tool("relation-get", "--follow", "k")
    await send("1", Unavailable("down"), "1", "2")
    assert await following.stdout.readexactly(4) == b"1\n2\n"
    await machine.stop()
    await machine.start()
    await send("2", "3")
    assert await following.stdout.readline() == b"3\n"


async def test_exec_passes_on_output_and_exit_code(machine):
    machine.controller.replies["Tasks.Enqueue"] = EnqueueReply(tasks=[Task(id=5)])
    result = TaskResult(return_code=3, stdout=b"out", stderr=b"err")
    for task in (Task(state=Task.RUNNING), Unavailable("down"), Task(state=Task.FAILED, result=result)):
        machine.controller.streamed.put_nowait(task)
    assert await finish(await machine.tool("juju-run", "-r", "db:7", "unit-web-0", "exit 3")) == (3, "out", "err")
    (enqueued,) = machine.controller.requests("Tasks.Enqueue")
    assert (enqueued.units, enqueued.command, enqueued.relation) == (["web/0"], "exit 3", "7")
    assert (await machine.called("Tasks.Watch")).cancel_on_disconnect
    machine.controller.streamed.put_nowait(Task(state=Task.COMPLETED))
    assert await finish(await machine.tool("juju-exec", "--no-context", "true")) == (0, "", "")
    enqueued = machine.controller.requests("Tasks.Enqueue")[-1]
    assert (list(enqueued.units), len(enqueued.machines)) == ([], 1)


WAIT = '"$CHARMWIRE_TOOLS/relation-get" --wait k'


async def start_hook(machine, script):
    hook, env = machine.admit()
    process = await machine.shell(script, env)
    hook.pid = process.pid
    return hook, process


@pytest.mark.parametrize("script", [WAIT, f"x=$(env -i timeout 60 {WAIT}); exit", '"$CHARMWIRE_TOOLS/juju-exec" true'])
async def test_a_hook_that_blocks_on_a_tool_is_refused_at_the_limit(machine, monkeypatch, script):
    monkeypatch.setattr(server, "WAIT_IN_HOOK_SECONDS", 0.2)
    machine.controller.replies["Tasks.Enqueue"] = EnqueueReply(tasks=[Task(id=1)])
    _, process = await start_hook(machine, script)
    code, _, stderr = await finish(process)
    assert code == 1 and "inside a running hook" in stderr


@pytest.mark.parametrize("detached", [True, False], ids=["in a session of its own", "after its hook has ended"])
async def test_a_workload_waits_past_the_limit(machine, monkeypatch, detached):
    monkeypatch.setattr(server, "WAIT_IN_HOOK_SECONDS", 0)
    hook, process = await start_hook(machine, f"read -r; {'setsid -w' if detached else ''} {WAIT} & wait $!")
    if not detached:
        await hook.close()
    process.stdin.write(b"\n")
    await machine.called("RelationData.Watch")
    machine.controller.streamed.put_nowait(BagValues(values={"k": "v"}))
    assert await finish(process) == (0, "v\n", "")


async def test_a_wait_on_a_hooks_last_line_outlives_the_hook(machine, monkeypatch):
    monkeypatch.setattr(dispatch, "LAST_LINE_SECONDS", 60)
    hook, env = machine.admit()
    registered = len(hook.on_close)
    waiting = await machine.shell("relation-get --wait k", env)
    await until(lambda: len(hook.on_close) > registered)
    await hook.close()
    machine.controller.streamed.put_nowait(BagValues(values={"k": "v"}))
    assert await finish(waiting) == (0, "v\n", "")
    assert (await machine.called("RelationData.Watch")).owner == "pg/0"


def test_a_client_that_does_not_run_is_passed_over(tmp_path):
    foreign = tmp_path / "foreign"
    foreign.write_bytes(b"\x7fELF for another system")
    foreign.chmod(0o755)
    assert launchers.best_client(foreign) == launchers.best_client(tmp_path / "absent") == launchers.PYTHON_CLIENT


@pytest.mark.parametrize(
    ("folder", "interpreter"),
    [("/opt", "/opt/tool-client"), ("/my tools", "/bin/sh"), ("/long" * 50, "/bin/sh")],
)
def test_a_launcher_starts_a_shell_only_if_it_must(tmp_path, folder, interpreter):
    launchers.write(tmp_path, [f"{folder}/tool-client", "/agent.sock", "caller"], ["a"])
    assert (tmp_path / "a").read_text().split()[0] == f"#!{interpreter}"


def test_launchers_are_rewritten_only_when_they_differ(tmp_path):
    launchers.write(tmp_path, ["echo", "old"], ["a", "b"])
    first = (tmp_path / "a").stat()
    launchers.write(tmp_path, ["echo", "old"], ["a", "b"])
    assert os.path.samestat(first, (tmp_path / "b").stat())
    launchers.write(tmp_path, ["echo", "new"], ["b", "c"])
    assert subprocess.check_output("./b 1; ./c; ls", shell=True, cwd=tmp_path) == b"new b 1\nnew c\nb\nc\n"


@pytest.mark.root
async def test_a_workload_user_runs_a_copy_of_the_client_and_stays_out_of_a_running_hook(machine, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as public:
        monkeypatch.setattr(public_tools, "ROOT", Path(public))
        Path(public).chmod(0o711)
        await machine.server.install(UNIT, machine.tools, public=True)
        await machine.server.allow_user(machine.tools, "nobody")
        hook, env = machine.admit()
        command = ["setpriv", "--reuid=nobody", f"{env['CHARMWIRE_TOOLS']}/relation-set", "-r", "logs", "a=1"]
        assert await finish(await machine.spawn(*command, env=env)) == (0, "", "")
    assert (await machine.called("RelationData.Set")).values == {"a": "1"}
    assert not (await hook.close()).writes.bags
