import pytest
from tests.unit.controller.views.records import NOW

from charmwire.v1.events_pb2 import Event, JournalEntry
from charmwire.v1.records_pb2 import Gate
from charmwire.v1.reports_pb2 import HookRun
from charmwire_controller.views import timeline


def event(**kind):
    return Event(unit="db/0", hook="start", **kind)


STARTED = event(hook_started={})
FINISHED = event(hook_finished={"duration": 1})
HELD = event(paused={"when": Gate.AFTER})
WROTE = event(bag_changed={"writer": "db/0", "keys": ["own"]})
WORKLOAD_WROTE = event(bag_changed={"writer": "db/0", "keys": ["other"], "out_of_band": True})

# Each entry's events, and then each run's result and keys.
CASES = {
    "still running": ([[STARTED]], [(HookRun.RUNNING, [])]),
    "an out-of-band write is not the hook's": (
        [[STARTED], [WORKLOAD_WROTE], [WROTE, FINISHED]],
        [(HookRun.SUCCEEDED, ["own"])],
    ),
    "its start has been trimmed": ([[WROTE, FINISHED]], [(HookRun.SUCCEEDED, ["own"])]),
    "interrupted, then failed": (
        [[STARTED], [event(hook_failed={"interrupted": True})], [STARTED], [event(hook_failed={})]],
        [(HookRun.INTERRUPTED, []), (HookRun.FAILED, [])],
    ),
    "discarded, then held again": (
        [[STARTED], [HELD], [event(resumed={"rerun": True})], [STARTED], [HELD]],
        [(HookRun.DISCARDED, []), (HookRun.HELD, [])],
    ),
    "held, then published": ([[STARTED], [HELD], [event(resumed={}), WROTE, FINISHED]], [(HookRun.SUCCEEDED, ["own"])]),
    "removed by force": (
        [[STARTED], [event(life_changed={"entity": "unit", "life": "gone"})]],
        [(HookRun.DISCARDED, [])],
    ),
}


@pytest.mark.parametrize(("journal", "expected"), CASES.values(), ids=CASES)
def test_runs(journal, expected):
    entries = [JournalEntry(id=str(number), events=events) for number, events in enumerate(journal)]
    runs = timeline.hook_runs(entries, lambda unit: True)
    assert [(run.result, [key for each in run.effects for key in each.bag_changed.keys]) for run in runs] == expected


def rally(length, chained=True):
    for number in range(length):
        unit = ("db/0", "web/0")[number % 2]
        finish = Event(unit=unit, hook_finished={"trigger": {"entry": str(number - 1) if chained else "command"}})
        write = Event(relation=0, bag_changed={"writer": unit, "keys": ["n", f"once-{number}"]})
        yield JournalEntry(id=str(number), time=NOW, events=[write, finish])


def test_only_a_long_and_recent_chain_of_wake_ups_is_a_loop(world):
    def find(entries, now=NOW):
        return [
            (list(loop.units), list(loop.keys)) for loop in timeline.feedback_loops(world.state, entries, bool, now)
        ]

    assert find(rally(10)) == [(["db/0", "web/0"], ["n"])]
    assert find(rally(8)) == find(rally(50, chained=False)) == find(rally(50), NOW + 61) == []
