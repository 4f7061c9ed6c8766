"""Shell charms written from a dict, which record the hooks that they run."""

import shlex
import textwrap
from pathlib import Path

import yaml
from tests.support.waiting import eventually

_DISPATCH = """\
#!/bin/sh
OUT={out}
export OUT
hook=${{JUJU_DISPATCH_PATH##*/}}
echo "$JUJU_UNIT_NAME $hook" >>"$OUT/history"
[ ! -x "$JUJU_DISPATCH_PATH" ] || exec "./$JUJU_DISPATCH_PATH"
"""
_PRELUDE = """\
#!/bin/sh
set -e
gate() {
    echo "$JUJU_UNIT_NAME" >>"$OUT/$1.reached"
    until [ -e "$OUT/$1.open" ] || [ ! -d "$OUT" ]; do sleep 0.02; done
}
"""


class Charm:
    """A charm's folder. Pass it to `ctl` as it is.

        charm = make_charm(
            "db",
            {"start": "gate slow; status-set active", "db-relation-joined": 'relation-get - >"$OUT/seen"'},
            provides={"db": "sql"},
            config={"port": {"type": "int", "default": 5432}},
        )

    A hook is the body of an `sh -e` script; the key "actions/NAME" makes an action. In it, `$OUT` is the folder
    `charm.out`, for files that the test reads, and `gate NAME` blocks until the test calls `charm.open(NAME)`.
    `provides`, `requires` and `peers` map endpoints to interfaces. `config` is the options of config.yaml, `actions` is
    actions.yaml, `files` maps paths to text, and other keywords go into metadata.yaml.
    """

    def __init__(self, parent, name, hooks=None, *, config=None, actions=None, files=None, **metadata):
        self.name = name
        self.path = Path(parent, name)
        self.out = Path(parent, f"{name}.out")
        self.out.mkdir(parents=True, exist_ok=True)
        for role in {"provides", "requires", "peers"} & metadata.keys():
            metadata[role] = {
                endpoint: {"interface": spec} if isinstance(spec, str) else spec
                for endpoint, spec in metadata[role].items()
            }
        self.write("metadata.yaml", yaml.safe_dump({"name": name, "summary": name, "description": name, **metadata}))
        self.write("dispatch", _DISPATCH.format(out=shlex.quote(str(self.out))))
        if config:
            self.write("config.yaml", yaml.safe_dump({"options": config}))
        if actions:
            self.write("actions.yaml", yaml.safe_dump(actions))
        for hook, body in (hooks or {}).items():
            self.set_hook(hook, body)
        for path, text in (files or {}).items():
            self.write(path, text)

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def write(self, path, text):
        """Add or replace a file. One that starts with #! is executable."""
        file = self.path / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755 if text.startswith("#!") else 0o644)

    def set_hook(self, hook, body):
        self.write(hook if "/" in hook else f"hooks/{hook}", _PRELUDE + textwrap.dedent(body) + "\n")

    def history(self, unit):
        """Every hook and action that the unit has begun, in order, with a script or without."""
        lines = (line.split() for line in self.read("history").splitlines())
        return [hook for who, hook in lines if who == unit]

    def read(self, name):
        """The text of `$OUT/name` without its last newline, or "" while there is none."""
        file = self.out / name
        return file.read_text().removesuffix("\n") if file.exists() else ""

    def wait_at(self, gate, arrivals=1):
        """Return once hooks have come to the gate that many times in all."""
        eventually(lambda: len(self.read(f"{gate}.reached").split()) >= arrivals)

    def open(self, gate):
        (self.out / f"{gate}.open").touch()

    def close(self, gate):
        (self.out / f"{gate}.open").unlink(missing_ok=True)
