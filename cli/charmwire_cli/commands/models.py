"""Commands that add, list, switch to, show and destroy models."""

import os
from typing import Any

import click

from charmwire import names
from charmwire.client.home import MODEL_OWNER, overriding_model_variable
from charmwire.errors import NotFound, Refused
from charmwire.v1.operator_pb2 import (
    AddModelRequest,
    DestroyModelRequest,
    ListModelsRequest,
    ModelHealth,
    ModelRequest,
    ModelSummary,
)
from charmwire.v1.operator_pb2_grpc import ModelsStub
from charmwire.version import JUJU_VERSION
from charmwire_cli import inputs, invocation, options, terminal
from charmwire_cli.juju import CLOUD
from charmwire_cli.output import Output, pass_output, timestamp, without_empty
from charmwire_cli.render.access_views import level_name
from charmwire_cli.session import Session, complete_models, open_session

_NO_CLOUDS = "charmwire has no clouds, and machines run on this host"

_controller_option = click.option("-c", "--controller", default="", hidden=True)


@click.command(epilog=options.examples("ctl add-model staging", "ctl add-model ci --config hook-timeout=5m"))
@click.argument("name")
@click.argument("cloud", required=False, metavar="")
@click.option("--config", multiple=True, metavar="KEY=VALUE|FILE", help="Model settings, as in model-config.")
@click.option("--owner", default="", metavar="USER", help="Who owns it and is its admin. Default: you.")
@click.option("--no-switch", is_flag=True, help="Leave the current model as it is.")
@_controller_option
@options.ineffective("--credential", why=_NO_CLOUDS, takes_value=True)
def add_model(
    name: str, cloud: str | None, config: tuple[str, ...], owner: str, no_switch: bool, controller: str
) -> None:
    """Add a model, and make it the current one."""
    session = open_session()
    session.check_controller(controller)
    if cloud not in (None, CLOUD, f"{CLOUD}/{CLOUD}"):
        terminal.warn(f"the cloud {names.quote(cloud or '')} has no effect: {_NO_CLOUDS}")
    settings = inputs.effective_settings(inputs.model_settings(config))
    request = AddModelRequest(name=names.check("model", name), owner=owner, settings=inputs.encode_given(settings))
    session.stub(ModelsStub).Add(request)
    terminal.note(f"Added model {names.quote(name)}")
    if not no_switch:
        session.home.set_current_model(name)
        if variable := overriding_model_variable():
            terminal.warn(f"${variable} still chooses the model for commands in this shell")


@click.command(epilog=options.examples("ctl models", "ctl models --format json"))
@click.option("--uuid", is_flag=True, help="Show each model's UUID.")
@click.option("--all", is_flag=True, hidden=True, expose_value=False)  # Every model is listed anyway.
@_controller_option
@pass_output("tabular")
def models(uuid: bool, controller: str, output: Output) -> None:
    """List the models that you may read, with the health of each. A star marks the current one."""
    session = open_session()
    session.check_controller(controller)
    listed = session.stub(ModelsStub).List(ListModelsRequest()).models
    summaries = sorted(listed, key=lambda summary: names.natural(summary.model.name))
    wanted = session.model.rpartition("/")[2]
    current = next((each.model.name for each in summaries if wanted in (each.model.name, each.model.uuid)), "")

    def row(summary: ModelSummary) -> list[object]:
        model = summary.model
        counts = [len(summary.applications), len(summary.machines), summary.units]
        standing = [model.owner, level_name(summary.access), _health(summary.health)]
        name = f"{model.name}*" if model.name == current else model.name
        return [name, *([model.uuid] if uuid else []), _status(summary), *counts, *standing]

    header = ["Model", *(["UUID"] if uuid else []), "Status", "Apps", "Machines", "Units", "Owner", "Access", "Health"]
    output.show(
        {"models": [_describe(session, each) for each in summaries]} | ({"current-model": current} if current else {}),
        lambda: f"Controller: {session.home.controller_name()}\n\n{terminal.table(header, map(row, summaries))}",
    )


