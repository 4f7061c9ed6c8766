"""The operator's own secrets, and a view of the charms'."""

import base64
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from charmwire import names
from charmwire import secrets as rules
from charmwire.v1.secret_calls_pb2 import (
    AddSecretRequest,
    GrantSecretRequest,
    ListSecretsRequest,
    RemoveSecretRequest,
    RevealSecretRequest,
    SecretDetails,
    UpdateSecretRequest,
)
from charmwire.v1.secret_calls_pb2_grpc import SecretsStub
from charmwire.v1.secrets_pb2 import SecretRevision
from charmwire_cli import completion, options, terminal
from charmwire_cli.commands import filter_names
from charmwire_cli.output import Output, pass_output, timestamp, without_empty
from charmwire_cli.session import Session, pass_session

_OPERATOR = "<model>"

_secret_argument = click.argument("secret", metavar="NAME|URI")
_values_argument = click.argument("pairs", nargs=-1, metavar="[KEY[#base64|#file]=VALUE]...")
_applications_argument = click.argument(
    "applications", nargs=-1, required=True, metavar="APP[,APP]...", shell_complete=completion.applications
)
_file_option = click.option("--file", metavar="FILE", help="Read values from a YAML or JSON map; - for stdin.")
_info_option = click.option("--info", metavar="TEXT", help="Describe the secret.")
_REVISION = click.IntRange(1, 2**64 - 1)


@click.command(
    epilog=options.examples("ctl add-secret mail password#file=password.txt", "ctl add-secret api --file keys.yaml")
)
@click.argument("name")
@_values_argument
@_file_option
@_info_option
@pass_session
def add_secret(session: Session, name: str, pairs: tuple[str, ...], file: str | None, info: str | None) -> None:
    """Add a secret and print its URI.

    To let a charm use it, grant it to the application and set an option of type secret to the URI.
    """
    request = AddSecretRequest(model=session.model, name=name, description=info or "", values=_values(pairs, file))
    click.echo(rules.uri(session.stub(SecretsStub).Add(request).id))


@click.command(
    epilog=options.examples(
        "ctl update-secret mail password#file=new.txt", "ctl update-secret secret:9m4e2mr0ui3e8a215n4g --rotate-now"
    )
)
@_secret_argument
@_values_argument
@_file_option
@_info_option
@click.option("--name", help="Rename the secret.")
@click.option(
    "--auto-prune/--no-auto-prune", default=None, help="From now on, delete each old revision that no unit tracks."
)
@click.option("--rotate-now", is_flag=True, help="For a charm's secret: run its owner's secret-rotate hook.")
@pass_session
def update_secret(
    session: Session,
    secret: str,
    pairs: tuple[str, ...],
    file: str | None,
    info: str | None,
    name: str | None,
    auto_prune: bool | None,
    rotate_now: bool,
) -> None:
    """Change a secret. New values replace all its keys, in a new revision, and its readers get secret-changed."""
    if not (pairs or rotate_now) and all(given is None for given in (file, info, name, auto_prune)):
        raise click.UsageError("nothing to change: give KEY=VALUE, --file, --info, --name or --auto-prune")
    request = UpdateSecretRequest(
        model=session.model,
        secret=secret,
        name=name,
        description=info,
        auto_prune=auto_prune,
        values=_values(pairs, file),
        rotate_now=rotate_now,
    )
    terminal.note(*session.stub(SecretsStub).Update(request).notes)


@click.command(epilog=options.examples("ctl grant-secret mail web,worker"))
@_secret_argument
@_applications_argument
@pass_session
def grant_secret(session: Session, secret: str, applications: tuple[str, ...]) -> None:
    """Let the units of these applications read a secret."""
    request = GrantSecretRequest(model=session.model, secret=secret, applications=options.split_commas(applications))
    terminal.note(*session.stub(SecretsStub).Grant(request).notes)


@click.command(epilog=options.examples("ctl revoke-secret mail worker"))
@_secret_argument
@_applications_argument
@pass_session
def revoke_secret(session: Session, secret: str, applications: tuple[str, ...]) -> None:
    """Stop these applications from reading a secret. They may have kept what they have read, so change it too."""
    request = GrantSecretRequest(model=session.model, secret=secret, applications=options.split_commas(applications))
    terminal.note(*session.stub(SecretsStub).Revoke(request).notes)


@click.command(epilog=options.examples("ctl remove-secret mail", "ctl remove-secret mail --revision 1"))
@_secret_argument
@click.option("--revision", type=_REVISION, metavar="N", help="Remove only this revision.")
@pass_session
def remove_secret(session: Session, secret: str, revision: int | None) -> None:
    """Remove a secret, or one of its revisions. A secret goes with its last revision."""
    request = RemoveSecretRequest(model=session.model, secret=secret, revision=revision or 0)
    terminal.note(*session.stub(SecretsStub).Remove(request).notes)


