"""Deploy a charm or a bundle."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import click
from click.core import ParameterSource

from charmwire import names
from charmwire.charm import directives
from charmwire.errors import NotFound, Unavailable
from charmwire.v1.charm_pb2 import Charm
from charmwire.v1.operator_pb2 import DeployRequest
from charmwire.v1.operator_pb2_grpc import ApplicationsStub
from charmwire.v1.reports_pb2 import StatusRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_cli import inputs, options, terminal
from charmwire_cli.charms import bundles, charm_options, origins, placement, search, store_bundles
from charmwire_cli.charms.destinations import Destination
from charmwire_cli.charms.uploads import Uploads, stage_charm
from charmwire_cli.output import Output
from charmwire_cli.session import Session, pass_session
from charmwire_host import files
from charmwire_host.charmhub.releases import Query, Release

_FOR_BUNDLES = {"overlay", "map_machines", "allow_host", "dry_run"}
_FOR_BOTH = {"source", "model", "trust", "force"}


@click.command(
    epilog=options.examples(
        "ctl deploy ./charms/database",
        "ctl deploy postgresql --channel 14/stable",
        "ctl deploy ./compute.charm workers -n 3 --config port=8080",
        "ctl deploy ./bundle.yaml --overlay ./local.yaml",
    )
)
@click.argument("source", metavar="CHARM|BUNDLE", type=click.Path(readable=False))
@click.argument("application", required=False)
@click.option("-n", "--num-units", type=options.COUNT, metavar="N", help="How many units. Default: 1.")
@placement.to_option
@charm_options.config_option
@charm_options.resource_option
@charm_options.storage_option
@placement.attach_storage_option
@options.constraints_option
@options.base_option
@charm_options.series_option
@charm_options.channel_option
@click.option("--revision", type=options.COUNT, metavar="N", help="The store's revision. For a local charm, a label.")
@click.option("--trust", is_flag=True, help="Let it call credential-get. A bundle says this for itself.")
@click.option("--force", is_flag=True, help="Take a charm that is made for another base, with no warning.")
@bundles.overlay_option
@bundles.map_machines_option
@bundles.allow_host_option
@click.option("--dry-run", is_flag=True, help="Show what a bundle would change, and change nothing.")
@charm_options.bind_option
@options.unsupported("--device", why="devices are for Kubernetes", takes_value=True)
@pass_session
def deploy(
    session: Session,
    source: str,
    application: str | None,
    num_units: int | None,
    to: tuple[str, ...],
    config: tuple[str, ...],
    resource: tuple[str, ...],
    storage: tuple[str, ...],
    attach_storage: tuple[str, ...],
    constraints: tuple[str, ...],
    base: str,
    series: str,
    channel: str,
    revision: int | None,
    trust: bool,
    force: bool,
    overlay: tuple[Path, ...],
    map_machines: tuple[str, ...],
    allow_host: bool,
    dry_run: bool,
) -> None:
    """Deploy a charm as APPLICATION, by default under its own name, or deploy a bundle.

    CHARM is a folder, a source tree, a .charm file, or a name, which is looked for in the folders of
    $CHARMWIRE_CHARM_PATH and then in the store. The command returns once the request is stored; `wait` waits for the
    result.
    """
    uploads = Uploads(session)

    def deploy_bundle(path: Path) -> None:
        bundles.apply(
            session,
            path,
            Output("plain"),
            overlays=overlay,
            map_machines=map_machines,
            allow_host=allow_host,
            dry_run=dry_run,
            keep_units=True,
            check_base=not force,
        )

    if bundles.is_bundle(source):
        _refuse_flags(is_bundle=True)
        deploy_bundle(inputs.path(source))
        return
    if not search.is_store_name(source):
        _refuse_flags(is_bundle=False)
    request = DeployRequest(
        application="" if application is None else names.check("application", application),
        units=num_units,
        placements=placement.read(to),
        storage=inputs.storage_wishes(storage),
        attach_storage=options.split_commas(attach_storage),
        constraints=directives.parse_constraints(constraints),
        trust=trust,
        channel=channel,
        revision=revision,
        base=inputs.base(base, series),
    )
    store = origins.ModelStore(session, uploads)
    found = _find(session, store, source, request, resource, force)
    if isinstance(found, _InStore) and found.release.is_bundle:
        _refuse_flags(is_bundle=True, but=("channel", "revision"))
        with files.temporary_directory() as scratch:
            deploy_bundle(store_bundles.unpack(store.store, found.release, scratch))
        return
    _refuse_flags(is_bundle=False)
    request.model = session.model
    first, architecture = next(iter(request.placements), ""), request.constraints.get("arch", "")
    destination = Destination(session, placement=first, base=request.base, architecture=architecture)
    if isinstance(found, _InStore):
        charm = _stage_release(store, uploads, found, destination, request, resource, force)
    else:
        request.resources.update(uploads.add_resources(resource))
        request.charm, charm = stage_charm(found, uploads, destination.target, check_base=not force)
    given = inputs.charm_options(config, application or charm.name, charm.name)
    request.MergeFrom(DeployRequest(config=inputs.encode_given(given)))
    reply = uploads.send(lambda: session.stub(ApplicationsStub).Deploy(request))
    units = f": {names.listing(reply.units)}" if reply.units else ""
    terminal.note(
        f'Deploying "{reply.application.name}" from {origins.describe(reply.application)}{units}', *reply.notes
    )


class _InStore(NamedTuple):
    query: Query
    release: Release


def _find(
    session: Session,
    store: origins.ModelStore,
    source: str,
    request: DeployRequest,
    resources: Iterable[str],
    force: bool,
) -> Path | _InStore:
    """The charm's files on this host, whose origin the request is then given, or else what the store has."""
    try:
        path = search.locate(source)
    except NotFound as error:
        if not search.is_store_name(source):
            raise
        locally = error
    else:
        request.origin.CopyFrom(origins.local_origin(path))
        return path
    reference = origins.store_reference(source, locally)
    base = request.base or reference.base or _base_of_machines(session, request.placements)
    revision = request.revision if request.HasField("revision") else None
    pins, _ = origins.split_resources(resources)
    query = store.query(reference.name, request.channel, revision, base, request.constraints.get("arch", ""), pins)
    request.base = store.base(base)
    try:
        return _InStore(query, store.resolve(query, force=force, may_be_stale=True))
    except (NotFound, Unavailable) as error:
        if isinstance(error, Unavailable) and revision is None and (stand_in := search.stand_in(query.name, error)):
            return stand_in
        raise origins.not_found(locally, error) from None


