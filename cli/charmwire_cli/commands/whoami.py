"""The commands with which Juju's tools ask where they are: whoami, controllers and clouds."""

import contextlib

import click

from charmwire.errors import NotFound
from charmwire.v1.operator_pb2 import ModelRequest
from charmwire.v1.operator_pb2_grpc import ModelsStub
from charmwire.version import JUJU_VERSION
from charmwire_cli import options, terminal
from charmwire_cli.admin import lifecycle
from charmwire_cli.juju import CLOUD
from charmwire_cli.output import Output, pass_output
from charmwire_cli.render import controller_views
from charmwire_cli.render.access_views import controller_access, level_name
from charmwire_cli.session import open_session


@click.command(epilog=options.examples("ctl whoami", "ctl whoami --format json"))
@pass_output("tabular")
def whoami(output: Output) -> None:
    """Show the controller, the current model, the user that the controller takes you for, and your access."""
    session = open_session()
    facts = {"controller": session.home.controller_name(), "model": session.model, "user": session.user.name}
    facts["access"] = controller_access(session.user)
    with contextlib.suppress(NotFound):
        facts["model-access"] = level_name(session.stub(ModelsStub).Get(ModelRequest(model=session.model)).access)
    output.show(
        facts,
        lambda: "\n".join(f"{key.capitalize().replace('-', ' ') + ':':13} {value}" for key, value in facts.items()),
    )


@click.command(epilog=options.examples("ctl controllers", "ctl controllers --format json"))
@click.option("--refresh", is_flag=True, hidden=True, expose_value=False)  # The controller is asked anyway.
@pass_output("tabular")
def controllers(output: Output) -> None:
    """List this home's one controller. $CHARMWIRE_HOME chooses another."""
    session = open_session()
    details, user = lifecycle.show(session.connection), session.user
    access = controller_access(user)
    described = {
        "current-model": session.model,
        "user": user.name,
        "access": access,
        **controller_views.juju_details(details),
        "model-count": len(details.models),
        "machine-count": len(details.agents),
    }
    header = ("Controller", "Model", "User", "Access", "Models", "Nodes", "Version")
    row = (f"{details.name}*", session.model, user.name, access, len(details.models), len(details.agents), JUJU_VERSION)
    document = {"controllers": {details.name: described}, "current-controller": details.name}
    output.show(document, lambda: terminal.table(header, [row]))


@click.command(epilog=options.examples("ctl clouds --format json"))
@click.option("-c", "--controller", default="", hidden=True)
@click.option("--all", "--client", is_flag=True, hidden=True, expose_value=False)  # Every list is the same.
@pass_output("tabular")
def clouds(controller: str, output: Output) -> None:
    """List this host as Juju's built-in LXD cloud, which test suites look for."""
    open_session().check_controller(controller)
    name, summary = CLOUD, "Machines on the controller's host"
    described = {"defined": "built-in", "type": "lxd", "description": summary, "regions": {name: {}}}
    output.show({name: described}, lambda: terminal.table(("Cloud", "Type", "Description"), [(name, "lxd", summary)]))