@click.command(epilog=options.examples("ctl secrets", "ctl secrets --owner database --format json"))
@click.option(
    "--owner",
    help=f"Only those of this application or unit, or with {_OPERATOR} the operator's.",
    shell_complete=completion.applications_or_units,
)
@click.option("--revisions", is_flag=True, help="List each secret's revisions, in JSON and YAML.")
@pass_output("tabular")
@pass_session
def secrets(session: Session, owner: str | None, revisions: bool, output: Output) -> None:
    """List the secrets of the operator and of the charms, without their values."""
    if revisions and not output.structured:
        raise click.UsageError("--revisions needs --format json or yaml")
    found = session.stub(SecretsStub).List(ListSecretsRequest(model=session.model, owner=owner or "")).secrets
    if owner and not found and owner != _OPERATOR and not owner.startswith("model-"):
        filter_names.check(session, [owner])
    output.show({each.secret.id: _document(each, revisions) for each in found}, lambda: _table(found))


@click.command(epilog=options.examples("ctl show-secret mail --revisions", "ctl show-secret mail --reveal"))
@_secret_argument
@click.option("--reveal", is_flag=True, help="Include the values.")
@click.option("--revision", "-r", type=_REVISION, metavar="N", help="Show this revision, not the latest.")
@click.option("--revisions", is_flag=True, help="List the revisions.")
@pass_output("yaml")
@pass_session
def show_secret(
    session: Session, secret: str, reveal: bool, revision: int | None, revisions: bool, output: Output
) -> None:
    """Show a secret, and who may read it."""
    stub = session.stub(SecretsStub)
    if reveal:
        revealed = stub.Reveal(RevealSecretRequest(model=session.model, secret=secret, revision=revision or 0))
        details = revealed.details
        values = dict(_as_text(key, value) for key, value in sorted(revealed.values.items()))
        # Juju nests the values in JSON only.
        content = {"checksum": revealed.checksum, "content": {"Data": values} if output.format == "json" else values}
    else:
        details, content = stub.List(ListSecretsRequest(model=session.model, secret=secret)).secrets[0], {}
    document = _document(details, revisions) | content
    if revision:
        document |= _as_of(details, revision)
    output.show({details.secret.id: document})


def _values(pairs: Sequence[str], file: str | None) -> dict[str, bytes]:

    from charmwire.charm import yaml_files
    from charmwire_host.hookargs import secret_values

    def read(path: str) -> bytes:
        if path == "-":
            return sys.stdin.buffer.read(yaml_files.MAX_BYTES + 1)
        return yaml_files.read_bytes(Path(path).expanduser())

    return secret_values.parse(pairs, file, read)


def _as_text(key: str, value: bytes) -> tuple[str, str]:
    """A pair as add-secret would take it back."""
    try:
        return key, value.decode()
    except UnicodeDecodeError:
        return f"{key}#base64", base64.b64encode(value).decode()


def _time(seconds: float) -> str | None:
    return timestamp(seconds) if seconds else None


def _document(details: SecretDetails, with_revisions: bool) -> dict[str, Any]:
    secret = details.secret
    return without_empty(
        {
            "revision": secret.latest,
            "expires": _time(details.revisions[-1].expires),
            "rotation": secret.rotation,
            "rotates": _time(secret.rotates),
            "owner": secret.owner.name or _OPERATOR,
            "description": secret.description,
            "label" if secret.owner.name else "name": secret.label,
            "auto-prune": secret.auto_prune or None,
            "created": timestamp(secret.created),
            "updated": timestamp(secret.updated),
            "revisions": [_revision(each) for each in details.revisions if with_revisions],
            "access": [{"target": each.target, "scope": each.scope, "role": "view"} for each in details.access],
        }
    )


def _revision(revision: SecretRevision) -> dict[str, Any]:
    times = {"created": revision.created, "updated": revision.updated, "expires": revision.expires}
    return {"revision": revision.number, "backend": "internal"} | {
        name: timestamp(seconds) for name, seconds in times.items() if seconds
    }


def _as_of(details: SecretDetails, number: int) -> dict[str, Any]:
    """What `--revision` changes in a secret's document."""
    chosen = [_revision(each) for each in details.revisions if each.number == number]
    if not chosen:
        raise names.not_found("revision", str(number), (str(each.number) for each in details.revisions))
    return {"revisions": chosen}


def _table(found: Sequence[SecretDetails]) -> str:
    if not found:
        terminal.note("There are no secrets.")
        return ""
    rows = [
        (s.id, s.label or "-", s.owner.name or _OPERATOR, s.rotation or "never", s.latest, timestamp(s.updated))
        for s in (each.secret for each in found)
    ]
    return terminal.table(("ID", "Name", "Owner", "Rotation", "Revision", "Last updated"), rows)
