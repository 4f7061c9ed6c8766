"""Apply a bundle: upload its charms and resources, confirm what it removes, and show the plan."""

import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from charmwire import names
from charmwire.v1.bundles_pb2 import ApplyRequest, Confirmed, Difference, Plan
from charmwire.v1.bundles_pb2_grpc import BundlesStub
from charmwire_cli import options, terminal
from charmwire_cli.charms import placement
from charmwire_cli.output import Output, without_empty
from charmwire_cli.session import Session
from charmwire_host import files

_BUNDLE_FILE = "bundle.yaml"

overlay_option = click.option(
    "--overlay", multiple=True, type=click.Path(path_type=Path), help="Merge this file over the bundle."
)
map_machines_option = click.option(
    "--map-machines",
    multiple=True,
    metavar="existing,LABEL=MACHINE",
    help="Let the bundle's machines mean machines of the model.",
)
allow_host_option = click.option(
    "--allow-host", is_flag=True, help="Let the bundle ask for host machines, which are not confined."
)
_SIGNS = {Difference.ADD: "+", Difference.CHANGE: "~", Difference.REMOVE: "-"}
# Takes `dry_run` and what the person agreed to remove.
Attempt = Callable[[bool, Confirmed | None], Plan]


def is_bundle(source: str) -> bool:
    path = Path(source)
    if path.is_dir():
        return (path / _BUNDLE_FILE).is_file() and not (path / "metadata.yaml").exists()
    if path.suffix in (".yaml", ".yml"):
        return True
    if names.is_valid("application", source):
        return False
    # What is no regular file, such as the pipe of `<(ctl export-bundle)`, can be read only once.
    return path.exists() and path.suffix != ".charm" and not (path.is_file() and zipfile.is_zipfile(path))


def _read_machine_map(flags: Iterable[str]) -> tuple[bool, dict[str, str]]:
    items = options.split_commas(flags)
    return "existing" in items, dict(options.pair(item) for item in items if item != "existing")


def apply(
    session: Session,
    path: Path,
    output: Output,
    *,
    overlays: Sequence[Path],
    map_machines: Iterable[str],
    dry_run: bool,
    allow_host: bool,
    prune: bool = False,
    keep_units: bool = False,
    batch: int = 0,
    pause: float = 0,
    reuse_storage: bool = False,
    ask: bool = False,
    check_base: bool = True,
) -> None:
    from charmwire_cli.charms.bundle_charms import Stager
    from charmwire_cli.charms.bundle_file import base_of, read_bundle

    use_existing, machines = _read_machine_map(map_machines)
    bundle, warnings = read_bundle(path / _BUNDLE_FILE if path.is_dir() else path, overlays)
    for warning in warnings:
        terminal.warn(warning)
    with files.temporary_directory() as scratch:
        stager = Stager(session, bundle, scratch, path if path.is_dir() else path.parent, check_base)
        for application in bundle.applications:
            stager.stage(application, base_of(bundle, application))

        def attempt(dry_run: bool, confirmed: Confirmed | None) -> Plan:
            request = ApplyRequest(
                model=session.model,
                bundle=bundle,
                prune=prune,
                keep_units=keep_units,
                allow_host=allow_host,
                batch=batch,
                pause=pause,
                reuse_storage=reuse_storage,
                dry_run=dry_run,
                source=names.printable(path.name or str(path)),
                machines=machines,
                use_existing_machines=use_existing,
                confirmed=confirmed,
                controller=session.home.controller_name(),
            )
            return stager.uploads.send(lambda: session.stub(BundlesStub).Apply(request))

        def offer_storage(preview: Plan) -> None:
            nonlocal reuse_storage
            reuse_storage = reuse_storage or placement.wants_left_storage(preview.hints)

        run_plan(attempt, output, dry_run=dry_run, ask=ask, ask_more=offer_storage)


def run_plan(
    attempt: Attempt, output: Output, *, dry_run: bool, ask: bool, ask_more: Callable[[Plan], None] | None = None
) -> None:
    """With `ask`, a person at a terminal is asked about a dry run first, by `ask_more` too."""
    confirmed = None
    if ask and not dry_run and terminal.is_interactive():
        preview = attempt(True, None)
        differences = preview.differences
        removed = [each.name for each in differences if each.kind == Difference.REMOVE and each.entity == "application"]
        if removed:
            terminal.confirm(f"remove {terminal.count(len(removed), 'application')}", removed)
        confirmed = Confirmed(applications=removed)
        if ask_more:
            ask_more(preview)
    plan = attempt(dry_run, confirmed)
    output.show(
        without_empty({"change": plan.change or None}) | {"differences": describe_differences(plan.differences)},
        lambda: "\n".join(map(_difference_line, plan.differences)) or "No changes.",
    )
    terminal.note(*plan.notes)
    if plan.change:
        terminal.note(f"Recorded as change {plan.change}.")
    elif plan.differences and dry_run:
        terminal.note("This was a dry run: nothing has changed.")


def _difference_line(difference: Difference) -> str:
    detail = f": {difference.detail}" if difference.detail else ""
    return names.printable(f"{_SIGNS[difference.kind]} {difference.entity} {difference.name}{detail}")


def describe_differences(differences: Iterable[Difference]) -> list[dict[str, Any]]:
    return [
        without_empty(
            {
                "kind": Difference.Kind.Name(each.kind).lower(),
                "entity": each.entity,
                "name": each.name,
                "detail": each.detail,
            }
        )
        for each in differences
    ]
