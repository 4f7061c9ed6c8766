"""`charm-libs`, fetched for packing and by `charmcraft fetch-libs`."""

import zipfile

import pytest

from charmwire.errors import InvalidInput
from charmwire_cli.charms import libraries
from charmwire_cli.charms.packing import dependencies, packer, targets
from charmwire_cli.charms.packing.recipe import Recipe

FILE = "lib/charms/linux_libs/v0/apt.py"


@pytest.fixture
def charm(hub, make_charm):
    hub.add_library("linux-libs", "apt", 0, 10, "OLD = 1\n")
    hub.add_library("linux-libs", "apt", 0, 11, 'PYDEPS = ["cosl"]\n')
    return make_charm("web", files={"charmcraft.yaml": "charm-libs: [{lib: linux_libs.apt, version: '0'}]"})


def packed_library(charm):
    with zipfile.ZipFile(packer.prepare(charm.path, print).path) as archive:
        return archive.read(FILE).decode()


def test_packing_fetches_once_and_leaves_the_tree_alone(hub, charm):
    assert "LIBPATCH = 11" in packed_library(charm)
    hub.is_down = True
    assert "LIBPATCH = 11" in packed_library(charm)
    assert not (charm.path / "lib").exists()


def test_a_patch_can_be_named(charm):
    charm.write("charmcraft.yaml", "charm-libs: [{lib: linux-libs.apt, version: '0.10'}]")
    assert "LIBPATCH = 10" in packed_library(charm)


def test_a_fetched_library_brings_its_dependencies(charm):
    recipe = Recipe.read(charm.path)
    fetched = libraries.fetch_lacking(charm.path, recipe.document, print).fetched.values()
    python = targets.Target(base="ubuntu@24.04").python()
    assert "cosl" in repr(dependencies.choose(charm.path, recipe.python_parts[0], python, fetched, []))


def test_a_name_cannot_lead_out_of_lib(charm):
    charm.write("charmcraft.yaml", "charm-libs: [{lib: a.../../../x, version: '0'}]")
    with pytest.raises(InvalidInput, match="invalid library"):
        packed_library(charm)


def test_fetch_libs_writes_only_what_matches_its_hash(hub, charm, ctl):
    charm.write(FILE, "stale")
    right, hub.libraries[1]["hash"] = hub.libraries[1]["hash"], "0" * 64
    assert "does not have the hash" in ctl(f"fetch-libs -p {charm}", "charmcraft")[2]
    assert (charm.path / FILE).read_text() == "stale"
    hub.libraries[1]["hash"] = right
    assert ctl(f"fetch-libs -p {charm}", "charmcraft")[0] == 0
    assert (charm.path / FILE).read_text() == hub.libraries[1]["content"]
