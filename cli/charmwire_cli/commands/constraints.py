"""Constraints. They are recorded and shown; every local machine has the whole host."""

from collections.abc import Mapping

import click

from charmwire.charm import directives
from charmwire.v1.operator_pb2 import (
    ApplicationRequest,
    ConfigureModelRequest,
    ConfigureRequest,
    Constraints,
    ModelRequest,
)
from charmwire.v1.operator_pb2_grpc import ApplicationsStub, ModelsStub
from charmwire_cli import completion, options, terminal
from charmwire_cli.output import Output, pass_output
from charmwire_cli.session import Session, pass_session

_application = click.argument("application", shell_complete=completion.applications)
_pairs = click.argument("pairs", nargs=-1, metavar="[KEY=VALUE]...")


@click.command(epilog=options.examples("ctl constraints database"))
@_application
@pass_output("constraints")
@pass_session
def constraints(session: Session, application: str, output: Output) -> None:
    """Show an application's constraints."""
    reply = session.stub(ApplicationsStub).Get(ApplicationRequest(model=session.model, application=application))
    _show(reply.application.constraints, output)


@click.command(epilog=options.examples("ctl set-constraints database mem=4G cores=2"))
@_application
@_pairs
@pass_session
def set_constraints(session: Session, application: str, pairs: tuple[str, ...]) -> None:
    """Replace the constraints for an application's new machines. Local machines record them and enforce none."""
    wanted = Constraints(values=directives.parse_constraints(pairs))
    request = ConfigureRequest(model=session.model, application=application, constraints=wanted)
    terminal.note(*session.stub(ApplicationsStub).Configure(request).notes)


@click.command(epilog=options.examples("ctl model-constraints --format json"))
@pass_output("constraints")
@pass_session
def model_constraints(session: Session, output: Output) -> None:
    """Show a model's constraints."""
    _show(session.stub(ModelsStub).Get(ModelRequest(model=session.model)).model.constraints, output)


@click.command(epilog=options.examples("ctl set-model-constraints arch=amd64 mem=2G"))
@_pairs
@pass_session
def set_model_constraints(session: Session, pairs: tuple[str, ...]) -> None:
    """Replace the constraints for a model's new machines. Local machines record them and enforce none."""
    request = ConfigureModelRequest(
        model=session.model, constraints=Constraints(values=directives.parse_constraints(pairs))
    )
    terminal.note(*session.stub(ModelsStub).Configure(request).notes)


def _show(recorded: Mapping[str, str], output: Output) -> None:
    output.show(directives.constraints_data(recorded), lambda: directives.format_constraints(recorded))
