"""The life of a controller: bootstrap, start, stop, show-controller and destroy-controller."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from charmwire import machine_kinds, names, settings
from charmwire.client.home import DEFAULT_MODEL, check_controller_name
from charmwire.errors import InvalidInput, Refused
from charmwire.version import __version__
from charmwire_cli import inputs, invocation, options, terminal
from charmwire_cli.admin import lifecycle, teardown
from charmwire_cli.juju import CLOUD
from charmwire_cli.output import Output, pass_output, without_empty
from charmwire_cli.render import controller_views
from charmwire_cli.session import open_session
from charmwire_host.home import ControllerConfig, Home

if TYPE_CHECKING:
    from charmwire.v1.controller_pb2 import ControllerDetails
    from charmwire_cli.admin.bootstrap import StoreChoice

_FILE = click.Path(dir_okay=False, path_type=Path)
# After a restore, how long to wait for the next agent to say what its machine has.
_REPORT_PATIENCE = 10.0
_LXD = "lxd"
_NO_CLOUD = "the controller is a process on this host"


@click.command(
    "bootstrap",
    epilog=options.examples(
        "ctl bootstrap",
        "ctl bootstrap lxd",
        "ctl bootstrap --store embedded --default-machine host",
        "ctl bootstrap --listen 10.0.0.5",
        "ctl bootstrap --etcd https://10.0.0.5:2379 --etcd-ca ca.pem --etcd-cert me.pem --etcd-key me.key",
        "ctl bootstrap --restore prod.backup --store etcd",
    ),
)
@click.argument("cloud", default=CLOUD)
@click.argument("name", default="")
@click.option(
    "--listen",
    metavar="ADDRESS[:PORT]",
    help="Let other hosts call it there; 0.0.0.0 for every address. Default: loopback.",
)
@click.option("--store", type=click.Choice(["etcd", "embedded"]), help="Default: etcd if there is one, else embedded.")
@click.option("--etcd", "endpoints", multiple=True, metavar="URL[,URL]", help="Use this existing etcd cluster.")
@click.option("--etcd-ca", "--etcd-cacert", "ca", type=_FILE, help="The CA that signed that cluster's certificates.")
@click.option("--etcd-cert", "certificate", type=_FILE, help="A client certificate for that cluster.")
@click.option("--etcd-key", "key", type=_FILE, help="The client certificate's key.")
@click.option("--etcd-user", "user", metavar="NAME", help="Log in to that cluster as this user.")
@click.option(
    "--etcd-password-file",
    "password_file",
    type=click.Path(readable=False, path_type=Path),
    metavar="FILE",
    help="That user's password. Default: $CHARMWIRE_ETCD_PASSWORD, or it is asked for.",
)
@click.option(
    "--etcd-maintenance",
    "maintenance",
    is_flag=True,
    help="Compact and defragment that cluster and clear its alarms. Its other users lose their history too.",
)
@click.option(
    "--default-machine",
    metavar="local|host|container|lxd",
    help="The kind of machine that units get, in every model. Default: local, which is confined.",
)
@click.option(
    "--model-default", multiple=True, metavar="KEY=VALUE|FILE", help="Settings of every model, as in model-defaults."
)
@click.option("--metrics", default="", metavar="[HOST:]PORT|off", help="Default: a free port on loopback.")
@click.option("--restore", type=click.Path(path_type=Path), metavar="FILE", help="Bring back this backup.")
@options.passphrase_option
@options.ineffective("--no-switch", why="a home has one controller; CHARMWIRE_HOME chooses the home")
@options.ineffective("--force", why="there is no check to skip")
@options.ineffective("--bootstrap-base", why=_NO_CLOUD, takes_value=True)
@options.ineffective("--bootstrap-constraints", why=_NO_CLOUD, takes_value=True)
@options.unsupported("--config", why="use --model-default, or `ctl controller-config` afterwards", takes_value=True)
@options.unsupported("--constraints", why="use `ctl set-model-constraints` afterwards", takes_value=True)
@options.unsupported("--credential", why=_NO_CLOUD, takes_value=True)
@options.unsupported("--to", why=_NO_CLOUD, takes_value=True)
def bootstrap_(
    cloud: str,
    name: str,
    listen: str | None,
    store: str | None,
    endpoints: tuple[str, ...],
    ca: Path | None,
    certificate: Path | None,
    key: Path | None,
    user: str | None,
    password_file: Path | None,
    maintenance: bool,
    default_machine: str | None,
    model_default: tuple[str, ...],
    metrics: str,
    restore: Path | None,
    passphrase_file: Path | None,
) -> None:
    """Start a new controller in the background, with a model "default", and return when it answers.

    All its state is under $CHARMWIRE_HOME, by default ~/.local/share/charmwire. CLOUD is localhost, or lxd, which
    is short for --default-machine lxd.

    With --restore it is the backup's controller, on either store, in its own stopped home or in a new one. Its hooks
    are held until `ctl continue --all`.
    """
    from charmwire_cli.admin import bootstrap, controller_config

    if cloud not in (CLOUD, "local", _LXD):
        raise InvalidInput(f"unknown cloud {names.quote(cloud)}: {_NO_CLOUD}; write `ctl bootstrap localhost NAME`")
    defaults = _model_defaults(cloud, default_machine, model_default)
    if defaults and restore:
        raise click.UsageError("a backup has its own model defaults; change them afterwards with `ctl model-defaults`")
    if passphrase_file and not restore:
        raise click.UsageError("--passphrase-file is for a backup; name one with --restore")
    if name and not names.is_valid("model", name):
        raise InvalidInput(f"invalid controller name {names.quote(name)}: use only a-z, 0-9 and hyphens")
    if endpoints and not options.split_commas(endpoints):
        raise InvalidInput("--etcd names no endpoint; write it like https://HOST:2379")
    choice = bootstrap.choose_store(
        store,
        options.split_commas(endpoints),
        ca,
        certificate,
        key,
        user=user,
        password_file=password_file,
        maintenance=maintenance,
    )
    if choice.login and not any(choice.tls) and not all(each.startswith("https://") for each in choice.endpoints):
        terminal.warn("the etcd password travels unencrypted; use https:// endpoints")
    home = Home()
    config = bootstrap.new_config(name or "charmwire", choice, controller_config.metrics_address(metrics), listen)
    if restore:
        details = _restore(home, restore, passphrase_file, name, config, choice)
    else:
        details = bootstrap.bootstrap(home, config, choice, inputs.encode_given(defaults))
    if store is None and choice.kind == "embedded":
        terminal.note("No etcd is on PATH, so the controller uses the embedded store.")
    if defaults.get("default-machine") == machine_kinds.HOST:
        who = "as root" if os.geteuid() == 0 else "as you"
        terminal.warn(f"charms on host machines run {who}, unconfined, and can change this host")
    address = details.controllers[0].address
    origin = f"restored from {restore}" if restore else f'with model "{DEFAULT_MODEL}"'
    terminal.note(f'Controller "{details.name}" is ready at {address}, {origin}; its home is {home.path}')
    if restore:
        _report_drift(details)


def _model_defaults(cloud: str, default_machine: str | None, flags: Iterable[str]) -> dict[str, Any]:
    defaults = inputs.effective_settings(inputs.model_settings(flags))
    kinds = {_LXD if cloud == _LXD else None, default_machine, defaults.get("default-machine")} - {None}
    if len(kinds) > 1:
        raise click.UsageError(f"the default machine cannot be {' and '.join(sorted(map(str, kinds)))}; name one")
    if kinds:
        defaults["default-machine"] = kinds.pop()
    for key, value in inputs.encode_given(defaults).items():
        settings.convert(key, value)  # Now, and not after a controller has been started for nothing.
    return defaults


def _restore(
    home: Home,
    path: Path,
    passphrase_file: Path | None,
    name: str,
    fresh: ControllerConfig,
    store: "StoreChoice",
) -> "ControllerDetails":
    from charmwire_cli.admin import backups, restore

    with backups.opened(path, passphrase_file) as backup:
        if name not in ("", backup.manifest.name):
            raise InvalidInput(
                f"cannot restore {path} as {name}: its controller is {names.quote(backup.manifest.name)}"
            )
        return restore.restore(home, backup, fresh, store)


def _report_drift(details: "ControllerDetails") -> None:
    from charmwire_cli.admin import backups

    session = open_session()
    terminal.note(*backups.drift_lines(backups.read_drift(session.connection, _REPORT_PATIENCE)))
    for warning in backups.unknown_models(session.home, details):
        terminal.warn(warning)
    if details.models:
        terminal.note("`ctl show-drift` shows this again, with the machines that report later")


@click.command(epilog=options.examples("ctl start"))
@click.option("--timeout", type=options.DURATION, default="60s", show_default=True, help="0 for no limit.")
def start(timeout: float) -> None:
    """Start whatever of this home is not running, also after a crash or a reboot.

    It returns once the controller answers and the agent of every local machine and container is connected.
    """
    home = Home()
    with lifecycle.lock_home(home):
        details = lifecycle.start_controllers(home, timeout or math.inf)
    machines = lifecycle.wait_for_agents(home, timeout or math.inf)
    terminal.note(f'Controller "{details.name}" is running, with {terminal.count(machines, "machine")} connected')
    if other := {run.version for run in details.controllers} - {__version__}:
        terminal.note(
            f"It runs charmwire {names.listing(other)}, and this ctl is {__version__}; see `ctl help upgrade`"
        )


@click.command(epilog=options.examples("ctl stop", "ctl stop --workloads"))
@click.option(
    "--workloads", is_flag=True, help="Power local machines and containers off: end what their hooks started too."
)
def stop(workloads: bool) -> None:
    """Stop the controller, its local agents and its private etcd. Nothing is lost, and `ctl start` carries on.

    Workloads keep running. With --workloads they end, and each unit's start hook runs again at the next start.
    """
    home = Home()
    with lifecycle.lock_home(home):
        home.require_controller()
        if home.registration.exists():
            raise Refused(f"cannot stop: {home.path} has no controller of its own; its controller runs elsewhere")
        stopped = lifecycle.stop(home, workloads=workloads)
    terminal.note("Stopped; `ctl start` carries on from here" if stopped else "The controller was not running")
    if len(home.client.addresses()) > len(home.controllers()):
        terminal.note("The controllers on other machines keep running")
    if not workloads and (home.machines() or lifecycle.containers(home)):
        terminal.note("Workloads keep running; `ctl stop --workloads` ends them too")


@click.command(epilog=options.examples("ctl show-controller", "ctl show-controller --format json"))
@click.argument("name", default="")
@pass_output("yaml")
def show_controller(name: str, output: Output) -> None:
    """Show the controller's processes, its store and its models."""
    session = open_session()
    session.check_controller(name)
    details = lifecycle.show(session.connection)
    document = _document(details, session.home)
    if invocation.as_juju():
        facts = controller_views.juju_details(details)
        document = {
            name or details.name: {"details": facts, "models": document["models"], "current-model": session.model}
        }
    output.show(document)


