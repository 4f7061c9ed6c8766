"""A command's result, in the format and the place that were asked for."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import click
from click.core import ParameterSource

from charmwire.errors import InvalidInput
from charmwire_cli import invocation, terminal

F = TypeVar("F", bound=Callable[..., Any])


class Output:
    def __init__(self, format: str, path: Path | None = None) -> None:
        self.format = format
        self._path = path
        self._mode = "wb"

    @property
    def structured(self) -> bool:
        return self.format in ("json", "yaml")

    def show(self, data: object, text: Callable[[], str] | None = None) -> None:
        """Print the data as JSON or YAML. Any other format prints `text()`, if there is one."""
        if self.format == "json":
            self.write(to_json(data))
        elif self.format == "yaml" or text is None:
            self.write(to_yaml(data))
        else:
            self.write(text())

    def write(self, text: str) -> None:
        """Print text as it is, ending its last line."""
        self._emit(text if not text or text.endswith("\n") else text + "\n")

    def write_bytes(self, data: bytes) -> None:
        """Pass on another program's output, adding nothing."""
        self._emit(data)

    def _emit(self, content: str | bytes) -> None:
        invocation.current().owes_document = False
        if self._path is None:
            terminal.relay(content)
            return
        try:
            with self._path.open(self._mode) as file:
                file.write(content.encode() if isinstance(content, str) else content)
        except OSError as error:
            raise InvalidInput(f"cannot write {self._path}: {error.strerror}") from None
        self._mode = "ab"


def to_json(data: object) -> str:
    import json

    return json.dumps(data, separators=(",", ":"))


def to_yaml(data: object) -> str:
    from charmwire.charm import yaml_files

    return yaml_files.dump(data)


def pass_output(default: str, *others: str) -> Callable[[F], F]:
    """Add `--format` and `-o`, and pass `output: Output`. JSON and YAML are always among the formats."""
    formats = list(dict.fromkeys((default, *others, "json", "yaml")))

    def decorate(function: F) -> F:
        @click.option("--format", "format_", type=click.Choice(formats), default=default, show_default=True)
        @click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
        @functools.wraps(function)
        def wrapper(*args: Any, format_: str, output: Path | None, **kwargs: Any) -> Any:
            chosen = Output(format_, output)
            was_asked = click.get_current_context().get_parameter_source("format_") == ParameterSource.COMMANDLINE
            invocation.current().owes_document = was_asked and chosen.structured and output is None
            return function(*args, output=chosen, **kwargs)

        return cast(F, wrapper)

    return decorate


def timestamp(seconds: float) -> str:
    """ISO 8601, in UTC."""
    import time

    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def without_empty(data: dict[str, Any]) -> dict[str, Any]:
    """The fields that are not empty. Juju leaves the others out, and its readers fail on a null."""
    return {key: value for key, value in data.items() if value not in (None, "", [], {})}
