"""Processes and files, for real."""

import asyncio
import hashlib
import io
import os
import subprocess
import sys
import zipfile

import pytest
from tests.support.processes import is_alive, kill

from charmwire.errors import InvalidInput, Refused, Unavailable
from charmwire.v1.agent_pb2 import Attempt, FinishStepRequest
from charmwire.v1.operator_pb2 import Chunk
from charmwire_agent.connection.logs import LINE_LIMIT
from charmwire_agent.exec import groups
from charmwire_agent.exec.execution import (
    CAPTURED_BYTES,
    LOGGED_LINES,
    TAIL_BYTES,
    TAIL_LINES,
    Excerpt,
    Execution,
    Program,
)
from charmwire_agent.exec.process import Spawner
from charmwire_agent.runner import environment
from charmwire_agent.runner.archives import ArchiveCache, CharmDirectory
from charmwire_agent.runner.outcome_file import OutcomeFile
from charmwire_agent.uniter.interface import StopRequest
from charmwire_host import system


async def run(tmp_path, script, mode=0o755, stop=None, **options):
    (tmp_path / "hook").write_bytes(script.encode())
    (tmp_path / "hook").chmod(mode)
    execution = Execution(**{"capture": True, **options})
    environment = {"PATH": os.defpath, "JUJU_CONTEXT_ID": "1"}
    spawner = Spawner(tmp_path / "running")
    await execution.run(spawner, Program.of_script(tmp_path, "hook"), environment, stop or StopRequest())
    spawner.close()
    assert not os.listdir(tmp_path / "running")
    return execution


PROBLEMS = {
    "success": ("#!/bin/sh\n", 0o755, ""),
    "exit": ("#!/bin/sh\nexit 3", 0o755, "exit status 3"),
    "signal": ("#!/bin/sh\nkill -9 $$", 0o755, "signal: killed"),
    "no exec bit": ("#!/bin/sh\n", 0o644, "hook is not executable"),
    "CRLF": ("#!/bin/sh\r\ntrue\r\n", 0o755, "hook has Windows (CRLF) line ends"),
    "CRLF behind env": ("#!/usr/bin/env sh\r\ntrue\r\n", 0o755, "exit status 127: hook has Windows (CRLF) line ends"),
    "BOM": ("\ufeff#!/bin/sh\n", 0o755, "hook starts with a byte order mark"),
    "no first line": ("true\n", 0o755, "hook does not say how to run it"),
    "interpreter": ("#!/no/such -x\n", 0o755, 'hook needs the interpreter "/no/such"'),
}


@pytest.mark.parametrize(("script", "mode", "problem"), PROBLEMS.values(), ids=PROBLEMS.keys())
async def test_a_script_that_fails_is_explained(tmp_path, script, mode, problem):
    found = (await run(tmp_path, script, mode)).problem
    assert found.startswith(problem) and bool(found) == bool(problem)


async def test_a_flood_is_bounded_and_its_end_is_kept(tmp_path):
    logged = []
    script = "#!/bin/sh\nhead -c 9000000 /dev/zero; echo end; seq 300000 >&2; printf why >&2"
    execution = await run(tmp_path, script, log=lambda level, line: logged.append((level, line)))
    errors = [line for level, line in logged if level == "WARNING"]
    dropped = 300_001 - LOGGED_LINES - TAIL_LINES
    assert errors[LOGGED_LINES - 1 :][:2] == ["10000", f"too much output: dropped {dropped} lines here"]
    assert errors[-3:] == execution.stderr.last_lines().split("\n")[-3:] == ["299999", "300000", "why"]
    [line] = [line for level, line in logged if level == "DEBUG"]
    assert len(line) < LINE_LIMIT and "[dropped " in line and line.endswith("end")
    assert len(execution.stdout.value()) < CAPTURED_BYTES + TAIL_BYTES + 100


@pytest.mark.parametrize("size", [0, 5, 6, 5 + TAIL_BYTES])
def test_an_excerpt_that_fits_is_exact(size):
    data, excerpt = os.urandom(size), Excerpt(5)
    for start in range(0, size, 3):
        excerpt.feed(data[start : start + 3])
    assert excerpt.value() == data


async def test_a_stop_ends_the_whole_group_even_if_it_ignores_term(tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "GRACE", 0.2)
    stop, lines = StopRequest(), []

    def log(level, line):
        lines.append(line)
        stop.request("cancelled")

    execution = await run(tmp_path, "#!/bin/sh\ntrap '' TERM; sleep 600 & echo $!; wait", stop=stop, log=log)
    assert (execution.problem, execution.status) == ("cancelled", None)
    assert not is_alive(lines[0])


def test_a_recorded_group_is_known_by_more_than_its_pid(tmp_path):
    environment = {"JUJU_CONTEXT_ID": "ours", "CHARMWIRE_TOOLS": f"{tmp_path}/tools"}
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=environment, start_new_session=True) as child:
        ours, other = groups.before_start(environment), groups.before_start({"JUJU_CONTEXT_ID": "other"})
        leader, reused = groups.identity(child.pid), f"{child.pid} boot 1\n".encode()
        assert groups.recorded(other + leader, tmp_path) == [child.pid]
        assert groups.recorded(ours, tmp_path) == [child.pid]
        assert groups.recorded(ours + reused, tmp_path) == [child.pid]
        assert groups.recorded(other + reused, tmp_path) == []
        assert groups.recorded(b"", tmp_path) == []


