"""From events to spans, periods and the critical path."""

import itertools

import pytest

from charmwire.v1.events_pb2 import Event
from charmwire.v1.records_pb2 import Gate, Task
from charmwire.v1.ties_pb2 import Tie
from charmwire_cli.dashboard import critical_path, journal


class Story:
    """Each method adds journal entries, and returns the cause of the last. A unit's machine is its initial."""

    def __init__(self):
        self.journal = journal.Journal()
        self._numbers = itertools.count()

    def entry(self, time, actor, action, *events, unit="", hook="", out_of_band=False):
        cause = {"actor": actor, "action": action, "entry": f"e{next(self._numbers)}", "out_of_band": out_of_band}
        shared = {"time": time, "cause": cause, "unit": unit, "machine": unit[:1], "hook": hook}
        self.journal.add(Event(cursor=f"{cause['entry']}.{n}", **shared | each) for n, each in enumerate(events))
        return cause

    def command(self, time, action="deploy"):
        return self.entry(time, "admin", action, {"application": "app", "config_changed": {}})

    def connect(self, time, machine):
        self.entry(time, "controller", "", {"machine": machine, "presence_changed": {"connected": True}})

    def during(self, time, unit, hook, *events):
        return self.entry(time, unit, hook, *events, unit=unit, hook=hook)

    def hook(self, start, end, unit, hook, trigger=None, writes=()):
        self.during(start, unit, hook, {"hook_started": {"trigger": trigger}})
        return self.during(end, unit, hook, *(write(unit, key) for key in writes), {"hook_finished": {}})

    def periods(self, now=1000):
        return critical_path.periods(self.journal.spans, now)

    def path(self, now=1000):
        period = self.periods(now)[-1]
        links = critical_path.critical_path(period, self.journal.spans, now)
        shares = critical_path.shares(links)
        assert sum(shares.values()) == pytest.approx(period.end - period.start)
        return [f"{each.span.lane} {each.span.label}".strip() for each in links], {k: v for k, v in shares.items() if v}

    def span(self, label):
        return next(each for each in reversed(self.journal.spans.values()) if each.label == label)


def write(unit, key, out_of_band=False):
    return {"relation": 1, "bag_changed": {"owner": unit, "writer": unit, "keys": [key], "out_of_band": out_of_band}}


@pytest.fixture
def story():
    return Story()


def test_the_path_follows_whatever_each_hook_waited_for_last(story):
    deploy = story.command(100)
    story.connect(101, "w")
    story.hook(101, 102, "web/0", "install", deploy)
    story.connect(130, "d")
    story.hook(130, 140, "db/0", "install", deploy)
    written = story.hook(140, 141, "db/0", "db-relation-joined", deploy, ["url"])
    story.hook(141.5, 143, "web/0", "db-relation-changed", written)
    assert story.path() == (
        ["deploy", "db/0 machine d starts", "db/0 install", "db/0 db-relation-joined", "web/0 db-relation-changed"],
        {"machines": 30, "hooks": 12.5, "between": 0.5},
    )
    assert story.span("db-relation-changed").trigger == story.span("db-relation-joined").id


def test_units_of_one_machine_wait_for_its_lock(story):
    deploy = story.command(100)
    for number in range(3):
        story.hook(100 + 10 * number, 110 + 10 * number, f"app/{number}", "install", deploy)
    assert story.span("install").lock_wait == 100
    assert story.path() == (["deploy", "app/0 install", "app/1 install", "app/2 install"], {"lock": 20, "hooks": 10})


def test_hooks_whose_ends_are_stored_together_keep_their_own_times(story):
    deploy = story.command(100)
    for number, end in enumerate(("hook_finished", "hook_failed", "hook_finished")):
        started = {"time": 100 + number / 16, "hook_started": {"trigger": deploy}}
        story.during(100.5, f"app/{number}", "install", started, {end: {"duration": 1 / 16}})
    assert [(each.start, each.end) for each in story.periods()] == [(100, 100 + 3 / 16)]
    assert story.path()[1] == {"lock": 2 / 16, "hooks": 1 / 16}
    # The lock had long been free when this one fell due, although the ends had yet to be stored.
    story.hook(100.55, 101, "app/3", "config-changed", story.command(100.4, "config"))
    assert not story.span("config-changed").lock_wait


def test_a_commit_that_waits_for_a_reboot_does_not_end_the_period(story):
    story.during(100, "app/0", "install", {"hook_started": {"trigger": story.command(100)}})
    story.during(161, "app/0", "install", {"hook_finished": {"duration": 1}})
    story.hook(161, 162, "app/0", "start")
    assert story.path() == (["deploy", "app/0 install", "app/0 start"], {"hooks": 2, "between": 60})


def test_a_task_ends_with_its_unit(story):
    story.entry(100, "admin", "run", {"task_changed": {"task": 1, "state": Task.RUNNING}}, unit="app/0")
    gone = {"life_changed": {"entity": "unit", "name": "app/0", "life": "gone"}}
    story.entry(101, "controller", "", gone, unit="app/0")
    assert story.periods()[-1].end == 101 and not story.journal.is_running


