"""A unit's workload user: the one system user besides the agent's that may call some of its out-of-band tools.

Its name is kept among the unit's files, because it means nothing on another machine. server.py checks who is calling.
"""

import os
import pwd
import stat
from pathlib import Path

from charmwire import conditions, names
from charmwire.client import private_files
from charmwire.errors import InvalidInput, NotFound, PermissionDenied, Refused
from charmwire.state import queries
from charmwire.v1.ties_pb2 import Condition
from charmwire_agent.hooktools.context import HookContext, OutOfBand, Toolbox, ToolCall
from charmwire_host import files, public_tools
from charmwire_host.hookargs.flags import Arguments, Flag, Spec

toolbox = Toolbox()

ALLOW = Spec(
    "unit-allow",
    "USER",
    "Let one system user call the relation tools and unit-wake in $CHARMWIRE_TOOLS.",
    (Flag("none", "Let nobody, and end that user's open calls."),),
    "It takes effect at once, replaces the user that was allowed before, and lasts for the unit's life.",
)
# Their --file and -o are safe, since the caller opens those files itself.
ALLOWED_TOOLS = ("relation-get", "relation-set", "relation-ids", "relation-list", "relation-model-get", "unit-wake")
# Open at once, so that a workload cannot use up the agent's descriptors.
MAX_CALLS = 64

_FILE = "user"
_THIS_MACHINE = ("", "localhost", "127.0.0.1", "::1")


@toolbox.in_hook(ALLOW)
async def unit_allow(hook: HookContext, call: ToolCall) -> None:
    (user,) = call.args.operands(optional=1)
    if bool(user) == call.args.on("none"):
        raise InvalidInput("give either a user, such as www-data, or --none")
    if user and uid_of(user) in (0, os.geteuid()):
        user = ""  # It may call every tool already.
    if user and os.geteuid() != 0:
        raise Refused(
            f"cannot allow {names.quote(user)}: hooks here do not run as root; deploy to a machine where they do"
        )
    await hook.runner.allow_user(user)


async def check_call(outside: OutOfBand, args: Arguments) -> None:
    """Raise unless a workload user may make the call."""

    def denied(what: str, remedy: str) -> PermissionDenied:
        return PermissionDenied(f"cannot {what} as {outside.workload_user}: permission denied; {remedy}")

    if args.spec.name not in ALLOWED_TOOLS:
        raise denied(f"run {args.spec.name}", "call unit-wake, and do it in the update-status hook")
    # The agent does the checking, so a condition must not lend its rights: neither to run, nor to reach other hosts.
    for text in args.given.get("while", ()):
        check = conditions.parse(Condition(check=text))
        if check.kind == conditions.Kind.EXEC:
            raise denied("use --while exec:", "run the check yourself and use --ttl, or set the condition in a hook")
        if check.host not in _THIS_MACHINE:
            unit = await outside.unit()
            if check.host != queries.facts(outside.view, unit.machine).address:
                raise denied("probe another host", "leave the host out, or set the condition in a hook")


def uid_of(user: str) -> int:
    try:
        return pwd.getpwnam(user).pw_uid
    except KeyError:
        raise NotFound(f"cannot allow {names.quote(user)}: this machine has no such user; create it first") from None


def has_uid(user: str, uid: int) -> bool:
    """It is looked up at each call, since a deleted user's number may be given to another."""
    try:
        return uid_of(user) == uid
    except NotFound:
        return False


def stored(tools: Path) -> str | None:
    """The workload user kept in a unit's directory of tools: "" if it was withdrawn, None if there never was one."""
    return os.fsdecode((tools / _FILE).read_bytes()) if (tools / _FILE).exists() else None


def store(tools: Path, user: str) -> None:
    if stored(tools) != user:
        private_files.write_private(tools / _FILE, os.fsencode(user))


def open_way(machine: Path, tools: Path, shared: Path) -> None:
    """Let other users pass through to `shared`, and to nothing else that is in the folders on the way."""
    if shared != tools:
        return
    if public_tools.are_needed(machine):
        raise Refused(f"cannot serve another user: {machine} is private, and {public_tools.ROOT} is not writable")
    way = [folder for folder in tools.parents if folder.is_relative_to(machine)]
    for folder in way:
        for entry in folder.iterdir():
            mode = entry.lstat().st_mode
            # What others can only pass through, such as storage, is meant for them. Read-only mounts cannot change.
            if mode & 0o066 and entry not in (tools, *way) and not stat.S_ISLNK(mode) and os.access(entry, os.W_OK):
                files.set_mode(entry, mode & ~0o077)
        files.set_mode(folder, 0o711)
