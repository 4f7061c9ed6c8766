"""Finding each of a bundle's charms: in a folder, in the store, or in a model that already runs it."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

from charmwire import names
from charmwire.charm import archive
from charmwire.errors import NotFound, Refused, Unavailable
from charmwire.v1.bundles_pb2 import Bundle, ExportReply
from charmwire.v1.bundles_pb2_grpc import BundlesStub
from charmwire.v1.operator_pb2 import ListModelsRequest, ModelRequest
from charmwire.v1.operator_pb2_grpc import ModelsStub
from charmwire.v1.records_pb2 import Model
from charmwire_cli import terminal
from charmwire_cli.charms import origins, search, uploads
from charmwire_cli.charms.destinations import Destination
from charmwire_cli.charms.packing.targets import Target
from charmwire_cli.session import Session
from charmwire_host.charmhub.releases import Query


class Stager:
    """Replaces an application's paths and names with digests, and gives it its origin."""

    def __init__(self, session: Session, bundle: Bundle, scratch: Path, folder: Path, check_base: bool) -> None:
        self.uploads = uploads.Uploads(session)
        self._session = session
        self._kinds = {machine.label: machine.kind for machine in bundle.machines}
        self._scratch = scratch
        self._check_base = check_base
        self._store = origins.ModelStore(session, self.uploads, [folder])
        self._digests: dict[tuple[Path, Target], str] = {}

    def stage(self, application: Bundle.Application, base: str) -> None:
        for name, file in list(application.resources.items()):
            application.resources[name] = self.uploads.add_resource(name, Path(file))
        try:
            path = search.locate(application.charm)
        except NotFound as locally:
            if self._borrow_local(application):
                return
            if application.origin.HasField("local"):
                raise
            try:
                self._from_store(application, base)
            except (NotFound, Unavailable) as error:
                raise origins.not_found(locally, error) from None
        else:
            self._from_path(application, path, base)
            application.origin.CopyFrom(origins.local_origin(path))

    def _from_path(self, application: Bundle.Application, path: Path, base: str) -> None:
        for name in sorted(application.origin.store.resources):
            terminal.warn(f"resource {names.quote(name)} of {application.name} is ignored: the charm is local")
        with archive.explained(f"cannot use {names.printable(str(path))}"):
            key = path, self._destination(application, base).target(archive.declared_in(path))
        if key not in self._digests:
            self._digests[key], _ = uploads.stage_charm(
                path, self.uploads, lambda _: key[1], check_base=self._check_base
            )
        application.charm = self._digests[key]
        application.ClearField("origin")

    def _destination(self, application: Bundle.Application, base: str) -> Destination:
        first = next(iter(application.placements), "")
        kind = "lxd:new" if first.startswith("lxd:") else self._kinds.get(first) or application.machine_kind
        return Destination(self._session, application.name, kind, base, application.constraints.get("arch", ""))

    def _from_store(self, application: Bundle.Application, base: str) -> None:
        """What the application already has here decides what the bundle leaves open: channel, base and uploads."""
        namesakes = [each for each in self._namesakes(application) if each[1].origin.HasField("store")]
        here = next((deployed for model, deployed in namesakes if self._is_ours(model)), Bundle.Application())
        query = self._store.query(
            application.charm,
            application.channel or here.channel,
            application.revision if application.HasField("revision") else None,
            base or here.origin.store.base,
            application.constraints.get("arch", here.origin.store.architecture),
            application.origin.store.resources,
        )
        force = not self._check_base
        try:
            # The cache may be older than what runs here, and an outage is no reason to go back.
            release = self._store.resolve(query, force=force, may_be_stale=not here.name)
        except Unavailable as outage:
            self._without_store(application, query, namesakes, outage)
            return
        except Refused as error:
            raise error.reworded(f"application {application.name} of the bundle: {error}") from None
        uploaded = {*application.resources, *(here.resources.keys() - here.origin.store.resources.keys())}
        staged = self._store.stage(release, query, self._destination(application, base), uploaded=uploaded, force=force)
        application.charm, application.revision, application.channel = staged.digest, release.revision, query.channel
        application.base = application.base or self._store.base(base or here.base) or release.base
        application.resources.update(staged.resources)
        application.origin.CopyFrom(staged.origin)

    def _without_store(
        self,
        application: Bundle.Application,
        query: Query,
        namesakes: Iterable[tuple[Model, Bundle.Application]],
        outage: Unavailable,
    ) -> None:
        for model, deployed in namesakes:
            store = deployed.origin.store
            is_same_charm = (
                deployed.channel == query.channel if query.revision is None else deployed.revision == query.revision
            )
            is_same_machine = store.architecture == query.architecture and query.base in ("", store.base or query.base)
            if is_same_charm and is_same_machine and query.pins.items() <= dict(store.resources).items():
                terminal.warn(str(outage))
                application.revision, application.channel = deployed.revision, query.channel
                application.base = application.base or deployed.base
                self._borrow(application, model, deployed)
                return
        if query.revision is not None or not (stand_in := search.stand_in(query.name, outage)):
            raise outage
        self._from_path(application, stand_in, query.base)

    def _borrow_local(self, application: Bundle.Application) -> bool:
        """Take the local charm of an application of the same name, so that an exported bundle deploys again.

        A bare name means the store's charm, unless the application is this model's or has that very revision.
        """
        for model, deployed in self._namesakes(application):
            is_same_revision = application.HasField("revision") and application.revision == deployed.revision
            is_meant = application.channel in ("", deployed.channel) and (self._is_ours(model) or is_same_revision)
            if not deployed.origin.HasField("store") and (is_meant or application.origin.HasField("local")):
                self._borrow(application, model, deployed)
                return True
        return False

    def _borrow(self, application: Bundle.Application, model: Model, deployed: Bundle.Application) -> None:
        terminal.note(f"Using the charm that {application.name} has in model {model.name}")
        application.charm = self.uploads.add_charm(self._fetch(model.uuid, deployed.charm), deployed.charm)
        application.origin.CopyFrom(deployed.origin)
        for name in application.resources.keys() & deployed.origin.store.resources.keys():
            del application.origin.store.resources[name]
        for name in deployed.resources.keys() - application.resources.keys():
            file = self._fetch(model.uuid, deployed.resources[name])
            application.resources[name] = self.uploads.add_resource(name, file)

    def _namesakes(self, application: Bundle.Application) -> Iterator[tuple[Model, Bundle.Application]]:
        """The deployed applications that have its name and its charm's name."""
        for model, exported in self._exports:
            for deployed in exported.bundle.applications:
                charm = deployed.origin.store.name or exported.charm_names.get(deployed.charm)
                if (deployed.name, charm) == (application.name, application.charm):
                    yield model, deployed

    def _is_ours(self, model: Model) -> bool:
        return self._session.model in (model.name, f"{model.owner}/{model.name}", model.uuid)

    @functools.cached_property
    def _exports(self) -> list[tuple[Model, ExportReply]]:
        """Every live model that has applications, ours first."""
        summaries = self._session.stub(ModelsStub).List(ListModelsRequest()).models
        models = [each.model for each in summaries if each.applications and not each.model.HasField("removal")]
        models.sort(key=lambda model: not self._is_ours(model))
        bundles = self._session.stub(BundlesStub)
        return [(model, bundles.Export(ModelRequest(model=model.uuid))) for model in models]

    def _fetch(self, model: str, digest: str) -> Path:
        path = self._scratch / digest
        return path if path.exists() else uploads.download(self._session, model, digest, path)
