"""Deploying a charm or a bundle."""

from pathlib import Path

import click
from click.core import ParameterSource

from charmwire import names
from charmwire.charm import directives
from charmwire.errors import NotFound
from charmwire.v1.operator_pb2 import DeployRequest
from charmwire.v1.operator_pb2_grpc import ApplicationsStub
from charmwire_cli import inputs, options, packing, terminal
from charmwire_cli.deploying import applying, charms, placement
from charmwire_cli.deploying.uploads import Uploads
from charmwire_cli.output import Output
from charmwire_cli.packing import stand_ins
from charmwire_cli.session import Session, pass_session

_FOR_BUNDLES = {"overlay", "map_machines", "dry_run"}
_FOR_BOTH = {"source", "model", "trust", "force"}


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
@charms.config_option
@charms.resource_option
@charms.storage_option
@placement.attach_storage_option
@options.constraints_option
@options.base_option
@charms.series_option
@charms.channel_option
@charms.revision_option
@click.option("--trust", is_flag=True, help="Let it call credential-get. A bundle says this for itself.")
@click.option("--force", is_flag=True, help="Do not warn that the charm is made for another base.")
@applying.overlay_option
@applying.map_machines_option
@click.option("--dry-run", is_flag=True, help="Show what a bundle would change, and change nothing.")
@charms.bind_option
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
    The command returns once the wish is stored; `wait` waits for the result.
    """
    uploads = Uploads(session)
    if applying.is_bundle(source):
        _refuse_flags(is_bundle=True)
        applying.apply(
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
        base=charms.base_label(base, series),
    )
    request.charm, charm = charms.stage(path, uploads, check_base=not force)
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
        return packing.locate(source)
    except NotFound:
        if path := stand_ins.find(source):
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
