"""charmcraft.yaml: the files to split out of it, its parts, and the archives' names."""

import dataclasses
import functools
import graphlib
import os
import posixpath
import re
import shlex
from collections.abc import Collection, Iterable
from pathlib import Path

from charmwire import names
from charmwire.charm import yaml_files
from charmwire.charm.yaml_nodes import Node
from charmwire.errors import InvalidInput
from charmwire_host import system

SKIP_VARIABLE = "CHARMWIRE_SKIP_PARTS"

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
GIT_VERSION = re.compile(
    r"git +(?:describe(?: +--(?:always|dirty|tags|long))*|rev-parse(?: +--short)? +HEAD)(?! +[-\w])"
)
STAMP = re.compile(
    rf"""(?m)^\s*(?P<git>{GIT_VERSION.pattern}) *> *"""
    r""""?\$\{?CRAFT_(?:PART_)?(?P<to>INSTALL|PRIME)\}?"?/(?P<file>\w[\w.-]*)"? *$"""
)
_NO_STEP = re.compile(r"(?m)^\s*(craftctl (default|set .*)|set -\w+( pipefail)?)?\s*(#.*)?$")
# What a Python part does to get its tools and its list of requirements, neither of which uv needs.
_PREPARATION = re.compile(r"(?m)^\s*(rustup|(apt|apt-get|snap) (install|update)|(uv|poetry) export) ?[^;&|$\n]*$")
_OUTPUT = re.compile(r"(CRAFT|CHARMCRAFT)_(PART_INSTALL|STAGE|PRIME|PROJECT_DIR)|\.\./install")
_KEYS = re.compile(
    r"plugin|after|organize|stage|prime|permissions|parse-info|disable-parallel|override-(pull|build|stage|prime)"
    r"|source(-(type|subdir|branch|tag|commit|depth|submodules|checksum))?|stage-(packages|snaps)"
    r"|build-(packages|snaps|environment|attributes)|python-(packages|requirements|constraints|keep-bins)"
    r"|charm-(entrypoint|requirements|strict-dependencies|(binary-)?python-packages)|uv-(extras|groups)"
    r"|poetry-(with|keep-bins|(export|pip)-extra-args)"
)
_SOURCE_TYPES = {"git": r"^git[@:+]|\.git$", "tar": r"\.(tar(\.(gz|bz2|xz))?|tgz)$", "zip": r"\.zip$"}


@dataclasses.dataclass(frozen=True)
class Part:
    """One entry of `parts`. With no name, it is the part that a source tree has when its recipe gives none."""

    name: str = ""
    settings: Node = dataclasses.field(default_factory=Node)

    @property
    def plugin(self) -> str:
        return self.settings["plugin"].text(self.name)

    @property
    def is_python(self) -> bool:
        return self.plugin in ("", "charm", "python", "poetry", "uv")

    @property
    def is_flat(self) -> bool:
        """Whether its packages lie straight in venv/, as opposed to in a virtualenv."""
        return self.plugin in ("", "charm")

    @property
    def entrypoint(self) -> str:
        return posixpath.normpath(self.settings["charm-entrypoint"].text("src/charm.py"))

    @property
    def source(self) -> str:
        return self.settings["source"].text("" if self.plugin == "nil" else ".")

    @property
    def subdir(self) -> str:
        return self.settings["source-subdir"].text(".")

    def source_type(self, root: Path) -> str:
        if (root / self.source).is_dir():  # Of a repository here, the working tree is what its author is trying.
            return "local"
        guesses = (kind for kind, pattern in _SOURCE_TYPES.items() if re.search(pattern, self.source))
        return self.settings["source-type"].text(next(guesses, ""))

    def folder(self, root: Path) -> Path | None:
        """Where its files lie, if that is on this host."""
        return root / self.source / self.subdir if self.source and (root / self.source).is_dir() else None

    @property
    def included(self) -> list[str]:
        return [path for key in ("stage", "prime") for path in self.settings[key].texts() if not path.startswith("-")]

    @property
    def environment(self) -> list[tuple[str, str]]:
        tables = (each.entries() for each in self.settings["build-environment"].elements())
        return [(name, value.text()) for table in tables for name, value in table.items()]

    @property
    def is_skipped(self) -> bool:
        return self.name in os.environ.get(SKIP_VARIABLE, "").split(",")

    @property
    def how_to_skip(self) -> str:
        skipped = ",".join([*filter(None, os.environ.get(SKIP_VARIABLE, "").split(",")), self.name])
        return f"to pack without what that makes, set {SKIP_VARIABLE}={names.printable(shlex.quote(skipped))}"

    @property
    def scripts(self) -> dict[str, str]:
        steps = (step for step in ("pull", "build", "stage", "prime") if f"override-{step}" in self.settings)
        return {step: self.settings[f"override-{step}"].text() for step in steps}

    @property
    def only_installs_tools(self) -> bool:
        has_files = self.scripts.keys() & {"stage", "prime"} or _OUTPUT.search(repr([self.scripts, self.environment]))
        return self.plugin == "nil" and not has_files and not self.settings["stage-packages"].elements()

    @property
    def uses_packages(self) -> bool:
        """Whether one of its scripts may look into the charm's venv/."""
        anywhere = (text for step, text in self.scripts.items() if self.is_python or step in ("stage", "prime"))
        return "venv" in "".join(anywhere) or bool(re.search(r"(STAGE|PRIME)\W*/venv", repr(self.scripts)))

    def scripts_to_run(self, root: Path) -> set[str]:
        """The steps that need a machine."""
        if self.is_skipped or self.only_installs_tools:
            return set()
        steps = set()
        for step, script in self.scripts.items():
            rest = _PREPARATION.sub("", script.replace("\\\n", " ")) if self.is_python else script
            drops_default = "craftctl default" not in script and self.plugin != "nil"
            if drops_default or _NO_STEP.sub("", STAMP.sub("", rest)).strip():
                steps.add("build" if step == "pull" else step)
        if self.source_type(root) != "local" or self.settings["stage-packages"].elements():
            steps.add("build")
        return steps

    def check(self, root: Path) -> None:
        """Refuse what we would otherwise pack wrongly."""
        folder, kind = self.folder(root), self.source_type(root)
        if self.is_skipped or (self.only_installs_tools and "stage-snaps" not in self.settings):
            return
        is_supported = self.is_python or self.plugin in ("dump", "nil")
        if "stage-snaps" in self.settings:
            problem = "stage-snaps is not supported"
        elif folder and (pins := {"source-branch", "source-tag", "source-commit"} & self.settings.entries().keys()):
            problem = f"{min(pins)} needs a repository's URL as the source, and not a folder"
        elif folder and not folder.is_dir():
            problem = f"its source has no folder {self.subdir}"
        elif kind not in (("local",) if self.is_python else ("local", "file", *_SOURCE_TYPES)):
            problem = f"its source {self.source} is not a folder" + ("" if self.is_python else ", git, tar or zip")
        elif not is_supported and "craftctl default" in self.scripts.get("build", "craftctl default"):
            problem = f"the plugin {self.plugin} is not supported without an override-build"
        elif is_supported and (unknown := [key for key in self.settings.entries() if not _KEYS.fullmatch(key)]):
            problem = f"{unknown[0]} is not a key of this plugin"
        else:
            return
        raise InvalidInput(f"part {names.quote(self.name)}: {names.printable(problem)}; {self.how_to_skip}")


