"""Commands that wait for a model to reach a state."""

import time

import click

from charmwire import durations, names
from charmwire.errors import InvalidInput, NotFound, TimedOut
from charmwire.v1.reports_pb2 import DataCondition, StatusRequest, WaitRequest
from charmwire_cli import completion, options, terminal
from charmwire_cli.render import query, waiting
from charmwire_cli.render.status_feed import StatusFeed
from charmwire_cli.session import Session, open_session, pass_session

_timeout_option = click.option(
    "--timeout", type=options.DURATION, default="10m", show_default=True, help="Give up after this long; 0 for never."
)


@click.command(
    epilog=options.examples(
        "ctl wait",
        "ctl wait compute identity --status active --timeout 60s --fail-on-error",
        "ctl wait --data identity:auth ready=true --count 2",
    )
)
@click.argument("applications", metavar="[APP]...", nargs=-1, shell_complete=completion.applications)
@click.option("--status", metavar="STATUS", default="", help="The workload status that every unit must also have.")
@click.option("--fail-on-error", is_flag=True, help="Fail as soon as a unit is in error.")
@click.option(
    "--data",
    nargs=2,
    multiple=True,
    metavar="APP:ENDPOINT KEY[=VALUE]",
    help="Wait until units have published this. May repeat.",
)
@click.option("--count", type=click.IntRange(1, 2**32 - 1), help="How many distinct units --data needs. Default: 1.")
@_timeout_option
@pass_session
def wait(
    session: Session,
    applications: tuple[str, ...],
    status: str,
    fail_on_error: bool,
    data: tuple[tuple[str, str], ...],
    count: int | None,
    timeout: float,
) -> None:
    """Wait until the model, or each APP, has settled: no hook is running or due, and none has failed.

    With only --data, nothing has to settle. The time-out's clock starts once no unit of a named application is paused.
    """
    if count and not data:
        raise click.UsageError("--count counts the units for --data; give that too")
    if unit := next(filter(names.is_unit, applications), None):
        raise click.UsageError(f"{names.quote(unit)} is a unit; name its application, or use `ctl wait-for unit`")
    request = WaitRequest(
        model=session.model,
        applications=applications,
        status=status,
        fail_on_error=fail_on_error,
        data=[_condition(endpoint, key, count or 1) for endpoint, key in data],
    )
    waiting.wait(session, request, timeout or None)


def _condition(target: str, wanted: str, count: int) -> DataCondition:
    application, _, endpoint = target.partition(":")
    key, equals, value = wanted.partition("=")
    if not (application and endpoint and key):
        raise click.UsageError(f"--data takes APP:ENDPOINT KEY[=VALUE], not {names.quote(f'{target} {wanted}')}")
    if equals and not value:
        raise click.UsageError(f"an empty value is never published; to wait for any value, give {names.quote(key)}")
    return DataCondition(application=application, endpoint=endpoint, key=key, value=value or None, count=count)


@click.command(
    epilog=options.examples(
        "ctl wait-for application database",
        """ctl wait-for unit database/0 --query 'agent-status=="idle"'""",
        """ctl wait-for model default --query 'forEach(units, u => u.life=="alive")'""",
    )
)
@click.argument("kind", type=click.Choice(list(query.GOALS)))
@click.argument("name", shell_complete=completion.applications_or_units)
@click.option("--query", "source", help="The goal. Default: alive, and active, started or available.")
@click.option("--summary/--no-summary", default=True, help="Print the thing's fields at the end.")
@_timeout_option
@pass_session
def wait_for(session: Session, kind: str, name: str, source: str | None, summary: bool, timeout: float) -> None:
    """Wait until a query holds for an application, a unit, a machine or a model, as in Juju.

    The thing need not exist yet. `ctl wait` is exact about hooks still to come, and a query is not.
    """
    source = query.GOALS[kind] if source is None else source
    try:
        holds = query.parse(source, kind, query.FIELDS)
    except InvalidInput as error:
        raise click.UsageError(str(error)) from None
    if kind == "model":
        request = StatusRequest(model=open_session(name).model)
    else:
        request = StatusRequest(model=session.model, patterns=[names.check(kind, name)])
    began = time.monotonic()
    absent = query.absent_scope(kind, name)
    scope = None
    with StatusFeed(session, request) as feed:
        while scope is None or not holds(scope):
            deadline = began + (max(timeout, waiting.FIRST_ANSWER) if scope is None else timeout)
            if timeout and time.monotonic() >= deadline:
                goal = f"{kind} {names.quote(name)} to reach {names.printable(source)}"
                state = feed.outage or (query.describe_scope(scope) if scope else "the controller did not answer")
                raise TimedOut(f"timed out after {durations.describe(timeout)} waiting for {goal}\n  {state}")
            try:
                if status := feed.get(deadline - time.monotonic() if timeout else None):
                    scope = query.find_scope(status, kind, name) or absent
            except NotFound:  # The model is not there, or no longer.
                if not holds(scope := absent):
                    raise
    if summary:
        terminal.note(f"{kind} {names.quote(name)}: {query.describe_scope(scope)}")
