"""Installing requirements with uv, for any Python and platform, from where the user's pip would get them."""

import ast
import dataclasses
import os
import re
import stat
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

from charmwire import names
from charmwire.charm import yaml_files
from charmwire.errors import InvalidInput, Refused
from charmwire_cli import cache
from charmwire_cli.charms.packing import targets
from charmwire_cli.charms.packing.targets import Python
from charmwire_host import charm_trees
from charmwire_host.charm_trees import Entry

# pip's settings, as uv's flags and as its variables.
_PLACES = {"index-url": "--index-url", "extra-index-url": "--extra-index-url", "find-links": "--find-links"}
_FLAGS = {"trusted-host": "--allow-insecure-host", "no-binary": "--no-binary", "only-binary": "--only-binary"}
_VARIABLES = {
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
    "retries": "UV_HTTP_RETRIES",
    "timeout": "UV_HTTP_TIMEOUT",
    "default-timeout": "UV_HTTP_TIMEOUT",
    "constraint": "UV_CONSTRAINT",
}


@dataclasses.dataclass
class Requirements:
    """Lines of a requirements file, to be installed in the charm's folder."""

    origin: str = ""
    lines: list[str] = dataclasses.field(default_factory=list)
    constraints: list[str] = dataclasses.field(default_factory=list)
    # For `uv pip install`, where uv reads the project itself.
    arguments: list[str] = dataclasses.field(default_factory=list)
    # The lines name every package, so there is nothing to resolve.
    locked: bool = False
    # The index that a lock binds each package to.
    indexes: dict[str, str] = dataclasses.field(default_factory=dict)
    # What the recipe, libraries and imports ask for besides.
    more: list[str] = dataclasses.field(default_factory=list)
    # Files and folders that the lines refer to.
    local: list[str] = dataclasses.field(default_factory=list)
    # The recipe's own settings for pip and uv.
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    requires_python: str = ""

    def __bool__(self) -> bool:
        return bool(self.arguments or self.more) or any(not line.startswith("-") for line in self.lines)

    def add(self, line: str, root: Path, *, besides: bool = False) -> None:
        location = re.split(r"[\s;\[#]", re.sub(r"^([\w.\[\],-]+\s*@\s*)?(file:(//)?)?", "", line), maxsplit=1)[0]
        if location in (".", "./"):
            return  # The charm itself, which runs from src/.
        if ("/" in location or location.endswith((".whl", ".tar.gz", ".zip"))) and os.path.exists(root / location):
            self.local.append(location)
        (self.more if besides else self.lines).append(line)

    def fingerprint(self, root: Path) -> str:
        """It changes when what would be installed does."""
        contents: dict[str, Entry] = {}
        for location in self.local:
            path = root / location
            # Building a package leaves egg-info behind in its folder.
            rules = charm_trees.ignore_rules(path, ["*.egg-info/"])
            entries = charm_trees.scan(path, rules) if path.is_dir() else {"": Entry(stat.S_IFREG, path)}
            contents |= {f"{location}/{name}": entry for name, entry in entries.items()}
        return charm_trees.digest(contents, repr(self))


def project_name(line: str) -> str:
    match = re.match(r"[A-Za-z0-9][\w.-]*(?![\w.+:/-])", line)
    return re.sub(r"[-_.]+", "-", match[0]).lower() if match else line


def read_toml(path: Path) -> dict[str, Any]:
    """The file's tables, or none if there is no such file."""
    try:
        return tomllib.loads(yaml_files.decode(yaml_files.read_bytes(path), path.name)) if path.is_file() else {}
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInput(f"{path.name} is not valid TOML: {names.printable(str(error))}; correct it") from None


def uv(root: Path, failure: str, *arguments: str, environment: dict[str, str] | None = None) -> str:
    """What uv prints. It never downloads a Python, and ignores the user's settings for it: pip's apply."""
    from uv import find_uv_bin

    inherited = {name: value for name, value in os.environ.items() if not re.match("UV_|PYTHON(PATH|HOME)", name)}
    command = [find_uv_bin(), *arguments, "--no-python-downloads", "--no-config", "--no-cache", "--color=never"]
    variables = {**inherited, "UV_NO_WRAP": "1", "UV_SYSTEM_CERTS": "1", **(environment or {})}
    done = subprocess.run(command, cwd=root, env=variables, input="", capture_output=True, text=True, errors="replace")
    if done.returncode:
        log = cache.log(done.stderr.encode())
        raise Refused(f"{failure}: {_cause(done.stderr)}; uv's whole output is in {names.printable(str(log))}")
    return done.stdout


def _cause(output: str) -> str:
    """uv's error with the deepest of its causes: git's or a build's own complaint, or else uv's last."""
    error = re.findall(r"(?m)^error: (.+)", output)[:1]
    deepest = re.findall(r"(?m)^\s+(fatal: .+)", output)[:1] or re.findall(r"(?m)^\s+(\w*[eE]rror: .+)", output)[-1:]
    causes = error + (deepest or re.findall(r"(?m)^\s+cause: (.+)", output)[-1:])
    return names.printable(": ".join(causes or output.strip().splitlines()[-1:]).rstrip(".:")[:400])


