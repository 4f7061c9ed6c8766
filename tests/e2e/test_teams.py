"""One team's database serves two other teams' models. Each team is a registered user, and the charms are real ops."""

import contextlib
import os
import re
import socket
import sys

import jubilant
import pytest
import yaml
from tests.support.controller import Ctl
from tests.support.scenario import Scenario, show_logs, stage
from tests.support.waiting import eventually

from charmwire_cli import shim_scripts

DATABASE = """\
import ops

class Database(ops.CharmBase):
    def __init__(self, framework):
        super().__init__(framework)
        framework.observe(self.on.sql_relation_created, self.enrol)

    def enrol(self, event):
        secret = self.app.add_secret({"password": f"for-{event.relation.remote_model.uuid}"})
        secret.grant(event.relation)
        event.relation.data[self.app]["credentials"] = secret.id
        self.unit.status = ops.ActiveStatus("serving")

ops.main(Database)
"""
WEB = """\
import ops

class Web(ops.CharmBase):
    def __init__(self, framework):
        super().__init__(framework)
        framework.observe(self.on.db_relation_changed, self.connect)
        framework.observe(self.on.db_relation_broken, self.disconnect)

    def connect(self, event):
        data, ready = event.relation.data, [u for u in event.relation.units if event.relation.data[u].get("ready")]
        if ready and (uri := data[event.app].get("credentials")):
            password = self.model.get_secret(id=uri).get_content()["password"]
            self.unit.status = ops.ActiveStatus(f"{ready[0].name} {password}")
        else:
            self.unit.status = ops.WaitingStatus("not ready")

    def disconnect(self, event):
        self.unit.status = ops.BlockedStatus("no database")

ops.main(Web)
"""
RUN_OPS = f"exec {sys.executable} src/charm.py"
SQL = {"sql": {"interface": "pgsql", "role": "provider"}}


