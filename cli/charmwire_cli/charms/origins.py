"""Getting a charm ready for a request, from a path or from a store, together with the origin to record for it."""

import dataclasses
import functools
import socket
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from charmwire import names, settings, values
from charmwire.charm import archive, metadata
from charmwire.errors import InvalidInput, NotFound, Refused, Unavailable
from charmwire.v1.charm_pb2 import Charm, Origin
from charmwire.v1.operator_pb2 import ModelRequest
from charmwire.v1.operator_pb2_grpc import ModelsStub
from charmwire.v1.records_pb2 import Application, Model
from charmwire_cli import options
from charmwire_cli.charms import search
from charmwire_cli.charms.destinations import Destination
from charmwire_cli.charms.store import Store
from charmwire_cli.charms.uploads import Uploads, stage_charm
from charmwire_cli.session import Session
from charmwire_host import system
from charmwire_host.charmhub import releases
from charmwire_host.charmhub.releases import Query, Release


@dataclasses.dataclass(frozen=True)
class Staged:
    """A charm whose files an `Uploads` holds."""

    digest: str
    charm: Charm
    origin: Origin
    # The store's resources, by name, as digests.
    resources: Mapping[str, str] = dataclasses.field(default_factory=dict)


def local_origin(path: Path) -> Origin:
    return Origin(local=Origin.Local(path=names.printable(str(path)), host=values.text(socket.gethostname())))


def remembered_path(origin: Origin) -> Path | None:
    """Where the charm was deployed from, if that was on this host. On another, the same path means something else."""
    return Path(origin.local.path) if origin.local.path and origin.local.host == socket.gethostname() else None


def describe(application: Application) -> str:
    charm = application.charm
    if charm.origin.HasField("store"):
        return f'charm "{charm.origin.store.name}", revision {charm.revision} in channel {application.channel}'
    return f'charm "{charm.name}", revision {charm.revision}'


def store_reference(text: str, locally: NotFound) -> search.Reference:
    """What to ask the store for, when an argument names no charm on this host."""
    if search.is_ambiguous(text):
        raise locally.reworded(f"{locally}, or ch:{text} for the store's charm")
    reference = search.parse_reference(text)
    if reference.revision is not None:
        raise InvalidInput(f"a name cannot hold a revision; write {reference.name} --revision {reference.revision}")
    return reference


def split_resources(flags: Iterable[str]) -> tuple[dict[str, int], list[str]]:
    """The NAME=REVISION arguments, and the NAME=FILE ones."""
    given = dict(map(options.pair, flags))
    pins = {name: int(text) for name, text in given.items() if names.is_number(text) and len(text) < 10}
    return pins, [f"{name}={text}" for name, text in given.items() if name not in pins]


def store_query(
    name: str, channel: str, revision: int | None, base: str, architecture: str, pins: Mapping[str, int]
) -> Query:
    """A base such as Debian is not asked for: a store has next to nothing for it, and Ubuntu's charms may well run."""
    return Query(
        name=name,
        architecture=architecture or system.architecture(),
        channel=releases.parse_channel(channel),
        revision=revision,
        base=base if releases.is_store_base(base) else "",
        pins=dict(pins),
    )


def check_runnable(release: Release, query: Query, *, force: bool = False) -> None:
    """Refuse, before any download, what is no machine charm for that base."""
    cannot = f"cannot use {release.name} revision {release.revision}"
    if release.is_bundle:
        raise Refused(f"{cannot}: it is a bundle, and a charm is needed here")
    if release.metadata_yaml:
        with archive.explained(cannot):
            metadata.parse({"metadata.yaml": release.metadata_yaml.encode()})
    if not (force or release.supports(query.base)):
        raise Refused(f"{cannot}: it supports {names.listing(release.bases)}, not {query.base}; choose one of those")


def not_found(locally: NotFound, in_store: NotFound | Unavailable) -> NotFound | Unavailable:
    """One error for a name that neither a folder nor the store has given a charm for."""
    if search.charm_path():
        return in_store.reworded(f"{in_store} (and {locally})")
    if isinstance(in_store, Unavailable):
        return in_store.reworded(f"{in_store}; check the network, or give a path or a folder in ${search.VARIABLE}")
    return in_store


class ModelStore:
    """The store that a model uses, asked with the model's defaults."""

    def __init__(self, session: Session, uploads: Uploads, folders: Sequence[Path] = (), address: str = "") -> None:
        self._session = session
        self._uploads = uploads
        self._folders = folders
        self._address = address

    @functools.cached_property
    def _model(self) -> Model:
        model: Model = self._session.stub(ModelsStub).Get(ModelRequest(model=self._session.model)).model
        return model

    @functools.cached_property
    def store(self) -> Store:
        address = settings.text(self._model, "charmhub-url") or self._address
        return Store(address, [*search.charm_path(), *self._folders])

    def query(
        self, name: str, channel: str, revision: int | None, base: str, architecture: str, pins: Mapping[str, int]
    ) -> Query:
        base = self.base(base)
        return store_query(name, channel, revision, base, architecture or self._model.constraints.get("arch", ""), pins)

    def base(self, given: str) -> str:
        return given or settings.base_of(settings.text(self._model, "default-base"))

    def resolve(self, query: Query, *, force: bool = False, may_be_stale: bool = False) -> Release:
        """With `force`, a channel that has nothing for the base gives what it has for another."""
        try:
            return self.store.resolve(query, may_be_stale=may_be_stale)
        except NotFound:
            if not (force and query.base):
                raise
            return self.store.resolve(dataclasses.replace(query, base=""), may_be_stale=may_be_stale)

    def stage(
        self, release: Release, query: Query, to: Destination, *, uploaded: Collection[str], force: bool = False
    ) -> Staged:
        """Fetch the charm, and those of its resources that are pinned or that the operator has not `uploaded`."""
        check_runnable(release, query, force=force)
        choose = dataclasses.replace(to, base=to.base or release.base).target
        digest, charm = stage_charm(self.store.fetch_charm(release), self._uploads, choose, check_base=not force)
        for name in query.pins.keys() - charm.resources.keys():
            raise names.not_found("resource", name, charm.resources)
        wanted = sorted((release.resources.keys() & charm.resources.keys()) - (set(uploaded) - query.pins.keys()))
        origin = Origin.Store(
            address=self.store.address,
            id=release.id,
            name=query.name,
            base=release.base,
            architecture=query.architecture,
            resources={name: release.resources[name].revision for name in wanted},
        )
        files = {name: self._uploads.add_resource(name, self.store.fetch_resource(release, name)) for name in wanted}
        return Staged(digest, charm, Origin(store=origin), files)
