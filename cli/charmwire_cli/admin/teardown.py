"""Taking a home's controller away: its processes, its keys in another's etcd, and its files."""

import contextlib
import subprocess
from pathlib import Path

from charmwire.errors import CharmwireError, Unavailable
from charmwire_cli import terminal
from charmwire_cli.admin import lifecycle, systemd
from charmwire_host import files, processes
from charmwire_host.home import ControllerDir, Home, Marker

_UUID = "????????-????-????-????-????????????"


def destroy(home: Home, *, force: bool, keep_storage: bool) -> None:
    """Remove the controller without running a hook. The backups that upgrades made go or stay with the storage.

    If it is interrupted, doing it again finishes the job.
    """
    for directory in (*home.controllers(), *home.replaced_controllers()):
        systemd.remove(directory)
    lifecycle.stop(home, workloads=True, discard=not keep_storage)
    for directory in home.replaced_controllers():
        try:
            erase_external_keys(directory)
        except CharmwireError as error:  # The loss of that cluster may be why it was replaced.
            terminal.warn(f"{error}; they stay there")
    try:
        erase_external_keys(home.controller())  # The others have the same ones.
    except CharmwireError as error:
        if not force:
            raise Unavailable(f"{error}; try again when it is back, or leave them there with --force") from None
        terminal.warn(f"{error}; they stay there")
    lifecycle.keep_bytecode(home)
    remove_controller_files(home)
    if not keep_storage:
        # Model by model first, since the operator may have mounted a disk for all storage.
        for path in (*home.storage_root.glob(_UUID), home.storage_root, home.backups_root):
            files.remove_tree(path)
    _release(home)


def undo_bootstrap(home: Home) -> None:
    """Remove what a failed bootstrap made. Storage that an earlier controller released stays."""
    lifecycle.stop(home, workloads=False)
    with contextlib.suppress(CharmwireError):  # A store that is out of reach is the usual reason why we are here.
        erase_external_keys(home.controller())
    remove_controller_files(home)
    _release(home)


def without_log_path(error: CharmwireError, home: Home) -> CharmwireError:
    """The error of a start that has been undone, less its pointer to a log that has gone with it.

    It may be the last line that a dead controller printed, so there is only its text to edit.
    """
    return error.reworded(str(error).partition(f"; see {home.path}")[0])


def remove_controller_files(home: Home) -> None:
    if home.runtimes_root.exists():
        from charmwire_host.nspawn import containers

        containers.remove_all(home)
    for directory in home.controllers():
        directory.remove()
    for path in (
        home.client.path,
        *home.machines_root.glob(_UUID),
        home.machines_root,
        home.controllers_root,
        home.builds_root,
        home.replaced_root,
        home.containers_root,
        home.runtimes_root,
    ):
        files.remove_tree(path)


def mounts(home: Home) -> list[Path]:
    """The mount points among our files, which no removal enters."""
    return [each for each in files.mounts_below(home.path) if any(map(each.is_relative_to, home.entries()))]


def _release(home: Home) -> None:
    """Give up the home, unless it holds storage, backups or a mount."""
    for path in (*home.storage_root.glob("*/*/"), *home.storage_root.glob("*/"), home.storage_root):
        files.remove_if_empty(path)
    if not (home.storage_root.exists() or home.backups_root.exists() or mounts(home)):
        marker = Marker()
        with contextlib.suppress(CharmwireError):
            marker = files.load_settings(home.marker, Marker)
        home.marker.unlink(missing_ok=True)
        if marker.made_directory:
            files.remove_if_empty(home.path)


def erase_external_keys(directory: ControllerDir) -> None:
    if not directory.exists() or not (config := directory.config()).has_external_etcd:
        return
    command = processes.python_module("charmwire_controller", "erase", directory.path)
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if result.returncode:
        reason = result.stderr.strip().rpartition("\n")[2]
        raise Unavailable(f"cannot delete the keys under {config.prefix} from etcd: {reason}")
