"""Charms from a stand-in store, through a real controller. Only what needs units has any."""

import pytest
import yaml
from tests.support import NO_STORE
from tests.support.charmhub import Charmhub
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

REPORT = 'status-set active "{} $(cat "$(resource-get data)")"'
DATA = {"data": {"type": "file", "filename": "data.txt"}}
SITE = """\
applications:
  db: {charm: store-db, channel: 14/edge, num_units: 1}
  web: {charm: "ch:web"}
relations: [[db, web]]
"""


def release_db(store, make_charm, code, data):
    hooks = dict.fromkeys(("start", "upgrade-charm"), REPORT.format(code))
    revision = store.upload("store-db", make_charm("db", hooks, provides={"db": "sql"}, resources=DATA))
    store.release(revision, "14/stable", {"data": store.upload_resource("store-db", "data", data)})


def db_of(model):
    """The revision, the channel and what the unit says that it runs."""
    model.wait()
    db = next(each for each in model.status().applications if each.name == "db")
    return db.revision, db.channel, db.units[0].workload.message


class TestABundleOfStoreCharms(Scenario):
    @stage
    def store(cls):
        with Charmhub() as store:
            yield store

    @stage
    def deployed(cls, store, model, make_charm, tmp_path):
        release_db(store, make_charm, "one", b"first")
        store.release(store.upload("web", make_charm("web", requires={"db": "sql"})))
        cls.site = tmp_path / "site.yaml"
        cls.site.write_text(SITE)
        model.ctl("model-config", f"charmhub-url={store.url}", "charmhub-check-interval=1s")
        model.ctl("deploy", cls.site)

    def test_it_runs_with_its_resource_and_keeps_the_channel_that_was_asked_for(self, deployed, model):
        assert db_of(model) == (1, "14/edge", "one first")

    def test_status_shows_the_origin(self, deployed, model):
        db = model.json("status")["applications"]["db"]
        assert [db[key] for key in ("charm", "charm-name", "charm-origin")] == ["store-db", "store-db", "charmhub"]
        assert db["base"] == {"name": "ubuntu", "channel": "22.04"} and "can-upgrade-to" not in db

    def test_nothing_newer_means_no_change(self, deployed, model):
        assert "already at revision 1, the newest in 14/edge" in model.ctl("refresh", "db").stderr
        assert model.ctl("apply", self.site).stdout == "No changes.\n"

    @stage
    def released(cls, deployed, store, make_charm):
        release_db(store, make_charm, "two", b"second")

    def test_status_learns_of_a_newer_revision(self, released, model):
        eventually(lambda: model.status().applications[0].can_upgrade_to.endswith("/store-db-2"))

    @stage
    def refreshed(cls, released, model):
        model.ctl("refresh", "db")

    def test_refresh_follows_the_channel_with_its_resource(self, refreshed, model):
        assert db_of(model) == (2, "14/edge", "two second")
        assert not model.status().applications[0].can_upgrade_to

    @stage
    def rolled_back(cls, refreshed, model, store, tmp_path):
        cls.offline = tmp_path / "offline"
        model.ctl("download", cls.site, "--filepath", cls.offline, env=store.env)
        store.is_down = True
        model.ctl("rollback")
        cls.exported = model.ctl("export-bundle").stdout

    def test_rollback_needs_no_store(self, rolled_back, model):
        assert db_of(model) == (1, "14/edge", "one first")

    def test_an_export_pins_the_charm_and_its_resource(self, rolled_back):
        db = yaml.safe_load(self.exported)["applications"]["db"]
        assert [db[key] for key in ("charm", "channel", "revision", "resources")] == [
            "store-db",
            "14/edge",
            1,
            {"data": 0},
        ]

    def test_without_the_store_refresh_fails_and_apply_changes_nothing(self, rolled_back, model):
        assert "cannot reach the store" in model.fails("refresh", "db")
        assert model.ctl("apply", self.site).stdout == "No changes.\n"

    def test_the_export_deploys_from_the_cache(self, rolled_back, make_model, store):
        other = make_model()
        said = other.ctl("deploy", "/dev/stdin", input=self.exported, env=store.env).stderr
        assert "using revision 1 of store-db from the cache" in said
        assert db_of(other) == (1, "14/edge", "one first")

    def test_the_same_bundle_deploys_from_its_download_alone(self, rolled_back, make_model, tmp_path):
        other = make_model()
        empty = {"CHARMWIRE_CACHE": str(tmp_path / "empty"), "CHARMWIRE_CHARMHUB_URL": NO_STORE}
        assert other.ctl("deploy", self.offline, "--dry-run", env=empty).stderr.count("WARNING cannot reach") == 0
        other.ctl("deploy", self.site, env=empty | {"CHARMWIRE_CHARM_PATH": str(self.offline)})
        assert db_of(other) == (2, "14/edge", "two second")


@pytest.fixture
def store(model, make_charm):
    with Charmhub() as store:
        model.env |= store.env
        release_db(store, make_charm, "one", b"first")
        yield store


def resources_of(model):
    (data,) = model.json("resources", "db")["resources"]
    return model.status().applications[0].revision, data["origin"], data.get("revision")


def test_a_resource_can_be_pinned_and_an_uploaded_one_stays(model, store, make_charm, tmp_path):
    release_db(store, make_charm, "two", b"")
    (tmp_path / "mine").write_text("mine")
    model.ctl("deploy", "store-db", "-n", "0", "--channel", "14", "--revision", "1")
    assert resources_of(model) == (1, "store", "1")
    model.ctl("refresh", "db", "--resource", "data=0")
    assert resources_of(model) == (1, "store", "0")
    model.ctl("attach-resource", "db", f"data={tmp_path / 'mine'}")
    model.ctl("refresh", "db")
    assert resources_of(model) == (2, "upload", None)


def test_a_stores_bundle_deploys_by_name_unless_it_names_a_file(model, store):
    for name, extra in (("site", ""), ("thief", ", resources: {data: /etc/hostname}")):
        text = f"applications: {{db: {{charm: store-db, channel: '14'{extra}}}}}"
        store.release(store.upload(name, {"bundle.yaml": text}, bases=["all"]))
    assert 'it names the file "/etc/hostname"' in model.fails("deploy", "thief")
    assert "+ application db" in model.ctl("deploy", "site", "--channel", "stable").stdout


def test_a_kubernetes_charm_is_refused_before_its_download(model, store):
    store.release(store.upload("pod", {"metadata.yaml": "name: pod\ncontainers: {app: {resource: image}}"}))
    assert "this is a Kubernetes charm" in model.fails("deploy", "pod")
    assert store.downloads() == []


def test_a_local_charm_is_never_replaced_by_the_stores_of_that_name(model, store, make_charm, tmp_path):
    folder = make_charm("store-db").path.parent
    assert "write ./store-db for the folder here, or ch:store-db" in model.fails("deploy", "store-db", cwd=folder)
    model.ctl("deploy", "store-db", "-n", "0", env={"CHARMWIRE_CHARM_PATH": str(folder)})
    exported = model.ctl("export-bundle").stdout.replace("  store-db:", "  renamed:")
    assert 'charm "store-db" not found' in model.fails("deploy", "/dev/stdin", input=exported)
    assert store.calls == []
