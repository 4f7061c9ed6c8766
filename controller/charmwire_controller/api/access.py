"""Who may make each call, on what, and how it is audited. A call that is not in `RULES` is refused to everybody."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from charmwire import names
from charmwire.errors import NotFound, PermissionDenied, Reason
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.v1.access_pb2 import Access
from charmwire.v1.agent_pb2 import Attempt
from charmwire.v1.audit_pb2 import AuditEntry
from charmwire.v1.operator_pb2 import EnqueueRequest
from charmwire.v1.records_pb2 import Identity, Unit
from charmwire.v1.relation_data_pb2 import SetBagRequest
from charmwire_controller.model import rights


@dataclasses.dataclass(frozen=True)
class Target:
    """What one request acts on."""

    # A name or a UUID, which a machine may leave empty to mean its own. None for the controller itself.
    model: str | None
    # A machine may name only its own units, and only itself.
    units: Sequence[str] = ()
    machines: Sequence[str] = ()
    # It may reach anything in the model, so no machine may ask for it.
    whole_model: bool = False
    # It runs a command of the caller's own, which among users is for the model's admins, as in Juju.
    runs_command: bool = False


@dataclasses.dataclass(frozen=True)
class FirstMessage:
    """Finds the target of a call whose client streams."""

    target: Callable[[Any], Target]


@dataclasses.dataclass(frozen=True)
class Rule:
    """Only those whom a rule names may call."""

    on: Callable[[Any], Target] | FirstMessage
    # What a user must hold: on the model if the call is about one, else on the controller.
    users: rights.Level | None = None
    machines: bool = False
    tickets: bool = False
    home_owner: bool = False
    # The kind of its entry in the audit trail. The default makes one whenever a call changes anything.
    audit: "AuditEntry.Kind.ValueType" = AuditEntry.CHANGE
    # Otherwise a machine's call is routine, and recorded only if it oversteps.
    audits_machines: bool = False


class OutOfBounds(PermissionDenied):
    """The caller has asked for what no caller of its kind, or in its place, is meant to."""


def _controller(_: object) -> Target:
    return Target(None)


def _model(request: Any) -> Target:
    return Target(request.model, whole_model=True)


def _own_machine(_: object) -> Target:
    """The machine of the caller's certificate. The handler refuses any task, storage or shell of another."""
    return Target("")


def _own_records(request: Any) -> Target:
    """Tasks or an archive of a model. The handler refuses a machine those that are not its own."""
    return Target(request.model)


def _attempt(attempt: Attempt) -> Target:
    return Target("", units=[attempt.unit])


def _hook(request: Any) -> Target:
    return _attempt(request.attempt)


def _actor(request: Any) -> Target:
    return Target(request.actor.model, units=[request.actor.unit])


def _receivers(request: EnqueueRequest) -> Target:
    """A machine runs commands on itself and its units. Actions are for users."""
    beyond = bool(request.applications or request.all_machines or request.action)
    return Target(request.model, request.units, request.machines, whole_model=beyond, runs_command=not request.action)


def _tied(request: SetBagRequest) -> Target:
    return dataclasses.replace(_actor(request), runs_command=request.condition.check.startswith("exec:"))


_LOGIN = Rule(_controller, Access.LOGIN, audit=AuditEntry.OTHER)
_SUPERUSER = Rule(_controller, Access.SUPERUSER)
_READ = Rule(_model, Access.READ, audit=AuditEntry.OTHER)
# A step on the way to a change, which has its own entry.
_PREPARE = Rule(_model, Access.WRITE, audit=AuditEntry.OTHER)
_WRITE = Rule(_model, Access.WRITE)
_ADMIN = Rule(_model, Access.ADMIN)
_AGENT = Rule(_own_machine, machines=True)
_UNIT = Rule(lambda request: Target("", units=[request.unit]), machines=True)
_HOOK = Rule(_hook, machines=True)
_READ_BAGS = Rule(_actor, Access.READ, machines=True, audit=AuditEntry.OTHER)
_WRITE_BAGS = Rule(_tied, Access.WRITE, machines=True, audit=AuditEntry.OUT_OF_BAND)
# model/grants.py asks for the admin of each thing that the request names.
_GRANT = Rule(_controller, Access.LOGIN)

