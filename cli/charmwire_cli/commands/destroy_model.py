"""Destroying a model."""

import click

from charmwire import names
from charmwire.errors import NotFound
from charmwire.v1.operator_pb2 import DestroyModelRequest, ModelRequest, ModelSummary
from charmwire.v1.operator_pb2_grpc import ModelsStub
from charmwire_cli import completion, options, terminal
from charmwire_cli.session import open_session


@click.command(
    epilog=options.examples("ctl destroy-model staging", "ctl destroy-model ci --no-prompt --destroy-storage --force")
)
@click.argument("model", shell_complete=completion.models)
@options.no_prompt_option
@click.option("--destroy-storage", is_flag=True, help="Delete the model's storage.")
@click.option("--release-storage", is_flag=True, help="Leave the files of the model's storage on disk.")
@click.option("--force", is_flag=True, help="Skip the teardown hooks, and need no agent.")
@click.option("--no-wait", is_flag=True, help="Return without waiting for the teardown hooks.")
@click.option("-t", "--timeout", type=options.DURATION, help="Stop waiting after this long. The removal goes on.")
def destroy_model(
    model: str,
    no_prompt: bool,
    destroy_storage: bool,
    release_storage: bool,
    force: bool,
    no_wait: bool,
    timeout: float | None,
) -> None:
    """Remove a model with its applications and machines, and wait until it is gone.

    It lists what will be lost and asks first. Repeating the command joins the removal under way.
    """
    if destroy_storage and release_storage:
        raise click.UsageError("give --destroy-storage or --release-storage, not both")
    session = open_session(model)
    models = session.stub(ModelsStub)
    request = DestroyModelRequest(
        model=session.model, force=force, destroy_storage=destroy_storage, release_storage=release_storage
    )
    if not no_prompt:
        try:
            summary = models.Get(ModelRequest(model=session.model))
        except NotFound:
            pass  # Destroy tells a model that has just gone from one that never was.
        else:
            terminal.confirm(f"destroy model {names.quote(summary.model.name)}", _losses(summary, release_storage))
            request.model = summary.model.uuid  # The name may pass to another model while the person thinks.
    reply = models.Destroy(request)
    terminal.note(*reply.notes)
    if not reply.uuid:
        return
    # Juju's `--force --no-wait` returns once the model is gone, and a forced removal has no hook to wait for.
    if no_wait and not force:
        terminal.note(f"Destroying model {names.quote(session.model)}")
        return
    from charmwire_cli.render.waiting import wait_until_gone

    wait_until_gone(session, reply.uuid, timeout or None)
    terminal.note(f"Destroyed model {names.quote(session.model)}")


def _losses(summary: ModelSummary, release_storage: bool) -> list[str]:
    losses = []
    if summary.applications:
        size = (
            f"{terminal.count(len(summary.applications), 'application')} with {terminal.count(summary.units, 'unit')}"
        )
        losses.append(f"{size}: {names.listing(summary.applications, 50)}")
    if summary.machines:
        losses.append(f"{terminal.count(len(summary.machines), 'machine')}: {names.listing(summary.machines, 50)}")
    if summary.storage and not release_storage:
        losses.append(f"storage: {names.listing(summary.storage, 50)}")
    return [*losses, "its settings, secrets, history and log"]
