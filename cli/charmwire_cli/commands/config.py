"""Commands that show or change the options and constraints of an application or a model."""

from collections.abc import Collection, Mapping
from typing import Any

import click

from charmwire import names, settings, values
from charmwire.charm import directives
from charmwire.errors import InvalidInput
from charmwire.v1.charm_pb2 import Option
from charmwire.v1.common_pb2 import Value
from charmwire.v1.controller_pb2 import ConfigureControllerRequest, ShowControllerRequest
from charmwire.v1.controller_pb2_grpc import ControllersStub
from charmwire.v1.operator_pb2 import (
    ApplicationRequest,
    ConfigureModelRequest,
    ConfigureRequest,
    Constraints,
    GetApplicationReply,
    ModelRequest,
)
from charmwire.v1.operator_pb2_grpc import ApplicationsStub, ModelsStub
from charmwire.v1.records_pb2 import Model
from charmwire.version import JUJU_VERSION
from charmwire_cli import completion, inputs, options, terminal
from charmwire_cli.output import Output, pass_output
from charmwire_cli.session import Session, open_session, pass_session

_file_option = click.option("--file", metavar="FILE", help="Set the values in a YAML file; - for stdin.")
_reset_option = click.option("--reset", multiple=True, metavar="KEY,...", help="Go back to these keys' defaults.")
_application = click.argument("application", shell_complete=completion.applications)
_pairs = click.argument("pairs", nargs=-1, metavar="[KEY=VALUE]...")


@click.command(
    epilog=options.examples(
        "ctl config database",
        "ctl config database port",
        "ctl config database port=5433 motd=@motd.txt",
        "ctl config database --reset port,motd",
        "ctl config database port=5433 --batch 1 --pause 30s",
    )
)
@click.argument("application", shell_complete=completion.applications)
@click.argument("arguments", nargs=-1, metavar="[KEY | KEY=VALUE...]", shell_complete=completion.options)
@_file_option
@_reset_option
@options.batch_options
@options.no_color_option
@pass_output("yaml")
@pass_session
def config(
    session: Session,
    application: str,
    arguments: tuple[str, ...],
    file: str | None,
    reset: tuple[str, ...],
    batch: int,
    pause: float,
    output: Output,
) -> None:
    """Show all of an application's options, show one, or change some.

    KEY=@FILE takes the value from a file. A file given to --file maps keys to values, at its top or under the
    application's name; what this command prints will also do. With --batch, a unit keeps its old values until its
    turn; each batch must be settled and active before the next, and an error halts it.
    """
    applications = session.stub(ApplicationsStub)
    this = ApplicationRequest(model=session.model, application=application)
    if _is_reading(arguments, file, reset):
        if batch:
            raise click.UsageError("--batch is for a change; give KEY=VALUE, --file or --reset")
        described = _describe(applications.Get(this))
        if not arguments:
            output.show(described)
        else:
            known = described["application-config"] | described["settings"]
            if arguments[0] not in known:
                raise names.not_found("option", arguments[0], described["settings"])
            _show_value(known[arguments[0]].get("value"), output)
        return
    given = (inputs.options_file(file, application) if file else {}) | inputs.pairs(arguments)
    resets = _resets(given, options.split_commas(reset))
    request = ConfigureRequest(model=session.model, application=application, batch=batch, pause=pause)
    # Juju lets `config` set trust, unless the charm has an option of that name.
    if "trust" in {*given, *resets} and "trust" not in applications.Get(this).charm.options:
        request.trusted = _boolean("trust", given.pop("trust", None))
        resets = [key for key in resets if key != "trust"]
    request.MergeFrom(ConfigureRequest(set=inputs.encode_given(given), reset=resets))
    terminal.note(*applications.Configure(request).notes)


