"""From a bundle file to a request that names uploaded charms and resources."""

import functools
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from charmwire import names
from charmwire.errors import NotFound
from charmwire.v1.bundles_pb2 import ApplyRequest, Bundle, Confirmed, ExportReply, Plan
from charmwire.v1.bundles_pb2_grpc import BundlesStub
from charmwire.v1.operator_pb2 import ListModelsRequest, ModelRequest
from charmwire.v1.operator_pb2_grpc import ModelsStub
from charmwire_cli import options, packing, terminal
from charmwire_cli.deploying import charms, plans, uploads
from charmwire_cli.output import Output
from charmwire_cli.packing import stand_ins
from charmwire_cli.session import Session
from charmwire_host import files

BUNDLE_FILE = "bundle.yaml"

overlay_option = click.option(
    "--overlay", multiple=True, type=click.Path(path_type=Path), help="Merge this file over the bundle."
)
map_machines_option = click.option(
    "--map-machines",
    multiple=True,
    metavar="existing,LABEL=MACHINE",
    help="Let the bundle's machines mean machines of the model.",
)


def is_bundle(source: str) -> bool:
    path = Path(source)
    if path.is_dir():
        return (path / BUNDLE_FILE).is_file() and not (path / "metadata.yaml").exists()
    if path.suffix in (".yaml", ".yml"):
        return True
    if names.is_valid("application", source):
        return False
    # What is no regular file, such as the pipe of `<(ctl export-bundle)`, can be read only once.
    return path.exists() and path.suffix != ".charm" and not (path.is_file() and zipfile.is_zipfile(path))


def read_machine_map(flags: Iterable[str]) -> tuple[bool, dict[str, str]]:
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
    prune: bool = False,
    keep_units: bool = False,
    ask: bool = False,
    check_base: bool = True,
) -> None:
    from charmwire_cli.bundles import read_bundle

    use_existing, machines = read_machine_map(map_machines)
    bundle, warnings = read_bundle(path / BUNDLE_FILE if path.is_dir() else path, overlays)
    for warning in warnings:
        terminal.warn(warning)
    with files.temporary_directory() as scratch:
        stager = _Stager(session, scratch, check_base)
        for application in bundle.applications:
            stager.stage(application)

        def attempt(dry_run: bool, confirmed: Confirmed | None) -> Plan:
            request = ApplyRequest(
                model=session.model,
                bundle=bundle,
                prune=prune,
                keep_units=keep_units,
                dry_run=dry_run,
                source=names.printable(path.name or str(path)),
                machines=machines,
                use_existing_machines=use_existing,
                confirmed=confirmed,
            )
            return stager.uploads.send(lambda: session.stub(BundlesStub).Apply(request))

        plans.carry_out(attempt, output, dry_run=dry_run, ask=ask and prune)


class _Stager:
    """Replaces an application's paths and names with digests."""

    def __init__(self, session: Session, scratch: Path, check_base: bool) -> None:
        self.uploads = uploads.Uploads(session)
        self._session = session
        self._scratch = scratch
        self._check_base = check_base
        self._digests: dict[Path, str] = {}

    def stage(self, application: Bundle.Application) -> None:
        for name, file in list(application.resources.items()):
            application.resources[name] = self.uploads.add_resource(name, Path(file))
        try:
            path = packing.locate(application.charm)
        except NotFound:
            if self._borrow(application):
                return
            if not (stand_in := stand_ins.find(application.charm)):
                raise
            path = stand_in
        if path not in self._digests:
            self._digests[path], _ = charms.stage(path, self.uploads, check_base=self._check_base)
        application.charm = self._digests[path]

    def _borrow(self, application: Bundle.Application) -> bool:
        """Take the charm of an application of the same name, so that an exported bundle deploys again."""
        for model, exported in self._exports:
            for deployed in exported.bundle.applications:
                if deployed.name == application.name and exported.charm_names.get(deployed.charm) == application.charm:
                    terminal.note(f"Using the charm that {application.name} has in model {model}")
                    application.charm = self.uploads.add_charm(self._fetch(model, deployed.charm), deployed.charm)
                    for name in deployed.resources.keys() - application.resources.keys():
                        file = self._fetch(model, deployed.resources[name])
                        application.resources[name] = self.uploads.add_resource(name, file)
                    return True
        return False

    @functools.cached_property
    def _exports(self) -> list[tuple[str, ExportReply]]:
        """Every live model that has applications, ours first."""
        summaries = self._session.stub(ModelsStub).List(ListModelsRequest()).models
        models = [each.model for each in summaries if each.applications and not each.model.HasField("removal")]
        models.sort(key=lambda model: self._session.model not in (model.name, model.uuid))
        bundles = self._session.stub(BundlesStub)
        return [(model.name, bundles.Export(ModelRequest(model=model.uuid))) for model in models]

    def _fetch(self, model: str, digest: str) -> Path:
        path = self._scratch / digest
        return path if path.exists() else uploads.download(self._session, model, digest, path)
