"""Juju's commands with which suites prepare what is not needed here. The shim warns, and lets the suite go on."""

import click

from charmwire_cli import catalog, terminal

COMMANDS = ("add-ssh-key", "import-ssh-key", "remove-ssh-key", "create-storage-pool", "remove-storage-pool")


def passed_over(name: str) -> click.Command:
    message = f"{name} has no effect: {catalog.UNSUPPORTED[name]}"
    settings = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, settings, callback=lambda: terminal.warn(message), help=message)
