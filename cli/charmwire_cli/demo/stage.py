"""A throwaway home in which ctl commands are shown and run."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from charmwire.errors import Refused
from charmwire_cli import main
from charmwire_cli.demo import examples
from charmwire_host import files, processes
from charmwire_host.home import Home

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def say(text: str) -> None:
    click.secho(f"\n# {text}", fg="cyan")


def show(command: str) -> None:
    click.secho(f"$ {command}", bold=True)


def ctl(line: str) -> None:
    """Run a command as a person would type it, but in this process, which saves starting Python each time."""
    show(f"ctl {line}")
    if code := main.run(shlex.split(line)):
        raise click.exceptions.Exit(code)


@contextlib.contextmanager
def throwaway_home() -> Iterator[None]:
    """Work in a new folder that has the example charms and a home of its own, and leave nothing of it behind."""
    handlers = {number: signal.signal(number, signal.default_int_handler) for number in _STOP_SIGNALS}
    environment = dict(os.environ)
    folder = Path(tempfile.mkdtemp(prefix="charmwire-demo-"))
    try:
        for name in ("CHARMWIRE_MODEL", "JUJU_MODEL"):
            os.environ.pop(name, None)
        os.environ.update(CHARMWIRE_HOME=str(folder / "home"), CHARMWIRE_CACHE=str(folder / "cache"))
        examples.copy_to(folder / "charms")
        with contextlib.chdir(folder / "charms"):
            yield
    finally:
        try:
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)  # A second Ctrl-C must not leave servers running.
            _clear_away(folder)
        finally:
            os.environ.clear()
            os.environ.update(environment)
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _clear_away(folder: Path) -> None:
    if Home(folder / "home").controllers():
        # In a process of its own, with its output kept, so that it also works when ours has nowhere to go.
        command = processes.python_module(
            "charmwire_cli", "destroy-controller", "--force", "--no-prompt", "--destroy-storage"
        )
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, start_new_session=True)
        if done.returncode:
            raise Refused(
                f"cannot clean up after the demo: {done.stderr.decode(errors='replace').strip()}; "
                f"run `ctl destroy-controller --force` with CHARMWIRE_HOME={folder / 'home'}"
            )
    files.remove_tree(folder)
