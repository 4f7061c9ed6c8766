"""What every provider that makes machines must do. A subclass names a `kind`, and has a stage `controller`."""

import asyncio
import types

from tests.support.processes import kill
from tests.support.scenario import Scenario, stage

from charmwire.state.snapshot import Snapshot
from charmwire.v1.records_pb2 import Model
from charmwire_controller.providers import registry
from charmwire_controller.providers.base import Context

# Its message is all that has ever happened to the storage, as each unit's hooks found it.
_DISPATCH = """#!/bin/sh
case $JUJU_HOOK_NAME in install|start)
    log=$(storage-get -s "$(storage-list data)" location)/log
    echo "$JUJU_UNIT_NAME:$JUJU_HOOK_NAME" >>"$log"
    status-set active "$(xargs <"$log")"
esac
"""
_FIRST = "keeper/0:install keeper/0:start"


def wait(ctl, *arguments):
    ctl.ctl("wait", "--timeout", "150s", *arguments, timeout=180)


class ProviderContract(Scenario):
    kind = ""

    @classmethod
    def ask(cls, call, *arguments):
        """Call a provider of our own, as a controller that has just started would."""
        model = Snapshot()
        model.put(Model(uuid=cls.uuid, uses_lxd=True))
        database = types.SimpleNamespace(partition=lambda _: model)
        provider = registry.installed()[cls.kind](Context(cls.home, cls.home.controller().config(), database))
        return asyncio.run(getattr(provider, call)(*arguments))

    @classmethod
    def look(cls, controller):
        wait(controller, "--status", "active")
        status = controller.json("status")
        (unit,) = status["applications"]["keeper"]["units"].values()
        return types.SimpleNamespace(
            message=unit["workload-status"]["message"],
            machines=status["machines"],
            instances=cls.ask("instances", cls.uuid),
        )

    @stage
    def deployed(cls, controller, make_charm):
        cls.home = controller.home
        cls.uuid = controller.json("show-model")["default"]["model-uuid"]
        charm = make_charm("keeper", files={"dispatch": _DISPATCH}, storage={"data": {"type": "filesystem"}})
        controller.ctl("deploy", charm, "--to", cls.kind, "--storage", "data=64M")
        return cls.look(controller)

    @stage
    def restarted(cls, deployed, controller):
        kill(controller.pid)
        controller.ctl("start")
        return cls.look(controller)

    @stage
    def moved(cls, restarted, controller):
        controller.ctl("remove-unit", "keeper/0", "--no-prompt")
        wait(controller)
        controller.ctl("add-unit", "keeper", "--to", cls.kind, "--attach-storage", "data/0")
        return cls.look(controller)

    @stage
    def removed(cls, moved, controller):
        controller.ctl("remove-application", "keeper", "--destroy-storage", "--no-prompt")
        wait(controller)

    def test_a_machine_runs_hooks_with_its_storage(self, deployed):
        assert deployed.message == _FIRST

    def test_it_is_listed_under_its_model_alone(self, deployed):
        assert deployed.instances == ["0"]
        assert self.ask("instances", f"another-{self.uuid}") == []

    def test_it_has_an_instance_id_and_an_address(self, deployed):
        assert deployed.machines["0"]["instance-id"] != "pending" and deployed.machines["0"]["dns-name"]

    def test_starting_it_again_changes_nothing(self, deployed, restarted):
        assert (restarted.message, restarted.instances) == (_FIRST, ["0"])
        assert restarted.machines["0"]["dns-name"] == deployed.machines["0"]["dns-name"]

    def test_a_removed_machine_is_no_longer_listed(self, moved):
        assert moved.instances == ["1"]

    def test_storage_outlives_its_machine_and_moves_to_another(self, moved):
        assert moved.message == f"{_FIRST} keeper/1:install keeper/1:start"

    def test_nothing_is_left_at_the_end(self, removed, controller):
        assert self.ask("instances", self.uuid) == []
        assert not controller.json("status").get("storage")

    def test_deleting_what_is_gone_is_success(self, removed):
        assert self.ask("destroy", self.uuid, "1") is None
        assert self.ask("destroy_storage", self.uuid, "data/0") is None
