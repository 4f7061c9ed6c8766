"""Juju's flag rules, which are not argparse's, with its help text and exit codes."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from charmwire import durations
from charmwire.errors import CharmwireError, InvalidInput, Reason
from charmwire.names import quote

# The libraries look for these words.
RELATION_NOT_FOUND = "relation not found"

_TRUE = ("1", "t", "T", "true", "TRUE", "True")
_FALSE = ("0", "f", "F", "false", "FALSE", "False")


class BadFile(InvalidInput):
    """The command line is right, but what a file holds is not."""


@dataclasses.dataclass(frozen=True)
class Flag:
    # Without dashes, such as "r relation". Code asks for it by the last one.
    spellings: str
    help: str
    # None for a switch, which takes a value only after "=".
    default: str | None = None
    choices: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.spellings.split()[-1]

    @property
    def options(self) -> list[str]:
        return [f"-{spelling}" if len(spelling) == 1 else f"--{spelling}" for spelling in self.spellings.split()]


HELP = Flag("h help", "Show this help.")


@dataclasses.dataclass(frozen=True)
class Spec:
    name: str
    operands: str
    summary: str
    flags: tuple[Flag, ...] = ()
    details: str = ""

    def flag(self, spelling: str) -> Flag | None:
        return next((flag for flag in (*self.flags, HELP) if spelling in flag.spellings.split()), None)

    def help(self, defaults: Mapping[str, str] | None = None) -> str:
        """The help text, laid out as Juju's is: ops reads the hook's storage from the line of -s."""
        lines = [f"Usage: {self.name} [options] {self.operands}".rstrip(), "", "Summary:", self.summary]
        lines += ["", "Options:"] if self.flags else []
        for flag in self.flags:
            default = (defaults or {}).get(flag.name) or ("false" if flag.default is None else flag.default or '""')
            choices = f" ({'|'.join(flag.choices)})" if flag.choices else ""
            lines.append(f"{', '.join(flag.options)}  (= {default})")
            lines.append(f"    {flag.help}{choices}")
        lines += ["", "Details:", self.details] if self.details else []
        return "\n".join(lines) + "\n"


@dataclasses.dataclass
class Arguments:
    spec: Spec
    words: list[str] = dataclasses.field(default_factory=list)
    # Every value given to each flag, in order.
    given: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    def on(self, name: str) -> bool:
        return self.text(name) in _TRUE

    def text(self, name: str) -> str:
        if name in self.given:
            return self.given[name][-1]
        flag = self.spec.flag(name)
        return (flag.default or "") if flag else ""

    def seconds(self, name: str) -> float:
        return durations.parse(self.text(name)) if name in self.given or self.text(name) else 0

    def operands(self, *required: str, optional: int = 0) -> list[str]:
        """The words, with "" for each optional one that is absent. `required` says what each of the first is."""
        if len(self.words) < len(required):
            raise InvalidInput(f"no {required[len(self.words)]} specified; see `{self.spec.name} --help`")
        most = len(required) + optional
        if extra := self.words[most:]:
            raise InvalidInput(f"unrecognized args: [{' '.join(map(quote, extra[:5]))}]; see `{self.spec.name} --help`")
        return self.words + [""] * (most - len(self.words))


def parse(spec: Spec, argv: Sequence[str]) -> Arguments:
    arguments = Arguments(spec)
    rest = iter(argv)
    for word in rest:
        if word == "--":
            arguments.words.extend(rest)
        elif word == "-" or not word.startswith("-"):
            arguments.words.append(word)
        else:
            flag, value = _read_flag(spec, word, rest)
            arguments.given.setdefault(flag.name, []).append(value)
    return arguments


def _read_flag(spec: Spec, word: str, rest: Iterator[str]) -> tuple[Flag, str]:
    spelling = word[2:].partition("=")[0] if word.startswith("--") else word[1]
    option = f"--{spelling}" if word.startswith("--") else f"-{spelling}"
    attached = word[len(option) :]
    flag = spec.flag(spelling)
    if flag is None or (flag.default is None and attached and not attached.startswith("=")):
        raise InvalidInput(f"option provided but not defined: {quote(word.partition('=')[0])[1:-1]}")
    value = attached.removeprefix("=") if attached else "true" if flag.default is None else next(rest, None)
    if value is None:
        raise InvalidInput(f"option needs an argument: {option}")
    if flag.default is None and value not in _TRUE + _FALSE:
        raise invalid_value(option, value, "use true or false")
    if flag.choices and value not in flag.choices:
        raise invalid_value(option, value, f"choose from {', '.join(flag.choices)}")
    return flag, value


def invalid_value(option: str, value: str, why: str) -> InvalidInput:
    return InvalidInput(f"invalid value {quote(value)} for option {option}: {why}")


def exit_code(error: CharmwireError) -> int:
    """2 for a bad flag or argument, of which an unknown relation is one, and 1 for a failure while running."""
    if error.reason == Reason.RELATION_NOT_FOUND:
        return 2
    return 2 if isinstance(error, InvalidInput) and not isinstance(error, BadFile) else 1
