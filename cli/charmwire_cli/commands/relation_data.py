"""Acting as a unit, out of band: the relation tools with their own arguments and exit codes, and wake."""

import contextlib
import dataclasses
import functools
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import click

from charmwire import names, values
from charmwire.client.connection import Connection
from charmwire.errors import CharmwireError, InvalidInput, TimedOut, Unavailable
from charmwire.v1.relation_data_pb2 import Actor, WakeRequest
from charmwire.v1.relation_data_pb2_grpc import RelationDataStub
from charmwire_cli import advice, completion, options, terminal
from charmwire_cli.session import Session, complete_models, open_session, pass_session
from charmwire_host.hookargs import flags, output, pairs, relations
from charmwire_host.hookargs.relations import BagFollower

_OWN_FLAGS = (
    flags.Flag("u unit", "The unit to act as, such as identity/0 or identity/leader. Required.", ""),
    flags.Flag("m model", "The model. Default: $CHARMWIRE_MODEL, $JUJU_MODEL, then the current model.", ""),
)
_COMPLETIONS = {"unit": completion.units, "model": complete_models}
_PAUSE_SECONDS = 0.05


class ToolCall:
    """One command line of a relation tool."""

    def __init__(self, args: flags.Arguments) -> None:
        if not args.text("unit"):
            raise InvalidInput("no unit specified; name the one to act as with --unit")
        self.args = args
        self.timeout = relations.timeout(args) or math.inf
        self._session = open_session(args.text("model") or None)
        self._file: Any = None

    @property
    def actor(self) -> Actor:
        return Actor(model=self._session.model, unit=values.text(self.args.text("unit")))

    def service(self, *, wait: bool = False) -> Any:
        """The RelationData stub. With no `wait` or --timeout, its calls fail at once on a stopped controller."""
        connection = advice.attach(Connection.open(self._session.home, wait=wait or "timeout" in self.args.given))
        return RelationDataStub(click.get_current_context().with_resource(connection))

    def show(self, value: object) -> None:
        self.print(output.render(value, self.args.text("format")))

    def print(self, text: str) -> None:
        """Print text exactly as a hook would get it, except to a terminal, which a value must not drive."""
        if self._file is None:
            path = self.args.text("output")
            context = click.get_current_context()
            self._file = context.with_resource(open(path, "wb")) if path else sys.stdout.buffer  # noqa: SIM115
        if self._file.isatty():
            text = "\n".join(map(names.printable, text.split("\n")))
        self._file.write(text.encode())
        self._file.flush()


class ToolCommand(click.Command):
    """Click describes and completes the flags. The tools' own parser reads them."""

    def __init__(self, spec: flags.Spec, examples: str, run: Callable[[ToolCall], None]) -> None:
        self._spec = dataclasses.replace(spec, flags=(*_OWN_FLAGS, *spec.flags))
        self._run = run
        params: list[click.Parameter] = [_option(flag) for flag in self._spec.flags]
        params.append(click.Argument(["words"], nargs=-1, metavar=spec.operands))
        super().__init__(spec.name, params=params, help=run.__doc__, epilog=examples)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        with _tool_exit_codes():
            ctx.params["arguments"] = flags.parse(self._spec, args)
        if ctx.params["arguments"].on("help"):
            click.echo(ctx.get_help())
            ctx.exit()
        return []

    def invoke(self, ctx: click.Context) -> None:
        with _tool_exit_codes():
            self._run(ToolCall(ctx.params["arguments"]))


def _option(flag: flags.Flag) -> click.Option:
    return click.Option(
        flag.options,
        is_flag=flag.default is None,
        type=click.Choice(flag.choices) if flag.choices else None,
        help=flag.help.replace(" By default, the hook's.", "").replace(" Not inside a hook.", ""),
        hidden=flag is output.IGNORED_FORMAT,
        shell_complete=_COMPLETIONS.get(flag.name),
    )


