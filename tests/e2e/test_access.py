"""Every call of a real controller against every kind of identity, and what a read-only user is shown."""

import importlib
import pkgutil

import grpc
import pytest
from google.protobuf import message_factory
from tests.support.controller import TIMEOUT, Ctl
from tests.support.waiting import eventually

from charmwire import v1
from charmwire.client import enrolment, wire
from charmwire.v1.enrolment_pb2 import AddUserRequest, RemoveUserRequest
from charmwire.v1.enrolment_pb2_grpc import UsersStub
from charmwire_controller.api import access

METHODS = {
    f"{service.name}.{method.name}": method
    for module in pkgutil.iter_modules(v1.__path__)
    if module.name.endswith("_pb2")
    for service in importlib.import_module(f"charmwire.v1.{module.name}").DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def calls(**services):
    return {f"{service}.{method}" for service, methods in services.items() for method in methods.split()}


# Written apart from the controller's own table. A call that is in none of these is for operators alone.
OF_A_HOOK = calls(
    Agent="BeginStep ConfirmStep FinishStep OrderWrite HoldLeadership SetLeaderSettings SetStatus GetStatus "
    "SetWorkloadVersion "
    "GetGoalState LogTask ReportTie GetLastHeartbeat",
    Backups="ReportLostFiles",
    HookSecrets="Stage Read Describe",
)
OF_AN_AGENT = calls(
    Agent="Connect TakeSteps UpdateMachineTask Log",
    Backups="ReportInventory",
    Hosts="ForgetStorage",
    Terminals="Serve",
)
OF_A_CONTROLLERS_MACHINE = calls(Controllers="GetKit ReportProblem")
AS_A_UNIT = calls(RelationData="Get Watch Set SetWhile ListRelations Wake", Tasks="Enqueue")
IN_THE_MODEL = calls(Tasks="Cancel Watch")
OF_ANY_MACHINE = OF_AN_AGENT | calls(Enrolment="Renew", Hosts="GetInstaller")
ALLOWED = {
    "operator": METHODS.keys() - OF_A_HOOK - OF_AN_AGENT - OF_A_CONTROLLERS_MACHINE - {"Enrolment.Enrol"},
    "reader": calls(
        Applications="Get",
        Backups="GetDrift",
        Bundles="Export ListChanges",
        Controllers="Show",
        Enrolment="Renew",
        Gates="List",
        Models="Get List",
        Offers="Find",
        RelationData="Get Watch ListRelations",
        Reports="GetStatus WatchStatus WatchStatusDeltas Wait Events Logs GetStatusLog GetHistory Why ShowUnit "
        "ShowRelation",
        Secrets="List",
        Tasks="List",
        Users="List",
    ),
    "the unit's machine": OF_ANY_MACHINE | IN_THE_MODEL | AS_A_UNIT | OF_A_HOOK,
    "another machine": OF_ANY_MACHINE | IN_THE_MODEL,
    # A hook's call names no model. Here it means a unit of the same name in the caller's own, on another machine.
    "another model's machine": OF_ANY_MACHINE,
    "ticket": calls(Enrolment="Enrol", Hosts="GetInstaller"),
    "revoked": set(),
}
# These are tried only by those who must be refused, since they would change the shared controller or take long.
NOT_TRIED = calls(Controllers="EnableHa", Models="Destroy", Hosts="GetInstaller Invite", Machines="Add")


def request_about(method, model, unit):
    """Names the model and the unit wherever the request has a place for them, and nothing else."""
    request = message_factory.GetMessageClass(method.input_type)()
    parts = [getattr(request, name) for name in ("actor", "attempt", "open", "start") if hasattr(request, name)]
    for part in (request, *parts):
        for field, value in (("model", model), ("unit", unit)):
            if isinstance(getattr(part, field, None), str):
                setattr(part, field, value)
    if method.name == "Enqueue":
        request.units.append(unit)
    return request


def status_of(channel, method, request):
    """Of the call as far as its first reply."""
    requests, path = iter([request.SerializeToString()]), f"/{method.containing_service.full_name}/{method.name}"
    replies = channel.stream_stream(path)(requests, timeout=TIMEOUT)
    try:
        next(replies, None)
    except grpc.RpcError as error:
        return error.code().name
    replies.cancel()
    return "OK"


def test_every_call_is_declared():
    assert access.RULES.keys() == METHODS.keys()


def test_each_kind_of_identity_may_make_exactly_its_calls(make_model, make_charm, shared_controller, tmp_path):
    model, other, users = make_model(), make_model(), shared_controller.stub(UsersStub)
    for each, place in ((model, "0"), (other, "1")):
        each.ctl("add-machine", "-n", "2")
        each.ctl("deploy", make_charm("app"), "--to", place)
    model.wait()
    other.wait()

    def token(name, read_only=False):
        return enrolment.decode(users.Add(AddUserRequest(name=f"table-{name}", read_only=read_only)).token)

    credentials = {
        "operator": enrolment.enrol(token("operator"), tmp_path / "operator")[0],
        "reader": enrolment.enrol(token("reader", read_only=True), tmp_path / "reader")[0],
        "the unit's machine": model.machine_dir(0).access.credentials(),
        "another machine": model.machine_dir(1).access.credentials(),
        "another model's machine": other.machine_dir(0).access.credentials(),
        "ticket": enrolment.credentials(token("ticket")),
        "revoked": enrolment.enrol(token("revoked"), tmp_path / "revoked")[0],
    }
    users.Remove(RemoveUserRequest(name="table-revoked"))
    address, wrong = model.home.controller().config().address, []
    for who, allowed in ALLOWED.items():
        refusal = "UNAUTHENTICATED" if who == "revoked" else "PERMISSION_DENIED"
        options = wire.channel_options(has_others=False)
        with grpc.secure_channel(address, wire.channel_credentials(credentials[who]), options) as channel:
            for name in sorted(METHODS.keys() - (allowed & NOT_TRIED)):
                status = status_of(channel, METHODS[name], request_about(METHODS[name], model.name, "app/0"))
                if name in allowed:
                    is_right = status not in (refusal, "UNAUTHENTICATED", "UNIMPLEMENTED", "INTERNAL")
                else:
                    is_right = status == refusal
                wrong += [] if is_right else [(who, name, status)]
    for name in ("operator", "reader", "ticket"):
        users.Remove(RemoveUserRequest(name=f"table-{name}"))
    assert not wrong, "\n".join(map(str, wrong))


@pytest.fixture
def reader(model, tmp_path):
    reader = Ctl(tmp_path / "reader", model.name)
    reader.ctl(*model.ctl("add-user", f"reader-{model.name}", "--read-only").stdout.split()[1:])
    return reader


def test_a_reader_sees_that_things_ran_but_not_what_went_in_or_came_out(model, make_charm, reader):
    hooks = {
        "actions/get": "action-log hush-log; action-set password=hush-result; echo hush-out; action-fail hush-why",
        "config-changed": '[ "$(config-get fail)" != yes ] || { juju-log told-openly; echo hush-err >&2; exit 1; }',
        "update-status": 'relation-set -r "$(relation-ids ring)" password=hush-held',
    }
    charm = make_charm("app", hooks, actions={"get": {}}, config={"fail": {"type": "string"}}, peers={"ring": "ring"})
    model.ctl("deploy", charm)
    model.wait()
    model.ctl("run", "app/0", "get", "old=hush-parameter", check=False)
    model.ctl("exec", "--unit", "app/0", "echo hush-command")
    model.ctl("model-config", "juju-http-proxy=http://me:hush-proxy@127.0.0.1:1")

    def check(command, *expected):
        assert all(word in model.ctl(*command.split()).stdout for word in expected)
        shown = reader.ctl(*command.split())
        assert "hush" not in shown.stdout + shown.stderr
        return shown.stdout

    assert "failed" in check("show-task 2", "hush-log", "hush-result", "hush-out", "hush-why")
    check("show-operation 1", "hush-parameter")
    check("show-operation 3", "hush-command")
    assert "127.0.0.1:1" in check("model-config", "hush-proxy")

    model.ctl("break", "app", "update-status", "--after")
    model.ctl("wake", "app/0")
    eventually(lambda: "hush-held" in model.ctl("breakpoints", "--format", "json").stdout)
    assert "password" in check("breakpoints --format json")
    model.ctl("unbreak", "--all")

    model.ctl("config", "app", "fail=yes")
    eventually(lambda: "hush-err" in model.ctl("why", "app/0").stdout)
    assert "hook failed" in check("why app/0")
    assert "told-openly" in check("debug-log --replay --no-tail", "hush-err")
    for command in ("operations", "events", "history app/0", "status", "show-status-log app/0", "models"):
        check(f"{command} --format json")
