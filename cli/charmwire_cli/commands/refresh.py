"""Moving an application to new charm code."""

from pathlib import Path

import click

from charmwire.errors import NotFound
from charmwire.v1.operator_pb2 import ApplicationRequest, RefreshRequest
from charmwire.v1.operator_pb2_grpc import ApplicationsStub
from charmwire_cli import completion, inputs, options, packing, terminal
from charmwire_cli.deploying import charms
from charmwire_cli.deploying.uploads import Uploads
from charmwire_cli.session import Session, pass_session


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
@charms.config_option
@charms.resource_option
@charms.storage_option
@options.base_option
@charms.series_option
@charms.channel_option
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
@charms.bind_option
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
        base=charms.base_label(base, series),
        batch=batch or 0,
        pause=pause or 0,
        switch=bool(switch),
    )
    source = path or switch
    if source or (revision is None and (channel or not (config or resource or storage or trust))):
        found = packing.locate(source) if source else _by_name(application, before.charm.name)
        request.charm, _ = charms.stage(found, uploads, check_base=not force)
    reply = uploads.send(lambda: applications.Refresh(request))
    if (charm := reply.application.charm) != before.charm:
        terminal.note(f'Refreshing "{application}" to charm "{charm.name}", revision {charm.revision}')
    elif revision is not None:
        terminal.note(f'"{application}" is already at revision {revision}')
    terminal.note(*reply.notes)


def _by_name(application: str, charm: str) -> Path:
    try:
        return packing.locate(charm)
    except NotFound as error:
        raise NotFound(f"cannot refresh {application} without --path: {error}") from None
