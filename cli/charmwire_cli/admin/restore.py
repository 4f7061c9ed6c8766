"""Making a controller from a backup, in a new home or in its own. If that fails, the home is as it was."""

import contextlib
import dataclasses
import ipaddress
import os
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from cryptography import x509

from charmwire.client import private_files, tls
from charmwire.client.home import DEFAULT_MODEL
from charmwire.errors import CharmwireError, Refused
from charmwire.v1.backups_pb2 import BackupManifest
from charmwire.v1.controller_pb2 import ControllerDetails
from charmwire_cli import terminal
from charmwire_cli.admin import bootstrap, lifecycle, systemd, teardown
from charmwire_cli.admin.backups import Backup
from charmwire_cli.admin.bootstrap import StoreChoice
from charmwire_cli.admin.doctor import host
from charmwire_host import backup_file, builds, ca, files, ports, processes
from charmwire_host.home import ControllerConfig, ControllerDir, Home
from charmwire_host.nspawn import containers


def restore(home: Home, backup: Backup, fresh: ControllerConfig, store: StoreChoice) -> ControllerDetails:
    """Restore the backup's controller into the home, and start it.

    `fresh` is what a new controller would get. Its address counts if it is fixed, or the old one is of no use.
    """
    manifest = backup.manifest
    with lifecycle.lock_home(home, create=True) as created:
        if is_own := _is_own_home(home, manifest):
            _refuse_if_running(home)
        else:
            bootstrap.claim(home, created)
        config = _config(home, manifest, fresh, is_own)
        earlier_build, replaced = builds.chosen(home), _set_aside(home)
        try:
            builds.make_current(home, lifecycle.install_build(home))
            _fill(home.controller(), backup, config, store)
            _write_client(home, manifest, config)
            details = lifecycle.start_controllers(home)
        except BaseException as error:
            if is_own:
                _put_back(home, replaced, earlier_build)
            else:
                teardown.undo_bootstrap(home)
            if isinstance(error, CharmwireError):
                raise teardown.without_log_path(error, home) from None
            raise
        if replaced:
            _retire(home, replaced)
        return details


def _is_own_home(home: Home, manifest: BackupManifest) -> bool:
    """Whether the backed-up controller ran here. Whatever is left of it names its CA."""
    if not home.marker.exists():
        return False
    machines = [*home.machines(), *(each.machine for each in containers.all_of(home))]
    holders = [each.authority for each in (*home.controllers(), *home.replaced_controllers())]
    # A machine's copy is only a last resort, since its charms can replace it.
    found = _authorities(holders) or _authorities(each.access.path for each in machines)
    if found - {_subject(manifest.authority_certificate)}:
        raise Refused(
            f"cannot restore into {home.path}: it belongs to another controller; "
            "set CHARMWIRE_HOME to another folder, or remove that one with `ctl destroy-controller`"
        )
    return bool(found)


def _authorities(holders: Iterable[Path]) -> set[str]:
    found = set()
    for holder in holders:
        with contextlib.suppress(OSError):
            found.add(_subject(files.read_untrusted(tls.Credentials.paths(holder)[0])))
    return found - {""}


def _subject(certificate: bytes) -> str:
    """A certificate's subject, or "" if it is damaged. A CA's has its controller's UUID, and survives renewal."""
    try:
        return x509.load_pem_x509_certificate(certificate).subject.rfc4514_string()
    except ValueError:
        return ""


def _refuse_if_running(home: Home) -> None:
    if any(processes.holder(each.lock) for each in home.controllers()):
        raise Refused(f"cannot restore into {home.path}: its controller is running; run `ctl stop` first")
    # Those on machines may still have their quorum, and agents would then obey two masters.
    for address in home.client.addresses() if len(home.client.addresses()) > len(home.controllers()) else ():
        if not host.probe_controller(home, address).trouble:
            raise Refused(
                f"cannot restore into {home.path}: its controller at {address} still serves; "
                "use `ctl enable-ha --replace N` to mend the cluster, or stop the controllers on their hosts first"
            )