@click.command(epilog=options.examples("ctl switch staging", "ctl switch"))
@click.argument("model", required=False, shell_complete=complete_models)
@click.option("-m", "--model", "flagged", hidden=True)
@_controller_option
def switch(model: str | None, flagged: str | None, controller: str) -> None:
    """Make MODEL the one that commands use when they are not given -m. Without MODEL, show which that is."""
    if model and flagged:
        raise click.UsageError("name the model once")
    session = open_session()
    session.check_controller(controller)
    if (model := model or flagged) is None:
        prefix = f"{session.home.controller_name()}:{MODEL_OWNER}/" if invocation.as_juju() else ""
        click.echo(prefix + session.model.rpartition("/")[2])
        return
    if variable := overriding_model_variable():
        raise Refused(f"cannot switch models: ${variable} overrides the choice; unset it first")
    before = session.model
    try:
        name = session.stub(ModelsStub).Get(ModelRequest(model=session.resolve(model))).model.name
    except NotFound:
        if model != session.home.controller_name():
            raise
        name = before  # As in Juju, a controller's name stands for its current model.
    session.home.set_current_model(name)
    terminal.note(f"{name} (no change)" if name == before else f"{before} -> {name}")


@click.command(epilog=options.examples("ctl show-model", "ctl show-model staging --format json"))
@click.argument("name", required=False, metavar="[MODEL]", shell_complete=complete_models)
@click.option("-m", "--model", hidden=True)
@pass_output("yaml")
def show_model(name: str | None, model: str | None, output: Output) -> None:
    """Show the details of a model, by default the current one."""
    session = open_session(name or model)
    summary = session.stub(ModelsStub).Get(ModelRequest(model=session.model))
    output.show({summary.model.name: _describe(session, summary)})


def _status(summary: ModelSummary) -> str:
    return "destroying" if summary.model.HasField("removal") else "available"


def _level(health: ModelHealth) -> str:
    return ModelHealth.Level.Name(health.level).lower() if health.level else "unknown"


def _health(health: ModelHealth) -> str:
    return f"{_level(health)}: {health.message}" if health.message else _level(health)


def _describe(session: Session, summary: ModelSummary) -> dict[str, Any]:
    model, health, local = summary.model, summary.health, session.home.controller()
    owner = model.owner or MODEL_OWNER
    described = {
        "name": f"{owner}/{model.name}",
        "short-name": model.name,
        "model-uuid": model.uuid,
        "model-type": "iaas",
        "controller-uuid": local.config().uuid if local.exists() else "",
        "controller-name": session.home.controller_name(),
        "is-controller": False,
        "owner": owner,
        "access": level_name(summary.access),
        "cloud": CLOUD,
        "region": CLOUD,
        "type": "local",
        "life": "dying" if model.HasField("removal") else "alive",
        "status": {"current": _status(summary), "since": timestamp(model.removal.since or model.created)},
        "agent-version": JUJU_VERSION,
        "health": {
            "current": _level(health),
            "message": health.message,
            "units": dict(sorted(health.units.items())),
            "paused-units": health.paused_units,
            "withdrawn-units": health.withdrawn_units,
            "lost-machines": health.lost_machines,
            "failed-machines": health.failed_machines,
        },
    }
    # Every local machine has the whole host.
    machines = {name: {"cores": os.cpu_count() or 1} for name in summary.machines}
    users = {
        name: {"access": level_name(level), "last-connection": "not recorded"}  # Juju's readers need both.
        for name, level in sorted(summary.users.items())
    }
    return described | without_empty({"machines": machines, "users": users})


@click.command(
    epilog=options.examples("ctl destroy-model staging", "ctl destroy-model ci --no-prompt --destroy-storage --force")
)
@click.argument("model", shell_complete=complete_models)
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
