"""Every call of a real controller against every kind of identity and level, and what a read-only user is shown."""

import importlib
import pkgutil
import re

import grpc
import pytest
from google.protobuf import message_factory
from tests.support.controller import TIMEOUT, Ctl
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

from charmwire import v1
from charmwire.client import enrolment, tls, wire
from charmwire.v1.enrolment_pb2 import AddUserRequest, RemoveUserRequest
from charmwire.v1.enrolment_pb2_grpc import UsersStub
from charmwire_controller.api import access
from charmwire_host import ca

METHODS = {
    f"{service.name}.{method.name}": method
    for module in pkgutil.iter_modules(v1.__path__)
    if module.name.endswith("_pb2")
    for service in importlib.import_module(f"charmwire.v1.{module.name}").DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def calls(**services):
    return {f"{service}.{method}" for service, methods in services.items() for method in methods.split()}


# Written apart from the controller's own table. A call that is in none of these is for superusers alone.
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
WITH_LOGIN = calls(
    Backups="GetDrift",
    Controllers="Show",
    Enrolment="Renew BeginReplacement FinishReplacement",
    Models="List",
    Offers="Find",
    Users="List Grant Revoke",  # Whom these two let do what is in unit/controller/test_rights.py.
)
WITH_READ = WITH_LOGIN | calls(
    Applications="Get",
    Bundles="Export ListChanges",
    Gates="List",
    Models="Get",
    RelationData="Get Watch ListRelations",
    Reports="GetStatus WatchStatus WatchStatusDeltas Wait Events Logs GetStatusLog GetHistory Why ShowUnit "
    "ShowRelation",
    Secrets="List",
    Tasks="List",
)
WITH_WRITE = WITH_READ | calls(
    Applications="Configure Deploy Refresh Remove",
    Archives="Download Find Upload",
    Bundles="Apply Rollback",
    Gates="Attach Break Continue Unbreak",
    Machines="Add Preview Remove",
    Models="Configure",
    Offers="Consume Integrate RemoveSaas Suspend",
    RelationData="Set SetWhile Wake",
    Relations="Add Remove",
    Secrets="Add Grant Remove Revoke Update",
    Storages="Add Attach Detach Remove",
    Tasks="Cancel Watch",
    Units="Add CancelHook Elect Remove Resolve",
)
WITH_ADMIN = WITH_WRITE | calls(
    Audit="List",
    Hosts="Find Invite",
    Models="Destroy",
    Offers="Add Remove",
    Secrets="Reveal",
    Tasks="Enqueue",  # Without an action, which is `exec`.
    Terminals="Open",
)
# What a user is granted, on the model, on the other model or on the model's offer, and what they may then call.
USERS = {
    "superuser": METHODS.keys() - OF_A_HOOK - OF_AN_AGENT - OF_A_CONTROLLERS_MACHINE - {"Enrolment.Enrol"},
    "admin {model}": WITH_ADMIN,
    "write {model}": WITH_WRITE,
    "read {model}": WITH_READ,
    "read --all-models": WITH_READ,
    "admin {other}": WITH_LOGIN,
    "admin {offer}": WITH_LOGIN,
    "login": WITH_LOGIN,
}
OTHERS = {
    "the unit's machine": OF_ANY_MACHINE | IN_THE_MODEL | AS_A_UNIT | OF_A_HOOK,
    "another machine": OF_ANY_MACHINE | IN_THE_MODEL,
    # A hook's call names no model. Here it means a unit of the same name in the caller's own, on another machine.
    "another model's machine": OF_ANY_MACHINE,
    "ticket": calls(Enrolment="Enrol FinishReplacement", Hosts="GetInstaller"),
    "the home's owner": calls(Enrolment="BeginReplacement"),
    "no login": set(),
    "removed": set(),
}
# These are tried only by those who must be refused, since they would change the shared controller or take long.
NOT_TRIED = calls(Controllers="EnableHa", Models="Destroy", Hosts="GetInstaller Invite", Machines="Add")
NEVER_RIGHT = ("UNAUTHENTICATED", "UNIMPLEMENTED", "INTERNAL")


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
    """Of the call as far as its first reply. HIDDEN stands for being told that there is no such model."""
    requests, path = iter([request.SerializeToString()]), f"/{method.containing_service.full_name}/{method.name}"
    replies = channel.stream_stream(path)(requests, timeout=TIMEOUT)
    try:
        next(replies, None)
    except grpc.RpcError as error:
        return "HIDDEN" if re.match('model ".*" not found', error.details()) else error.code().name
    replies.cancel()
    return "OK"


def test_every_call_is_declared():
    assert access.RULES.keys() == METHODS.keys()


class TestTheTableOfCalls(Scenario):
    @stage
    def model(cls, make_model, make_charm):
        model, cls.other = make_model(), make_model()
        for each, place in ((model, "0"), (cls.other, "1")):
            each.ctl("add-machine", "-n", "2")
            each.ctl("deploy", make_charm("app", provides={"db": "sql"}), "--to", place)
        model.ctl("offer", f"{model.name}.app:db")
        model.wait()
        cls.other.wait()
        return model

    @pytest.fixture
    def token(self, shared_controller):
        users = shared_controller.stub(UsersStub)
        yield enrolment.decode(users.Add(AddUserRequest(name="table")).token)
        users.Remove(RemoveUserRequest(name="table"))

    def check(self, model, credentials, allowed, unit, refusal):
        address, wrong = model.home.controller().config().address, []
        options = wire.channel_options(has_others=False)
        with grpc.secure_channel(address, wire.channel_credentials(credentials), options) as channel:
            for name in sorted(METHODS.keys() - (allowed & NOT_TRIED)):
                status = status_of(channel, METHODS[name], request_about(METHODS[name], model.name, unit))
                if name in allowed:
                    is_right = status not in ("PERMISSION_DENIED", "HIDDEN", *NEVER_RIGHT)
                else:
                    is_right = status == refusal(name)
                wrong += [] if is_right else [(name, status)]
        assert not wrong

    @pytest.mark.parametrize("granted", USERS)
    def test_a_user(self, model, granted, token, tmp_path_factory):
        names = {"model": model.name, "other": self.other.name, "offer": f"{model.name}.app"}
        model.ctl("grant", "table", *granted.format(**names).split())
        hidden = WITH_ADMIN if USERS[granted] == WITH_LOGIN else ()
        credentials = enrolment.enrol(token, tmp_path_factory.mktemp("user"))[0]
        # No such unit, so that it is all the same whether this host's machines are confined.
        self.check(
            model,
            credentials,
            USERS[granted],
            "app/9",
            lambda name: "HIDDEN" if name in hidden else "PERMISSION_DENIED",
        )

    @pytest.mark.parametrize("who", OTHERS)
    def test_any_other_certificate(self, model, who, token, tmp_path_factory):
        machines = {"the unit's machine": (model, 0), "another machine": (model, 1)}
        if place := (machines | {"another model's machine": (self.other, 0)}).get(who):
            credentials = place[0].machine_dir(place[1]).access.credentials()
        elif who == "ticket":
            credentials = enrolment.credentials(token)
        elif who == "the home's owner":
            credentials = ca.issue(tls.Credentials.load(model.home.controller().authority), tls.HOME_OWNER)
        else:
            credentials = enrolment.enrol(token, tmp_path_factory.mktemp("user"))[0]
            model.ctl("grant", "table", "admin", model.name)
            model.ctl(*(("revoke", "table", "login") if who == "no login" else ("remove-user", "table", "-y")))
        refusal = "UNAUTHENTICATED" if who == "removed" else "PERMISSION_DENIED"
        self.check(model, credentials, OTHERS[who], "app/0", lambda _: refusal)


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
