import json
from collections.abc import Sized

import jubilant
import pytest
from tests.support import advice
from tests.unit.controller.views.records import CONFIG_CHANGED, NOW

from charmwire.errors import InvalidInput
from charmwire.state.snapshot import Snapshot
from charmwire.v1.charm_pb2 import CharmRef
from charmwire.v1.records_pb2 import Bag, Ports, Presence, Relation, Removal, Storage, Unit, WorkloadStatus
from charmwire.v1.steps_pb2 import Pause, Progress, Run
from charmwire_cli.render import graphs, query, relation_views, status_text
from charmwire_cli.render.status_document import StatusDocument
from charmwire_controller.views import bags, status

DYING = Removal(reason=Removal.UNIT_REMOVED)


def document(world, *patterns):
    return json.loads(json.dumps(StatusDocument(status.of_model(world.state, NOW, patterns), "local").build()))


def parsed(world, *patterns):
    return jubilant.Status._from_dict(document(world, *patterns))


def table(world, width=None):
    found = advice.added_to(status.of_model(world.state, NOW))
    return status_text.tabular(found, "local", relations=True, storage=True, utc=True, width=width)


def unstarted(world):
    world.state.set(Presence, "0", None)
    world.state.set(Progress, "db/0", None)
    world.state.set(WorkloadStatus, str(world.unit("db/0").id), None)


def lost(world):
    world.edit(Presence, "0", connected=False)


DERIVED = {
    "idle": (lambda w: None, "active", "idle", "started"),
    "new": (unstarted, "waiting", "allocating", "pending"),
    "between hooks": (lambda w: w.edit_application("db", config_digest="new"), "active", "executing", "started"),
    "paused": (lambda w: w.edit(Progress, "db/0", pause=Pause(step=CONFIG_CHANGED)), "active", "paused", "started"),
    "failed": (lambda w: w.fail("db/0"), "error", "idle", "started"),
    "lost": (lost, "unknown", "lost", "down"),
    "lost in error": (lambda w: (w.fail("db/0"), lost(w)), "error", "lost", "down"),
}


@pytest.mark.parametrize(("disturb", "workload", "agent", "machine"), DERIVED.values(), ids=DERIVED)
def test_derived_values(world, disturb, workload, agent, machine):
    disturb(world)
    found = parsed(world)
    unit = found.apps["db"].units["db/0"]
    assert (unit.workload_status.current, unit.juju_status.current) == (workload, agent)
    assert found.apps["db"].app_status.current == workload
    assert found.machines["0"].juju_status.current == machine
    assert ("agent-pid" in document(world)["machines"]["0"]) == (machine == "started")


def test_an_application_shows_its_worst_unit_until_the_leader_speaks(world):
    for number, state in enumerate(("waiting", "blocked", "blocked"), 1):
        world.add_unit(f"db/{number}", "0")
        world.edit(WorkloadStatus, world.unit(f"db/{number}").id, state=state, message=f"from {number}")
    assert parsed(world).apps["db"].app_status.message == "from 2"
    world.state.put(WorkloadStatus(owner_id=1, state="active", set_by_charm=True))
    world.fail("db/0")
    assert parsed(world).apps["db"].app_status.current == "active"


def test_subordinates_sit_under_their_principals_whatever_the_filter(world):
    world.application("logs", subordinate=True)
    world.add_unit("logs/0", "0", principal="db/0")
    world.add_unit("logs/1", "1", principal="web/0")
    assert parsed(world).apps["logs"].subordinate_to == ["db", "web"]
    assert parsed(world).apps["logs"].units == {}
    assert list(parsed(world, "logs").get_units("logs")) == ["logs/0", "logs/1"]
    for pattern in ("db", "d*", "db/0", "db/leader", "0"):
        found = parsed(world, pattern)
        assert (list(found.apps), list(found.machines)) == (["db", "logs"], ["0"])
        assert list(found.get_units("logs")) == ["logs/0"]


def test_a_forced_relation_is_hidden(world):
    assert parsed(world).apps["web"].relations["store"][0].related_app == "db"
    world.edit(Relation, 0, removal=Removal(forced=True))
    assert parsed(world).apps["web"].relations == {}


