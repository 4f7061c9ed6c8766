"""Deploy a charm or a bundle, and refresh an application to new charm code."""

from pathlib import Path

import click
from click.core import ParameterSource

from charmwire import names
from charmwire.charm import directives
from charmwire.errors import NotFound
from charmwire.v1.operator_pb2 import ApplicationRequest, DeployRequest, RefreshRequest
from charmwire.v1.operator_pb2_grpc import ApplicationsStub
from charmwire_cli import completion, inputs, options, terminal
from charmwire_cli.charms import bundles, placement, search
from charmwire_cli.charms.uploads import Uploads, stage_charm
from charmwire_cli.output import Output
from charmwire_cli.session import Session, pass_session

_FOR_BUNDLES = {"overlay", "map_machines", "dry_run"}
_FOR_BOTH = {"source", "model", "trust", "force"}

_config_option = click.option("--config", multiple=True, metavar="KEY=VALUE|FILE", help="Set options.")
_resource_option = click.option("--resource", multiple=True, metavar="NAME=FILE", help="Attach a file as a resource.")
_storage_option = click.option("--storage", multiple=True, metavar="NAME=[COUNT][,SIZE]", help="Storage for each unit.")
_channel_option = click.option("--channel", default="", help="A label that status shows.")
_revision_option = click.option("--revision", type=options.COUNT, metavar="N", help="A label that status shows.")
_series_option = click.option("--series", default="", hidden=True)
_bind_option = options.ineffective("--bind", why="a machine has one address and there are no spaces", takes_value=True)


@click.command(
    epilog=options.examples(
        "ctl deploy ./charms/database",
        "ctl deploy ./compute.charm workers -n 3 --config port=8080",
        "ctl deploy ./bundle.yaml --overlay ./local.yaml",
    )
)
@click.argument("source", metavar="CHARM|BUNDLE", type=click.Path(readable=False))
@click.argument("application", required=False)
@click.option("-n", "--num-units", type=options.COUNT, metavar="N", help="How many units. Default: 1.")
@placement.to_option
@_config_option
@_resource_option
@_storage_option
@placement.attach_storage_option
@options.constraints_option
@options.base_option
@_series_option
@_channel_option
@_revision_option
@click.option("--trust", is_flag=True, help="Let it call credential-get. A bundle says this for itself.")
@click.option("--force", is_flag=True, help="Do not warn that the charm is made for another base.")
@bundles.overlay_option
@bundles.map_machines_option
@click.option("--dry-run", is_flag=True, help="Show what a bundle would change, and change nothing.")
@_bind_option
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
    dry_run: bool,
) -> None:
    """Deploy a charm as APPLICATION, by default under its own name, or deploy a bundle.

    CHARM is a folder, a source tree, a .charm file, or a name to look for in the folders of $CHARMWIRE_CHARM_PATH.
    The command returns once the request is stored; `wait` waits for the result.
    """
    uploads = Uploads(session)
    if bundles.is_bundle(source):
        _refuse_flags(is_bundle=True)
        bundles.apply(
            session,
            inputs.path(source),
            Output("plain"),
            overlays=overlay,
            map_machines=map_machines,
            dry_run=dry_run,
            keep_units=True,
            check_base=not force,
        )
        return
    _refuse_flags(is_bundle=False)
    path = _locate(source)
    request = DeployRequest(
        model=session.model,
        application="" if application is None else names.check("application", application),
        units=num_units,
        placements=placement.read(to),
        resources=uploads.add_resources(resource),
        storage=inputs.storage_wishes(storage),
        attach_storage=options.split_commas(attach_storage),
        constraints=directives.parse_constraints(constraints),
        trust=trust,
        channel=channel,
        revision=revision,
        base=_base_label(base, series),
    )
    request.charm, charm = stage_charm(path, uploads, check_base=not force)
    given = inputs.charm_options(config, application or charm.name, charm.name)
    request.MergeFrom(DeployRequest(config=inputs.encode_given(given)))
    reply = uploads.send(lambda: session.stub(ApplicationsStub).Deploy(request))
    deployed = reply.application
    units = f": {names.listing(reply.units)}" if reply.units else ""
    terminal.note(
        f'Deploying "{deployed.name}" from charm "{charm.name}", revision {deployed.charm.revision}{units}',
        *reply.notes,
    )