def install(root: Path, wanted: Requirements, python: Python, into: Path) -> None:
    """Put the packages in the folder `into`."""
    failure = f"cannot install the dependencies of {names.printable(str(root))} for Python {python.version}"
    if not python.satisfies(wanted.requires_python):
        failure += f", as {wanted.origin} is for Python {names.printable(wanted.requires_python)}"
        failure += " (install that, or choose a --base and a kind of machine that have it)"
    pip = _pip_settings(wanted.environment)
    environment = {variable: pip[key].removesuffix(".0") for key, variable in _VARIABLES.items() if key in pip}
    common = ["pip", "install", "--target", str(into), "--no-editable", *_flags(pip, _FLAGS)]
    common += [
        "--python",
        targets.host_python(f"=={python.version}.*").executable if python.platform else python.executable,
    ]
    common += ["--python-version", python.full_version, "--python-platform", python.platform] if python.platform else []
    is_offline = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    usual = ["--index-strategy=unsafe-best-match", *_flags(pip, _PLACES), *(["--no-index"] if is_offline else [])]

    def run(lines: list[str], constraints: list[str], *flags: str) -> None:
        for name, content in (("requirements", lines), ("constraints", constraints)):
            # uv takes a relative --find-links from the file's folder.
            text = re.sub(
                r"(?m)^--find-links \./", lambda _: f"--find-links {root.absolute().as_uri()}/", "\n".join(content)
            )
            into.with_name(f"{name}.txt").write_text(text, encoding="utf-8")
        files = [f"--{name}={into.with_name(f'{name}.txt')}" for name in ("requirements", "constraints")]
        uv(root, failure, *common, *files, *flags, environment=environment | wanted.environment)

    if not wanted.locked:
        return run(wanted.lines + wanted.more, wanted.constraints, *usual, *wanted.arguments)
    public = public_index()
    by_index: dict[str, list[str]] = {}
    for line in wanted.lines:
        index = wanted.indexes.get(project_name(line), public)
        # Without a network, a copy in a folder of wheels will do, if the lock's hashes can vouch for it.
        is_usual = index.rstrip("/") == public or (is_offline and "--hash" in line and "://" in index)
        by_index.setdefault("" if is_usual else index, []).append(line)
    for index, lines in by_index.items():
        run(lines, wanted.constraints, "--no-deps", *(_only_from(index, pip) if index else usual))
    if wanted.more:
        pins = [line.partition("--hash")[0] for line in wanted.lines if re.match(r"[\w.-]+==", line)]
        run(wanted.more, wanted.constraints + pins, *usual)
    return None


def public_index() -> str:
    """The address that a lock gives for the public index, in place of which pip may have a mirror."""
    arguments = ["pip", "compile", "--emit-index-url", "--no-header", f"--python={sys.executable}", "-"]
    return uv(Path("/"), "cannot run uv", *arguments).split()[-1]


def _only_from(index: str, pip: dict[str, str]) -> list[str]:
    """The flags for a lock's own index. A lock holds no password, so pip's spelling of that index is preferred."""
    known = f"{pip.get('index-url', '')} {pip.get('extra-index-url', '')}".split()
    same = (url for url in known if re.sub(r"//[^/]*@", "//", url).rstrip("/") == index.rstrip("/"))
    return [f"--index-url={next(same, index)}", *([] if "://" in index else [f"--find-links={index}"])]


def _flags(pip: dict[str, str], flags: dict[str, str]) -> list[str]:
    return [f"{flag}={value}" for key, flag in flags.items() for value in pip.get(key, "").split()]


def pip_variables() -> dict[str, str]:
    """The user's indexes for a build step's own pip, without their passwords."""
    pip = _pip_settings({})
    values = {
        key: re.sub(r"//[^/\s]*@", "//", pip.get(key, "")) for key in ("index-url", "extra-index-url", "trusted-host")
    }
    return {f"PIP_{key.upper().replace('-', '_')}": value for key, value in values.items() if value}


def _pip_settings(environment: dict[str, str]) -> dict[str, str]:
    """What `pip install` would take from its files and variables."""
    command = [sys.executable, "-I", "-m", "pip", "config", "list"]
    done = subprocess.run(command, env=os.environ | environment, input="", capture_output=True, text=True)
    if done.returncode:
        problem = names.printable(" ".join((done.stdout + done.stderr).split())[:300])
        raise Refused(f"cannot read pip's configuration: {problem}; correct it")
    sections = (re.findall(rf"(?m)^{name}\.([\w-]+)=(.*)", done.stdout) for name in ("global", "install", ":env:"))
    return {key: ast.literal_eval(value) for section in sections for key, value in section if value != "''"}