@dataclasses.dataclass(frozen=True)
class Recipe:
    document: Node

    @classmethod
    def read(cls, root: Path) -> "Recipe":
        path = root / "charmcraft.yaml"
        # Repeated keys are reported once, when the charm's declarations are read.
        return cls(yaml_files.parse(yaml_files.read_bytes(path), path.name, []) if path.is_file() else Node())

    @functools.cached_property
    def parts(self) -> list[Part]:
        """Each comes after those that its `after` names."""
        settings = self.document["parts"].entries()
        try:
            order = graphlib.TopologicalSorter({name: each["after"].texts() for name, each in settings.items()})
            return [Part(name, settings[name]) for name in order.static_order()]
        except (graphlib.CycleError, KeyError) as error:
            culprit = names.printable(str(error.args[-1]))
            raise self.document["parts"].error(f"`after` has a circle or an unknown part: {culprit}") from None

    def before(self, part: Part) -> list[Part]:
        """The parts that this one comes after, directly or not."""
        wanted = set(part.settings["after"].texts())
        for each in reversed(self.parts):
            wanted.update(each.settings["after"].texts() if each.name in wanted else ())
        return [each for each in self.parts if each.name in wanted]

    @property
    def python_parts(self) -> list[Part]:
        return [part for part in self.parts if part.is_python] or [Part()]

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


def platforms(recipe: Node, architecture: str, bases: Collection[int] = ()) -> list[str]:
    """What follows `NAME_` in each archive that charmcraft would build on a host of this architecture.

    `bases` picks entries of that list, or of `platforms`, by their index.
    """
    labels = [
        label
        for index, (label, platform) in enumerate(recipe["platforms"].entries().items())
        if architecture in (each.rpartition(":")[2] for each in platform["build-on"].texts() or [label])
        and (index in bases or not bases)
    ]
    for index, entry in enumerate(recipe["bases"].elements()):
        if entry.is_map and (index in bases or not bases):
            builders = entry["build-on"].elements() or [entry]
            if any(architecture in _architectures(base, architecture) for base in builders):
                labels.append("_".join(_label(base, architecture) for base in entry["run-on"].elements() or builders))
    return list(dict.fromkeys(map(in_file_name, labels))) if labels or bases else [architecture]


def in_file_name(label: str) -> str:
    return label.replace(":", "-").replace("/", "-")


def _architectures(base: Node, default: str) -> list[str]:
    return base["architectures"].texts() or [default]


def _label(base: Node, architecture: str) -> str:
    return "-".join([base["name"].text(), base["channel"].text(), *_architectures(base, architecture)])
