"""Flags in Juju's help that our commands have no use for. Each is answered with a reason, not with "no such option"."""

import click

from charmwire_cli import options

_NO_CLOUD = "the controller is a process on this host"
_OWN_BUILD = "it runs the charmwire that ctl is part of; install the one that you want"
_ALL_MODELS = "every user sees every model"

# Commands, flags and the reason. A flag that ends in = takes a value.
_INEFFECTIVE = (
    ("status machines show-machine config model-config run exec", "--color", "the output is plain text"),
    ("models users", "--exact-time", "times are never rounded"),
    ("models", "--user=", _ALL_MODELS),
    ("users", "--all", "no user is hidden"),
    ("show-controller", "--show-password", "users have certificates, not passwords"),
    ("resources", "--details", "every unit gets its application's resources"),
    ("model-config", "--ignore-read-only-fields", "they are always left out, with a warning"),
    ("debug-log", "--retry-delay=", "it always reconnects, at its own pace"),
    ("debug-hooks debug-code", "--no-host-key-checks --proxy --pty", "it goes by the controller, with no SSH"),
    ("upgrade", "--yes -y", "it asks nothing"),
    ("upgrade", "--build-agent", _OWN_BUILD),
    ("bootstrap", "--build-agent --auto-upgrade", _OWN_BUILD),
    ("bootstrap", "--bootstrap-image= --bootstrap-series= --metadata-source=", _NO_CLOUD),
)
_UNSUPPORTED = (
    ("bootstrap upgrade", "--agent-version= --agent-stream=", _OWN_BUILD),
    ("bootstrap", "--controller-charm-channel= --controller-charm-path=", _NO_CLOUD),
    ("bootstrap", "--clouds --regions=", "`ctl clouds` lists the only one"),
    ("bootstrap", "--keep-broken", "a failed bootstrap says why, and leaves nothing"),
    ("bootstrap", "--storage-pool=", "storage is backed by directories and there are no pools"),
    ("upgrade", "--dry-run", "`ctl show-controller` and `ctl version` show the two versions"),
    ("upgrade", "--ignore-agent-versions", "an agent that is left too far behind cannot connect"),
    ("upgrade", "--timeout=", "--hook-wait limits the wait for hooks"),
    ("enable-ha", "--format= --output= -o=", "`ctl show-controller --format json` shows the result"),
    ("controller-config", "--file= --ignore-read-only-fields", "give each setting as KEY=VALUE"),
    ("add-model", "--owner=", _ALL_MODELS),
    ("add-machine", "--series=", "use --base, such as --base ubuntu@24.04"),
    ("refresh", "--force-series", "use --force-base"),
    ("register", "--replace", "run `ctl unregister` first"),
    ("debug-log", "--include-labels= --exclude-labels=", "log lines have no labels; use --include or --include-module"),
    ("debug-log", "--firehose", "each model has its own log; choose one with -m"),
    ("debug-hooks debug-code", "--container=", "that is for Kubernetes"),
)
# These act on the home's one controller, which -c may name.
_OF_CONTROLLER = frozenset(("add-user", "remove-user", "users", "controller-config", "enable-ha", "upgrade"))


def add_to(command: click.Command, name: str) -> None:
    """Give the command those of the flags that it lacks."""
    known = {spelling for parameter in command.params for spelling in parameter.opts}
    for rows, answer in ((_INEFFECTIVE, options.ineffective), (_UNSUPPORTED, options.unsupported)):
        for commands, flags, why in rows:
            for flag in flags.split() if name in commands.split() else ():
                if flag.rstrip("=") not in known:
                    answer(flag.rstrip("="), why=why, takes_value=flag.endswith("="))(command)
    if name in _OF_CONTROLLER and "--controller" not in known:
        click.option("-c", "--controller", hidden=True, expose_value=False, callback=_check_controller)(command)


def _check_controller(ctx: click.Context, parameter: click.Parameter, name: str | None) -> None:
    if name and not ctx.resilient_parsing:
        from charmwire.client import model_choice
        from charmwire_host.home import Home

        model_choice.check_controller(Home(), name)
