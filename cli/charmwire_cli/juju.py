"""Juju's habits that ctl imitates: its version string, its flag parser, and flags and commands of no use here."""

import itertools

import click

from charmwire.version import JUJU_VERSION
from charmwire_cli import catalog, options, terminal

# charmwire has no clouds. Where Juju's commands and reports name one, or its region, it is this host.
CLOUD = "localhost"
# Every command of Juju's takes these.
_GLOBAL_SWITCHES = ("--debug", "--verbose", "--quiet", "--show-log", "-B", "--no-browser-login")
_LOGGING = "--logging-config"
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
# Test suites prepare with these what is not needed here.
SKIPPED_COMMANDS = ("add-ssh-key", "import-ssh-key", "remove-ssh-key", "create-storage-pool", "remove-storage-pool")


def version() -> str:
    """This program's version in Juju's form, such as "3.6.8-genericlinux-amd64"."""
    from charmwire_host import system

    return f"{JUJU_VERSION}-genericlinux-{system.architecture()}"


def command_first(arguments: list[str]) -> list[str]:
    """`-m staging status` as `status -m staging`. Juju's global switches may come before the command too."""
    position = 0
    while position < len(arguments):
        argument = arguments[position]
        if argument in ("-m", "--model", _LOGGING):
            position += 2
        elif argument in _GLOBAL_SWITCHES or argument.startswith(("--model=", f"{_LOGGING}=")):
            position += 1
        else:
            break
    if position >= len(arguments) or arguments[position].startswith("-"):
        return arguments
    return [arguments[position], *arguments[:position], *arguments[position + 1 :]]


def respell(command: click.Command, arguments: list[str], *, warn: bool) -> list[str]:
    """The arguments as click reads them: `--trust=true` as `--trust`, and without Juju's global switches."""
    options = {
        spelling: parameter
        for parameter in command.params
        if isinstance(parameter, click.Option)
        for spelling in parameter.opts
    }
    spelled: list[str] = []
    rest = iter(arguments)
    for argument in rest:
        flag, equals, value = argument.partition("=")
        if flag.startswith("-") and flag not in options:  # Juju takes a flag with one dash or two.
            flag = next((each for each in (f"-{flag}", flag[1:]) if each in options), flag)
            argument = flag + equals + value
        option = options.get(flag)
        ends_options = not argument.startswith("-") and not command.context_settings.get(
            "allow_interspersed_args", True
        )
        if argument == "--" or ends_options:
            spelled += [argument, *rest]
        elif option and option.is_flag and value in ("true", "false"):
            spelled += [flag] if value == "true" else option.secondary_opts[:1]
        elif option and not (option.is_flag or option.count or equals):
            spelled += [argument, *itertools.islice(rest, 1)]  # Its value, which may look like a flag.
        elif option or (argument not in _GLOBAL_SWITCHES and flag != _LOGGING):
            spelled.append(argument)
        else:
            if argument == _LOGGING:
                next(rest, None)
            if warn:
                terminal.warn(f"{flag} has no effect in charmwire")
    return spelled


def add_unused_flags(command: click.Command, name: str) -> None:
    """Give the command the flags in Juju's help that it lacks, so that each is answered with a reason."""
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
        from charmwire.client.home import check_controller_name
        from charmwire_host.home import Home

        check_controller_name(Home(), name)


def skipped_command(name: str) -> click.Command:
    """A command that only warns, so that a suite which runs it through the shim goes on."""
    message = f"{name} has no effect: {catalog.UNSUPPORTED[name]}"
    settings = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, settings, callback=lambda: terminal.warn(message), help=message)
