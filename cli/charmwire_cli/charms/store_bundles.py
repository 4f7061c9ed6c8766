"""Bundles and stores: unpacking a store's bundle, and saving all that a bundle needs for a site with no internet."""

import shutil
from pathlib import Path

from charmwire import names
from charmwire.charm import archive, yaml_files, zips
from charmwire.client import private_files
from charmwire.errors import InvalidInput, NotFound, Refused, Unavailable
from charmwire.v1.bundles_pb2 import Bundle
from charmwire_cli import terminal
from charmwire_cli.charms import bundle_file, origins, search
from charmwire_cli.charms.downloads import SUBFOLDER, Downloads
from charmwire_cli.charms.packing import packer
from charmwire_cli.charms.store import Store
from charmwire_host.charmhub.releases import Release

_FILE = "bundle.yaml"


def unpack(store: Store, release: Release, folder: Path) -> Path:
    """Write the bundle's file into the folder, as NAME.yaml."""
    path, fetched = folder / f"{release.name}.yaml", store.fetch_charm(release)
    with archive.explained(f"cannot use the bundle {release.name}"):
        with zips.opened(fetched) as opened:
            if not (member := opened.file(_FILE)):
                raise InvalidInput(f"it has no {_FILE}")
            path.write_bytes(opened.head(member, yaml_files.MAX_BYTES + 1))
        bundle_file.check_untrusted(path)
    return path


def save(store: Store, path: Path, overlays: tuple[Path, ...], folder: Path, architecture: str) -> None:
    """Fill the folder with every charm and resource, and with the bundle, which names its local files there."""
    bundle, warnings = bundle_file.read_bundle(path, overlays)
    for warning in warnings:
        terminal.warn(warning)
    saved = folder / _FILE
    if saved.exists() and (not (folder / SUBFOLDER).is_dir() or path.resolve() in (saved.resolve(), folder.resolve())):
        raise Refused(f"cannot replace {names.printable(str(saved))}; choose another folder with --filepath")
    downloads = Downloads(folder / SUBFOLDER)
    downloads.folder.mkdir(parents=True, exist_ok=True)
    for application in bundle.applications:
        for number, (name, file) in enumerate(sorted(application.resources.items())):
            application.resources[name] = _copy(Path(file), folder, f"{application.name}_{number}.resource")
        try:
            found = search.locate(application.charm)
        except NotFound as locally:
            if application.origin.HasField("local") or not search.is_store_name(application.charm):
                raise
            try:
                _save_release(store, downloads, application, bundle_file.base_of(bundle, application), architecture)
            except (NotFound, Unavailable) as error:
                raise origins.not_found(locally, error) from None
        else:
            packed = packer.pack_folder(found).path if found.is_dir() else found
            application.charm = _copy(packed, folder, f"{application.name}.charm")
    # Included files have become part of it, and may be keys.
    private_files.write_private(saved, bundle_file.dump_bundle(bundle))


def _copy(file: Path, folder: Path, name: str) -> str:
    (folder / "local").mkdir(exist_ok=True)
    shutil.copyfile(file, folder / "local" / name)
    return f"./local/{name}"


def _save_release(store: Store, downloads: Downloads, wanted: Bundle.Application, base: str, architecture: str) -> None:
    revision = wanted.revision if wanted.HasField("revision") else None
    architecture = wanted.constraints.get("arch", architecture)
    query = origins.store_query(
        wanted.charm, wanted.channel, revision, base, architecture, wanted.origin.store.resources
    )
    release = store.resolve(query)
    origins.check_runnable(release, query)
    shutil.copyfile(store.fetch_charm(release), downloads.path(release.file))
    for name in release.resources.keys() - wanted.resources.keys():
        shutil.copyfile(store.fetch_resource(release, name), downloads.path(release.resources[name].file))
    downloads.remember(query, release)
