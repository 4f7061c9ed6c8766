"""Files that an operator gives a unit, and those that outlive it."""

import json
from pathlib import Path

import jubilant
import pytest


def test_storage_is_kept_reattached_and_destroyed(charmwire, juju, make_charm):
    def storage():
        charmwire.wait(fail_on_error=True)
        found = juju.status().storage.storage
        return {name: list(each.attachments.units) if each.attachments else [] for name, each in found.items()}

    attached = 'place=$(storage-get location); echo "$JUJU_UNIT_NAME" >>"$place/users"; echo "$place" >"$OUT/place"'
    declared = {"data": {"type": "filesystem"}, "logs": {"type": "filesystem", "multiple": {"range": "0-3"}}}
    charm = make_charm("db", {"data-storage-attached": attached}, storage=declared)
    juju.deploy(charm.path, storage={"logs": "1G,1"})
    assert storage() == {"data/0": ["db/0"], "logs/1": ["db/0"]}
    first = Path(charm.read("place"))
    shown = json.loads(juju.cli("show-storage", "data/0", "--format=json"))
    assert shown["data/0"]["attachments"]["units"]["db/0"]["location"] == str(first)

    juju.cli("detach-storage", "logs/1")
    assert storage() == {"data/0": ["db/0"], "logs/1": []}
    juju.remove_unit("db/0")
    assert storage() == {"data/0": [], "logs/1": []}

    juju.add_unit("db", attach_storage="data/0")
    juju.cli("attach-storage", "db/1", "logs/1")
    juju.cli("add-storage", "db/1", "logs")
    # logs/2 came with the unit, as the application's --storage asks.
    assert storage() == {name: ["db/1"] for name in ("data/0", "logs/1", "logs/2", "logs/3")}
    second = Path(charm.read("place"))
    assert (second / "users").read_text().split() == ["db/0", "db/1"]
    assert charm.history("db/1").count("logs-storage-attached") == 3
    with pytest.raises(jubilant.CLIError, match="logs"):
        juju.cli("add-storage", "db/1", "logs")

    juju.remove_unit("db/1", destroy_storage=True)
    assert storage() == {}
    assert not first.exists() and not second.exists()


def test_a_resource_reaches_the_unit_when_it_is_attached(charmwire, juju, make_charm, tmp_path):
    fetch = 'if path=$(resource-get blob); then echo "${path##*/} $(cat "$path")"; else echo none; fi >>"$OUT/seen"'
    charm = make_charm("web", {"config-changed": fetch}, resources={"blob": {"type": "file", "filename": "site.txt"}})
    juju.deploy(charm.path)
    for text in ("one", "two"):
        charmwire.wait(fail_on_error=True)
        (tmp_path / "upload.txt").write_text(text)
        juju.cli("attach-resource", "web", f"blob={tmp_path / 'upload.txt'}")
    charmwire.wait(fail_on_error=True)
    assert charm.read("seen").splitlines() == ["none", "site.txt one", "site.txt two"]
    assert charm.history("web/0")[-4:] == ["upgrade-charm", "config-changed"] * 2