@click.command(
    epilog=options.examples(
        "ctl model-config",
        "ctl model-config update-status-hook-interval=10s hook-timeout=5m",
        "ctl model-config --reset hook-timeout",
    )
)
@click.argument("arguments", nargs=-1, metavar="[KEY | KEY=VALUE...]", shell_complete=completion.model_settings)
@_file_option
@_reset_option
@options.no_color_option
@pass_output("tabular")
@pass_session
def model_config(
    session: Session, arguments: tuple[str, ...], file: str | None, reset: tuple[str, ...], output: Output
) -> None:
    """Show all of a model's settings, show one, or change some.

    A setting of Juju's that means nothing here is left out, with a warning.
    """
    models = session.stub(ModelsStub)
    if not _is_reading(arguments, file, reset):
        wanted, resets = _model_changes(arguments, file, reset)
        terminal.note(*models.Configure(ConfigureModelRequest(model=session.model, set=wanted, reset=resets)).notes)
        return
    entries = _settings(models.Get(ModelRequest(model=session.model)).model)
    if arguments:
        if arguments[0] not in entries:
            raise names.not_found("model setting", arguments[0], entries)
        _show_value(entries[arguments[0]][0], output)
        return
    # Juju capitalises these in JSON only.
    fields = ("Value", "Source") if output.format == "json" else ("value", "source")
    rows = [(name, source, _spell(value) or '""') for name, (value, source) in entries.items()]
    output.show(
        {name: dict(zip(fields, entry, strict=True)) for name, entry in entries.items()},
        lambda: terminal.table(("Attribute", "From", "Value"), rows),
    )


@click.command(
    epilog=options.examples(
        "ctl model-defaults", "ctl model-defaults default-machine=lxd", "ctl model-defaults --reset default-machine"
    )
)
@click.argument("arguments", nargs=-1, metavar="[KEY | KEY=VALUE...]", shell_complete=completion.model_settings)
@_file_option
@_reset_option
@options.no_color_option
@pass_output("tabular")
def model_defaults(arguments: tuple[str, ...], file: str | None, reset: tuple[str, ...], output: Output) -> None:
    """Show or change the settings that each new model starts with. The models that exist stay as they are."""
    controllers = open_session().stub(ControllersStub)
    if not _is_reading(arguments, file, reset):
        wanted, resets = _model_changes(arguments, file, reset)
        terminal.note(*controllers.Configure(ConfigureControllerRequest(set=wanted, reset=resets)).notes)
        return
    if arguments and arguments[0] not in settings.SETTINGS:
        raise names.not_found("model setting", arguments[0], settings.SETTINGS)
    chosen = values.decode_map(controllers.GetSettings(ShowControllerRequest()).model_defaults)
    entries = {
        name: {"default": settings.SETTINGS[name].default} | ({"controller": chosen[name]} if name in chosen else {})
        for name in arguments or sorted(settings.SETTINGS)
    }
    rows = [
        (name, _spell(entry["default"]) or '""', _spell(entry.get("controller", "-")) or '""')
        for name, entry in entries.items()
    ]
    output.show(entries, lambda: terminal.table(("Attribute", "Default", "Controller"), rows))


def _model_changes(
    arguments: Collection[str], file: str | None, reset: Collection[str]
) -> tuple[dict[str, Value], list[str]]:
    """The model settings to set, and those to reset."""
    given = (inputs.settings_file(file) if file else {}) | inputs.pairs(arguments)
    resets = _resets(given, options.split_commas(reset))
    wanted = inputs.effective_settings(given | dict.fromkeys(resets))
    return inputs.encode_given(wanted), [key for key in resets if key in wanted]


def _is_reading(arguments: Collection[str], file: str | None, reset: Collection[str]) -> bool:
    keys = [argument for argument in arguments if "=" not in argument]
    if keys and (len(arguments) > 1 or file or reset):
        raise click.UsageError(f"{names.quote(keys[0])} has no value; read one KEY, or change some with KEY=VALUE")
    return len(keys) == len(arguments) and not file and not reset


