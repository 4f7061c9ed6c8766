"""A tool's result as smart, JSON or YAML text."""

import functools
import json
import re
from typing import Any

from charmwire_host.hookargs.flags import Flag

_FILE = Flag("o output", "Write the output to this file.", "")
FORMATS = (Flag("format", "The output's format.", "smart", ("json", "smart", "yaml")), _FILE)
STRUCTURED_FORMATS = (Flag("format", "The output's format.", "yaml", ("json", "yaml")), _FILE)
# Some tools that print nothing take it all the same.
IGNORED_FORMAT = Flag("format", "Deprecated; it has no effect.", "")

# Text to PyYAML, but a number or a boolean to other readers.
_AMBIGUOUS = re.compile(r"[yYnN]|[-+]?(?:0o[0-7]+|[0-9][0-9_]*\.?[0-9_]*(?:[eE][-+]?[0-9]+)?)")
_TEXT = "tag:yaml.org,2002:str"


def render(value: object, form: str) -> str:
    if form == "json":
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True) + "\n"
    if value is None:
        return ""
    if form == "smart":
        if isinstance(value, str | bool):
            return f"{value}\n" if value != "" else ""
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return "".join(f"{item}\n" for item in value)
    return _yaml(value)


def _yaml(value: object) -> str:
    import yaml

    text: str = yaml.dump(value, Dumper=_dumper(), allow_unicode=True, width=2**31 - 1)
    return text[:-4] if text.endswith("\n...\n") else text


@functools.cache
def _dumper() -> Any:
    import yaml

    def represent_text(dumper: Any, text: str) -> Any:
        plain = dumper.resolve(yaml.ScalarNode, text, (True, False)) == _TEXT and not _AMBIGUOUS.fullmatch(text)
        return dumper.represent_scalar(_TEXT, text, style="|" if "\n" in text else None if plain else '"')

    base = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    dumper: Any = type("Dumper", (base,), {"ignore_aliases": lambda self, data: True})
    dumper.add_representer(str, represent_text)
    return dumper
