"""Commands that look into a charm store and download from it. They need no controller."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import click

from charmwire import names
from charmwire.charm import directives
from charmwire.errors import InvalidInput
from charmwire_cli import inputs, options, terminal
from charmwire_cli.charms import bundles, origins, search, store_bundles
from charmwire_cli.charms.store import Store
from charmwire_cli.output import Output, pass_output
from charmwire_cli.render import store_views
from charmwire_host import files
from charmwire_host.charmhub import releases

_address_option = click.option(
    "--charmhub-url", default="", metavar="URL", help="The store. Default: $CHARMWIRE_CHARMHUB_URL, else Charmhub."
)
_channel_option = click.option("--channel", default="", help="A channel such as 14/stable.")
_base_option = click.option("--base", default="", metavar="BASE", help="A base such as ubuntu@24.04.")
_series_option = click.option("--series", default="", hidden=True)
_arch_option = click.option(
    "--arch",
    type=click.Choice(("all", *directives.ARCHITECTURES)),
    default="all",
    metavar="ARCH",
    help="An architecture such as arm64.",
)


def _base(base: str, series: str) -> str:
    return inputs.base("" if base == "all" else base, "" if series == "all" else series)


def _name(text: str) -> str:
    reference = search.parse_reference(text)
    if reference.revision is not None or not search.is_store_name(text):
        raise InvalidInput(f"{names.quote(text)} is no name in a store; give the bare name, and any --revision apart")
    return reference.name


@click.command(epilog=options.examples("ctl info postgresql", "ctl info postgresql --track 14 --format json"))
@click.argument("name")
@_channel_option
@click.option("--track", default="", help="List only this track's channels.")
@click.option("--revision", type=options.COUNT, metavar="N", help="List only the channels that have this revision.")
@_base_option
@_series_option
@_arch_option
@click.option("--config", is_flag=True, help="Also show the charm's options.")
@_address_option
@pass_output("tabular")
def info(
    name: str,
    channel: str,
    track: str,
    revision: int | None,
    base: str,
    series: str,
    arch: str,
    config: bool,
    charmhub_url: str,
    output: Output,
) -> None:
    """Describe a charm or a bundle in the store, and list its channels.

    The relations and options are those of the release in --channel, or else of the store's default one.
    """
    choice = store_views.Choice(track, revision, _base(base, series), arch)
    reply = Store(charmhub_url).client.info(_name(name), channel and releases.parse_channel(channel))
    document = store_views.info_document(reply, choice)
    output.show(document, lambda: store_views.info_text(document, with_config=config))


@click.command(epilog=options.examples("ctl find postgres", "ctl find --category databases --type charm"))
@click.argument("text", default="")
@click.option("--category", default="", help="Only this category.")
@_channel_option
@click.option("--type", "kind", type=click.Choice(("charm", "bundle")), help="Only charms, or only bundles.")
@click.option("--publisher", default="", help="Only this publisher's.")
@click.option("--columns", default="nbvps", show_default=True, help="By initial; also a(rchitectures) and o(s).")
@_address_option
@pass_output("tabular")
def find(
    text: str,
    category: str,
    channel: str,
    kind: str | None,
    publisher: str,
    columns: str,
    charmhub_url: str,
    output: Output,
) -> None:
    """Search the store for charms and bundles."""
    if not columns or not set(columns) <= store_views.COLUMNS.keys():
        raise click.UsageError(f"invalid --columns {names.quote(columns)}: choose among {''.join(store_views.COLUMNS)}")
    filters = {"category": category, "channel": channel, "type": kind or "", "publisher": publisher}
    found = [store_views.summary_document(each) for each in Store(charmhub_url).client.find(text, filters)]
    if found or output.structured:
        output.show(found, lambda: store_views.found_text(found, columns))
    else:
        terminal.note("The store has no charm or bundle that matches.")


@click.command(
    epilog=options.examples(
        "ctl download postgresql --channel 14/stable --resources", "ctl download ./site.yaml --filepath ./offline"
    )
)
@click.argument("source", metavar="NAME|BUNDLE")
@click.argument("dash", metavar="[-]", type=click.Choice(["-"]), required=False)
@_channel_option
@click.option("--revision", type=options.COUNT, metavar="N", help="This revision, in place of the channel's.")
@_base_option
@_series_option
@_arch_option
@click.option("--filepath", type=click.Path(path_type=Path), help="The charm's file, or the bundle's folder.")
@click.option("--resources", is_flag=True, help="Also save a charm's resources, beside it.")
@bundles.overlay_option
@click.option("--no-progress", is_flag=True, help="Do not show how downloads are going.")
@_address_option
def download(
    source: str,
    dash: str | None,
    channel: str,
    revision: int | None,
    base: str,
    series: str,
    arch: str,
    filepath: Path | None,
    resources: bool,
    overlay: tuple[Path, ...],
    no_progress: bool,
    charmhub_url: str,
) -> None:
    """Save a charm from the store as a file, or with `-` write it to stdout.

    For a bundle, be it a file or the store's, fill a folder with every charm and resource. `ctl deploy FOLDER` then
    needs no network. The architecture is this host's unless --arch names another.
    """
    if dash and (filepath or resources):
        raise click.UsageError("`-` writes one file to stdout, so it cannot go with --filepath or --resources")
    store, architecture = Store(charmhub_url, progress=not no_progress), "" if arch == "all" else arch
    if bundles.is_bundle(source):
        if dash or channel or revision is not None or base or series:
            raise click.UsageError("a bundle's file has its own channels, revisions and bases, and needs a folder")
        path = inputs.path(source)
        _save_bundle(store, path, overlay, filepath or Path(f"{path.absolute().stem}-offline"), architecture)
        return
    query = origins.store_query(_name(source), channel, revision, _base(base, series), architecture, {})
    release = store.resolve(query)
    if overlay and not release.is_bundle:
        raise click.UsageError("--overlay applies only to a bundle")
    if dash:
        with store.fetch_charm(release).open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
    elif release.is_bundle:
        with files.temporary_directory() as scratch:
            path = store_bundles.unpack(store, release, scratch)
            _save_bundle(store, path, overlay, filepath or Path(f"{query.name}_r{release.revision}"), architecture)
    else:
        _save_charm(store, release, filepath or Path(f"{query.name}_r{release.revision}.charm"), resources)


def _save_bundle(store: Store, path: Path, overlays: tuple[Path, ...], folder: Path, architecture: str) -> None:
    store_bundles.save(store, path, overlays, folder, architecture)
    terminal.note(f"Saved the bundle with its charms and resources. Deploy it with: ctl deploy {_typed(folder)}")


def _save_charm(store: Store, release: releases.Release, path: Path, with_resources: bool) -> None:
    copies, flags = {path: store.fetch_charm(release)}, ""
    for name, resource in release.resources.items() if with_resources else ():
        # The store chose this name, so it may hold anything.
        file = path.with_name(f"{path.stem}_{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:100]}_r{resource.revision}.resource")
        copies[file] = store.fetch_resource(release, name)
        flags += f" --resource {shlex.quote(name)}={_typed(file)}"
    for destination, fetched in copies.items():
        shutil.copyfile(fetched, destination)
    terminal.note(f"Saved {release.name} revision {release.revision}. Deploy it with: ctl deploy {_typed(path)}{flags}")


def _typed(path: Path) -> str:
    return shlex.quote(os.path.join(".", path))