def _base_of_machines(session: Session, placements: Iterable[str]) -> str:
    """The base of the first machine that units are placed on."""
    if not (numbers := [each for each in placements if names.is_valid("machine", each)]):
        return ""
    machines = session.stub(ReportsStub).GetStatus(StatusRequest(model=session.model)).machines
    return next((each.base or each.facts.base for each in machines if each.name == numbers[0]), "")


def _stage_release(
    store: origins.ModelStore,
    uploads: Uploads,
    found: _InStore,
    destination: Destination,
    request: DeployRequest,
    resources: Iterable[str],
    force: bool,
) -> Charm:
    if request.HasField("revision") and not request.channel:
        raise click.UsageError("a revision needs a channel for later refreshes to follow; add --channel")
    request.resources.update(uploads.add_resources(origins.split_resources(resources)[1]))
    staged = store.stage(found.release, found.query, destination, uploaded=request.resources, force=force)
    request.charm, request.revision, request.channel = staged.digest, found.release.revision, found.query.channel
    request.base = request.base or found.release.base
    request.resources.update(staged.resources)
    request.origin.CopyFrom(staged.origin)
    return staged.charm


def _refuse_flags(*, is_bundle: bool, but: Iterable[str] = ()) -> None:
    ctx = click.get_current_context()
    for parameter in ctx.command.params:
        name = parameter.name or ""
        was_given = parameter.expose_value and ctx.get_parameter_source(name) == ParameterSource.COMMANDLINE
        if was_given and name not in {*_FOR_BOTH, *but} and (name in _FOR_BUNDLES) != is_bundle:
            flag = parameter.opts[-1] if isinstance(parameter, click.Option) else "an application's name"
            kind = "charm; put it in the bundle or an overlay" if is_bundle else "bundle"
            raise click.UsageError(f"{flag} applies only to a {kind}")