class Team(Ctl):
    """A user with a home of their own, who owns one model."""

    def __init__(self, request, controller, folder, user, model):
        super().__init__(folder / user, model)
        self.ctl("register", "-", input=controller.ctl("add-user", user).stdout)
        request.addfinalizer(lambda: controller.ctl("remove-user", user, "--no-prompt"))
        controller.ctl("add-model", model, "--owner", user, "--no-switch")
        self.model = show_logs(request, controller.model(model))
        self._shims, self._is_destroyed = folder / "bin", False
        request.addfinalizer(lambda: self._is_destroyed or self.model.destroy())

    @contextlib.contextmanager
    def jubilant(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", f"{self._shims}{os.pathsep}{os.environ['PATH']}")
            patch.setenv("CHARMWIRE_HOME", str(self.home.path))
            yield jubilant.Juju(model=self.model.name)

    def workload(self):
        status = self.model.status().applications[0].units[0].workload
        return status.current, status.message

    def destroy_model(self):
        self.ctl("destroy-model", self.model.name, "--no-prompt")
        self._is_destroyed = True


class TestOneDatabaseForTwoTeams(Scenario):
    @stage
    def deployed(cls, request, shared_controller, tmp_path, make_charm):
        shim_scripts.write(tmp_path / "bin")
        cls.store = shared_controller.home.controller_name()
        cls.dba, cls.ann, cls.bob = (
            Team(request, shared_controller, tmp_path, *each)
            for each in (("dba", "data"), ("ann", "shop"), ("bob", "blog"))
        )
        hooks = {"sql-relation-created": RUN_OPS}
        cls.dba.ctl("deploy", make_charm("db", hooks, provides={"sql": "pgsql"}, files={"src/charm.py": DATABASE}))
        hooks = {"db-relation-changed": RUN_OPS, "db-relation-broken": RUN_OPS}
        cls.web = make_charm("web", hooks, requires={"db": "pgsql"}, files={"src/charm.py": WEB})
        cls.ann.ctl("deploy", cls.web)
        with cls.dba.jubilant() as juju:
            juju.offer("db", endpoint="sql", name="shared")

    def test_an_offer_is_hidden_until_it_is_granted(self, deployed):
        assert "no matching application offers found" in self.ann.fails("find-offers")
        assert "not found" in self.ann.fails("consume", "data.shared")

    @stage
    def may_read(cls, deployed):
        cls.dba.ctl("grant", "ann", "read", "dba/data.shared")

    def test_a_reader_finds_it_and_may_not_consume_it(self, may_read):
        users = {"ann": {"display-name": "ann", "access": "read"}}
        found = {f"{self.store}:dba/data.shared": {"access": "read", "endpoints": SQL, "users": users}}
        assert self.ann.json("find-offers", "--interface", "pgsql") == found
        assert "permission denied" in self.ann.fails("integrate", "web", "data.shared")

    def test_another_controllers_offer_is_refused(self, may_read):
        assert "only models of one controller" in self.ann.fails("consume", "elsewhere:dba/data.shared")

    @stage
    def related(cls, request, may_read, tmp_path):
        """Ann relates by jubilant, and Bob by a bundle."""
        overlay = {"applications": {"db": {"offers": {"shared": {"acl": {"ann": "consume", "bob": "consume"}}}}}}
        (tmp_path / "data.yaml").write_text(cls.dba.ctl("export-bundle").stdout + "---\n" + yaml.safe_dump(overlay))
        cls.dba.ctl("apply", tmp_path / "data.yaml")
        with cls.ann.jubilant() as juju:
            juju.consume("data.shared", "pg", owner="dba", controller=cls.store)
            juju.integrate("web", "pg", via="192.0.2.0/24")
        bundle = {
            "saas": {"shared": {"url": "dba/data.shared"}},
            "applications": {"web": {"charm": str(cls.web), "num_units": 1}},
            "relations": [["web", "shared"]],
        }
        (tmp_path / "blog.yaml").write_text(yaml.safe_dump(bundle))
        cls.bob.ctl("deploy", tmp_path / "blog.yaml")
        cls.server = socket.socket()
        request.addfinalizer(cls.server.close)
        cls.server.bind(("127.0.0.1", 0))
        condition = f"tcp:127.0.0.1:{cls.server.getsockname()[1]}"
        cls.dba.ctl("relation-set", "--unit", "db/0", "-r", "sql", "--all", "--while", condition, "ready=true")
        for team in (cls.ann, cls.bob):
            team.model.wait()

    def test_both_wait_while_the_workload_is_down(self, related):
        assert self.ann.workload() == self.bob.workload() == ("waiting", "not ready")

    @stage
    def serving(cls, related):
        cls.server.listen()
        for team in (cls.ann, cls.bob):
            team.model.wait(status="active")

    def test_each_reads_its_own_secret_from_a_unit_that_has_the_saas_name(self, serving):
        assert self.ann.workload() == ("active", f"pg/0 for-{self.ann.model.uuid}")
        assert self.bob.workload() == ("active", f"shared/0 for-{self.bob.model.uuid}")

    def test_jubilant_reads_the_consuming_models_status(self, serving):
        with self.ann.jubilant() as juju:
            status = juju.status()
        assert jubilant.all_active(status) and list(status.apps) == ["web"]
        assert status.apps["web"].relations["db"][0].related_app == "pg"
        saas = status.app_endpoints["pg"]
        assert (saas.url, saas.relations) == (f"{self.store}:dba/data.shared", {"sql": ["web"]})
        assert (saas.app_status.current, saas.endpoints["sql"].role) == ("active", "provider")

    def test_jubilant_reads_the_offering_models_status(self, serving):
        with self.dba.jubilant() as juju:
            status = juju.status()
        offer = status.offers["shared"]
        assert (offer.app, offer.total_connected_count, offer.active_connected_count) == ("db", 2, 2)
        assert (list(status.apps), status.app_endpoints) == (["db"], {})
        assert len({each.related_app for each in status.apps["db"].relations["sql"]}) == 2

    def test_the_offers_admin_sees_who_is_connected(self, serving):
        ann, bob = self.dba.json("offers", "-m", "dba/data")["shared"]["connections"]
        assert (ann["username"], ann["source-model-uuid"]) == ("ann", self.ann.model.uuid)
        assert (ann["ingress-subnets"], bob["username"], bob["status"]["current"]) == (
            ["192.0.2.0/24"],
            "bob",
            "joined",
        )

    def test_show_unit_has_the_other_models_data(self, serving):
        (relation,) = self.ann.json("show-unit", "web/0")["web/0"]["relation-info"]
        assert relation["cross-model"] and relation["related-units"]["pg/0"]["data"]["ready"] == "true"

    def test_a_team_sees_no_other_model_and_no_other_consumer(self, serving):
        assert [each["short-name"] for each in self.ann.json("models")["models"]] == ["shop"]
        assert "bob" not in self.ann.ctl("show-offer", "data.shared", "--format", "json").stdout
        assert "not found" in self.ann.fails("status", "-m", "data")
        assert "not found" in self.dba.fails("status", "-m", "shop")

    def test_a_hooks_cause_names_only_the_saas_application(self, serving):
        history = self.ann.ctl("history", "web/0").stdout
        assert "pg/0" in history
        told = history + self.ann.ctl("why", "web/0").stdout + self.ann.ctl("events").stdout
        assert not re.search(r"\bdb/0|\bdba\b(?!/data)|remote-", told)

    @pytest.mark.parametrize(
        "line", ["remove-offer data.shared --force -y", "suspend-relation -m data 1", "grant ann admin dba/data.shared"]
    )
    def test_a_consumer_cannot_manage_the_offer(self, serving, line):
        said = self.ann.fails(*line.split())
        assert "permission denied" in said or "not found" in said
        assert self.dba.model.status().offers[0].active == 2

    def test_an_exported_bundle_is_what_each_model_has(self, serving, tmp_path):
        for team, line in ((self.dba, "bob: consume"), (self.ann, "url: dba/data.shared")):
            team.ctl("export-bundle", "--filename", tmp_path / "exported.yaml")
            assert line in (tmp_path / "exported.yaml").read_text()
            assert team.ctl("apply", tmp_path / "exported.yaml", "--prune").stdout == "No changes.\n"

    def test_the_shell_completes_urls(self, serving):
        variables = {"_CTL_COMPLETE": "bash_complete", "COMP_WORDS": "ctl consume da", "COMP_CWORD": "2"}
        assert [each.partition(",")[2] for each in self.ann.ctl(env=variables).stdout.split()] == ["data.shared"]

    @stage
    def suspended(cls, serving):
        cls.dba.ctl("suspend-relation", 0, "--message", "over quota")
        cls.ann.model.wait()

    def test_a_suspension_breaks_one_teams_relation_and_says_why(self, suspended):
        assert (self.ann.workload()[0], self.bob.workload()[0]) == ("blocked", "active")
        assert "is suspended: over quota" in self.ann.ctl("status").stdout

    @stage
    def resumed(cls, suspended):
        cls.dba.ctl("resume-relation", 0)
        cls.ann.model.wait()

    def test_the_charm_connects_again(self, resumed):
        assert self.ann.workload()[0] == "active"

    @stage
    def workload_died(cls, resumed):
        cls.server.close()

    def test_readiness_goes_in_both_models(self, workload_died):
        eventually(lambda: self.ann.workload() == self.bob.workload() == ("waiting", "not ready"))

    @stage
    def removed(cls, workload_died):
        cls.bob.destroy_model()
        cls.refusal = cls.dba.fails("remove-offer", "data.shared", env={"CHARMWIRE_MODEL": "default"})
        cls.dba.ctl("remove-offer", "shared", "--force", input="y\n")
        for team in (cls.dba, cls.ann):
            team.model.wait()

    def test_only_the_living_models_relation_was_in_the_way(self, removed):
        assert "offer has 1 relation" in self.refusal
        assert "`ctl remove-offer -m data shared --force`" in self.refusal

    def test_the_consumer_is_told_and_can_clean_up(self, removed):
        status = self.ann.json("status")["application-endpoints"]["pg"]["application-status"]
        assert (status["current"], self.ann.workload()[0]) == ("terminated", "blocked")
        assert "removing SAAS application typo failed" in self.ann.fails("remove-saas", "typo", "pg")
        self.ann.model.wait()
        left = [team.model.status() for team in (self.ann, self.dba)]
        assert [(*each.saas, *each.offers, *each.relations) for each in left] == [(), ()]