async def test_a_daemon_may_go_on_printing_after_its_hook(tmp_path):
    os.mkfifo(tmp_path / "go")
    execution = await run(tmp_path, "#!/bin/sh\n(read _ <go; seq 500000 && seq 500000 >&2 && echo ok >go) & echo $!")
    try:
        # These block the event loop, as if the agent were gone.
        (tmp_path / "go").write_text("\n")
        assert (tmp_path / "go").read_text() == "ok\n"
    finally:
        kill(int(execution.stdout.value()))


async def test_runs_share_their_files_but_not_with_a_daemon(tmp_path):
    spawner, variables = Spawner(tmp_path / "running"), {"PATH": os.defpath, "JUJU_CONTEXT_ID": "1"}

    async def output_of(command):
        execution = Execution(capture=True)
        await execution.run(spawner, Program.of_shell(command, tmp_path, os.defpath), variables, StopRequest())
        return execution.stdout.value().decode().split()

    running = tmp_path / "running"
    os.mkfifo(tmp_path / "go")
    [first] = await output_of("ls running/*.run")
    assert await output_of("ls running/*.run; (read _ <go; echo late; echo >go) &") == [first]
    [second] = await output_of("echo >go; read _ <go; ls running/*.run")
    assert second != first
    # A server may resolve the name of its log when it is configured, and open that for each line.
    [log] = await output_of("readlink /proc/$$/fd/1")
    assert await output_of(f"echo late >>{log}; echo own") == ["own"]
    for pipe in running.glob("*.out"):
        pipe.unlink()
    assert await output_of("echo again") == ["again"]
    [record] = running.glob("*.run")
    assert not any(record.read_bytes())
    spawner.close()


async def test_a_torn_outcome_is_no_outcome(tmp_path):
    file, finish = OutcomeFile(tmp_path / "outcome"), FinishStepRequest(attempt=Attempt(unit="db/0", attempt=3))
    await file.save(finish)
    assert file.load() == finish
    os.truncate(tmp_path / "outcome", 11)
    assert file.load() is None
    await file.save(finish, sync=True)
    file.clear()
    assert file.load() is None and not any((tmp_path / "outcome").read_bytes())


def test_our_virtualenv_is_not_on_the_path(tmp_path):
    (tmp_path / "alias").symlink_to(tmp_path / "venv")
    inherited = f"{tmp_path}/venv/bin:/opt/bin::.:{tmp_path}/alias/bin/:/bin"
    assert system.hook_path(inherited, [f"{tmp_path}/venv"]).split(":")[:3] == [
        "/opt/bin",
        "/bin",
        "/usr/local/sbin",
    ]


async def test_a_charm_gets_the_python_that_it_was_packed_for(tmp_path):
    (tmp_path / "python3").write_text("#!/bin/sh\necho 3.2\n")
    (tmp_path / "python3").chmod(0o755)
    paths, ours = environment.SearchPath(str(tmp_path), tmp_path / "links"), "{}.{}".format(*sys.version_info)
    assert await paths.for_python("3.2") == paths.default
    found = subprocess.check_output(["python3", "-V"], env={"PATH": await paths.for_python(ours)}, text=True)
    assert found.startswith(f"Python {ours}.")
    with pytest.raises(Refused, match=r"packed for Python 3\.99, but this machine has Python 3\.2"):
        await paths.for_python("3.99")


def charm_with(*names):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("metadata.yaml", "{name: db, summary: s, description: d}")
        for name in names:
            archive.writestr(name, "content")
    return hashlib.sha256(stream.getvalue()).hexdigest(), Chunk(data=stream.getvalue())


async def test_an_archive_is_downloaded_once_checked_and_collected(stage, tmp_path):
    cache, (digest, chunk) = ArchiveCache(tmp_path, stage.link, "m"), charm_with("hooks/start")
    fetching = asyncio.ensure_future(cache.fetch(digest))
    (await stage.expect("Archives.Download")).answer(Chunk(data=b"other"), None)
    with pytest.raises(InvalidInput, match="does not match its digest"):
        await fetching
    both = asyncio.gather(cache.fetch(digest), cache.fetch(digest))
    (await stage.expect("Archives.Download")).answer(chunk, Unavailable("down"))
    (await stage.expect("Archives.Download")).answer(chunk, None)
    assert await both == [tmp_path / digest] * 2
    assert cache.may_hold(digest, "hooks/start") and not cache.may_hold(digest, "dispatch", "hooks/stop")
    cache.collect(stage.view.state)
    assert not os.listdir(tmp_path)


async def test_an_upgrade_that_was_cut_short_leaves_nothing_of_the_older_charms(stage, tmp_path):
    cache = ArchiveCache(tmp_path / "cache", stage.link, "m")

    async def bring_to(name, boot="boot"):
        directory, (digest, chunk) = CharmDirectory(tmp_path, cache, boot), charm_with(name)
        if digest not in cache:
            fetching = stage.start(cache.fetch(digest))
            (await stage.expect("Archives.Download")).answer(chunk, None)
            await fetching
        await directory.load()
        await directory.bring_to(digest)

    await bring_to("one")
    (tmp_path / "charm/own").touch()
    with pytest.raises(InvalidInput, match="cannot unpack the charm"):
        await bring_to("../escape")
    await bring_to("three")
    assert sorted(os.listdir(tmp_path / "charm")) == [".juju-charm", "metadata.yaml", "own", "revision", "three"]
    os.truncate(tmp_path / "charm/three", 0)
    await bring_to("three", boot="after a power cut")
    assert (tmp_path / "charm/three").read_text() == "content"
