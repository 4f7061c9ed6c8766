import shlex

import pytest
from tests.support.charmhub import Charmhub

from charmwire_cli import main
from charmwire_cli.compat.charmcraft import charmcraft
from charmwire_host.charmhub import transport


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in store, an empty cache and an empty current folder. `hub.pauses` are the waits, which take no time."""
    with Charmhub() as hub:
        monkeypatch.setenv("CHARMWIRE_CHARMHUB_URL", hub.url)
        monkeypatch.setenv("CHARMWIRE_CACHE", str(tmp_path / "cache"))
        (tmp_path / "here").mkdir()
        monkeypatch.chdir(tmp_path / "here")
        hub.pauses = []
        monkeypatch.setattr(transport, "sleep", hub.pauses.append)
        yield hub


@pytest.fixture
def publish(hub):
    def publish(channel, name="db", resources=None, **built_for):
        files = {"metadata.yaml": f"name: {name}\nprovides: {{db: sql}}", "number": str(len(hub.revisions[name]))}
        return hub.release(hub.upload(name, files, **built_for), channel, resources)

    return publish


@pytest.fixture
def ctl(capsys):
    def run(line, program="ctl"):
        code = main.run(shlex.split(line), program, charmcraft if program == "charmcraft" else main.ctl)
        return code, *capsys.readouterr()

    return run