def test_the_table(world):
    ranges = [{"protocol": "tcp", "first": 443, "last": 443}, {"protocol": "tcp", "first": 80, "last": 81}]
    world.state.put(Ports(unit="db/0", ranges=[*ranges, {"protocol": "icmp"}]), Storage(name="data/0", unit="db/0"))
    world.edit(WorkloadStatus, world.unit("db/0").id, message="up\x1b[2J\n", workload_version="16.4-0ubuntu0.24.04.2")
    world.edit(Progress, "db/0", running=Run(step=CONFIG_CHANGED))
    world.edit_application("db", charm=CharmRef(digest="db", name="db", revision=3))
    world.edit(Unit, "web/0", removal=DYING)
    world.edit(Progress, "web/0", pause=Pause(step=CONFIG_CHANGED))
    assert table(world).split("\n") == [
        "Model  Controller  Cloud/Region  Version  SLA          Timestamp",
        "test   local       localhost     3.6.8    unsupported  15:06:40Z",
        "",
        "App  Version          Status  Scale  Charm  Channel  Rev  Exposed  Message",
        r"db   16.4-0ubuntu...  active      1  db                3  no       up\x1b[2J\n",
        "web                   active      1  web               0  no",
        "",
        "Unit    Workload  Agent      Machine  Public address  Ports               Rev  Message",
        r"db/0*   active    executing  0        127.0.0.2       icmp 80-81,443/tcp    0  (config-changed) up\x1b[2J\n",
        "web/0*  active    paused     1        127.0.0.2                             0  (before config-changed)",
        "",
        "Machine  State    Address    Inst id  Base          AZ  Message",
        "0        started  127.0.0.2  local-0  ubuntu@24.04",
        "1        started  127.0.0.2  local-1  ubuntu@24.04",
        "",
        "Integration provider  Requirer   Interface  Type     Message",
        "db:db                 web:store  sql        regular",
        "",
        "Storage Unit  Storage ID  Type        Mountpoint  Size  Status     Message",
        "db/0          data/0      filesystem                    attaching",
        "",
        "web/0 is dying, waiting for `ctl continue web/0`: it is paused before config-changed hook",
    ]
    assert r"db/0*   active    executing  0          0  (config-changed) up\x1b[2J\n" in table(world, 80).split("\n")
    found = parsed(world)
    assert found.apps["db"].units["db/0"].upgrading_from == "local:db-0"
    assert list(found.storage.storage["data/0"].attachments.units) == ["db/0"]


def test_the_records_read_grow_in_step_with_the_units(world, monkeypatch):
    reads = []

    def counted(real):
        def read(self, *arguments):
            found = real(self, *arguments)
            reads.append(len(found) if isinstance(found, Sized) else 1)
            return found

        return read

    for method in ("get", "rows", "bucket"):
        monkeypatch.setattr(Snapshot, method, counted(getattr(Snapshot, method)))

    def cost(units):
        for number in range(1, units):
            world.add_unit(f"web/{number}", "1")
        reads.clear()
        status.of_model(world.state, NOW)
        return sum(reads)

    assert cost(20) * 11 > cost(200)


def test_relation_data_side_by_side(world):
    world.edit(Bag, "0/db/0", values={"url": "x" * 70, "note": "a\nb"})
    world.state.put(Bag(relation=0, owner="web", values={"name": "shop"}))
    text = relation_views.side_by_side(bags.of_relation(world.state, world.state.get(Relation, 0), NOW), 80)
    rows = [[cell.strip() for cell in line.split("|")] for line in text.split("\n")]
    assert ["(empty)", "name: shop"] in rows
    assert [r"note: a\nb", "private-address: 127.0.0.2"] in rows
    assert max(map(len, text.split("\n"))) <= 80 and text.count("x") == 70

    details = bags.of_unit(world.state, world.unit("db/0"), NOW)
    (info,) = jubilant.UnitInfo._from_dict(relation_views.unit_document(details, None, None, False)).relation_info
    assert (info.endpoint, info.related_endpoint, info.app_data) == ("db", "store", {"name": "shop"})
    assert list(info.related_units) == ["web/0"]


def test_a_status_message_stays_text_in_a_graph(world):
    world.edit(WorkloadStatus, world.unit("db/0").id, message='"]; <b>\\\x1b')
    found = status.of_model(world.state, NOW)
    assert "  └─ store ──> db:db  (sql)" in graphs.text(found) and "\x1b" not in graphs.text(found)
    assert r'\"]; <b>\\\\x1b"' in graphs.dot(found) and '"web" -> "db"' in graphs.dot(found)
    assert '#34;]#59; #60;b#62;#92;#92;x1b"]' in graphs.mermaid(found) and "app1 -->|" in graphs.mermaid(found)


@pytest.mark.parametrize(
    ("kind", "name", "source", "expected"),
    [
        *((kind, name, query.GOALS[kind], True) for kind, name in (("unit", "db/0"), ("machine", "0"))),
        ("application", "db", "name=='db' && (status=='blocked' || !exposed)", True),
        ("application", "db", "true || false && false", True),
        ("application", "db", "len(units) >= 2", False),
        ("application", "db", 'forEach(units, unit => unit.agent-status=="idle" && startsWith(unit.name, name))', True),
        ("application", "new", "forEach(units, unit => true)", False),
        ("application", "new", 'life=="dead"', True),
        ("model", "test", 'forEach(applications, a => forEach(a.machines, m => endsWith(m.base, "24.04")))', True),
    ],
)
def test_queries(world, kind, name, source, expected):
    scope = query.find_scope(status.of_model(world.state, NOW), kind, name) or query.absent_scope(kind, name)
    assert query.parse(source, kind, query.FIELDS)(scope) is expected


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("", "expected a value"),
        ('stauts=="active"', 'did you mean "status"'),
        ('status="active"', "cannot read"),
        ("status==1", "expected text, found number"),
        ("status", "expected boolean"),
        ("units==units", "use len or forEach"),
        ("print(name)", "no function print"),
        ("forEach(units, u => u.nope)", 'no field "nope"'),
        ("(exposed", r"expected \)"),
        ("exposed exposed", "expected the end"),
        ("!" * 501, "more than 500"),
        ("(" * 200, "nested"),
    ],
)
def test_a_bad_query_is_refused_before_it_runs(source, problem):
    with pytest.raises(InvalidInput, match=problem):
        query.parse(source, "application", query.FIELDS)
