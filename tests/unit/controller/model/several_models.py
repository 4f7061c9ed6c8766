"""Models of one controller, with no store and no agents. The test decides when each hears from another."""

import collections
import random

from tests.unit.controller.model.conftest import ModelHarness

from charmwire.state import queries, tables
from charmwire.state.snapshot import Snapshot
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.offers_pb2 import ConsumeRequest, IntegrateRequest, OfferRequest, SuspendRequest
from charmwire.v1.operator_pb2 import DestroyModelRequest, RelationRequest, RemoveRequest
from charmwire.v1.records_pb2 import ControllerRun, Identity, Machine, Model, Offer, RemoteApplication, Unit
from charmwire.v1.secret_calls_pb2 import ReadSecretRequest, StageSecretRequest
from charmwire.v1.secrets_pb2 import SecretEdit
from charmwire_controller.db.txn import Change
from charmwire_controller.model import links, machines, models, removal, rights
from charmwire_controller.model.crossmodel import offers, replication, saas
from charmwire_controller.model.secrets import hooks as secret_hooks
from charmwire_controller.model.secrets.sealing import Sealer
from charmwire_controller.views import offers as offer_views
from charmwire_controller.views import settled, status


class Controller:
    def __init__(self):
        self.partitions = collections.defaultdict(Snapshot)
        self.shared, self.random = self.partitions[tables.SHARED], random.Random(0)
        self.shared.put(Identity(id="admin", name="admin", kind=Identity.OPERATOR), ControllerRun())
        self.models, self.user = [], "admin"
        # What the replicator has been woken for.
        self.wanted = collections.defaultdict(replication.Wanted)
        self.last = None

    def add_model(self, name):
        self.models.append(Member(self, self.do(tables.SHARED, models.create, name, "admin", {}).uuid))
        return self.models[-1]

    def do(self, partition, function, *arguments):
        """Commit one change, if it does not raise."""
        self.last = change = Change(self.partition, 1000.0, self.random, Cause(actor=self.user))
        change.user = rights.user_named(self.shared, self.user)
        result = function(change.partition(partition), *arguments)
        written = [
            (name, self.partitions[name].set(table, key, record), record)
            for name, txn in change.partitions.items()
            for (table, key), record in txn.changes.items()
        ]
        for name, old, new in written:
            listeners = [each.uuid for each in self.models if each.state.has(links.STAND_INS_FOR_MODEL, name)]
            for route, wanted in replication.concerns(name, self.partitions[name], old, new, listeners):
                self.wanted[route].add(wanted)
        return result

    def partition(self, name):
        return self.partitions[name]

    def deliver(self, route):
        self.do(route[1], replication.deliver, route[0], self.wanted.pop(route))

    def replicate(self):
        """Deliver only what has been asked for, and check that nothing else differs."""
        for model in self.models:
            model.publish_statuses()
        while self.wanted:
            self.deliver(min(self.wanted))
        for model in self.models:
            for other in links.related_models(model.state):
                assert not replication.is_behind(self.partition, (other, model.uuid))

    def settle(self):
        """Run every model until all are at rest. Returns the hooks of each "model/unit"."""
        ran = collections.defaultdict(list)
        while True:
            self.replicate()
            for model in self.models:
                for unit, hooks in model.settle().items():
                    ran[f"{model.name}/{unit}"] += hooks
            for model in self.models:
                model.publish_statuses()
            if not self.wanted:
                return dict(ran)


class Member(ModelHarness):
    def __init__(self, controller, uuid):
        super().__init__()
        self.controller, self.uuid = controller, uuid
        self.state, self.shared = controller.partition(uuid), controller.shared
        self.name, self.sealer = queries.model(self.state).name, Sealer(bytes(32), uuid)

    def do(self, function, *arguments):
        return self.controller.do(self.uuid, function, *arguments)

    def reconcile(self):
        super().reconcile()
        for machine in self.state.all(Machine):
            if machines.is_vacated(self.state, machine):
                self.do(machines.forget, machine)

    def publish_statuses(self):
        for offer in self.state.all(Offer):
            current = Offer(status=offer_views.current_status(self.state, offer))
            if current.status != offer.status:
                self.do(_set_status, offer, current.status)

    def offer(self, application, *endpoints, name=""):
        return self.do(offers.add, OfferRequest(application=application, endpoints=endpoints, name=name))

    def consume(self, url, alias=""):
        return self.do(saas.consume, ConsumeRequest(url=url, alias=alias, controller="here"))

    def integrate(self, *endpoints, via=()):
        return self.do(saas.integrate, IntegrateRequest(endpoints=endpoints, via=via, controller="here")).relation

    def suspend(self, relation, suspended=True, message=""):
        self.do(offers.suspend, SuspendRequest(relations=[relation], suspended=suspended, message=message))

    def remove(self, kind, *names, **flags):
        if kind == "relation":
            return self.do(removal.remove_relation, RelationRequest(endpoints=names, **flags))
        if kind == "model":
            return self.do(models.destroy, DestroyModelRequest(**flags)) if self.state.count(Model) else None
        rules = {
            "offer": offers.remove,
            "saas": saas.remove,
            "application": removal.remove_applications,
            "unit": removal.remove_units,
        }
        return self.do(rules[kind], RemoveRequest(names=names, **flags))

    def status(self):
        return status.of_model(self.state, self.now)

    def proxies(self):
        return [each.name for each in sorted(self.state.all(RemoteApplication), key=lambda e: e.id) if each.proxy]

    def unsettled(self, *applications):
        found = settled.unsettled(self.state, self.shared, self.now, applications, self.controller.partition)
        return [(each.subject, each.text) for each in found if "archives" not in each.text]

    def stage(self, unit, secret="", value=None, pending=None, **edit):
        values = {"password": value.encode()} if value else {}
        request = StageSecretRequest(pending=pending, secret=secret, edit=edit, values=values)
        return self.do(secret_hooks.stage, self.sealer, self.state.get(Unit, unit), request)

    def edit_secret(self, unit, secret="", value=None, **edit):
        reply = self.stage(unit, secret, value, **edit)
        self.do(secret_hooks.commit, self.state.get(Unit, unit), reply.pending)
        return reply.uri

    def share(self, unit, relation, value, to=""):
        uri = self.edit_secret(unit, value=value, creation=SecretEdit.FOR_UNIT)
        return self.edit_secret(unit, uri, access=[SecretEdit.Access(relation=relation, unit=to)])

    def read_secret(self, unit, secret="", **flags):
        request = ReadSecretRequest(secret=secret, **flags)
        return self.do(secret_hooks.read, self.sealer, self.state.get(Unit, unit), request).values["password"].decode()


def _set_status(txn, offer, value):
    with txn.edit(offer) as draft:
        draft.status.CopyFrom(value)
