"""A tool's result as smart, JSON or YAML text."""

import json

from charmwire_host.hookargs.flags import Flag

_FILE = Flag("o output", "Write the output to this file.", "")
FORMATS = (Flag("format", "The output's format.", "smart", ("json", "smart", "yaml")), _FILE)
STRUCTURED_FORMATS = (Flag("format", "The output's format.", "yaml", ("json", "yaml")), _FILE)
# Some tools that print nothing take it all the same.
IGNORED_FORMAT = Flag("format", "Deprecated; it has no effect.", "")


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
    from charmwire.charm import yaml_files  # Most calls need no YAML, which is slow to import.

    return yaml_files.dump(value, sort_keys=True, for_hook=True)
