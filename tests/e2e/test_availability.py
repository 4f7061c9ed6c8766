"""Three controllers on one host. tests/faults has them on three."""

import asyncio
import contextlib
import os
import signal

from tests.support.etcd import Stock, keys_under, running
from tests.support.processes import is_alive, kill, started_from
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


def test_three_controllers_survive_one_replace_it_and_recover_from_losing_two(controller, make_charm):
    model = controller.model()
    charm = make_charm(
        "web",
        {"start": 'sleep 600 >/dev/null 2>&1 & echo $! >"$OUT/pid"', "config-changed": 'config-get n >"$OUT/n"'},
        config={"n": {"type": "int", "default": 0}},
    )
    model.ctl("deploy", charm)
    secret = model.ctl("add-secret", "password", "value=kept").stdout.strip()

    def change(n):
        model.ctl("config", "web", f"n={n}")
        eventually(lambda: charm.read("n") == str(n))

    with controller.spawn("enable-ha") as interrupted:
        eventually(lambda: controller.home.controller("1").exists())
        interrupted.kill()
    controller.ctl("enable-ha")
    assert statuses(controller) == {"0": "running", "1": "running", "2": "running"}
    addresses = {run.address for run in details(controller).controllers}
    eventually(lambda: set(model.machine_dir().access.addresses()) == addresses)
    assert set(controller.home.client.addresses()) == addresses

    # The first has the agent's stream, leads etcd and looks after the machines.
    with frozen(*pids(controller, "0")):
        change(1)
        kill(agent := model.agent_pid())
        eventually(lambda: processes.holder(model.machine_dir().lock) not in (None, agent))
        assert statuses(controller)["0"] == "lost"
        assert "too few others" in controller.fails("enable-ha", "--replace", "1")
    eventually(lambda: not any(run.lost for run in details(controller).controllers))

    destroy_for_good(controller, "0")
    controller.ctl("enable-ha")
    assert statuses(controller) == {"1": "running", "2": "running", "3": "running"}
    assert "it is not lost" in controller.fails("recover-quorum", "--no-prompt")
    change(2)

    destroy_for_good(controller, "1")
    destroy_for_good(controller, "2")
    assert "no quorum" in model.fails("config", "web", "n=-1")
    assert is_alive(int(charm.read("pid")))
    controller.ctl("recover-quorum", "--no-prompt")
    assert statuses(controller) == {"3": "running"}
    assert "kept" in model.ctl("show-secret", secret, "--reveal").stdout
    change(3)
    assert charm.history("web/0").count("install") == 1

    controller.ctl("enable-ha")
    controller.ctl("stop", "--workloads")
    assert not started_from(controller.home.path)
    controller.ctl("start")
    assert statuses(controller) == {"3": "running", "4": "running", "5": "running"}

    # A member that has lost its data joins afresh, with no command.
    with frozen(pids(controller, "4")[0]):
        kill(pids(controller, "4")[1])
        files.remove_tree(controller.home.controller("4").etcd / "data")
    eventually(lambda: controller.home.controller("4").has_etcd_data() and len(details(controller).store.healthy) == 3)

    controller.ctl("destroy-controller", "--no-prompt")
    assert charm.history("web/0")[-1] == "remove"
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
