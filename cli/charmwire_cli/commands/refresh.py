"""Refresh an application to new charm code, from where its charm came or from somewhere else."""

import copy
import dataclasses
from pathlib import Path

import click

from charmwire import names
from charmwire.errors import NotFound, Unavailable
from charmwire.v1.operator_pb2 import ApplicationRequest, RefreshRequest
from charmwire.v1.operator_pb2_grpc import ApplicationsStub
from charmwire.v1.records_pb2 import Application
from charmwire_cli import completion, inputs, options, terminal
from charmwire_cli.charms import charm_options, origins, search
from charmwire_cli.charms.destinations import Destination
from charmwire_cli.charms.uploads import Uploads, stage_charm
from charmwire_cli.session import Session, pass_session
from charmwire_host.charmhub.releases import Query


@click.command(
    epilog=options.examples(
        "ctl refresh postgresql --channel 14/edge",
        "ctl refresh database --watch",
        "ctl refresh compute --path ./compute.charm --batch 2 --pause 10s",
        "ctl refresh database --revision 3",
    )
)
@click.argument("application", shell_complete=completion.applications)
@click.option("--path", type=click.Path(readable=False, path_type=Path), help="The new charm's folder or archive.")
@click.option("--switch", metavar="CHARM", help="Change to a different charm, by name or by path.")
@charm_options.config_option
@charm_options.resource_option
@charm_options.storage_option
@options.base_option
@charm_options.series_option
@charm_options.channel_option
@click.option(
    "--revision",
    type=options.COUNT,
    metavar="N",
    help="Go to this revision of the store's, or one that the controller holds. With --path, number the new one.",
)
@click.option("--trust", is_flag=True, help="Let it call credential-get.")
@click.option("--force", "--force-base", is_flag=True, help="Take a charm made for another base, with no warning.")
@click.option("--force-units", is_flag=True, hidden=True, expose_value=False)  # Units in error are always refreshed.
@options.batch_options
@click.option("--watch", is_flag=True, help="Refresh a local charm again on each save, and show its hooks.")
@charm_options.bind_option
@pass_session
def refresh(
    session: Session,
    application: str,
    path: Path | None,
    switch: str | None,
    config: tuple[str, ...],
    resource: tuple[str, ...],
    storage: tuple[str, ...],
    base: str,
    series: str,
    channel: str,
    revision: int | None,
    trust: bool,
    force: bool,
    batch: int,
    pause: float,
    watch: bool,
) -> None:
    """Move an application to new charm code. Units keep the files that the charm made, and may be in error.

    A store's charm goes to the newest revision of its channel. A local one is looked for in $CHARMWIRE_CHARM_PATH, then
    where it was deployed from. The charm stays if only resources, options, storage or trust are given. With --batch,
    each batch must be settled and active before the next, and an error halts it. `ctl rollback` undoes a refresh.
    """
    if path and switch:
        raise click.UsageError("give --path or --switch, not both")
    if watch and (revision is not None or switch):
        raise click.UsageError("--watch follows one charm's files, so it cannot go with --revision or --switch")
    before = _get(session, application)
    request = RefreshRequest(
        model=session.model,
        application=application,
        config=inputs.encode_given(inputs.charm_options(config, application, before.charm.name)),
        storage=inputs.storage_wishes(storage),
        trusted=trust or None,
        channel=channel,
        revision=revision,
        base=inputs.base(base, series),
        batch=batch,
        pause=pause,
        switch=bool(switch),
    )
    job = _Refresh(session, before, request, resource, force)
    wants_newest = revision is None and bool(watch or channel or not (config or resource or storage or trust))
    if watch:
        _watch(job, search.locate(path) if path else _local_source(before))
    elif source := path or switch:
        job.use_source(source)
    elif before.charm.origin.HasField("store"):
        job.follow_store(wants_newest)
    else:
        job.use_files(_local_source(before) if wants_newest else None)
    job.send()


def _get(session: Session, name: str) -> Application:
    request = ApplicationRequest(model=session.model, application=name)
    found: Application = session.stub(ApplicationsStub).Get(request).application
    return found


def _local_source(application: Application) -> Path:
    origin, cannot = application.charm.origin, f"cannot refresh {application.name} without --path"
    if origin.HasField("store"):
        raise click.UsageError(f"{application.name} runs a charm from a store; give the files to watch with --path")
    try:
        return search.locate(application.charm.name)
    except NotFound as error:
        if (path := origins.remembered_path(origin)) and path.exists():
            return path
        if not origin.local.path:
            raise NotFound(f"{cannot}: {error}") from None
        where = "which is no longer there" if path else f"on the host {names.quote(origin.local.host)}"
        raise NotFound(f"{cannot}: its charm came from {names.quote(origin.local.path, 500)}, {where}") from None


