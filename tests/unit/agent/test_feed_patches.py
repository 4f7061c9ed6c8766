"""The controller's feed into an agent's view: a machine is sent what changed in a large record."""

import random
import types

import pytest

from charmwire.errors import Unavailable
from charmwire.state import patches
from charmwire.state.snapshot import Snapshot
from charmwire.state.tables import key_of
from charmwire.v1.records_pb2 import Leadership, Presence
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.feed import AgentFeed, AgentSession

LARGE = random.Random(0).randbytes(2**19).hex()


def record(text, since=0):
    """Any table would do, and a machine with no units is sent this one."""
    return Presence(machine="0", session=text, since=since)


class Wire:
    def __init__(self, view):
        self.view, self.state = view, Snapshot()
        self.feed = AgentFeed(types.SimpleNamespace(partition=lambda _: self.state))
        self.session = self.connect()

    def connect(self, reads_format_2=True):
        return AgentSession("id", "m", "0", 0, reads_format_2=reads_format_2)

    def write(self, new):
        self.feed.notice([RecordChange("m", Presence, "0", self.state.set(Presence, "0", new), new)])

    def deliver(self):
        """Returns the bytes sent, having checked that the agent now holds what the controller does."""
        messages = self.feed.drain(self.session)
        self.view.apply(messages)
        assert self.view.state.get(Presence, "0") == self.state.get(Presence, "0")
        return sum(message.ByteSize() for message in messages)


@pytest.fixture
def wire(stage):
    wire = Wire(stage.view)
    wire.write(record(LARGE))
    assert wire.deliver() > len(LARGE)
    return wire


@pytest.mark.parametrize("writes_between", [1, 3])
async def test_small_changes_are_sent_small_however_many_the_agent_skips(wire, writes_between):
    for turn in range(3):
        for n in range(writes_between):
            wire.write(record(LARGE, since=10 * turn + n + 1))
        assert wire.deliver() < 100


async def test_a_record_may_shrink_go_and_come_back(wire):
    for new in (record(LARGE[:100]), record(LARGE), record(LARGE[:5000]), None, record(LARGE), record(LARGE, 1)):
        wire.write(new)
        wire.deliver()


async def test_one_patch_serves_every_machine(wire, monkeypatch):
    sessions = [wire.connect() for _ in range(5)]
    for session in sessions:
        wire.feed.drain(session)
    made, make = [], patches.make
    monkeypatch.setattr(patches, "make", lambda *versions: made.append(1) or make(*versions))
    wire.write(record(LARGE, since=1))
    assert all(wire.feed.drain(session)[0].patched for session in sessions)
    assert len(made) == 1


async def test_an_agent_that_has_yet_to_upgrade_is_sent_whole_records(wire):
    session = wire.connect(reads_format_2=False)
    wire.feed.drain(session)
    wire.write(record(LARGE, since=1))
    (message,) = wire.feed.drain(session)
    assert (len(message.put), len(message.patched)) == (1, 0)


async def test_a_patch_for_another_version_ends_the_stream_and_changes_nothing(wire, stage):
    stage.show(other := record(LARGE[::-1]))
    wire.write(record(LARGE, since=1))
    with pytest.raises(Unavailable, match="cannot update Presence 0"):
        wire.deliver()
    assert stage.view.state.get(Presence, key_of(other)) == other


@pytest.mark.parametrize(("change", "is_sent"), [({"hold_until": 9}, False), ({"unit": "db/1", "epoch": 2}, True)])
async def test_a_leaders_hold_is_sent_to_nobody(wire, change, is_sent):
    wire.feed._subscribe(wire.session, {"application:1"})
    old = {"application_id": 1, "unit": "db/0", "epoch": 1}
    wire.feed.notice([RecordChange("m", Leadership, "1", Leadership(**old), Leadership(**old | change))])
    assert bool(wire.session.dirty) == is_sent
