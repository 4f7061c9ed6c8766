"""A settled model written out as records, for tests to disturb."""

from charmwire.state import queries
from charmwire.state.snapshot import Snapshot, copy
from charmwire.uniter import inputs_digest
from charmwire.v1.charm_pb2 import Charm, CharmRef, Endpoint
from charmwire.v1.records_pb2 import (
    AgentFacts,
    Application,
    Archive,
    Bag,
    ControllerRun,
    Leadership,
    Machine,
    Model,
    Presence,
    Relation,
    Unit,
    WorkloadStatus,
)
from charmwire.v1.steps_pb2 import Failure, Progress, Scope, SeenRemoteUnit, Step

NOW = 1_750_000_000.0
PROVIDED = Endpoint(name="db", role=Endpoint.PROVIDER, interface="sql")
REQUIRED = Endpoint(name="store", role=Endpoint.REQUIRER, interface="sql")
CONFIG_CHANGED = Step(kind=Step.CONFIG_CHANGED, hook="config-changed")


class SettledModel:
    """db/0 on machine 0 and web/0 on machine 1: related, active and idle."""

    def __init__(self):
        self.state, self.shared = Snapshot(), Snapshot()
        self._ids = iter(range(1, 10**9))
        self.shared.put(ControllerRun(controller="0", run="now"))
        self.state.put(Model(uuid="u", name="test", created=NOW - 100))
        db, web = self.application("db", PROVIDED), self.application("web", REQUIRED)
        self.add_unit("db/0", "0")
        self.add_unit("web/0", "1")
        ends = [
            Relation.End(application_id=each.id, application=each.name, endpoint=endpoint)
            for each, endpoint in ((db, PROVIDED), (web, REQUIRED))
        ]
        self.state.put(Relation(id=0, ends=ends))
        for unit, remote in (("db/0", "web/0"), ("web/0", "db/0")):
            self.state.put(
                Scope(relation=0, unit=unit, created=True),
                Bag(relation=0, owner=unit, present=True, version=1, values={"private-address": "127.0.0.2"}),
                SeenRemoteUnit(unit=unit, relation=0, remote_unit=remote, version=1),
            )

    def application(self, name, *endpoints, **fields):
        application = Application(id=next(self._ids), name=name, charm=CharmRef(digest=name, name=name), **fields)
        self.state.put(
            application,
            Archive(digest=name, state=Archive.READY, charm=Charm(name=name, endpoints=endpoints)),
            Leadership(application_id=application.id, unit=f"{name}/0", epoch=1),
        )
        return application

    def add_unit(self, name, machine, **fields):
        application = queries.newest_application(self.state, name.partition("/")[0])
        unit = Unit(id=next(self._ids), name=name, application_id=application.id, machine=machine, **fields)
        facts = AgentFacts(pid=77, address="127.0.0.2", base="ubuntu@24.04")
        self.state.put(
            unit,
            Machine(name=machine, provider="local", identity=f"machine-{machine}"),
            Presence(machine=machine, connected=True, controller="0", run="now", facts=facts, since=NOW - 50),
            WorkloadStatus(owner_id=unit.id, state="active", set_by_charm=True, since=NOW - 10),
            Progress(
                unit=name,
                version=9,
                charm=application.charm,
                installed=True,
                started=True,
                config={"address": "127.0.0.2"},
                address="127.0.0.2",
                leader_epoch=1,
                leader_settings_version=0,
                status_checked=NOW,
            ),
        )

    def unit(self, name):
        return self.state.get(Unit, name)

    def edit(self, table, key, **fields):
        record = copy(self.state.get(table, key))
        for field in fields:
            record.ClearField(field)
        record.MergeFrom(table(**fields))
        self.state.put(record)

    def edit_application(self, name, **fields):
        self.edit(Application, f"{name}/{queries.newest_application(self.state, name).id}", **fields)

    def fail(self, unit, time=NOW):
        inputs = inputs_digest(self.state, self.unit(unit))
        failure = Failure(reason="exit status 3", stderr="no disk\n", count=1, time=time, inputs=inputs)
        self.edit(Progress, unit, unfinished=CONFIG_CHANGED, failure=failure)
