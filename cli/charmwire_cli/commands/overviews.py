"""Juju's narrower views of what `status` and `show-controller` show."""

import click

from charmwire import names
from charmwire.charm import directives
from charmwire.v1.enrolment_pb2 import ListUsersReply, ListUsersRequest
from charmwire.v1.enrolment_pb2_grpc import UsersStub
from charmwire.v1.operator_pb2 import ApplicationRequest
from charmwire.v1.operator_pb2_grpc import ApplicationsStub
from charmwire.v1.reports_pb2 import ModelStatus, StatusRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire.version import JUJU_VERSION
from charmwire_cli import completion, options, terminal
from charmwire_cli.admin import lifecycle
from charmwire_cli.compat.cloud import CLOUD
from charmwire_cli.output import Output, pass_output, without_empty
from charmwire_cli.render import controller_views, status_document, status_text
from charmwire_cli.session import Session, open_session, pass_session


@click.command(epilog=options.examples("ctl machines", "ctl machines --format json"))
@options.utc_option
@pass_output("tabular")
@pass_session
def machines(session: Session, utc: bool, output: Output) -> None:
    """List the model's machines."""
    _show_machines(session, (), utc, output)


@click.command(epilog=options.examples("ctl show-machine 0", "ctl show-machine 1 2 --format json"))
@click.argument("wanted", metavar="[MACHINE]...", nargs=-1, shell_complete=completion.machines)
@options.utc_option
@pass_output("yaml", "tabular")
@pass_session
def show_machine(session: Session, wanted: tuple[str, ...], utc: bool, output: Output) -> None:
    """Show the details of machines, by default of all."""
    _show_machines(session, wanted, utc, output)


def _show_machines(session: Session, wanted: tuple[str, ...], utc: bool, output: Output) -> None:
    status = _status(session)
    known = {machine.name: machine for machine in status.machines}
    if unknown := [name for name in wanted if name not in known]:
        raise names.not_found("machine", unknown[0], known)
    chosen = ModelStatus(machines=[known[name] for name in dict.fromkeys(wanted or known)])
    if not chosen.machines and not output.structured:
        terminal.note("No machines to display.")
        return
    described = status_document.StatusDocument(chosen, session.home.controller_name(), utc).build()["machines"]
    output.show({"model": status.name, "machines": described}, lambda: status_text.machines(chosen))


@click.command(epilog=options.examples("ctl show-application database", "ctl show-application compute --format json"))
@click.argument("applications", nargs=-1, required=True, shell_complete=completion.applications)
@pass_output("yaml")
@pass_session
def show_application(session: Session, applications: tuple[str, ...], output: Output) -> None:
    """Show applications' charms, constraints and endpoints."""
    stub = session.stub(ApplicationsStub)
    records = [stub.Get(ApplicationRequest(model=session.model, application=name)).application for name in applications]
    summaries = status_document.StatusDocument(_status(session), session.home.controller_name()).build()["applications"]
    documents = {}
    for record in records:
        if not (summary := summaries.get(record.name)):
            raise names.not_found("application", record.name, summaries)
        documents[record.name] = without_empty(
            {
                "charm": summary["charm-name"],
                "base": summary.get("base"),
                "channel": record.channel,
                "constraints": directives.constraints_data(record.constraints),
                "principal": not record.subordinate,
                "exposed": record.exposed,
                "remote": False,
                "life": summary.get("life", "alive"),
                "endpoint-bindings": summary["endpoint-bindings"],
            }
        )
    output.show(documents)


@click.command(epilog=options.examples("ctl whoami", "ctl whoami --format json"))
@pass_output("tabular")
def whoami(output: Output) -> None:
    """Show the controller, the current model, and the user that the controller takes you for."""
    session = open_session()
    user = _caller(session)
    facts = {"controller": session.home.controller_name(), "model": session.model, "user": user.name}
    output.show(facts, lambda: "\n".join(f"{key.title() + ':':12} {value}" for key, value in facts.items()))


@click.command(epilog=options.examples("ctl controllers", "ctl controllers --format json"))
@click.option("--refresh", is_flag=True, hidden=True, expose_value=False)  # The controller is asked anyway.
@pass_output("tabular")
def controllers(output: Output) -> None:
    """List this home's one controller. $CHARMWIRE_HOME chooses another."""
    session = open_session()
    details, user = lifecycle.show(session.connection), _caller(session)
    access = "read" if user.read_only else "superuser"
    described = {
        "current-model": session.model,
        "user": user.name,
        "access": access,
        **controller_views.in_jujus_words(details),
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


def _status(session: Session) -> ModelStatus:
    status: ModelStatus = session.stub(ReportsStub).GetStatus(StatusRequest(model=session.model))
    return status


def _caller(session: Session) -> ListUsersReply.User:
    reply: ListUsersReply = session.stub(UsersStub).List(ListUsersRequest())
    return next(user for user in reply.users if user.is_caller)
