"""Making a bundle what is wanted: the ordinary commands that it comes down to, in one transaction."""

import contextlib
from collections.abc import Iterator

from charmwire import names, values
from charmwire.errors import CharmwireError, ExpectationFailed, InvalidInput
from charmwire.formats import options
from charmwire.state import queries
from charmwire.v1.bundles_pb2 import ApplyRequest, Bundle, Difference, Plan, RollbackRequest
from charmwire.v1.charm_pb2 import Charm
from charmwire.v1.operator_pb2 import DeployRequest, RefreshRequest, RelationRequest
from charmwire.v1.records_pb2 import Application, Removal
from charmwire_controller.database.txn import Txn
from charmwire_controller.model import applications, archives, lookup, refresh, removal, storage
from charmwire_controller.model.bundles import export, history
from charmwire_controller.model.bundles.placement import Placer
from charmwire_controller.model.relations import inference, links


def apply(txn: Txn, request: ApplyRequest, rollback_of: int = 0) -> Plan:
    lookup.require_live_model(txn, "roll back" if rollback_of else "apply a bundle")
    before, restore = export.export(txn), txn.savepoint()
    plan = _Applier(txn, request).run()
    removed = {each.name for each in plan.differences if (each.kind, each.entity) == (Difference.REMOVE, "application")}
    if request.HasField("confirmed") and (unexpected := removed - set(request.confirmed.applications)):
        raise ExpectationFailed(
            f"the model has changed, and this would now remove {names.listing(unexpected)}; try again"
        )
    if request.dry_run or not plan.differences:
        restore()
    else:
        plan.change = history.record(txn, before, plan.differences, request.source, rollback_of)
    return plan


def rollback(txn: Txn, request: RollbackRequest) -> Plan:
    undone = history.to_undo(txn, request.to)
    again = ApplyRequest(bundle=undone.before, prune=True, dry_run=request.dry_run, use_existing_machines=True)
    if request.HasField("confirmed"):
        again.confirmed.CopyFrom(request.confirmed)
    plan = apply(txn, again, rollback_of=undone.number)
    plan.notes.extend(
        f"{each.name} was already removed, so it comes back empty: new units, and none of its data"
        for each in plan.differences
        if (each.kind, each.entity) == (Difference.ADD, "application")
    )
    return plan


