"""Removing applications, and their switches."""

import click

from charmwire.v1.operator_pb2 import ConfigureRequest, RemoveRequest
from charmwire.v1.operator_pb2_grpc import ApplicationsStub
from charmwire_cli import completion, options, terminal
from charmwire_cli.session import Session, pass_session

_application = click.argument("application", shell_complete=completion.applications)
_WHOLE = "an application is exposed or not as a whole"


@click.command(epilog=options.examples("ctl remove-application compute", "ctl remove-application database --force"))
@click.argument("applications", nargs=-1, required=True, shell_complete=completion.applications)
@click.option("--destroy-storage", is_flag=True, help="Delete their units' storage instead of keeping it.")
@options.removal_options
@pass_session
def remove_application(
    session: Session, applications: tuple[str, ...], destroy_storage: bool, force: bool, dry_run: bool
) -> None:
    """Remove applications with their units and relations.

    It returns at once, and the name can be deployed again straight away. Repeating it joins the removal under way.
    """
    request = RemoveRequest(
        model=session.model, names=applications, force=force, destroy_storage=destroy_storage, dry_run=dry_run
    )
    options.report_removal(session.stub(ApplicationsStub).Remove(request).notes, dry_run)


@click.command(epilog=options.examples("ctl expose compute"))
@_application
@options.ineffective("--endpoints", why=_WHOLE, takes_value=True)
@options.ineffective("--to-cidrs", why="charmwire manages no firewall", takes_value=True)
@options.ineffective("--to-spaces", why="charmwire manages no firewall", takes_value=True)
@pass_session
def expose(session: Session, application: str) -> None:
    """Mark an application as exposed. Status shows the mark; charmwire manages no firewall."""
    _configure(session, ConfigureRequest(model=session.model, application=application, exposed=True))


@click.command(epilog=options.examples("ctl unexpose compute"))
@_application
@options.ineffective("--endpoints", why=_WHOLE, takes_value=True)
@pass_session
def unexpose(session: Session, application: str) -> None:
    """Mark an application as not exposed."""
    _configure(session, ConfigureRequest(model=session.model, application=application, exposed=False))


@click.command(epilog=options.examples("ctl trust integrator", "ctl trust integrator --remove"))
@_application
@click.option("--remove", is_flag=True, help="Stop trusting it.")
@options.ineffective("--scope", why="it is for Kubernetes", takes_value=True)
@pass_session
def trust(session: Session, application: str, remove: bool) -> None:
    """Let an application's hooks call credential-get."""
    _configure(session, ConfigureRequest(model=session.model, application=application, trusted=not remove))


def _configure(session: Session, request: ConfigureRequest) -> None:
    terminal.note(*session.stub(ApplicationsStub).Configure(request).notes)