def _locate(source: str) -> Path:
    try:
        return search.locate(source)
    except NotFound:
        if path := search.stand_in(source):
            return path
        raise


def _refuse_flags(*, is_bundle: bool) -> None:
    ctx = click.get_current_context()
    for parameter in ctx.command.params:
        name = parameter.name or ""
        was_given = parameter.expose_value and ctx.get_parameter_source(name) == ParameterSource.COMMANDLINE
        if was_given and name not in _FOR_BOTH and (name in _FOR_BUNDLES) != is_bundle:
            flag = parameter.opts[-1] if isinstance(parameter, click.Option) else "an application's name"
            kind = "charm; put it in the bundle or an overlay" if is_bundle else "bundle"
            raise click.UsageError(f"{flag} applies only to a {kind}")


def _base_label(base: str, series: str) -> str:
    if base and series:
        raise click.UsageError("give --base or --series, not both")
    return directives.parse_base(base) if base else directives.base_of_series(series) if series else ""


@click.command(
    epilog=options.examples(
        "ctl refresh database --path ./charms/database",
        "ctl refresh compute --path ./compute.charm --batch 2 --pause 10s",
        "ctl refresh database --revision 3",
    )
)
@click.argument("application", shell_complete=completion.applications)
@click.option("--path", type=click.Path(readable=False, path_type=Path), help="The new charm's folder or archive.")
@click.option("--switch", metavar="CHARM", help="Change to a different charm, by name or by path.")
@_config_option
@_resource_option
@_storage_option
@options.base_option
@_series_option
@_channel_option
@click.option(
    "--revision",
    type=options.COUNT,
    metavar="N",
    help="Go to a revision that the controller still holds. With --path or --switch, number the new one.",
)
@click.option("--trust", is_flag=True, help="Let it call credential-get.")
@click.option("--force", "--force-base", is_flag=True, help="Do not warn that the charm is made for another base.")
@click.option("--force-units", is_flag=True, hidden=True, expose_value=False)  # Units in error are always refreshed.
@click.option("--batch", type=options.POSITIVE, metavar="N", help="Upgrade N units at a time, the leader last.")
@click.option("--pause", type=options.DURATION, help="Wait this long between batches.")
@_bind_option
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
    batch: int | None,
    pause: float | None,
) -> None:
    """Move an application to new charm code. Units keep the files that the charm made, and may be in error.

    Without --path or --revision, the charm's name is looked for in $CHARMWIRE_CHARM_PATH, unless only resources,
    options, storage or trust are to change. With --batch, each batch must be settled and active before the next, and an
    error halts it. `ctl rollback` undoes a refresh.
    """
    if pause is not None and batch is None:
        raise click.UsageError("--pause needs --batch")
    if path and switch:
        raise click.UsageError("give --path or --switch, not both")
    applications, uploads = session.stub(ApplicationsStub), Uploads(session)
    before = applications.Get(ApplicationRequest(model=session.model, application=application)).application
    request = RefreshRequest(
        model=session.model,
        application=application,
        config=inputs.encode_given(inputs.charm_options(config, application, before.charm.name)),
        resources=uploads.add_resources(resource),
        storage=inputs.storage_wishes(storage),
        trusted=trust or None,
        channel=channel,
        revision=revision,
        base=_base_label(base, series),
        batch=batch or 0,
        pause=pause or 0,
        switch=bool(switch),
    )
    source = path or switch
    if source or (revision is None and (channel or not (config or resource or storage or trust))):
        found = search.locate(source) if source else _by_name(application, before.charm.name)
        request.charm, _ = stage_charm(found, uploads, check_base=not force)
    reply = uploads.send(lambda: applications.Refresh(request))
    if (charm := reply.application.charm) != before.charm:
        terminal.note(f'Refreshing "{application}" to charm "{charm.name}", revision {charm.revision}')
    elif revision is not None:
        terminal.note(f'"{application}" is already at revision {revision}')
    terminal.note(*reply.notes)


def _by_name(application: str, charm: str) -> Path:
    try:
        return search.locate(charm)
    except NotFound as error:
        raise NotFound(f"cannot refresh {application} without --path: {error}") from None