class _Applier:
    def __init__(self, txn: Txn, request: ApplyRequest) -> None:
        self.txn, self.request, self.plan = txn, request, Plan()
        self.wanted = {each.name: each for each in sorted(request.bundle.applications, key=lambda each: each.name)}
        if len(self.wanted) != len(request.bundle.applications):
            raise InvalidInput("the bundle names an application twice; keep one")

    def run(self) -> Plan:
        txn = self.txn
        relations = dict.fromkeys(
            inference.name_of(inference.infer(each.endpoints, self._charm_of)) for each in self.request.bundle.relations
        )
        # Removals come first: they free the limits and endpoints that the rest may need.
        if self.request.prune:
            self._prune(set(relations))
        existing = export.living_applications(txn)
        for name, wanted in self.wanted.items():
            with _about(name):
                if name in existing:
                    self._refresh(existing[name], wanted)
                else:
                    self._deploy(wanted)
                self._configure(wanted, report=name in existing)
                self._scale_down(wanted)
        placer = Placer(txn, self.request)
        for name in self.wanted:
            with _about(name):
                placer.add_missing_units(name)
            for unit in placer.added[name]:
                self._note(Difference.ADD, "unit", unit, f"on machine {lookup.unit(txn, unit).machine}")
        present = export.living_relations(txn)
        for name in relations:
            if name not in present:
                links.add(txn, RelationRequest(endpoints=name.split()))
                self._note(Difference.ADD, "relation", name)
        return self.plan

    def _charm_of(self, name: str) -> Charm:
        if name not in self.wanted:
            raise InvalidInput(f"a relation names {names.quote(name)}{names.suggestion(name, self.wanted)}")
        return archives.uploaded_charm(self.txn, self.wanted[name].charm)

    def _prune(self, relations: set[str]) -> None:
        txn = self.txn
        left_out = {name: each for name, each in export.living_relations(txn).items() if name not in relations}
        for name, application in export.living_applications(txn).items():
            if name not in self.wanted:
                removal.mark_application(txn, application, removal.wish(txn, Removal.APPLICATION_REMOVED))
                self._note(Difference.REMOVE, "application", name)
        for name, relation in left_out.items():
            removal.mark_relation(txn, relation, removal.wish(txn, Removal.RELATION_REMOVED))
            self._note(Difference.REMOVE, "relation", name)

    def _deploy(self, wanted: Bundle.Application) -> None:
        request = DeployRequest(
            application=wanted.name,
            charm=wanted.charm,
            units=0,
            config=wanted.options,
            resources=wanted.resources,
            storage=wanted.storage,
            trust=wanted.trust,
            revision=wanted.revision if wanted.HasField("revision") else None,
        )
        reply = applications.deploy(self.txn, request)
        self.plan.notes.extend(reply.notes)
        self._note(Difference.ADD, "application", wanted.name, f"charm {reply.application.charm.name}")

    def _refresh(self, application: Application, wanted: Bundle.Application) -> None:
        old = application.charm
        resources = sorted(name for name, digest in wanted.resources.items() if old.resources.get(name) != digest)
        if wanted.charm == old.digest and not resources:
            return
        request = RefreshRequest(application=wanted.name, resources=wanted.resources, storage=wanted.storage)
        if wanted.charm != old.digest:
            request.charm = wanted.charm
            if wanted.HasField("revision"):
                request.revision = wanted.revision
        reply = refresh.refresh(self.txn, request)
        self.plan.notes.extend(reply.notes)
        new = reply.application.charm
        changes = [f"{old.name}-{old.revision} -> {new.name}-{new.revision}"] if request.charm else []
        self._note(Difference.CHANGE, "charm", wanted.name, ", ".join(changes + [f"resource {r}" for r in resources]))

    def _configure(self, wanted: Bundle.Application, report: bool) -> None:
        prune, old = self.request.prune, lookup.application(self.txn, wanted.name)
        charm = queries.charm(self.txn, old.charm)
        with self.txn.edit(old) as new:
            new.exposed = wanted.expose or (old.exposed and not prune)
            new.trusted = wanted.trust or (old.trusted and not prune)
            new.channel = wanted.channel or old.channel
            new.base = wanted.base or old.base
            for kept, given in ((new.constraints, wanted.constraints), (new.annotations, wanted.annotations)):
                if prune:
                    kept.clear()
                kept.update(given)
            new.storage.update(storage.counts(charm, wanted.storage, {} if prune else old.storage))
            left_out = [name for name in old.config if prune and name not in wanted.options]
            applications.change_config(self.txn, new, charm, wanted.options, left_out)
        if not report:
            return
        before, after = options.effective(charm, old.config), options.effective(charm, new.config)
        for name in sorted(after):
            if old.config.get(name) != new.config.get(name):
                detail = f"{_shown(before[name])} -> {_shown(after[name])}"
                self._note(Difference.CHANGE, "option", f"{wanted.name} {name}", detail)
        for field in ("exposed", "trusted", "channel", "base", "constraints", "annotations", "storage"):
            if getattr(old, field) != getattr(new, field):
                shown = [_shown(getattr(each, field)) for each in (old, new)]
                self._note(Difference.CHANGE, "setting", f"{wanted.name} {field}", " -> ".join(shown))

    def _scale_down(self, wanted: Bundle.Application) -> None:
        """The newest units go. A count of 0 may be a count left out, so only --prune acts on it."""
        application = lookup.application(self.txn, wanted.name)
        if application.subordinate or self.request.keep_units or not (wanted.units or self.request.prune):
            return
        for unit in export.living_units(self.txn, application)[wanted.units :]:
            removal.mark_unit(self.txn, unit, removal.wish(self.txn, Removal.UNIT_REMOVED))
            self._note(Difference.REMOVE, "unit", unit.name)

    def _note(self, kind: Difference.Kind.ValueType, entity: str, name: str, detail: str = "") -> None:
        self.plan.differences.add(kind=kind, entity=entity, name=name, detail=detail)


@contextlib.contextmanager
def _about(application: str) -> Iterator[None]:
    """Say which of the bundle's applications an error is about."""
    try:
        yield
    except CharmwireError as error:
        raise type(error)(f"application {names.quote(application)} of the bundle: {error}") from None


def _shown(value: object) -> str:
    match value:
        case None:
            return "unset"
        case str():
            return names.quote(value, 40)
        case bool() | int() | float():
            return str(value).lower()
    pairs = values.decode(values.encode(value))
    return names.quote(" ".join(f"{key}={item}" for key, item in pairs.items()), 60)