def _config(home: Home, manifest: BackupManifest, fresh: ControllerConfig, is_own: bool) -> ControllerConfig:
    # A prefix of its own, since the controller that was backed up may still have keys in the same etcd.
    prefix = f"/charmwire/{manifest.uuid}-{os.urandom(4).hex()}"
    config = dataclasses.replace(
        fresh, uuid=manifest.uuid, name=manifest.name, operator=manifest.operator, prefix=prefix
    )
    if is_own:
        config = dataclasses.replace(config, machine_network=manifest.machine_network)
    # A copy in another home must not take the calls of the first home's local agents.
    if not fresh.fixed_port and (is_own or not _is_loopback(manifest.host)):
        address = {name: getattr(manifest, name) for name in ("host", "port", "listen", "fixed_port")}
        if ports.is_free(manifest.listen or manifest.host, manifest.port):
            config = dataclasses.replace(config, **address)
        elif manifest.fixed_port:
            raise Refused(
                f"cannot restore: the controller listened on {manifest.host}:{manifest.port}, which is taken or is not "
                "this host's; free it, or choose another with --listen"
            )
    for earlier in home.controllers()[:1]:
        with contextlib.suppress(CharmwireError):
            kept = earlier.config()
            config = dataclasses.replace(
                config,
                metrics=fresh.metrics or kept.metrics,
                metrics_port=kept.metrics_port,
                etcd_quota=kept.etcd_quota,
            )
    return config


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _set_aside(home: Home) -> dict[str, ControllerDir]:
    """Move the home's controllers out of the way, and return where each has gone."""
    lifecycle.stop_members(home.controllers())
    moved = {}
    for directory in home.controllers():
        if directory.restoring.exists():
            _discard(directory)
        else:
            place = private_files.make_private_directory(home.replaced_root) / f"{directory.name}-{time.time_ns()}"
            moved[directory.name] = ControllerDir(directory.path.rename(place))
    return moved


def _put_back(home: Home, replaced: dict[str, ControllerDir], build: builds.Build | None) -> None:
    directory = home.controller()
    processes.stop([directory.lock])
    _discard(directory)
    for name, moved in replaced.items():
        moved.path.rename(home.controller(name).path)
    files.remove_if_empty(home.replaced_root)
    if build:
        builds.make_current(home, build)


def _retire(home: Home, replaced: dict[str, ControllerDir]) -> None:
    """Keep the stores that were just replaced, which are newer than the backup, and drop any from before."""
    for directory in home.replaced_controllers():
        if directory.path not in [each.path for each in replaced.values()]:
            _discard(directory)
    if sum(systemd.remove(each) for each in replaced.values()):
        terminal.warn("the replaced controller's systemd service is gone with it; run `ctl install-service` again")
    terminal.note(f"What was left of the controller before the restore is in {home.replaced_root}")


def _discard(directory: ControllerDir) -> None:
    processes.stop([directory.etcd_lock])
    with contextlib.suppress(CharmwireError):
        teardown.erase_external_keys(directory)
    directory.remove()


def _fill(directory: ControllerDir, backup: Backup, config: ControllerConfig, store: StoreChoice) -> None:
    private_files.make_private_directory(directory.path)
    private_files.write_private(directory.restoring, "")
    bootstrap.write_keys(directory, config, store, _authority(backup.manifest), backup.manifest.secrets_key)
    directory.save_config(config)
    command = builds.current(directory.home).command("charmwire_controller", "restore", directory.path)
    with (
        tempfile.TemporaryFile() as complaints,
        subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stderr=complaints, env=processes.daemon_environment()
        ) as loader,
    ):
        assert loader.stdin
        with contextlib.suppress(BrokenPipeError), open(loader.stdin.fileno(), "wb", closefd=False) as pipe:
            backup_file.write(pipe, backup.parts())
        loader.stdin.close()
        if loader.wait():
            complaints.seek(0)
            reason = complaints.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise Refused(f"cannot restore: {reason.removeprefix('cannot restore: ') or 'the loader was killed'}")
    directory.restoring.unlink()


def _write_client(home: Home, manifest: BackupManifest, config: ControllerConfig) -> None:
    home.client.create(ca.issue(_authority(manifest), manifest.operator), [config.address])
    home.set_controller_name(manifest.name)
    if home.current_model() not in manifest.models:
        home.set_current_model(
            DEFAULT_MODEL if DEFAULT_MODEL in manifest.models else min(manifest.models, default=None)
        )


def _authority(manifest: BackupManifest) -> tls.Credentials:
    return tls.Credentials(manifest.authority_certificate, manifest.authority_certificate, manifest.authority_key)
