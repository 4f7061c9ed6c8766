"""Local machines, and what their certificates are good for."""

import os
from pathlib import Path

import grpc
import pytest
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub
from tests.support.processes import is_alive, kill
from tests.support.waiting import eventually

from charmwire import errors
from charmwire.client import tls, wire
from charmwire.client.connection import Connection
from charmwire.v1.operator_pb2 import ListModelsRequest
from charmwire.v1.operator_pb2_grpc import ModelsStub
from charmwire.v1.relation_data_pb2 import Actor, SetBagRequest
from charmwire.v1.relation_data_pb2_grpc import RelationDataStub
from charmwire_host import ca, processes


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def test_a_machine_is_confined_and_goes_with_all_that_it_ran(model, make_charm):
    start = """
        number=${JUJU_UNIT_NAME#*/}
        unit-get private-address >"$OUT/address-$number"
        setsid sleep 600 >/dev/null 2>&1 &
        echo $! >"$OUT/pid-$number"
    """
    charm = make_charm("web", {"start": start}, peers={"ring": "ring"})
    model.ctl("deploy", charm, "-n", "2")
    model.wait()
    assert charm.read("address-0") != charm.read("address-1")
    directory, agent = model.machine_dir(0), model.agent_pid(0)
    addresses = directory.access.addresses()

    with Connection(directory.access.credentials(), lambda: addresses) as connection:

        def write_as(unit):
            request = SetBagRequest(actor=Actor(unit=unit), relation="ring", values={"a": "1"})
            return RelationDataStub(connection).Set(request)

        assert write_as("web/0").changed
        with pytest.raises(errors.PermissionDenied, match="not on machine 0"):
            write_as("web/1")
        with pytest.raises(errors.PermissionDenied):
            ModelsStub(connection).List(ListModelsRequest())

        model.ctl("remove-unit", "--no-prompt", "web/0")
        model.wait()
        with pytest.raises(errors.Unauthenticated):
            write_as("web/0")
    assert not directory.path.exists()
    assert [is_alive(int(pid)) for pid in (agent, charm.read("pid-0"), charm.read("pid-1"))] == [False, False, True]


def test_agents_that_start_together_are_each_a_daemon_of_their_own(model):
    model.ctl("add-machine", "host", "-n", 3)  # Whose agents' descriptors any user can look at.
    model.wait()
    pids = [model.agent_pid(number) for number in range(3)]
    for number, pid in enumerate(pids):
        directory = model.machine_dir(number)
        assert processes.holder(directory.lock) == os.getsid(pid) == pid
        assert (
            Path(f"/proc/{pid}/cmdline")
            .read_text()
            .rstrip("\0")
            .endswith(f"charmwire_agent\0{model.home.machines_root}")
        )
        assert Path(f"/proc/{pid}/fd/2").samefile(directory.output)
    [parent] = {parent_of(pid) for pid in pids}
    assert parent != model.controller.pid

    kill(pids[0])  # No sibling keeps its lock.
    eventually(lambda: model.agent_pid(0) not in pids)
    model.ctl("remove-machine", 1, 2)
    model.wait()
    eventually(lambda: not is_alive(parent))


def test_an_agent_that_keeps_failing_is_reported_until_it_recovers(model):
    def message():
        machine = model.json("status")["machines"]["0"]
        return " ".join(machine[part].get("message", "") for part in ("machine-status", "juju-status"))

    model.ctl("add-machine")
    model.wait()
    key = tls.Credentials.paths(model.machine_dir().access.path)[2]
    hidden = key.rename(key.with_name("hidden"))
    kill(model.agent_pid())
    eventually(lambda: "cannot read the credentials" in message())
    hidden.rename(key)
    model.wait()
    eventually(lambda: "cannot read the credentials" not in message())


def test_storage_outlives_its_machine_until_it_is_removed(model, make_charm):
    hooks = {"data-storage-attached": 'echo kept >"$(storage-get location)/file"'}
    model.ctl("deploy", make_charm("db", hooks, storage={"data": {"type": "filesystem"}}))
    model.wait()
    model.ctl("remove-unit", "--no-prompt", "db/0")
    model.wait()
    directory = model.home.storage(model.uuid) / "data/0"
    assert not model.machine_dir().path.exists()
    assert (directory / "file").read_text() == "kept\n"
    model.ctl("remove-storage", "data/0")
    model.wait()
    assert not directory.exists()


def test_only_the_controllers_own_certificates_get_in(shared_controller):
    own = shared_controller.home.client.credentials()
    stranger = ca.issue(ca.new_authority("another"), shared_controller.home.controller().config().operator)
    (address,) = shared_controller.home.client.addresses()

    def services(key=None, certificate=None):
        credentials = grpc.ssl_channel_credentials(own.ca, key, certificate)
        with grpc.secure_channel(address, credentials, wire.CHANNEL_OPTIONS) as channel:
            ModelsStub(channel).List(ListModelsRequest(), timeout=30)
            requests = iter([ServerReflectionRequest(list_services="")])
            (reply,) = ServerReflectionStub(channel).ServerReflectionInfo(requests)
            return [each.name for each in reply.list_services_response.service]

    assert "charmwire.v1.RelationData" in services(own.key, own.certificate)
    for credentials in ((), (stranger.key, stranger.certificate)):
        with pytest.raises(grpc.RpcError) as caught:
            services(*credentials)
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
