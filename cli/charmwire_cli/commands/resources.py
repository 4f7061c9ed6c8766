"""An application's file resources."""

import click

from charmwire import names
from charmwire.v1.operator_pb2 import ApplicationRequest, RefreshRequest
from charmwire.v1.operator_pb2_grpc import ApplicationsStub
from charmwire_cli import completion, options, terminal
from charmwire_cli.charms.uploads import Uploads
from charmwire_cli.output import Output, pass_output, without_empty
from charmwire_cli.session import Session, pass_session

_application = click.argument("application", shell_complete=completion.applications)


@click.command(epilog=options.examples("ctl resources database"))
@_application
@pass_output("tabular")
@pass_session
def resources(session: Session, application: str, output: Output) -> None:
    """List the resources that an application's charm declares, and the SHA-256 of each attached file."""
    request = ApplicationRequest(model=session.model, application=names.application_of(application))
    reply = session.stub(ApplicationsStub).Get(request)
    declared, attached = sorted(reply.charm.resources.items()), dict(reply.application.charm.resources)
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
            }
        )
        for name, spec in declared
    ]
    rows = [(name, spec.filename, attached.get(name, "not attached")[:12]) for name, spec in declared]
    output.show({"resources": described}, lambda: terminal.table(("Resource", "File", "SHA-256"), rows))


@click.command(epilog=options.examples("ctl attach-resource database schema=./schema.sql"))
@_application
@click.argument("files", nargs=-1, required=True, metavar="NAME=FILE...")
@pass_session
def attach_resource(session: Session, application: str, files: tuple[str, ...]) -> None:
    """Give an application a new file for a resource. Its units run upgrade-charm and config-changed."""
    uploads = Uploads(session)
    request = RefreshRequest(model=session.model, application=application, resources=uploads.add_resources(files))
    terminal.note(*uploads.send(lambda: session.stub(ApplicationsStub).Refresh(request)).notes)
