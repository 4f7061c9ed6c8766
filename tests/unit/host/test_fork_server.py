"""A fork server that is launched before its daemons are ready."""

import asyncio
import os

import pytest
from tests.support.processes import kill, started_from
from tests.support.waiting import eventually

from charmwire_host import fork_server, processes

MODULE = """
import pathlib, signal, sys
from charmwire_host import fork_server
if fork_server.is_server() and pathlib.Path(sys.argv[1], "broken").exists():
    sys.exit(1)
origin = "forked" if fork_server.is_server() else "alone"
folder = fork_server.fork_daemons() if fork_server.is_server() else sys.argv[1]
pathlib.Path(folder, origin).touch()
signal.pause()
"""


@pytest.fixture
def server(tmp_path):
    (tmp_path / "sleeper.py").write_text(MODULE)
    environment = os.environ | dict.fromkeys(("PYTHONPATH", "CHARMWIRE_HOME"), str(tmp_path))
    yield fork_server.ForkServer("sleeper", tmp_path, environment)
    kill(*started_from(tmp_path))


async def test_the_server_starts_while_new_daemons_are_prepared_and_ends_if_none_comes(server, tmp_path):
    with server.preparing(is_new=True), server.preparing(is_new=True):
        await asyncio.to_thread(eventually, lambda: started_from(tmp_path))
    await asyncio.to_thread(eventually, lambda: not started_from(tmp_path))


@pytest.mark.parametrize("is_new", [True, False])
@pytest.mark.parametrize("origin", ["forked", "alone"])
async def test_daemons_are_forked_or_else_start_alone(server, tmp_path, is_new, origin):
    if origin == "alone":
        (tmp_path / "broken").touch()

    async def start(folder):
        with server.preparing(is_new=is_new):
            await asyncio.to_thread(folder.mkdir)
            await asyncio.sleep(0)
        await server.start(fork_server.Daemon(folder, folder / "lock", folder / "out"))

    folders = [tmp_path / name for name in "abc"]
    await asyncio.gather(*map(start, folders))
    eventually(lambda: all((folder / origin).exists() for folder in folders))
    assert len({processes.holder(folder / "lock") for folder in folders} - {None}) == 3