def _document(details: "ControllerDetails", home: Home) -> dict[str, Any]:
    store = details.store
    return {
        "name": details.name,
        "uuid": details.uuid,
        "home": str(home.path),
        "store": {"kind": store.kind, "endpoints": list(store.endpoints)}
        | without_empty({"prefix": store.prefix, "pid": store.pid or None}),
        "controllers": controller_views.listing(details, home),
        "models": {
            model.name: {
                "model-uuid": model.uuid,
                "machine-count": sum(agent.model_uuid == model.uuid for agent in details.agents),
            }
            # Where a dying model's name has been taken again, the newest holder comes last and stays.
            for model in sorted(details.models, key=lambda each: (each.name, each.created))
        },
    }


@click.command(
    epilog=options.examples("ctl destroy-controller", "ctl destroy-controller --no-prompt --destroy-storage")
)
@click.argument("name", default="")
@options.no_prompt_option
@click.option("--force", is_flag=True, help="Skip the teardown hooks. Nothing needs to be running.")
@click.option("--destroy-all-models", is_flag=True, expose_value=False, help="As in Juju; it always does.")
@click.option("--destroy-storage", is_flag=True, help="Delete all storage, released or not, and upgrades' backups.")
@click.option("--release-storage", is_flag=True, help="Leave the storage directories in the home.")
@click.option(
    "-t",
    "--timeout",
    "--model-timeout",
    "timeout",
    type=options.DURATION,
    help="Stop waiting for the hooks after this long.",
)
@options.ineffective("--no-wait", why="only --force skips the wait for hooks, and it needs no other flag")
def destroy_controller(
    name: str, no_prompt: bool, force: bool, destroy_storage: bool, release_storage: bool, timeout: float | None
) -> None:
    """Destroy every model, then the controller, leaving no process or file.

    It lists what will be lost and asks first. If there is storage, released or not, say what becomes of it. On an etcd
    that is not its own, it deletes only its own keys.
    """
    from charmwire_cli.admin import destroy

    if destroy_storage and release_storage:
        raise click.UsageError("give --destroy-storage or --release-storage, not both")
    force = force or click.get_current_context().info_name == "kill-controller"
    session = open_session()
    home = session.home
    if home.registration.exists():
        raise Refused(
            f"cannot destroy the controller from {home.path}: run this in its own home, or `ctl unregister` here"
        )
    if not home.marker.exists():
        home.require_controller()
        raise InvalidInput(f"cannot destroy {home.path}: it has no {home.marker.name}, so it may not be charmwire's")
    check_controller_name(home, name)
    keep_storage = not destroy_storage
    if is_undecided := not (destroy_storage or release_storage):
        destroy.require_no_storage(home)
    if not no_prompt:
        terminal.confirm("destroy the controller", destroy.losses(home, keep_storage=keep_storage))
    # Without a machine there is no hook to run.
    if not force and home.client.exists() and (lifecycle.may_have_machines(home) or not home.is_stopped()):
        with lifecycle.lock_home(home):
            lifecycle.start_controllers(home)
        if is_undecided:
            destroy.require_no_storage(home)  # A stopped controller could not tell of other hosts' storage.
        # Not under the lock, so that a --force from another terminal can cut the wait short.
        destroy.destroy_models(session, keep_storage=keep_storage, timeout=timeout or None)
    if force and home.client.exists():
        destroy.clear_other_hosts(home, keep_storage=keep_storage)
    with lifecycle.lock_home(home):
        teardown.destroy(home, force=force, keep_storage=keep_storage)
    terminal.note("Destroyed the controller", *destroy.remains(home))