@dataclasses.dataclass
class _Refresh:
    """One request, which is given its charm and resources and then sent."""

    session: Session
    before: Application
    request: RefreshRequest
    # The arguments of --resource.
    resources: tuple[str, ...]
    force: bool

    def __post_init__(self) -> None:
        self._uploads = Uploads(self.session)
        self._destination = Destination(
            self.session, self.before.name, self.before.machine_kind, self.request.base or self.before.base
        )
        self._origin = self.before.charm.origin.store
        self._pins, self._files = origins.split_resources(self.resources)
        self._revision = self.request.revision if self.request.HasField("revision") else None

    def use_files(self, path: Path | None) -> None:
        self.request.resources.update(self._uploads.add_resources(self.resources))
        if path:
            self.request.charm, _ = stage_charm(
                path, self._uploads, self._destination.target, check_base=not self.force
            )
            self.request.origin.CopyFrom(origins.local_origin(path))

    def use_source(self, source: Path | str) -> None:
        try:
            path = search.locate(source)
        except NotFound as locally:
            if isinstance(source, Path) or not search.is_store_name(source):
                raise
            name = origins.store_reference(source, locally).name
            store = origins.ModelStore(self.session, self._uploads)
            channel = self.request.channel or (self.before.channel if name == self._origin.name else "")
            try:
                self._use_release(store, self._query(store, name, channel, self._revision))
            except (NotFound, Unavailable) as error:
                raise origins.not_found(locally, error) from None
        else:
            self.use_files(path)

    def follow_store(self, wants_newest: bool) -> None:
        if not (wants_newest or self._pins or self._revision is not None):
            self.use_files(None)
            return
        store = origins.ModelStore(self.session, self._uploads, address=self._origin.address)
        revision = self._revision
        if not wants_newest and revision is None:  # Only the resources that are named change.
            revision = self.before.charm.revision
            kept = {name: number for name, number in self._origin.resources.items() if name not in self._given_files()}
            self._pins = kept | self._pins
        query = self._query(store, self._origin.name, self.request.channel or self.before.channel, revision)
        try:
            self._use_release(store, dataclasses.replace(query, id=self._origin.id))
        except Unavailable as outage:
            if self._revision is None or self._pins:
                raise
            terminal.warn(f"{outage}; looking among the revisions that the controller holds")
            self.request.channel = query.channel

    def _given_files(self) -> set[str]:
        return {options.pair(flag)[0] for flag in self._files}

    def _query(self, store: origins.ModelStore, name: str, channel: str, revision: int | None) -> Query:
        base = self.request.base or self._origin.base or self.before.base
        architecture = self._origin.architecture or self.before.constraints.get("arch", "")
        return store.query(name, channel, revision, base, architecture, self._pins)

    def _use_release(self, store: origins.ModelStore, query: Query) -> None:
        request = self.request
        request.resources.update(self._uploads.add_resources(self._files))
        uploaded = {*request.resources, *(self.before.charm.resources.keys() - self._origin.resources.keys())}
        release = store.resolve(query, force=self.force)
        staged = store.stage(release, query, self._destination, uploaded=uploaded, force=self.force)
        request.charm, request.revision, request.channel = staged.digest, release.revision, query.channel
        request.resources.update(staged.resources)
        request.origin.CopyFrom(staged.origin)

    def send(self) -> None:
        reply = self._uploads.send(lambda: self.session.stub(ApplicationsStub).Refresh(self.request))
        after = reply.application
        if after.charm != self.before.charm:
            terminal.note(f'Refreshing "{after.name}" to {origins.describe(after)}')
        elif self.request.HasField("revision"):
            newest = f", the newest in {after.channel}" if self._revision is None and not self._pins else ""
            terminal.note(f'"{after.name}" is already at revision {after.charm.revision}{newest}')
        terminal.note(*reply.notes)


def _watch(first: _Refresh, path: Path) -> None:
    from charmwire_cli.charms import watching

    session, name = first.session, first.before.name
    later = RefreshRequest(model=session.model, application=name, batch=first.request.batch, pause=first.request.pause)
    pending = [first]

    def refresh_if_changed() -> None:
        """Options, storage and resources are given once, so that what is changed meanwhile stays changed."""
        job = pending.pop() if pending else _Refresh(session, _get(session, name), copy.copy(later), (), first.force)
        job.use_files(path)
        if job.request.charm == job.before.charm.digest and job.request.origin == job.before.charm.origin:
            job.request.ClearField("charm")
            job.request.batch, job.request.pause = 0, 0
        job.send()

    watching.watch(session, name, path, refresh_if_changed)
