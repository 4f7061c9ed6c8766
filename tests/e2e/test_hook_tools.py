"""The hook tools, judged by the libraries that charms call them through."""

import sys

PROBE = """
import os, pathlib, subprocess
from charmhelpers.core import hookenv
from ops import hookcmds as ops


def storage():
    (instance,) = ops.storage_list("data")
    assert hookenv.storage_list() == [instance] == [os.environ["JUJU_STORAGE_ID"]]
    assert str(ops.storage_get().location) == hookenv.storage_get("location", instance)
    assert ops.storage_get(instance).location.is_dir()
    assert ops.relation_ids("db") == []


def joined():
    (relation,) = hookenv.relation_ids("db")
    number = int(relation.partition(":")[2])
    assert ops.relation_list(number) == hookenv.related_units() == ["server/0"]
    assert ops.relation_list(number, app=True) == "server"
    assert ops.relation_model_get(number).uuid == os.environ["JUJU_MODEL_UUID"]
    tricky = {"octal": "010", "bool": "yes", "emoji": "\\U0001f600", "lines": "a\\n b\\n", "null": "null"}
    hookenv.relation_set(None, tricky | {"gone": "soon"})
    ops.relation_set(tricky, number, app=True)
    hookenv.relation_set(gone=None)
    own = hookenv.relation_get(unit="probe/0")
    assert own.items() >= tricky.items() and "gone" not in own
    assert ops.relation_get(number, unit="probe", app=True) == tricky
    assert hookenv.relation_get(rid="db:999", unit="server/0") is None

    address = hookenv.unit_private_ip()
    network = ops.network_get("db", relation_id=number)
    assert network.bind_addresses[0].addresses[0].value == network.ingress_addresses[0] == address
    assert hookenv.network_get_primary_address("db") == own["ingress-address"] == address
    assert network.egress_subnets == [own["egress-subnets"]]
    goal = ops.goal_state()
    assert list(goal.units) == ["probe/0"] and set(goal.relations["db"]) == {"server", "server/0"}

    assert ops.config_get() == {"port": 80} and dict(hookenv.config()) == {"port": 80, "title": None}
    assert ops.is_leader() is hookenv.is_leader() is True
    hookenv.leader_set(a="1", b=None)
    assert hookenv.leader_get() == {"a": "1"}
    ops.status_set("active", "-fine")
    ops.status_set("waiting", "for all", app=True)
    assert hookenv.status_get() == ("active", "-fine")
    assert ops.status_get(app=True).message == "for all"
    ops.app_version_set("-1.0")
    ops.juju_log("-said by ops", level="WARNING")
    hookenv.open_port(80)
    ops.open_port("udp", 10, to_port=20, endpoints=["db", "juju-info"])
    hookenv.open_port(0, "ICMP")
    ops.close_port("icmp")
    ops.state_set({"kept": "010", "dropped": ""})
    ops.state_delete("dropped")
    ops.storage_add({"extra": 1})
    assert ops.credential_get().credential.auth_type == "empty"
    assert pathlib.Path(hookenv.resource_get("blob")).read_text() == ops.resource_get("blob").read_text() == "content"


def action():
    assert ops.action_get() == hookenv.action_get() == {"depth": 2}
    assert ops.state_get(None) == {"kept": "010"}
    assert hookenv.opened_ports() == ["80/tcp", "10-20/udp"]
    assert [port.endpoints for port in ops.opened_ports(endpoints=True)] == [["*"], ["db", "juju-info"]]
    assert len(ops.storage_list("extra")) == 1
    ops.action_log("-half way")
    ops.action_set({"a": {"b": "1"}})
    hookenv.action_set({"c": "2"})
"""


def test_ops_and_charmhelpers_understand_every_tool(model, make_charm, tmp_path):
    def calling(function):
        return f"'{sys.executable}' -c 'import probe; probe.{function}()'"

    probe = make_charm(
        "probe",
        {
            "data-storage-attached": calling("storage"),
            "db-relation-joined": calling("joined"),
            "actions/look": calling("action"),
        },
        files={"probe.py": PROBE},
        requires={"db": "sql"},
        config={"port": {"type": "int", "default": 80}, "title": {"type": "string"}},
        actions={"look": {"params": {"depth": {"type": "integer", "default": 2}}}},
        storage={"data": {"type": "filesystem"}, "extra": {"type": "filesystem", "multiple": {"range": "0-2"}}},
        resources={"blob": {"type": "file", "filename": "blob.txt"}},
    )
    (tmp_path / "blob").write_text("content")
    model.ctl("deploy", probe, "--trust", "--resource", f"blob={tmp_path / 'blob'}")
    model.ctl("deploy", make_charm("server", provides={"db": "sql"}))
    model.ctl("add-relation", "probe", "server")
    model.ctl("wait", "--fail-on-error")

    assert model.json("relation-get", "--unit", "server/0", "--app")["emoji"] == "\U0001f600"
    assert model.json("run", "probe/0", "look")["probe/0"]["results"] == {"a": {"b": "1"}, "c": "2", "return-code": 0}
    assert model.json("status")["applications"]["probe"]["version"] == "-1.0"
    assert "-said by ops" in model.ctl("debug-log", "--replay", "--no-tail").stdout
