"""Installing requirements with uv, for any Python and platform, from where the user's pip would get them."""

import ast
import dataclasses
import os
import re
import stat
import subprocess
import sys
import tomllib
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from charmwire import names
from charmwire.charm import yaml_files
from charmwire.errors import InvalidInput, Refused
from charmwire_cli import cache
from charmwire_cli.charms.packing import sandboxes, targets
from charmwire_cli.charms.packing.targets import Python
from charmwire_host import charm_trees
from charmwire_host.charm_trees import Entry
from charmwire_host.confinement import sandbox

_TRUST_VARIABLE = "CHARMWIRE_TRUST_DEPENDENCIES"
_HOW_TO_TRUST = f"{_TRUST_VARIABLE}=1 builds dependencies unconfined, with your keys and tools"
# Lines that could get uv to build in spite of --only-binary. Only a remote file is still included by now.
_FORCES_A_BUILD = re.compile(r"(?m)--no-binary|^\s*(-[rce]|--(requirement|constraint|editable)\b)")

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
_NEEDS_THE_HOST = re.compile(
    r"(?i)to (download and )?build|git operation failed|usable wheels|is disabled|failed to open"
)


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


def workspaces(root: Path) -> list[Path]:
    """The folders above a project that are uv workspaces, nearest first."""
    above = root.resolve().parents
    return [each for each in above if "workspace" in read_toml(each / "pyproject.toml").get("tool", {}).get("uv", {})]


def uv(
    root: Path, failure: str, *arguments: str, environment: dict[str, str] | None = None, within: Sequence[str] = ()
) -> str:
    """What uv prints. It never downloads a Python, and ignores the user's settings for it: pip's apply.

    `within` starts the command line of a sandbox to run it in.
    """
    inherited = {name: value for name, value in os.environ.items() if not re.match("UV_|PYTHON(PATH|HOME)", name)}
    flags = ["--no-python-downloads", "--no-config", "--no-cache", "--color=never"]
    command = [*within, str(sandboxes.uv_path()), *arguments, *flags]
    variables = (sandboxes.environment() if within else inherited) | {"UV_NO_WRAP": "1", "UV_SYSTEM_CERTS": "1"}
    variables |= environment or {}
    done = subprocess.run(command, cwd=root, env=variables, input="", capture_output=True, text=True, errors="replace")
    if done.returncode:
        advice = f"uv's whole output is in {names.printable(str(cache.log(done.stderr.encode())))}"
        if _NEEDS_THE_HOST.search(done.stderr) and not _is_trusted():
            advice = f"{_HOW_TO_TRUST}; {advice}"
        raise Refused(f"{failure}: {_cause(done.stderr)}; {advice}")
    return done.stdout


def _cause(output: str) -> str:
    """uv's error with the deepest of its causes: git's or a build's own complaint, or else uv's last."""
    error = re.findall(r"(?m)^error: (.+)", output)[:1]
    deepest = re.findall(r"(?m)^\s+(fatal: .+)", output)[:1] or re.findall(r"(?m)^\s+(\w*[eE]rror: .+)", output)[-1:]
    causes = error + (deepest or re.findall(r"(?m)^\s+cause: (.+)", output)[-1:])
    return names.printable(": ".join(causes or output.strip().splitlines()[-1:]).rstrip(".:")[:400])


def install(root: Path, wanted: Requirements, python: Python, into: Path, shown_as: str) -> None:
    """Put the packages in the folder `into`, with bytecode that calls that folder `shown_as`."""
    failure = f"cannot install the dependencies of {names.printable(str(root))} for Python {python.version}"
    if not python.satisfies(wanted.requires_python):
        failure += f", as {wanted.origin} is for Python {names.printable(wanted.requires_python)}"
        failure += " (install that, or choose a --base and a kind of machine that have it)"
    root, pip = root.resolve(), _pip_settings(wanted.environment)
    environment = {name: os.environ[name] for name in ("SSL_CERT_FILE", "SSL_CERT_DIR") if name in os.environ}
    environment["NETRC"] = os.environ.get("NETRC") or os.path.expanduser("~/.netrc")
    environment |= {variable: pip[key].removesuffix(".0") for key, variable in _VARIABLES.items() if key in pip}
    nearest = targets.host_python(f"=={python.version}.*") if python.platform else python
    common = ["pip", "install", f"--target={into}", f"--python={nearest.executable}", "--no-editable"]
    common += _flags(pip, _FLAGS)
    common += ["--python-version", python.full_version, "--python-platform", python.platform] if python.platform else []

    with cache.scratch() as scratch:
        within: list[str] = []
        if not _is_trusted() and (problem := sandbox.problem()):
            if _FORCES_A_BUILD.search("\n".join(wanted.lines + wanted.more + wanted.constraints)):
                raise Refused(f"{failure}: this host cannot confine their builds ({problem}); {_HOW_TO_TRUST}")
            common.append("--only-binary=:all:")
        elif not _is_trusted():
            shown = _users_paths(root, _pip_settings({}) if wanted.environment else pip, environment)
            within = sandboxes.for_installing(into, nearest.executable, shown, _charms_paths(root, wanted), scratch)
        for lines, constraints, flags in _batches(wanted, pip):
            for name, content in (("requirements", lines), ("constraints", constraints)):
                # uv takes a relative --find-links from the file's folder.
                text = "\n".join(content).replace("--find-links ./", f"--find-links {root.as_uri()}/")
                (scratch / f"{name}.txt").write_text(text, encoding="utf-8")
                flags = [*flags, f"--{name}={scratch / name}.txt"]
            uv(root, failure, *common, *flags, environment=environment | wanted.environment, within=within)
        if nearest.version == python.version:
            # By hash, because unpacking gives every source a new time. What does not compile is never imported either.
            command = [nearest.executable, "-I", "-m", "compileall", "-qq", "--invalidation-mode", "checked-hash"]
            subprocess.run([*within, *command, "-d", shown_as, "."], cwd=into, input=b"", capture_output=True)


