"""`--batch` on real units."""

import pytest
from tests.support.waiting import eventually

UPGRADE = """\
echo "$JUJU_UNIT_NAME $(cat version)" >>"$OUT/upgrades"
case $(cat version) in
    broken) exit 1 ;;
    slow) status-set maintenance ;;
    *) status-set active ;;
esac
"""


@pytest.fixture
def web(make_charm):
    hooks = {"start": "status-set active", "update-status": "status-set active", "upgrade-charm": UPGRADE}
    return make_charm("web", hooks, files={"version": "first"})


def apply(model, charm):
    bundle = charm.path.parent / "bundle.yaml"
    bundle.write_text("machines: {0: {}}\napplications: {web: {charm: ./web, num_units: 4, to: [0, 0, 0, 0]}}")
    model.ctl("apply", bundle)
    model.wait(status="active")


def refresh(model, charm, version, *options):
    charm.write("version", version)
    model.ctl("refresh", "web", "--path", charm, *options)


def upgraded(charm, version):
    return [line.split()[0] for line in charm.read("upgrades").splitlines() if line.endswith(version)]


def stands_still(client):
    return all(unit.agent.current == "idle" for unit in client.status().applications[0].units)


def test_batches_wait_for_active_and_for_the_pause_and_the_leader_is_last(model, client, web):
    apply(model, web)
    model.ctl("elect", "web/1")
    refresh(model, web, "slow", "--batch", "2", "--pause", "0.5s")
    for batch, done in ((["web/0", "web/2"], 0), (["web/3"], 2), (["web/1"], 3)):
        eventually(lambda batch=batch, done=done: len(upgraded(web, "slow")) >= done + len(batch))
        eventually(lambda: stands_still(client))
        assert sorted(upgraded(web, "slow")[done:]) == batch
        if not done:
            assert "rolling refresh" in model.ctl("why", "web/1").stdout
        for unit in batch:
            client.wake(unit)
    model.wait(status="active")
    assert client.breakpoints() == []

    events = list(client.events(follow=False))
    ready = max(each.time for each in events if each.unit in ("web/0", "web/2") and each.HasField("status_changed"))
    went_on = min(each.time for each in events if (each.unit, each.hook) == ("web/3", "upgrade-charm"))
    assert went_on >= ready + 0.5


def test_an_error_halts_it_until_a_refresh_or_a_rollback_supersedes_it(model, client, web):
    apply(model, web)
    model.ctl("elect", "web/0")

    def halt():
        (web.out / "upgrades").unlink(missing_ok=True)
        refresh(model, web, "broken", "--batch", "1")
        assert "web/1" in model.fails("wait", "--fail-on-error")
        assert "goes on once web/1 is settled and active" in model.ctl("why", "web").stdout
        assert set(upgraded(web, "broken")) == {"web/1"}

    halt()
    refresh(model, web, "cured", "--batch", "1")
    model.wait(status="active")
    assert upgraded(web, "cured") == ["web/1", "web/2", "web/3", "web/0"]

    web.write("version", "applied")
    apply(model, web)
    halt()
    model.ctl("rollback")
    model.wait(status="active")
    assert upgraded(web, "applied") == ["web/1"]  # The others never left it.
    assert set(upgraded(web, "broken")) == {"web/1"} and client.breakpoints() == []


def test_apply_holds_options_and_charm_back_from_every_tool_until_the_units_turn(model, client, make_charm):
    changed = 'echo "$JUJU_UNIT_NAME $(cat version) $(config-get size)" >>"$OUT/seen"; [ "$(config-get size)" != 3 ]'
    options = {"size": {"type": "int", "default": 1}}
    db = make_charm("db", {"config-changed": changed}, config=options, files={"version": "old"})

    def apply(size, *flags):
        bundle = db.path.parent / "bundle.yaml"
        application = f"{{charm: ./db, num_units: 2, to: [0, 0], options: {{size: {size}}}}}"
        bundle.write_text(f"machines: {{0: {{}}}}\napplications: {{db: {application}}}")
        model.ctl("apply", bundle, *flags)

    apply(1)
    model.wait()
    (db.out / "seen").unlink()
    db.write("version", "new")
    apply(3, "--batch", "1")
    assert "db/1" in model.fails("wait", "--fail-on-error")
    both = "config-get size; $CHARMWIRE_TOOLS/config-get size"
    assert model.ctl("exec", "--unit", "db/0", both).stdout.split() == ["1", "1"]

    model.ctl("config", "db", "size=2", "--batch", "1")
    model.wait()
    assert list(dict.fromkeys(db.read("seen").splitlines())) == ["db/1 new 3", "db/1 new 2", "db/0 new 2"]
    assert client.breakpoints() == []
