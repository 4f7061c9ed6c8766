"""Three controllers on one host. tests/faults has them on three."""

import asyncio
import contextlib
import os
import signal

from tests.support.etcd import Stock, keys_under, running
from tests.support.processes import is_alive, kill, started_from
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

from charmwire.v1.controller_pb2 import ShowControllerRequest
from charmwire.v1.controller_pb2_grpc import ControllersStub
from charmwire_host import files, processes


def details(controller):
    return controller.stub(ControllersStub).Show(ShowControllerRequest())


def pids(controller, name):
    directory = controller.home.controller(name)
    return processes.holder(directory.lock), processes.holder(directory.etcd_lock)


def statuses(controller):
    return {each["id"]: each["status"] for each in controller.json("show-controller")["controllers"]}


@contextlib.contextmanager
def frozen(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in filter(is_alive, pids):
            os.kill(pid, signal.SIGCONT)


def destroy_for_good(controller, name):
    kill(*filter(None, pids(controller, name)))
    files.remove_tree(controller.home.controller(name).path)


class TestThreeControllers(Scenario):
    @stage
    def model(cls, controller):
        return controller.model()

    def check_that_a_change_arrives(self, model, n):
        model.ctl("config", "web", f"n={n}")
        eventually(lambda: self.charm.read("n") == str(n))

    @stage
    def enabled(cls, controller, model, make_charm):
        """The first `enable-ha` was interrupted."""
        cls.charm = make_charm(
            "web",
            {"start": 'sleep 600 >/dev/null 2>&1 & echo $! >"$OUT/pid"', "config-changed": 'config-get n >"$OUT/n"'},
            config={"n": {"type": "int", "default": 0}},
        )
        model.ctl("deploy", cls.charm)
        cls.secret = model.ctl("add-secret", "password", "value=kept").stdout.strip()
        with controller.spawn("enable-ha") as interrupted:
            eventually(lambda: controller.home.controller("1").exists())
            interrupted.kill()
        controller.ctl("enable-ha")

    def test_an_interrupted_enable_ha_is_finished_by_the_next(self, enabled, controller):
        assert statuses(controller) == {"0": "running", "1": "running", "2": "running"}

    def test_agents_and_ctl_learn_every_address(self, enabled, controller, model):
        addresses = {run.address for run in details(controller).controllers}
        eventually(lambda: set(model.machine_dir().access.addresses()) == addresses)
        assert set(controller.home.client.addresses()) == addresses

    @stage
    def first_frozen(cls, enabled, controller, model):
        """The first has the agent's stream, leads etcd and looks after the machines. Yields what thaws it."""
        eventually(lambda: len(model.machine_dir().access.addresses()) == 3)
        with contextlib.ExitStack() as stack:
            stack.enter_context(frozen(*pids(controller, "0")))
            yield stack.close

    def test_changes_arrive_without_the_first(self, first_frozen, model):
        self.check_that_a_change_arrives(model, 1)

    def test_another_restarts_a_dead_agent(self, first_frozen, model):
        kill(agent := model.agent_pid())
        eventually(lambda: processes.holder(model.machine_dir().lock) not in (None, agent))

    def test_while_one_is_lost_no_other_can_be_replaced(self, first_frozen, controller):
        eventually(lambda: statuses(controller)["0"] == "lost")
        assert "too few others" in controller.fails("enable-ha", "--replace", "1")

    @stage
    def first_replaced(cls, first_frozen, controller):
        first_frozen()
        eventually(lambda: not any(run.lost for run in details(controller).controllers))
        destroy_for_good(controller, "0")
        controller.ctl("enable-ha")

    def test_enable_ha_replaces_a_controller_that_is_gone(self, first_replaced, controller, model):
        assert statuses(controller) == {"1": "running", "2": "running", "3": "running"}
        self.check_that_a_change_arrives(model, 2)

    def test_a_quorum_that_is_not_lost_is_not_recovered(self, first_replaced, controller):
        assert "it is not lost" in controller.fails("recover-quorum", "--no-prompt")

    @stage
    def two_gone(cls, first_replaced, controller):
        destroy_for_good(controller, "1")
        destroy_for_good(controller, "2")

    def test_without_a_quorum_changes_are_refused_and_workloads_run(self, two_gone, model):
        assert "no quorum" in model.fails("config", "web", "n=-1")
        assert is_alive(int(self.charm.read("pid")))

    @stage
    def recovered(cls, two_gone, controller):
        controller.ctl("recover-quorum", "--no-prompt")

    def test_the_survivor_has_the_data(self, recovered, controller, model):
        assert statuses(controller) == {"3": "running"}
        assert "kept" in model.ctl("show-secret", self.secret, "--reveal").stdout

    def test_units_go_on_under_the_survivor(self, recovered, model):
        self.check_that_a_change_arrives(model, 3)
        assert self.charm.history("web/0").count("install") == 1

    @stage
    def three_again(cls, recovered, controller):
        controller.ctl("enable-ha")

    def test_all_three_stop_and_start(self, three_again, controller):
        controller.ctl("stop", "--workloads")
        left = started_from(controller.home.path)
        controller.ctl("start")
        assert not left
        assert statuses(controller) == {"3": "running", "4": "running", "5": "running"}

    def test_a_member_that_has_lost_its_data_joins_afresh_with_no_command(self, three_again, controller):
        directory = controller.home.controller("4")
        with frozen(pids(controller, "4")[0]):
            kill(pids(controller, "4")[1])
            files.remove_tree(directory.etcd / "data")
        eventually(lambda: directory.has_etcd_data() and len(details(controller).store.healthy) == 3)

    def test_all_three_are_destroyed_after_the_units(self, three_again, controller):
        controller.ctl("destroy-controller", "--no-prompt")
        assert self.charm.history("web/0")[-1] == "remove"
        assert not controller.home.path.exists()


def test_the_embedded_store_is_refused_with_the_way_out(make_home):
    controller = make_home().bootstrap("--store", "embedded")
    refusal = controller.fails("enable-ha")
    assert "create-backup" in refusal and "bootstrap --restore" in refusal
    assert list(statuses(controller)) == ["0"]


def test_on_anothers_etcd_the_three_share_it_and_leave_no_key(make_home, tmp_path):
    async def keys():
        store = cluster.store()
        try:
            return await keys_under(store, "/")
        finally:
            await store.close()

    with running(Stock(tmp_path)) as cluster:
        controller = make_home().bootstrap("--etcd", cluster.endpoints[0])
        controller.ctl("enable-ha")
        assert [pids(controller, name)[1] for name in "012"] == [None] * 3
        kill(pids(controller, "0")[0])
        controller.ctl("add-model", "served-by-another")
        controller.ctl("destroy-controller", "--no-prompt", "--force")
        assert asyncio.run(keys()) == []