RULES: dict[str, Rule] = {
    "Agent.BeginStep": _UNIT,
    "Agent.ConfirmStep": _HOOK,
    "Agent.Connect": _AGENT,
    "Agent.FinishStep": _HOOK,
    "Agent.GetGoalState": Rule(_attempt, machines=True),
    "Agent.GetLastHeartbeat": _UNIT,
    "Agent.GetStatus": Rule(_attempt, machines=True),
    "Agent.HoldLeadership": Rule(_attempt, machines=True),
    "Agent.Log": _AGENT,
    "Agent.LogTask": _HOOK,
    "Agent.OrderWrite": _HOOK,
    "Agent.ReportTie": _UNIT,
    "Agent.SetLeaderSettings": _HOOK,
    "Agent.SetStatus": _HOOK,
    "Agent.SetWorkloadVersion": _HOOK,
    "Agent.TakeSteps": _AGENT,  # Each step in it is checked as a call of its own.
    "Agent.UpdateMachineTask": _AGENT,
    "Applications.Configure": _WRITE,
    "Applications.Deploy": _WRITE,
    "Applications.Get": _READ,
    "Applications.Refresh": _WRITE,
    "Applications.Remove": _WRITE,
    "Archives.Download": Rule(_own_records, Access.WRITE, machines=True, audit=AuditEntry.DISCLOSURE),
    "Archives.Find": _PREPARE,
    "Archives.Upload": Rule(FirstMessage(_model), Access.WRITE),
    "Audit.List": _LOGIN,  # The handler keeps to the models whose admin the caller is.
    "Backups.Create": Rule(_controller, Access.SUPERUSER, audit=AuditEntry.DISCLOSURE),
    "Backups.GetDrift": _LOGIN,
    "Backups.ReportInventory": _AGENT,
    "Backups.ReportLostFiles": _UNIT,
    "Bundles.Apply": _WRITE,
    "Bundles.Export": _READ,
    "Bundles.ListChanges": _READ,
    "Bundles.Rollback": _WRITE,
    "Controllers.Configure": _SUPERUSER,
    "Controllers.EnableHa": _SUPERUSER,
    "Controllers.GetKit": Rule(_own_machine, machines=True, audit=AuditEntry.DISCLOSURE, audits_machines=True),
    "Controllers.GetSettings": _SUPERUSER,
    "Controllers.ReportProblem": _AGENT,
    "Controllers.Show": _LOGIN,
    "Controllers.UpgradeAgent": Rule(_model, Access.SUPERUSER),
    "Enrolment.BeginReplacement": Rule(_controller, Access.LOGIN, home_owner=True),
    "Enrolment.Enrol": Rule(_controller, tickets=True),
    "Enrolment.FinishReplacement": Rule(_controller, Access.LOGIN, tickets=True),
    "Enrolment.Renew": Rule(_controller, Access.LOGIN, machines=True, audit=AuditEntry.DISCLOSURE),
    "Gates.Attach": _WRITE,
    "Gates.Break": _WRITE,
    "Gates.Continue": _WRITE,
    "Gates.List": _READ,
    "Gates.Unbreak": _WRITE,
    "HookSecrets.Describe": _HOOK,
    "HookSecrets.Read": _HOOK,
    "HookSecrets.Stage": _HOOK,
    "Hosts.Find": Rule(_model, Access.ADMIN, audit=AuditEntry.DISCLOSURE),
    "Hosts.ForgetStorage": _AGENT,
    "Hosts.GetInstaller": Rule(_controller, Access.SUPERUSER, machines=True, tickets=True),
    "Hosts.Invite": _ADMIN,
    "Machines.Add": _WRITE,
    "Machines.Preview": _PREPARE,
    "Machines.Remove": _WRITE,
    "Models.Add": _SUPERUSER,
    "Models.Configure": _WRITE,
    "Models.Destroy": _ADMIN,
    "Models.Get": _READ,
    "Models.List": _LOGIN,
    "Offers.Add": _ADMIN,
    # These two also need `consume` on the offer, which their rules check.
    "Offers.Consume": _WRITE,
    "Offers.Integrate": _WRITE,
    "Offers.Find": _LOGIN,
    "Offers.Remove": _ADMIN,
    "Offers.RemoveSaas": _WRITE,
    "Offers.Suspend": _WRITE,
    "RelationData.Get": _READ_BAGS,
    "RelationData.ListRelations": _READ_BAGS,
    "RelationData.Set": _WRITE_BAGS,
    "RelationData.SetWhile": _WRITE_BAGS,
    "RelationData.Wake": Rule(_actor, Access.WRITE, machines=True, audit=AuditEntry.OUT_OF_BAND),
    "RelationData.Watch": _READ_BAGS,
    "Relations.Add": _WRITE,
    "Relations.Remove": _WRITE,
    "Reports.Events": _READ,
    "Reports.GetHistory": _READ,
    "Reports.GetStatus": _READ,
    "Reports.GetStatusLog": _READ,
    "Reports.Logs": _READ,
    "Reports.ShowRelation": _READ,
    "Reports.ShowUnit": _READ,
    "Reports.Wait": _READ,
    "Reports.WatchStatus": _READ,
    "Reports.WatchStatusDeltas": _READ,
    "Reports.Why": _READ,
    "Secrets.Add": _WRITE,
    "Secrets.Grant": _WRITE,
    "Secrets.List": _READ,
    "Secrets.Remove": _WRITE,
    "Secrets.Reveal": Rule(_model, Access.ADMIN, audit=AuditEntry.DISCLOSURE),
    "Secrets.Revoke": _WRITE,
    "Secrets.Update": _WRITE,
    "Storages.Add": _WRITE,
    "Storages.Attach": _WRITE,
    "Storages.Detach": _WRITE,
    "Storages.Remove": _WRITE,
    "Tasks.Cancel": Rule(_own_records, Access.WRITE, machines=True),
    "Tasks.Enqueue": Rule(_receivers, Access.WRITE, machines=True),
    "Tasks.List": _READ,
    "Tasks.Watch": Rule(_own_records, Access.WRITE, machines=True),
    "Terminals.Open": Rule(FirstMessage(lambda first: _model(first.open)), Access.ADMIN, audit=AuditEntry.DISCLOSURE),
    "Terminals.Serve": _AGENT,
    "Units.Add": _WRITE,
    "Units.CancelHook": _WRITE,
    "Units.Elect": _WRITE,
    "Units.Remove": _WRITE,
    "Units.Resolve": _WRITE,
    "Users.Add": _SUPERUSER,
    "Users.Grant": _GRANT,
    "Users.List": _LOGIN,
    "Users.Remove": _SUPERUSER,
    "Users.ResetKey": _SUPERUSER,
    "Users.Revoke": _GRANT,
}