def _resets(given: dict[str, Any], asked: list[str]) -> list[str]:
    """The keys to reset: those asked for, and those that a file sets to null."""
    for key in asked:
        if given.get(key) is not None:
            raise click.UsageError(f"cannot both set and reset {names.quote(key)}")
    return sorted({*asked, *(key for key, value in given.items() if value is None)})


def _boolean(key: str, value: object) -> bool:
    spelled = "false" if value is None else str(value).lower()
    if spelled not in ("true", "false"):
        raise InvalidInput(f"cannot set {key}: {names.quote(str(value))} is neither true nor false")
    return spelled == "true"


def _spell(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)


def _show_value(value: object, output: Output) -> None:
    if output.format == "json":
        output.show(value)
    else:
        output.write(_spell(value) or "\n")


def _describe(reply: GetApplicationReply) -> dict[str, Any]:
    application = reply.application
    chosen = values.decode_map(application.config)
    trust = _entry("bool", "May this application call credential-get?", False, application.trusted)
    return {
        "application": application.name,
        "application-config": {"trust": trust},
        "charm": application.charm.name,
        "settings": {
            name: _entry(
                Option.Type.Name(option.type).lower(),
                option.description,
                values.decode(option.default),
                chosen.get(name),
            )
            for name, option in sorted(reply.charm.options.items())
        },
    }


def _entry(kind: str, description: str, default: object, chosen: object) -> dict[str, object]:
    value = default if chosen is None else chosen
    source = "unset" if value is None else "default" if value == default else "user"
    entry = {"default": default, "description": description, "source": source, "type": kind, "value": value}
    return {key: item for key, item in entry.items() if item is not None}


def _settings(model: Model) -> dict[str, tuple[object, str]]:
    """Each setting's value and where it comes from, with the facts that Juju lists among them."""
    facts = {"name": model.name, "uuid": model.uuid, "agent-version": JUJU_VERSION, "type": "local"}
    entries: dict[str, tuple[object, str]] = {
        name: (each.default, "default") for name, each in settings.SETTINGS.items()
    }
    entries |= {name: (value, "model") for name, value in (values.decode_map(model.settings) | facts).items()}
    return dict(sorted(entries.items()))


@click.command(epilog=options.examples("ctl constraints database"))
@_application
@pass_output("constraints")
@pass_session
def constraints(session: Session, application: str, output: Output) -> None:
    """Show an application's constraints."""
    reply = session.stub(ApplicationsStub).Get(ApplicationRequest(model=session.model, application=application))
    _show_constraints(reply.application.constraints, output)


@click.command(epilog=options.examples("ctl set-constraints database mem=4G cores=2"))
@_application
@_pairs
@pass_session
def set_constraints(session: Session, application: str, pairs: tuple[str, ...]) -> None:
    """Replace the constraints for an application's new machines. Only LXD machines enforce them."""
    wanted = Constraints(values=directives.parse_constraints(pairs))
    request = ConfigureRequest(model=session.model, application=application, constraints=wanted)
    terminal.note(*session.stub(ApplicationsStub).Configure(request).notes)


@click.command(epilog=options.examples("ctl model-constraints --format json"))
@pass_output("constraints")
@pass_session
def model_constraints(session: Session, output: Output) -> None:
    """Show a model's constraints."""
    _show_constraints(session.stub(ModelsStub).Get(ModelRequest(model=session.model)).model.constraints, output)


@click.command(epilog=options.examples("ctl set-model-constraints arch=amd64 mem=2G"))
@_pairs
@pass_session
def set_model_constraints(session: Session, pairs: tuple[str, ...]) -> None:
    """Replace the constraints for a model's new machines. Only LXD machines enforce them."""
    request = ConfigureModelRequest(
        model=session.model, constraints=Constraints(values=directives.parse_constraints(pairs))
    )
    terminal.note(*session.stub(ModelsStub).Configure(request).notes)


def _show_constraints(recorded: Mapping[str, str], output: Output) -> None:
    output.show(directives.constraints_data(recorded), lambda: directives.format_constraints(recorded))
