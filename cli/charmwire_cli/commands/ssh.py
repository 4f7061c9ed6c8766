"""A shell on a machine, copies to and from one, and connections to its ports."""

import contextlib
import re
import subprocess
import sys
from collections.abc import Sequence

import click

from charmwire import names
from charmwire.errors import InvalidInput
from charmwire_cli import completion, options
from charmwire_cli.debug import keyboard
from charmwire_cli.session import Session, pass_session
from charmwire_cli.ssh import file_copy, openssh, shell
from charmwire_cli.ssh import port_forward as forwarding
from charmwire_cli.ssh.shell import Target

_NO_CONTAINERS = "that is for Kubernetes; name a unit or a machine"
# These say how to reach and trust an SSH server, or how much to print. With no server they hold by themselves.
_MOOT = "46aCcFiJmoqvx"
_no_checks_option = click.option(
    "--no-host-key-checks", is_flag=True, help="Do not check the host key of a machine that was added with ssh:."
)


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog=options.examples("ctl ssh 0", "ctl ssh database/leader systemctl status", "ctl ssh postgres@db/0 -t psql"),
)
@click.argument("target", metavar="[USER@]TARGET", shell_complete=completion.units)
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[OPENSSH-OPTION]... [COMMAND]...")
@_no_checks_option
@click.option("--pty/--no-pty", default=None, help="Whether to use a terminal. Default: if ctl itself is on one.")
@options.unsupported("--container", why=_NO_CONTAINERS, takes_value=True)
@options.ineffective("--proxy", why="ssh: machines follow your OpenSSH settings, and others go by the controller")
@pass_session
def ssh(session: Session, target: str, words: tuple[str, ...], no_host_key_checks: bool, pty: bool | None) -> None:
    """Open a shell on a machine or a unit's machine, or run a command there, and exit as it does.

    A machine that was added with ssh: is reached with OpenSSH. Any other is reached through its agent, and needs no
    SSH server and no key.
    """
    given, command = openssh.split_options(words, openssh.SSH_VALUED)
    letters = {option.letter for option in given}
    if letters & {"t", "T"}:
        pty = "T" not in letters
    elif pty is None:
        pty = keyboard.is_terminal() and sys.stdout.isatty()
    user = next((f"{option.value}@" for option in given if option.letter == "l" and "@" not in target), "")
    found = Target.find(session, user + target)
    if found.machine.HasField("ssh"):
        if pty and "t" not in letters:
            given.append(openssh.Option("t"))
        line = openssh.command("ssh", found.machine.ssh, given, check_keys=not no_host_key_checks)
        raise click.exceptions.Exit(_call([*line, openssh.destination(found.machine.ssh, found.user), *command]))
    _refuse_others(given, _MOOT + "lnptT", found)
    stdin = () if "n" in letters else shell.chunks_of(0)
    raise click.exceptions.Exit(found.run(" ".join(command), stdin, shell.to_stdout, shell.to_stderr, terminal=pty))


@click.command(
    context_settings={"ignore_unknown_options": True},
    epilog=options.examples("ctl scp notes.txt 0:/tmp/", "ctl scp -- -r database/0:/var/log/postgresql logs"),
)
@click.argument("words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="[-- SCP-OPTION...] SOURCE... DEST")
@_no_checks_option
@options.unsupported("--container", why=_NO_CONTAINERS, takes_value=True)
@options.ineffective("--proxy", why="ssh: machines follow your OpenSSH settings, and others go by the controller")
@pass_session
def scp(session: Session, words: tuple[str, ...], no_host_key_checks: bool) -> None:
    """Copy files to or from a machine. A path there is [USER@]TARGET:PATH, where TARGET is a machine or a unit."""
    given, operands = openssh.split_options(words, openssh.SCP_VALUED)
    if len(operands) < 2:
        raise click.UsageError("give a source and a destination")
    places = [_place(session, each) for each in operands]
    targets = [place.target for place in places if place.target]
    if not targets:
        raise InvalidInput("cannot copy: neither side is on a machine; write one like 0:PATH or database/0:PATH")
    access = targets[0].machine.ssh
    if access.destination and all(each.machine.name == targets[0].machine.name for each in targets):
        line = openssh.command("scp", access, given, check_keys=not no_host_key_checks)
        paths = [
            f"{openssh.destination(access, each.target.user, for_scp=True)}:{each.path}" if each.target else each.path
            for each in places
        ]
        raise click.exceptions.Exit(_call([*line, *paths]))
    _refuse_others(given, _MOOT + "3BOPprT", targets[0])
    letters = {option.letter for option in given}
    file_copy.copy(places[:-1], places[-1], recursive="r" in letters, keep_times="p" in letters)


@click.command(epilog=options.examples("ctl port-forward web/0 8080:80", "ctl port-forward database/leader :5432"))
@click.argument("target", metavar="UNIT", shell_complete=completion.units)
@click.argument("ports", nargs=-1, required=True, metavar="[LOCAL:]PORT...")
@pass_session
def port_forward(session: Session, target: str, ports: tuple[str, ...]) -> None:
    """Forward TCP ports of this computer's loopback to a unit's machine, or to a machine, until Ctrl-C.

    It goes by way of the controller, so the port need not be open or exposed. `:PORT` listens on any free port.
    """
    forwards = [forwarding.Forward.parse(text) for text in ports]
    if "@" in target:
        raise InvalidInput(f"cannot forward to {names.quote(target)}: a port has no user; leave the user out")
    with contextlib.suppress(KeyboardInterrupt):
        forwarding.serve(Target.find(session, target), target, forwards)


def _place(session: Session, text: str) -> file_copy.Place:
    match = re.fullmatch(r"((?:[^/:]+@)?(?:[^/:.]+|[^/:.]+/(?:[0-9]+|leader))):(.*)", text, re.DOTALL)
    if match:
        return file_copy.Place(text, Target.find(session, match[1]), match[2])
    return file_copy.Place(text, None, text if text.startswith(("/", ".")) else f"./{text}")


def _refuse_others(given: Sequence[openssh.Option], known: str, target: Target) -> None:
    if others := [f"-{option.letter}" for option in given if option.letter not in known]:
        raise InvalidInput(
            f"cannot use {names.listing(others)}: machine {target.machine.name} is reached through its agent, "
            "and not by OpenSSH; leave it out"
        )


def _call(command: list[str]) -> int:
    code = subprocess.call(command)
    return code if code >= 0 else 128 - code