def test_a_hook_that_falls_due_as_the_lock_is_freed_has_not_waited(story):
    written = story.hook(100, 101, "app/0", "start", story.command(100), ["url"])
    story.hook(101.1, 102, "app/1", "ring-relation-changed", written)
    assert not story.span("ring-relation-changed").lock_wait


def test_a_held_write_is_its_hooks_and_takes_effect_when_it_is_released(story):
    story.during(100, "db/0", "config-changed", {"hook_started": {"trigger": story.command(100, "config")}})
    story.during(101, "db/0", "config-changed", {"paused": {"when": Gate.AFTER}})
    assert story.span("config-changed").result == "held" and story.periods()[-1].end == 101
    events = {"resumed": {}}, write("db/0", "port"), {"hook_finished": {}}
    released = story.entry(161, "admin", "continue", *events, unit="db/0", hook="config-changed")
    story.hook(161, 162, "web/0", "db-relation-changed", released)
    assert story.path() == (
        ["config", "db/0 config-changed", "db/0 paused after config-changed", "web/0 db-relation-changed"],
        {"hooks": 2, "paused": 60},
    )
    assert story.span("db-relation-changed").cause == "db/0 ran config-changed"
    assert (story.span("config-changed").result, story.span("config-changed").end) == ("ok", 101)


def test_a_pause_before_a_hook_leads_back_to_what_made_it_due(story):
    written = story.hook(100, 101, "db/0", "start", story.command(100), ["url"])
    story.during(101, "web/0", "db-relation-changed", {"paused": {}})
    story.entry(121, "admin", "continue", {"resumed": {}}, unit="web/0")
    story.hook(121, 122, "web/0", "db-relation-changed", written)
    assert story.path()[1] == {"hooks": 2, "paused": 20}


def test_a_rerun_discards_the_held_run(story):
    story.during(100, "db/0", "start", {"hook_started": {}})
    story.during(101, "db/0", "start", {"paused": {"when": Gate.AFTER}})
    story.entry(102, "admin", "continue", {"resumed": {"rerun": True}}, unit="db/0")
    assert story.span("start").result == "discarded"


def test_a_withdrawal_is_the_cause_of_the_hook_that_it_wakes(story):
    tie = {"tie_changed": {"keys": ["ready"], "state": Tie.FAILING, "reason": "refused", "condition": "tcp:1"}}
    lost = story.entry(100, "db/0", "probe", write("db/0", "ready", True), tie, unit="db/0", out_of_band=True)
    story.hook(100, 101, "web/0", "db-relation-changed", lost)
    assert story.span("db-relation-changed").cause == "db/0 withdrew ready: refused (tied to tcp:1)"


def test_silence_ends_a_period_and_neither_an_old_cause_nor_the_timer_joins_two(story):
    deploy = story.command(100)
    story.hook(100, 101, "app/0", "install", deploy)
    for second in range(102, 200):
        story.hook(second, second + 0.1, "app/0", "update-status")
    story.hook(300, 301, "app/0", "config-changed", deploy)
    assert [(each.start, each.end) for each in story.periods()] == [(100, 101), (300, 301)]


def test_the_time_until_an_operators_next_command_is_idle(story):
    story.hook(100, 101, "app/0", "install", story.command(100))
    story.hook(102, 103, "app/0", "config-changed", story.command(102, "config"))
    assert story.path() == (["deploy", "app/0 install", "config", "app/0 config-changed"], {"hooks": 2, "idle": 1})


def test_a_running_hook_reaches_to_now(story):
    story.during(100, "app/0", "install", {"hook_started": {"trigger": story.command(100)}})
    assert story.path(now=130) == (["deploy", "app/0 install"], {"hooks": 30})


def test_only_the_newest_spans_are_kept(story, monkeypatch):
    monkeypatch.setattr(journal, "MOST_SPANS", 10)
    for second in range(100):
        story.hook(second, second + 1, "app/0", "config-changed", writes=[f"request-{second}"])
    assert len(story.journal.spans) <= 10 and story.periods()[-1].end == 100 and story.path()
    assert len(keys := story.journal.authors[1]["app/0"]) <= 10 and "request-99" in keys


def test_two_units_writes_in_one_entry_each_keep_their_lane(story):
    events = [write(unit, "ready", True) | {"unit": unit} for unit in ("db/0", "db/1")]
    lost = story.entry(100, "controller", "", *events, out_of_band=True)
    story.during(100, "web/0", "db-relation-changed", {"hook_started": {"trigger": lost, "remote_unit": "db/1"}})
    assert story.journal.spans[story.span("db-relation-changed").trigger].lane == "db/1"


@pytest.mark.parametrize("tie", [[], [{"tie_changed": {"keys": ["ready"], "state": Tie.HOLDING}}]], ids=["own", "tied"])
def test_a_slow_workload_is_part_of_its_deploy(story, tie):
    story.hook(100, 101, "db/0", "start", story.command(100))
    ready = story.entry(141, "db/0", "relation-set", *tie, write("db/0", "ready", True), unit="db/0", out_of_band=True)
    story.hook(141, 142, "web/0", "db-relation-changed", ready)
    assert story.path()[1] == {"hooks": 2, "workloads": 40}
    story.entry(200, "db/0", "relation-set", write("db/0", "load", True), unit="db/0", out_of_band=True)
    assert [(each.start, each.end) for each in story.periods()] == [(100, 142), (200, 200)]
