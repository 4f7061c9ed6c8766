"""`ctl audit`: who did what, when, from where and with what result."""

import datetime
import time
from typing import Any

import click

from charmwire import durations, names
from charmwire.errors import InvalidInput
from charmwire.v1.audit_pb2 import AuditEntry, AuditRequest
from charmwire.v1.audit_pb2_grpc import AuditStub
from charmwire_cli import catalog, options, terminal
from charmwire_cli.output import Output, pass_output, without_empty
from charmwire_cli.render import times
from charmwire_cli.session import complete_models, open_session

_DEFAULT_LIMIT = 100


def _moment(ctx: click.Context, param: click.Parameter, text: str) -> float:
    try:
        return time.time() - durations.parse(text) if text else 0
    except InvalidInput:
        pass
    try:
        return max(datetime.datetime.fromisoformat(text).timestamp(), 1)
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{names.quote(text)} is neither a time such as 2025-06-03T11:00 nor a duration such as 2h"
        ) from None


@click.command(
    epilog=options.examples(
        "ctl audit", "ctl audit -m prod --user maria --since 24h", "ctl audit --result denied --limit 0 --format json"
    )
)
@click.option("-m", "--model", metavar="MODEL", help="Only this model's entries.", shell_complete=complete_models)
@click.option("--user", "users", multiple=True, metavar="USER", help="Only this user's.")
@click.option("--command", "commands", multiple=True, metavar="COMMAND", help="Only this command's, such as ssh.")
@click.option("--result", "results", multiple=True, type=click.Choice(["done", "denied", "failed"]))
@click.option("--since", default="", metavar="WHEN", callback=_moment, help="A time, or a duration ago such as 2h.")
@click.option("--until", default="", metavar="WHEN", callback=_moment, help="Likewise.")
@click.option("-n", "--limit", type=options.COUNT, help="The newest so many; 0 for all. Default: 100 in a table.")
@options.utc_option
@pass_output("tabular")
def audit(
    model: str | None,
    users: tuple[str, ...],
    commands: tuple[str, ...],
    results: tuple[str, ...],
    since: float,
    until: float,
    limit: int | None,
    utc: bool,
    output: Output,
) -> None:
    """List changes, sensitive reads and refusals, oldest first.

    A superuser sees all of them, destroyed models' included. Others see those of the models whose admin they are.
    """
    session = open_session()
    is_capped = limit is None and not output.structured
    request = AuditRequest(
        model="" if model is None else session.resolve(model),
        users=options.split_commas(users),
        commands=[name for given in options.split_commas(commands) for name in _spellings(given)],
        results=[AuditEntry.Result.Value(each.upper()) for each in results],
        since=since,
        until=until,
        limit=_DEFAULT_LIMIT + 1 if is_capped else limit or 0,
    )
    entries = [entry for page in session.stub(AuditStub).List(request) for entry in page.entries][::-1]
    if is_capped and len(entries) > _DEFAULT_LIMIT:
        del entries[0]
        terminal.note(f"These are the newest {_DEFAULT_LIMIT} entries; --limit 0 shows all")
    header = ["Time", "User", "From", "Model", "Command", "Result", "Details"]
    output.show(list(map(_document, entries)), lambda: terminal.table(header, (_row(each, utc) for each in entries)))


def _spellings(command: str) -> set[str]:
    """An entry may have any of a command's names."""
    name = catalog.ALIASES.get(command, command)
    return {name, *(catalog.COMMANDS[name].aliases if name in catalog.COMMANDS else ())}


def _result(entry: AuditEntry) -> str:
    return AuditEntry.Result.Name(entry.result).lower()


def _document(entry: AuditEntry) -> dict[str, Any]:
    return without_empty(
        {
            "id": entry.id,
            "time": times.iso(entry.time),
            "user": entry.user,
            "address": entry.address,
            "models": [{"name": each.name, "uuid": each.uuid} for each in entry.models],
            "command": entry.command,
            "method": entry.method,
            "details": dict(sorted(entry.details.items())),
            "result": _result(entry),
            "reason": entry.reason,
            "omitted": entry.omitted or None,
        }
    )


def _row(entry: AuditEntry, utc: bool) -> list[str]:
    details = [f"{key}={value}" for key, value in sorted(entry.details.items()) if key not in ("charm", "mode")]
    if entry.reason:
        details.append(f"({entry.reason.lower().replace('_', ' ')})")
    if entry.omitted:
        details.append(f"(after {terminal.count(entry.omitted, 'more refusal')})")
    return [
        times.moment(entry.time, utc).replace(tzinfo=None).isoformat(" ", "seconds"),
        entry.user,
        entry.address.rpartition(":")[0] or "-",
        ",".join(each.name for each in entry.models) or "-",
        entry.command,
        _result(entry),
        " ".join(details),
    ]
