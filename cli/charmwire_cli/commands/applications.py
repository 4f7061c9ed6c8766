"""Commands on a deployed application: show, remove, expose and trust it, and list or attach its resources."""

import click

from charmwire import names
from charmwire.charm import directives
from charmwire.v1.operator_pb2 import ApplicationRequest, ConfigureRequest, RefreshRequest, RemoveRequest
from charmwire.v1.operator_pb2_grpc import ApplicationsStub
from charmwire.v1.reports_pb2 import StatusRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_cli import completion, options, terminal
from charmwire_cli.charms.uploads import Uploads
from charmwire_cli.output import Output, pass_output, without_empty
from charmwire_cli.render import status_document
from charmwire_cli.session import Session, pass_session

_application = click.argument("application", shell_complete=completion.applications)


def _split(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> list[str]:
    """An empty item is refused: leaving it out would open more than was meant."""
    items = [item.strip() for text in given for item in text.split(",")]
    if not all(items) and not ctx.resilient_parsing:
        raise click.BadParameter("it is empty, or has an empty item")
    return items


_endpoints = click.option(
    "--endpoints", multiple=True, callback=_split, metavar="NAME,...", help="Only the ports of these endpoints."
)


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


@click.command(epilog=options.examples("ctl expose web", "ctl expose web --endpoints admin --to-cidrs 10.0.0.0/24"))
@_application
@_endpoints
@click.option("--to-cidrs", multiple=True, callback=_split, metavar="CIDR,...", help="Let only these networks in.")
@options.unsupported("--to-spaces", why="there are no network spaces; use --to-cidrs", takes_value=True)
@pass_session
def expose(session: Session, application: str, endpoints: list[str], to_cidrs: list[str]) -> None:
    """Publish the ports that an application's units open in containers and LXD machines, on their host.

    `ctl status` shows the addresses. Each call replaces the networks of the endpoints that it names.
    """
    request = ConfigureRequest(
        model=session.model, application=application, exposed=True, endpoints=endpoints, to_cidrs=to_cidrs
    )
    _configure(session, request)


@click.command(epilog=options.examples("ctl unexpose web", "ctl unexpose web --endpoints admin"))
@_application
@_endpoints
@pass_session
def unexpose(session: Session, application: str, endpoints: list[str]) -> None:
    """Close the ports that `expose` published."""
    request = ConfigureRequest(model=session.model, application=application, exposed=False, endpoints=endpoints)
    _configure(session, request)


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


@click.command(epilog=options.examples("ctl show-application database", "ctl show-application compute --format json"))
@click.argument("applications", nargs=-1, required=True, shell_complete=completion.applications)
@pass_output("yaml")
@pass_session
def show_application(session: Session, applications: tuple[str, ...], output: Output) -> None:
    """Show applications' charms, constraints and endpoints."""
    stub = session.stub(ApplicationsStub)
    records = [stub.Get(ApplicationRequest(model=session.model, application=name)).application for name in applications]
    status = session.stub(ReportsStub).GetStatus(StatusRequest(model=session.model))
    summaries = status_document.StatusDocument(status, session.home.controller_name()).build()["applications"]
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
                "exposed-endpoints": summary.get("exposed-endpoints"),
                "remote": False,
                "life": summary.get("life", "alive"),
                "endpoint-bindings": summary["endpoint-bindings"],
            }
        )
    output.show(documents)


@click.command(epilog=options.examples("ctl resources database"))
@_application
@pass_output("tabular")
@pass_session
def resources(session: Session, application: str, output: Output) -> None:
    """List the resources that an application's charm declares, and the SHA-256 of each attached file."""
    request = ApplicationRequest(model=session.model, application=names.application_of(application))
    reply = session.stub(ApplicationsStub).Get(request)
    declared, attached = sorted(reply.charm.resources.items()), dict(reply.application.charm.resources)
    revisions = dict(reply.application.charm.origin.store.resources)
    if not declared and not output.structured:
        terminal.note(f"The charm of {application} declares no resources.")
        return
    described = [
        without_empty(
            {
                "name": name,
                "type": "file",
                "path": spec.filename,
                "description": spec.description,
                "fingerprint": attached.get(name),
                "origin": "store" if name in revisions else "upload" if name in attached else None,
                "revision": str(revisions.get(name, "")),
            }
        )
        for name, spec in declared
    ]
    rows = [
        (name, spec.filename, attached.get(name, "not attached")[:12], revisions.get(name, "-"))
        for name, spec in declared
    ]
    output.show({"resources": described}, lambda: terminal.table(("Resource", "File", "SHA-256", "Revision"), rows))


@click.command(epilog=options.examples("ctl attach-resource database schema=./schema.sql"))
@_application
@click.argument("files", nargs=-1, required=True, metavar="NAME=FILE...")
@pass_session
def attach_resource(session: Session, application: str, files: tuple[str, ...]) -> None:
    """Give an application a new file for a resource. Its units run upgrade-charm and config-changed."""
    uploads = Uploads(session)
    request = RefreshRequest(model=session.model, application=application, resources=uploads.add_resources(files))
    terminal.note(*uploads.send(lambda: session.stub(ApplicationsStub).Refresh(request)).notes)