def _is_trusted() -> bool:
    return os.environ.get(_TRUST_VARIABLE) == "1"


def _batches(wanted: Requirements, pip: dict[str, str]) -> list[tuple[list[str], list[str], list[str]]]:
    """The requirements, constraints and flags for each run of uv. A lock needs one for each of its indexes."""
    is_offline = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    # For pip, a requirements file's own index comes before the configured one. For uv, a flag would.
    own = [match[1] for line in wanted.lines if (match := re.fullmatch(r"(?:-i|--index-url)[\s=]*(\S+)", line))]
    places = pip | {"index-url": _with_password(own[-1], pip)} if own else pip
    usual = ["--index-strategy=unsafe-best-match", *_flags(places, _PLACES), *(["--no-index"] if is_offline else [])]
    if not wanted.locked:
        return [(wanted.lines + wanted.more, wanted.constraints, [*usual, *wanted.arguments])]
    public = public_index()
    by_flags: dict[tuple[str, ...], list[str]] = {}
    for line in wanted.lines:
        index = wanted.indexes.get(project_name(line), public)
        # Without a network, a copy in a folder of wheels will do, if the lock's hashes can vouch for it.
        is_usual = index.rstrip("/") == public or (is_offline and "--hash" in line and "://" in index)
        only = [f"--index-url={_with_password(index, pip)}", *([] if "://" in index else [f"--find-links={index}"])]
        by_flags.setdefault(tuple(usual if is_usual else only), []).append(line)
    batches = [(lines, wanted.constraints, ["--no-deps", *flags]) for flags, lines in by_flags.items()]
    pins = [line.partition("--hash")[0] for line in wanted.lines if re.match(r"[\w.-]+==", line)]
    return [*batches, (wanted.more, wanted.constraints + pins, usual)] if wanted.more else batches


def _users_paths(root: Path, pip: dict[str, str], environment: dict[str, str]) -> set[Path]:
    """The project, and what pip's settings name. A relative path leads into the charm, whose links are not trusted."""
    folders = [each for each in _paths(root, [pip.get(key, "") for key in _PLACES]) if not each.is_relative_to(root)]
    files = [each for each in _paths(root, list(environment.values())) if not each.is_relative_to(root)]
    return {
        root,
        *workspaces(root),
        *files,
        *(path for each in folders for path in sandboxes.with_linked_folders(each)),
    }


def _charms_paths(root: Path, wanted: Requirements) -> list[Path]:
    lines = [line for line in wanted.lines + wanted.more if "file://" in line or line.startswith("-")]
    texts = [*lines, *wanted.indexes.values(), *wanted.environment.values()]
    return [*(root / location for location in wanted.local), *_paths(root, texts)]


def _paths(root: Path, texts: list[str]) -> list[Path]:
    """The places on this host that settings or requirements may name, by a path or a file: URL."""
    words = [word for text in texts for word in (text, *re.split(r"[\s=]", text))]
    urls = (urllib.parse.unquote(path) for word in words for path in re.findall(r"file://(/[^@#\s]+)", word))
    return [root / path for path in (*urls, *words) if path]


def public_index() -> str:
    """The address that a lock gives for the public index, in place of which pip may have a mirror."""
    arguments = ["pip", "compile", "--emit-index-url", "--no-header", f"--python={sys.executable}", "-"]
    return uv(Path("/"), "cannot run uv", *arguments).split()[-1]


def _with_password(index: str, pip: dict[str, str]) -> str:
    """pip's spelling of an index that a charm names, since the charm's holds no password."""
    known = f"{pip.get('index-url', '')} {pip.get('extra-index-url', '')}".split()
    return next((url for url in known if re.sub(r"//[^/]*@", "//", url).rstrip("/") == index.rstrip("/")), index)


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