_DESCRIPTIONS = {
    Identity.MACHINE: "a machine",
    Identity.TICKET: "the holder of a token",
    Identity.HOME_OWNER: "the home's owner",
}


def rule_for(method: str) -> Rule:
    if (rule := RULES.get(method)) is None:
        raise PermissionDenied(f"permission denied: {method} does not declare who may call it")
    return rule


def admit(identity: Identity, method: str) -> None:
    """Refuse an identity that may not make the call, whatever it is about."""
    rule = rule_for(method)
    if identity.kind in rights.USER_KINDS and rule.users is not None:
        if not (level := rights.on_controller(identity)):
            raise PermissionDenied(f"permission denied: {identity.name}'s login has been revoked; ask a superuser")
        if level < rule.users == Access.SUPERUSER:
            raise PermissionDenied(f"permission denied: only a superuser may call {method}", Reason.SUPERUSER_ONLY)
    elif not (
        (rule.machines and identity.kind == Identity.MACHINE)
        or (rule.tickets and identity.kind == Identity.TICKET)
        or (rule.home_owner and identity.kind == Identity.HOME_OWNER)
    ):
        who = _DESCRIPTIONS.get(identity.kind, "a user")
        raise OutOfBounds(f"permission denied: {who} may not call {method}")


def level_needed(method: str, target: Target) -> rights.Level:
    """What a user must hold on the call's model."""
    return Access.ADMIN if target.runs_command else min(rule_for(method).users or Access.ADMIN, Access.ADMIN)


def require_level(user: Identity, held: rights.Level, needed: rights.Level, state: State) -> None:
    """Refuse a user who holds too little on the model whose records are `state`."""
    if held < needed:
        model, level = queries.model(state).name, rights.name_of(needed)
        raise PermissionDenied(
            f"permission denied: this needs {level} access to model {names.quote(model)}, "
            f"and {user.name} has {rights.name_of(held)}",
            Reason.NEEDS_ACCESS,
            user=user.name,
            level=level,
            model=model,
        )


def confine(machine: Identity, state: State, target: Target) -> None:
    """Refuse a machine whatever is not its own. `state` is its model's. No refusal names what else there is."""
    if target.model not in (None, "", machine.model) and target.model != queries.model(state).name:
        raise OutOfBounds(f"permission denied: machine {machine.name} belongs to another model")
    if target.whole_model or any(name != machine.name for name in target.machines):
        raise OutOfBounds(f"permission denied: machine {machine.name} may only run commands on itself")
    for name in target.units:
        unit = state.get(Unit, name)
        if unit is None and names.is_valid("unit", name):
            raise NotFound(f"unit {names.quote(name)} not found on machine {machine.name}")
        if unit is None or unit.machine != machine.name:
            raise OutOfBounds(f"permission denied: unit {names.quote(name)} is not on machine {machine.name}")
