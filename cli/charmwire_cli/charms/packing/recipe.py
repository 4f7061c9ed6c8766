"""charmcraft.yaml: the files to split out of it, its parts, their version stamps and the archives' names."""

import dataclasses
import posixpath
import re
import subprocess
from collections.abc import Collection, Iterable
from pathlib import Path

from charmwire import names
from charmwire.charm import yaml_files
from charmwire.charm.yaml_nodes import Node
from charmwire_host import system
from charmwire_host.charm_trees import Entry

PYTHON_PLUGINS = ("charm", "python", "poetry", "uv")

_METADATA_KEYS = (
    *("name", "summary", "description", "assumes", "subordinate", "provides", "requires", "peers"),
    *("extra-bindings", "storage", "devices", "resources", "terms"),
)
_LINKS = {
    "documentation": "docs",
    "issues": "issues",
    "source": "source",
    "website": "website",
    "contact": "maintainers",
}
_VERSION_STEP = re.compile(
    r"""(?mx) ^[ \t]* git [ ]+
    (?P<words> describe (?:[ ]+--(?:always|dirty|tags|long))* | rev-parse (?:[ ]+--short)? [ ]+HEAD )
    [ ]*>[ ]* "? \$\{? CRAFT_(?:PART_INSTALL|PRIME) \}? "? / (?P<file>\w[\w.-]*) "? [ \t]*$"""
)
_NO_STEP = re.compile(r"(?m)^\s*(craftctl default|set -\w+( pipefail)?)?\s*(#.*)?$")


@dataclasses.dataclass(frozen=True)
class Part:
    name: str
    settings: Node

    @property
    def plugin(self) -> str:
        return self.settings["plugin"].text(self.name)

    @property
    def source(self) -> str:
        return posixpath.normpath(self.settings["source"].text("."))

    @property
    def scripts(self) -> str:
        return "\n".join(node.text() for key, node in self.settings.entries().items() if key.startswith("override-"))

    def is_local(self, root: Path) -> bool:
        return not posixpath.isabs(self.source) and (root / self.source).is_dir()


@dataclasses.dataclass(frozen=True)
class Recipe:
    document: Node

    @classmethod
    def read(cls, root: Path) -> "Recipe":
        path = root / "charmcraft.yaml"
        # Repeated keys are reported once, when the charm's declarations are read.
        return cls(yaml_files.parse(yaml_files.read_bytes(path), path.name, []) if path.is_file() else Node())

    @property
    def parts(self) -> list[Part]:
        return [Part(name, settings) for name, settings in self.document["parts"].entries().items()]

    @property
    def python_part(self) -> Part | None:
        return next((part for part in self.parts if part.plugin in PYTHON_PLUGINS), None)

    @property
    def entrypoint(self) -> str:
        settings = self.python_part.settings if self.python_part else Node()
        return posixpath.normpath(settings["charm-entrypoint"].text("src/charm.py"))

    def split(self, present: Iterable[str], bases: Iterable[str], warnings: list[str]) -> dict[str, str]:
        """The files that charmcraft would write, other than those that the tree has."""
        document = self.document
        metadata = {key: document[key] for key in _METADATA_KEYS if key in document}
        # charmcraft.yaml may repeat the first three for its own use.
        substance = {key: node for key, node in metadata.items() if key not in _METADATA_KEYS[:3]}
        metadata |= {new: document["links"][old] for old, new in _LINKS.items() if old in document["links"]}
        if "title" in document:
            metadata["display-name"] = document["title"]
        platforms = [
            {"name": name, "channel": channel, "architectures": [system.architecture()]}
            for name, _, channel in (base.partition("@") for base in bases)
        ]
        contents: dict[str, object] = {
            "metadata.yaml": metadata if "name" in document else None,
            "config.yaml": document["config"].content,
            "actions.yaml": document["actions"].content,
            "manifest.yaml": {"bases": platforms} if platforms and document.content else None,
        }
        overruled = {"metadata.yaml": list(substance), "config.yaml": ["config"], "actions.yaml": ["actions"]}
        for file in sorted(overruled.keys() & present):
            for key in filter(lambda key: document[key].content, overruled[file]):
                warnings.append(f'{document[key].place}: "{key}" is ignored because there is a {file}; keep only one')
        return {file: yaml_files.dump(data) for file, data in contents.items() if data and file not in present}

    def libraries(self) -> dict[str, str]:
        """The `charm-libs` entries, each with the file that holds it."""
        files = {}
        for entry in self.document["charm-libs"].elements():
            charm, _, library = entry["lib"].text().replace("-", "_").partition(".")
            api = entry["version"].text("0").partition(".")[0]
            files[entry["lib"].text()] = f"lib/charms/{charm}/v{api}/{library}.py"
        return files

    def unbuilt(self, root: Path) -> list[str]:
        """Warnings for the steps that only charmcraft's build machine can take."""
        warnings = []
        for part in self.parts:
            if part.name.endswith("-deps"):  # By convention, it only installs build tools.
                continue
            steps = [
                key
                for key, node in part.settings.entries().items()
                if (key.startswith("override-") and _has_other_steps(node.text()))
                or key in ("stage-packages", "stage-snaps")
            ]
            if part.plugin not in (*PYTHON_PLUGINS, "dump", "nil"):
                steps = [f"plugin {part.plugin}"]
            elif not part.is_local(root):
                steps = [f"source {part.source}"]
            if steps:
                warnings.append(
                    f"part {names.quote(part.name)} is packed without its {names.listing(steps)}; "
                    "if the charm needs what that makes, pack it with charmcraft"
                )
        return warnings


def version_files(root: Path, script: str) -> dict[str, Entry]:
    """What those lines of a build script would write. The script itself never runs."""
    return {match["file"]: Entry.file(_git(root, match["words"].split())) for match in _VERSION_STEP.finditer(script)}


def _has_other_steps(script: str) -> bool:
    """Whether it has any step beyond those lines and the plugin's own."""
    return bool(_NO_STEP.sub("", _VERSION_STEP.sub("", script)).strip())


def _git(root: Path, words: list[str]) -> bytes:
    # --dirty would rewrite the index, and start any filter that the repository's settings name.
    command = ["git", *(word for word in words if word != "--dirty")]
    try:
        return subprocess.run(command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return b"unknown\n"  # A download is no repository, and the charm may still read the file.


def platforms(recipe: Node, architecture: str, bases: Collection[int] = ()) -> list[str]:
    """What follows `NAME_` in each archive that charmcraft would build on a host of this architecture.

    `bases` picks entries of that list by their index.
    """
    labels = [
        label
        for label, platform in recipe["platforms"].entries().items()
        if architecture in map(_architecture, platform["build-on"].texts() or [label])
    ]
    for index, entry in enumerate(recipe["bases"].elements()):
        if entry.is_map and (index in bases or not bases):
            builders = entry["build-on"].elements() or [entry]
            if any(architecture in _architectures(base, architecture) for base in builders):
                labels.append("_".join(_label(base, architecture) for base in entry["run-on"].elements() or builders))
    return list(dict.fromkeys(map(in_file_name, labels))) if labels or bases else [architecture]


def in_file_name(label: str) -> str:
    return label.replace(":", "-").replace("/", "-")


def _architecture(platform: str) -> str:
    return platform.rpartition(":")[2]


def _architectures(base: Node, default: str) -> list[str]:
    return base["architectures"].texts() or [default]


def _label(base: Node, architecture: str) -> str:
    return "-".join([base["name"].text(), base["channel"].text(), *_architectures(base, architecture)])
