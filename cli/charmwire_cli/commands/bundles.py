"""Commands that declare a model with a bundle, list its history of changes and roll them back."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import click

from charmwire import names, values
from charmwire.errors import Refused
from charmwire.v1.bundles_pb2 import Bundle, Confirmed, Difference, ExportReply, ModelChange, Plan, RollbackRequest
from charmwire.v1.bundles_pb2_grpc import BundlesStub
from charmwire.v1.operator_pb2 import ApplicationRequest, ModelRequest
from charmwire.v1.operator_pb2_grpc import ApplicationsStub
from charmwire_cli import options, terminal
from charmwire_cli.charms import bundles, placement, uploads
from charmwire_cli.output import Output, pass_output, timestamp, without_empty
from charmwire_cli.session import Session, pass_session

_dry_run = click.option("--dry-run", is_flag=True, help="Show the difference, and change nothing.")


@click.command(epilog=options.examples("ctl apply bundle.yaml", "ctl apply bundle.yaml --prune --dry-run"))
@click.argument("bundle", type=click.Path(path_type=Path, readable=False))
@click.option("--prune", is_flag=True, help="Also remove what the bundle leaves out.")
@_dry_run
@bundles.overlay_option
@bundles.map_machines_option
@bundles.allow_host_option
@options.batch_options
@placement.reuse_storage_option
@options.no_prompt_option
@click.option("--trust", is_flag=True, hidden=True, expose_value=False)  # A bundle's `trust` always holds.
@pass_output("plain")
@pass_session
def apply(
    session: Session,
    bundle: Path,
    prune: bool,
    dry_run: bool,
    overlay: tuple[Path, ...],
    map_machines: tuple[str, ...],
    allow_host: bool,
    batch: int,
    pause: float,
    reuse_storage: bool,
    no_prompt: bool,
    output: Output,
) -> None:
    """Make the model match a bundle: its applications, charms, units, options, offers and relations.

    It checks the whole bundle, records it at once and prints the difference. A newer apply supersedes one in flight.
    With --batch, each application's new charm and options reach a few of its units at a time. On a terminal it asks
    before removing an application, and whether new units should take the storage that removed ones left.
    """
    bundles.apply(
        session,
        bundle,
        output,
        overlays=overlay,
        map_machines=map_machines,
        allow_host=allow_host,
        dry_run=dry_run,
        prune=prune,
        batch=batch,
        pause=pause,
        reuse_storage=reuse_storage,
        ask=not no_prompt,
    )


@click.command(epilog=options.examples("ctl rollback", "ctl rollback --to 3 --dry-run"))
@click.option("--to", type=options.POSITIVE, metavar="N", help="Undo this change and all listed after it.")
@_dry_run
@options.batch_options
@options.no_prompt_option
@pass_output("plain")
@pass_session
def rollback(
    session: Session, to: int | None, dry_run: bool, batch: int, pause: float, no_prompt: bool, output: Output
) -> None:
    """Undo the last change that `ctl changes` lists, also while it is in flight, and touch nothing else.

    Repeating it changes nothing more; --to goes further back. An application that has been removed comes back empty.
    On a terminal it asks before removing an application.
    """

    def attempt(dry_run: bool, confirmed: Confirmed | None) -> Plan:
        request = RollbackRequest(
            model=session.model, to=to or 0, dry_run=dry_run, confirmed=confirmed, batch=batch, pause=pause
        )
        return session.stub(BundlesStub).Rollback(request)

    bundles.run_plan(attempt, output, dry_run=dry_run, ask=not no_prompt)


@click.command(epilog=options.examples("ctl changes", "ctl changes --format yaml"))
@pass_output("tabular")
@pass_session
def changes(session: Session, output: Output) -> None:
    """List the applies, refreshes, changes of config and rollbacks, as running, done or superseded.

    JSON and YAML include their differences.
    """
    listed = session.stub(BundlesStub).ListChanges(ModelRequest(model=session.model)).changes
    if not listed and not output.structured:
        terminal.note("Nothing has been applied, refreshed or configured in this model.")
        return
    rows = [(each.number, _state(each), timestamp(each.time), _title(each), _tally(each)) for each in listed]
    output.show(
        [_describe(each) for each in listed],
        lambda: terminal.table(("ModelChange", "Status", "Time", "Summary", "Differences"), rows),
    )


@click.command(epilog=options.examples("ctl export-bundle", "ctl export-bundle --filename site.yaml --charms charms"))
@click.option("--filename", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
@click.option("--include-charm-defaults", is_flag=True, help="Also list the options that have their defaults.")
@click.option(
    "--charms",
    type=click.Path(file_okay=False, path_type=Path),
    help="Save the charms and resources here and name them by path, for use on another controller.",
)
@options.ineffective("--include-series", why="bundles name bases")
@pass_session
def export_bundle(session: Session, filename: Path | None, include_charm_defaults: bool, charms: Path | None) -> None:
    """Print the model as a bundle.

    A store's charm is named with its channel, its revision and those of its resources. Any other is local:NAME, which a
    deploy finds in $CHARMWIRE_CHARM_PATH, or else takes, with its resources, from the application of the same name in
    one of this controller's models.
    """
    from charmwire_cli.charms.bundle_file import dump_bundle

    exported = session.stub(BundlesStub).Export(ModelRequest(model=session.model))
    if not exported.bundle.applications:
        raise Refused("nothing to export: the model has no applications")
    for application in exported.bundle.applications:
        if include_charm_defaults:
            _add_defaults(session, application)
        if charms:
            _save_files(session, exported, application, charms, filename)
        else:
            _name_charm(exported, application)
    Output("yaml", filename).write(dump_bundle(exported.bundle))
    if filename:
        terminal.note(f"Bundle exported to {filename}")


def _name_charm(exported: ExportReply, application: Bundle.Application) -> None:
    if application.origin.HasField("store"):
        application.charm = application.origin.store.name
        if uploaded := application.resources.keys() - application.origin.store.resources.keys():
            terminal.warn(
                f"the bundle lacks the uploads of {application.name}: {names.listing(uploaded)}; --charms saves it"
            )
    else:
        application.charm = exported.charm_names[application.charm]
        application.origin.local.SetInParent()
    application.resources.clear()


def _add_defaults(session: Session, application: Bundle.Application) -> None:
    request = ApplicationRequest(model=session.model, application=application.name)
    for name, option in session.stub(ApplicationsStub).Get(request).charm.options.items():
        if name not in application.options and values.decode(option.default) is not None:
            application.options[name].CopyFrom(option.default)


def _save_files(
    session: Session, exported: ExportReply, application: Bundle.Application, folder: Path, bundle_file: Path | None
) -> None:
    def save(digest: str, name: str) -> str:
        folder.mkdir(parents=True, exist_ok=True)
        saved = uploads.download(session, session.model, digest, folder.absolute() / name)
        # A bundle's paths start from its own folder, which is unknown when it goes to stdout.
        return os.path.join(".", os.path.relpath(saved, bundle_file.parent)) if bundle_file else str(saved)

    digest = application.charm
    application.charm = save(digest, f"{exported.charm_names[digest]}-{digest[:12]}.charm")
    for name, digest in list(application.resources.items()):
        application.resources[name] = save(digest, f"{application.name}-{digest[:12]}.resource")


def _state(change: ModelChange) -> str:
    return ModelChange.State.Name(change.state).lower()


def _kind(change: ModelChange) -> str:
    return ModelChange.Kind.Name(change.kind).lower()


def _title(change: ModelChange) -> str:
    return f"rollback to before {change.rollback_of}" if change.rollback_of else f"{_kind(change)} {change.source}"


def _tally(change: ModelChange) -> str:
    counts = Counter(difference.kind for difference in change.differences)
    words = {Difference.ADD: "added", Difference.CHANGE: "changed", Difference.REMOVE: "removed"}
    return ", ".join(f"{counts[kind]} {word}" for kind, word in words.items() if counts[kind])


def _describe(change: ModelChange) -> dict[str, Any]:
    return without_empty(
        {
            "id": change.number,
            "kind": _kind(change),
            "status": _state(change),
            "time": timestamp(change.time),
            "source": change.source,
            "rollback-of": change.rollback_of or None,
            "by": change.cause.actor,
            "differences": bundles.describe_differences(change.differences),
        }
    )
