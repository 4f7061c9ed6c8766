"""What suites and Makefiles expect of `charmcraft`."""

import pytest

from charmwire.charm import archive
from charmwire_cli import main
from charmwire_cli.compat.charmcraft import charmcraft
from charmwire_host import system

BASE = "{name: ubuntu, channel: '22.04'}"
NAMES = {
    "no platforms": ("type: charm", "", ["amd64"]),
    "one base": ("{base: ubuntu@24.04, platforms: {amd64: , arm64: }}", "", ["amd64"]),
    "several bases": (
        "platforms: {'ubuntu@22.04:amd64': , 'ubuntu@24.04:amd64': , 'ubuntu@24.04:arm64': }",
        "",
        ["ubuntu@22.04-amd64", "ubuntu@24.04-amd64"],
    ),
    "one of several": (
        "platforms: {'ubuntu@22.04:amd64': , 'ubuntu@24.04:amd64': }",
        "--platform=ubuntu@24.04:amd64",
        ["ubuntu@24.04-amd64"],
    ),
    "a label": ("{base: ubuntu@24.04, platforms: {all: {build-on: [amd64], build-for: [all]}}}", "", ["all"]),
    "a label is not a path": ("platforms: {../up: {build-on: amd64}}", "", ["..-up"]),
    "short bases": (f"bases: [{BASE}]", "", ["ubuntu-22.04-amd64"]),
    "bases by index": (f"bases: [{BASE.replace('22', '20')}, {BASE}]", "--bases-index=1", ["ubuntu-22.04-amd64"]),
    "long bases": (
        f"bases: [{{build-on: [{BASE}], run-on: [{BASE}, {{name: ubuntu, channel: 20.10, architectures: [a, b]}}]}}]",
        "",
        ["ubuntu-22.04-amd64_ubuntu-20.10-a-b"],
    ),
}


@pytest.fixture
def charm(make_charm, monkeypatch):
    charm = make_charm("web")
    monkeypatch.chdir(charm)
    monkeypatch.setattr(system, "architecture", lambda: "amd64")
    return charm


@pytest.mark.parametrize(("recipe", "flags", "labels"), NAMES.values(), ids=NAMES.keys())
def test_archives_have_charmcrafts_names(charm, recipe, flags, labels):
    charm.write("charmcraft.yaml", recipe)
    assert main.run(["pack", *flags.split()], "charmcraft", charmcraft) == 0
    assert sorted(path.name for path in charm.path.glob("*.charm")) == [f"web_{label}.charm" for label in labels]


@pytest.mark.parametrize(
    "recipe",
    [f"bases: [{BASE.replace('22', '20')}, {BASE}]", "platforms: {'ubuntu@20.04:amd64': , 'ubuntu@22.04:amd64': }"],
)
def test_an_archive_declares_only_the_base_that_it_was_asked_for(charm, recipe):
    charm.write("charmcraft.yaml", recipe)
    assert main.run(["pack", "--bases-index=1"], "charmcraft", charmcraft) == 0
    assert [list(archive.declared_in(path).bases) for path in charm.path.glob("*.charm")] == [["ubuntu@22.04"]]


def test_an_unknown_platform_is_refused(charm, capsys):
    assert main.run(["pack", "--platform", "s390x"], "charmcraft", charmcraft) != 0
    assert "this host builds amd64" in capsys.readouterr().err
    assert main.run(["pack", "--bases-index", "3"], "charmcraft", charmcraft) != 0
    assert not list(charm.path.glob("*.charm"))


def test_fetch_libs_succeeds_once_there_is_nothing_to_fetch(charm, capsys):
    charm.write("charmcraft.yaml", "charm-libs: [{lib: some-charm.thing, version: '1.2'}]")
    assert main.run(["fetch-libs"], "charmcraft", charmcraft) == 1
    assert "lib/charms/some_charm/v1/thing.py" in capsys.readouterr().err
    charm.write("lib/charms/some_charm/v1/thing.py", "")
    assert main.run(["fetch-libs"], "charmcraft", charmcraft) == 0
