"""What the reports say of tied values."""

import jubilant
import pytest
from tests.unit.controller.views.records import NOW

from charmwire.v1.common_pb2 import Cause
from charmwire.v1.events_pb2 import Event, JournalEntry
from charmwire.v1.records_pb2 import Bag, Presence, Relation
from charmwire.v1.reports_pb2 import DataCondition, WaitProgress, WaitRequest
from charmwire.v1.ties_pb2 import Tie
from charmwire_cli.render import event_views, relation_views, status_text
from charmwire_cli.render.status_document import StatusDocument
from charmwire_controller.views import bags, status, timeline
from charmwire_controller.views.waits import Wait
from charmwire_controller.views.why import Why

REFUSED = "connection refused on 8102"
WITHDRAWN = f"ready withdrawn 12s ago: {REFUSED} (tied to tcp:8102)"


def tie(world, check="tcp:8102", key="ready", **entry):
    entries = [{"endpoint": "db", "key": key, "value": "the-value", **entry}]
    fields = {"state": Tie.FAILING, "since": NOW - 12, "reason": REFUSED}
    world.state.put(Tie(unit="db/0", id=1, condition={"check": check}, entries=entries, **fields))


def why(world, unit, private=False):
    return list(Why(world.state, world.shared, NOW, private).parts(world.unit(unit))[0].details)


def relation(world, private=False):
    return bags.of_relation(world.state, world.state.get(Relation, 0), NOW, private=private)


def status_tables(world):
    return status_text.tabular(status.of_model(world.state, NOW), "c", relations=False, storage=False)


def wait_for_ready(world):
    request = WaitRequest(data=[DataCondition(application="db", endpoint="db", key="ready")])
    return Wait(world.state, world.shared, NOW, request).progress()


def test_status_says_what_is_tied_and_why_it_is_withdrawn(world):
    tie(world)
    lines = status_tables(world).splitlines()
    assert ["db/0", "db", "ready", "tcp:8102", "withdrawn"] in map(str.split, lines)
    assert lines[-1] == f"db/0: {WITHDRAWN}"
    document = StatusDocument(status.of_model(world.state, NOW), "c", utc=True).build()
    assert jubilant.all_active(jubilant.Status._from_dict(document))
    assert document["applications"]["db"]["units"]["db/0"]["tied-data"] == [
        {
            "keys": ["ready"],
            "relations": ["db"],
            "condition": "tcp:8102",
            "state": "failing",
            "since": "15 Jun 2025 15:06:28Z",
            "reason": REFUSED,
        }
    ]


def test_why_tells_the_provider_and_the_consumer(world):
    tie(world)
    assert why(world, "db/0")[0] == f"db: {WITHDRAWN}"
    assert why(world, "web/0") == [f"store: db/0: {WITHDRAWN}"]


def test_a_relation_shows_the_ties_of_its_own_bags_alone(world):
    tie(world)
    assert f"* {WITHDRAWN}" in relation_views.side_by_side(relation(world), None)
    tie(world, except_relations=[0])
    assert not relation(world).sides[0].ties
    assert why(world, "web/0") == ["store: db/0 has published nothing yet"]


def test_a_wait_says_why_its_key_is_withdrawn(world):
    tie(world)
    assert [each.text for each in wait_for_ready(world).tallies[0].missing] == [WITHDRAWN]


def test_a_wait_never_counts_a_lost_unit(world):
    world.edit(Bag, "0/db/0", values={"ready": "true"})
    assert wait_for_ready(world).outcome == WaitProgress.DONE
    world.edit(Presence, "0", connected=False)
    progress = wait_for_ready(world)
    assert (progress.outcome, progress.tallies[0].published) == (WaitProgress.PENDING, 0)
    assert "its agent is lost" in progress.tallies[0].missing[0].text


@pytest.mark.parametrize("check", ["exec:login hunter2", "http://:80/health?token=hunter2"])
def test_only_those_who_may_write_see_a_command_or_a_query(world, check):
    def reports(private):
        unit = bags.of_unit(world.state, world.unit("db/0"), NOW, private=private)
        return [str(each) for each in (why(world, "db/0", private), relation(world, private), unit)]

    tie(world, check)
    assert all("hunter2" in each and "the-value" not in each for each in reports(private=True))
    assert not any("hunter2" in each for each in (*reports(private=False), str(status.of_model(world.state, NOW))))


def test_a_charms_text_stays_one_short_line(world):
    tie(world, "exec:\x1b[2J\n" + "x" * 4000, key="\x1b[2J\n" + "k" * 4000)
    texts = [status_tables(world), relation_views.side_by_side(relation(world, True), None), *why(world, "db/0", True)]
    assert not any("\x1b" in text or "x" * 300 in text or "k" * 300 in text for text in texts)


def test_history_names_a_withdrawal_as_the_cause_of_the_hooks_that_it_woke():
    change = {"condition": "tcp:8102", "keys": ["ready"], "state": Tie.FAILING, "reason": REFUSED}
    written = Event(unit="db/0", relation=0, bag_changed={"owner": "db/0", "keys": ["ready"], "out_of_band": True})
    trigger = Cause(actor="db/0", entry="a")
    started = {"trigger": trigger, "remote_unit": "db/0"}
    entries = [
        JournalEntry(id="a", time=1, events=[Event(unit="db/0", tie_changed=change), written]),
        JournalEntry(
            id="b",
            time=2,
            events=[
                Event(unit="web/0", hook="store-relation-changed", relation=0, hook_started=started),
                Event(unit="db/0", hook="update-status", hook_started={"trigger": trigger}),
            ],
        ),
    ]
    causes = [event_views.describe_trigger(run) for run in timeline.hook_runs(entries, lambda unit: True)]
    assert causes == [f"db/0 withdrew ready: {REFUSED} (tied to tcp:8102)"] * 2
    assert [each.time for each in timeline.tie_changes(entries, "db/0".__eq__, 0)] == [1]