@contextlib.contextmanager
def _tool_exit_codes() -> Iterator[None]:
    try:
        yield
    except CharmwireError as error:
        terminal.error(str(error))
        raise click.exceptions.Exit(flags.exit_code(error)) from None


def _tool(spec: flags.Spec, *examples: str) -> Callable[[Callable[[ToolCall], None]], click.Command]:
    return functools.partial(ToolCommand, spec, options.examples(*examples))


@_tool(
    relations.GET,
    "ctl relation-get --unit compute/0 -r auth - identity/0",
    "ctl relation-get --unit compute/0 -r auth --wait --timeout 2m ready",
)
def relation_get(call: ToolCall) -> None:
    """Print relation data as a unit sees it: one value, or with - the whole bag.

    With no unit or application named, it reads the other side's data.
    """
    read = relations.Read.parse(call.args)
    if read.wait or read.follow:
        _follow(call, BagFollower(read, call.args.text("format")))
    else:
        call.show(read.pick(call.service().Get(read.request(call.actor), timeout=call.timeout).values))


def _follow(call: ToolCall, follower: BagFollower) -> None:
    service, request = call.service(wait=True), follower.read.request(call.actor)
    deadline = time.monotonic() + call.timeout
    while (left := deadline - time.monotonic()) > 0:
        try:
            with contextlib.closing(service.Watch(request, timeout=left)) as bags:
                for bag in bags:
                    call.print(follower.take(bag))
                    if follower.done:
                        return
        except TimedOut:
            break
        except Unavailable:
            follower.failed_at = time.monotonic()
        time.sleep(_PAUSE_SECONDS)
    follower.time_is_up(call.timeout, time.monotonic())


@_tool(
    relations.SET,
    "ctl relation-set --unit identity/0 -r auth ready=true",
    "ctl relation-set --unit identity/0 -r auth --all --while tcp:8102 ready=true",
    "ctl relation-set --unit identity/leader -r auth --app --all --file settings.yaml",
)
def relation_set(call: ToolCall) -> None:
    """Merge values into a unit's relation data, without waiting for any hook.

    An empty value deletes its key. The write is stored when the command returns.
    """
    if "format" in call.args.given:
        terminal.warn('--format flag deprecated for command "relation-set"')
    files = {}
    if path := call.args.text("file"):
        with click.open_file(path, "rb") as file:
            files[path] = file.read(pairs.MAX_FILE_BYTES + 1)
    request = relations.write(call.args, files)
    request.actor.CopyFrom(call.actor)
    service = call.service(wait=True)
    (service.SetWhile if request.HasField("condition") else service.Set)(request, timeout=call.timeout)


@_tool(relations.IDS, "ctl relation-ids --unit identity/0 auth")
def relation_ids(call: ToolCall) -> None:
    """List the ids of a unit's relations, or of one endpoint's."""
    request = relations.ids_request(call.args, call.actor)
    call.show(relations.ids(call.service().ListRelations(request, timeout=call.timeout)))


@_tool(relations.LIST, "ctl relation-list --unit identity/0 -r auth")
def relation_list(call: ToolCall) -> None:
    """List the units on the other side of a unit's relation."""
    request = relations.members_request(call.args, call.actor)
    call.show(relations.members(call.args, call.service().ListRelations(request, timeout=call.timeout)))


@click.command(epilog=options.examples("ctl wake compute/0", "ctl wake compute/leader --after 30s"))
@click.argument("unit", shell_complete=completion.units)
@click.option("--after", type=options.DURATION, default="0", help="Wait this long first. The timer survives restarts.")
@pass_session
def wake(session: Session, unit: str, after: float) -> None:
    """Have a unit run its update-status hook. Repeated requests become one."""
    request = WakeRequest(actor=Actor(model=session.model, unit=unit), after=after)
    for note in session.stub(RelationDataStub).Wake(request).notes:
        terminal.note(note)
