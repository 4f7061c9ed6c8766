"""The habits of Juju's flag parser that click lacks."""

import itertools

import click

from charmwire_cli import terminal

# Every command of Juju's takes these.
_GLOBAL_SWITCHES = ("--debug", "--verbose", "--quiet", "--show-log", "-B", "--no-browser-login")
_LOGGING = "--logging-config"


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
