"""Which packages a charm gets, from where, and for which Python. uv really installs them, from wheels made here."""

import hashlib
import re
import subprocess
import zipfile

import pytest
from click.testing import CliRunner

from charmwire.errors import CharmwireError, Refused
from charmwire_cli.charms.packing import dependencies, installer, packer
from charmwire_cli.charms.packing.recipe import Recipe
from charmwire_cli.charms.packing.targets import Python, Target
from charmwire_cli.commands.pack import pack
from charmwire_host import system

PROJECT = '[project]\nname = "web"\nversion = "1"\ndependencies = ["alpha"]\n'
GROUPS = """
[project.optional-dependencies]
fast = ["speed"]
[dependency-groups]
dev = ["tester"]
usual = ["beta"]
libs = ["gamma"]
[tool.uv]
default-groups = ["dev", "usual"]
"""
POETRY = """
[tool.poetry.dependencies]
python = "^3.8"
alpha = { version = "^1.2", extras = ["fast"] }
old = { version = "*", python = "<3.9" }
chosen = { version = "*", optional = true }
[tool.poetry.extras]
more = ["chosen"]
[tool.poetry.group.libs.dependencies]
shared = { git = "https://example.org/shared.git", subdirectory = "py" }
[tool.poetry.group.dev.dependencies]
tester = "*"
"""
POETRY_LOCK = """
[[package]]
name = "alpha"
version = "1.4"
files = [{ file = "alpha.whl", hash = "sha256:1" }]
extras = { fast = ["speed (>=1)"], slow = ["tester"] }
[package.dependencies]
speed = { version = ">=1", optional = true, markers = 'extra == "fast"' }
tester = { version = "*", optional = true }
forked = [{ version = "1", python = "<3.10" }, { version = "2", markers = 'python_version >= "3.10"' }]
"""
POETRY_LOCK += "".join(
    f'[[package]]\nname = "{name}"\nversion = "{version}"\n'
    for name, version in map(
        str.split, ["speed 3", "forked 1", "forked 2", "tester 1", "chosen 1", "old 1", "shared 1"]
    )
)
POETRY_LOCK += """[package.source]
type = "git"
url = "https://example.org/shared.git"
resolved_reference = "abc123"
subdirectory = "py"
"""
LOCKED = ["alpha==1.4 --hash=sha256:1", "forked==2", "speed==3"]
LIBRARY = '"""Uses PYDEPS."""\nPYDEPS = [\n    "Alpha>=9",\n    "beta[x]",\n]\nraise SystemExit\n'
MACHINE = {"amd64": "x86_64", "arm64": "aarch64"}[system.architecture()]


def choose(root, warnings=None):
    python = Python("python3", "3.11.2", "x86_64")
    with dependencies.well_formed():
        return dependencies.choose(
            root, Recipe.read(root).python_parts[0], python, (), [] if warnings is None else warnings
        )


def part(settings):
    return {"charmcraft.yaml": f"parts: {{charm: {{{settings}}}}}"}


def installed(files):
    return sorted({match[1] for path in files if (match := re.search(r"([^/]+)\.dist-info/", path))})


def uv_lock(*wheels, registry, python=">=3.8"):
    """A project that needs alpha, locked to these wheels of its version 1."""
    listed = ", ".join(f'{{url = "file:///nowhere/{each.name}", hash = "{sha256(each)}"}}' for each in wheels)
    lock = (
        f'version = 1\nrequires-python = "{python}"\n'
        '[[package]]\nname = "web"\nversion = "1"\nsource = {virtual = "."}\ndependencies = [{name = "alpha"}]\n'
        f'[[package]]\nname = "alpha"\nversion = "1"\nsource = {{registry = "{registry}"}}\nwheels = [{listed}]\n'
    )
    return {"pyproject.toml": f'{PROJECT}requires-python = "{python}"\n', "uv.lock": lock}


def sha256(path):
    return "sha256:" + hashlib.sha256(path.read_bytes()).hexdigest()


def index(wheel, folder, code):
    """A package index in a folder, with alpha 1. Returns its address and that wheel."""
    path = wheel("alpha", "1", into=folder / "alpha", code=code)
    (folder / "alpha/index.html").write_text(f'<a href="{path.name}">{path.name}</a>')
    return folder.as_uri(), path


BY_POETRY = {"pyproject.toml": POETRY, "poetry.lock": POETRY_LOCK}
CASES = {
    "nothing": ({"pyproject.toml": "[tool.ruff]"}, []),
    "a requirements file": (
        {"requirements.txt": "\ufeffalpha \\\r\n >=1 # why\r\n-e .\r\n-r more/b.txt\r\n", "more/b.txt": "beta"},
        ["alpha >=1", "beta"],
    ),
    "the charm plugin's own file before a lock": (BY_POETRY | {"requirements.txt": "beta"} | part(""), ["beta"]),
    "a lock for a file that a build step makes": (BY_POETRY | part("charm-requirements: [made.txt]"), LOCKED),
    "the python plugin": ({"a.txt": "alpha"} | part("plugin: python, python-requirements: [a.txt]"), ["alpha"]),
    "binary packages": ({"requirements.txt": "alpha"} | part("charm-binary-python-packages: [b]"), ["alpha", "b"]),
    "a library's needs": ({"requirements.txt": "alpha==1", "lib/charms/a/v0/b.py": LIBRARY}, ["alpha==1", "beta[x]"]),
    "poetry without a lock": ({"pyproject.toml": POETRY}, ["alpha[fast] (>=1.2,<2.0)", 'old ; python_version < "3.9"']),
    "poetry's lock, with a byte order mark": ({name: "\ufeff" + text for name, text in BY_POETRY.items()}, LOCKED),
    "poetry's extras": (
        BY_POETRY | part("plugin: poetry, poetry-export-extra-args: [-E, more]"),
        [*LOCKED, "chosen==1"],
    ),
    "poetry's groups and subdirectory": (
        BY_POETRY | part("plugin: poetry, poetry-export-extra-args: ['--only=main,libs']"),
        [*LOCKED, "shared @ git+https://example.org/shared.git@abc123#subdirectory=py"],
    ),
    "poetry with a standard project": (
        {"pyproject.toml": PROJECT + '[project.optional-dependencies]\nx = ["speed"]', "poetry.lock": POETRY_LOCK},
        LOCKED[:2],
    ),
}


@pytest.mark.parametrize(("files", "lines"), CASES.values(), ids=CASES.keys())
def test_what_is_asked_for(tree, files, lines):
    found = choose(tree(files))
    assert sorted(found.lines + found.more) == sorted(lines)


@pytest.mark.parametrize("is_locked", [True, False], ids=["locked", "unlocked"])
def test_uv_installs_default_groups_and_what_the_part_names(tree, packed, wheel, is_locked):
    for name in ("alpha", "beta", "gamma", "speed", "tester", "other"):
        folder = wheel(name, "1").parent
    root = tree({"pyproject.toml": PROJECT + GROUPS})
    if is_locked:
        installer.uv(root, "", "lock", "--no-index", f"--find-links={folder}", f"--python={system.base_interpreter()}")
        wheel("alpha", "2")
    files = packed({}, {"charm": {"plugin": "uv", "uv-groups": ["libs"], "uv-extras": ["fast"]}})
    assert installed(files) == ["alpha-1", "beta-1", "gamma-1", "speed-1"]


def test_a_workspace_member_uses_the_lock_above_it(tree, wheel):
    files = uv_lock(wheel("alpha", "1"), registry="file:///nowhere")
    lock = files["uv.lock"].replace('"."', '"web"') + '[manifest]\nmembers = ["web"]\n'
    tree({"pyproject.toml": '[tool.uv.workspace]\nmembers = ["web"]', "uv.lock": lock}, "repository")
    (line,) = choose(tree({"pyproject.toml": PROJECT}, "repository/web")).lines
    assert line.startswith("alpha==1 --hash=")


@pytest.mark.parametrize("tool", ["uv", "poetry"])
def test_a_locks_index_and_hashes_are_binding(packed, wheel, tmp_path, monkeypatch, tool):
    private, path = index(wheel, tmp_path / "private", "ours = 1")
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", index(wheel, tmp_path / "public", "impostor = 1")[0])
    poetry_lock = (
        f'[[package]]\nname = "alpha"\nversion = "1"\nfiles = [{{hash = "{sha256(path)}"}}]\n'
        f'source = {{type = "legacy", url = "{private}"}}'
    )
    files = uv_lock(path, registry=private) if tool == "uv" else {"pyproject.toml": PROJECT, "poetry.lock": poetry_lock}
    assert b"ours" in packed(files)["venv/alpha.py"]
    with pytest.raises(Refused, match=r"^cannot install the dependencies .*Hash mismatch.* output is in /.*log$"):
        packed({name: text.replace(sha256(path), "sha256:" + "0" * 64) for name, text in files.items()})


def test_pips_mirror_serves_what_is_locked_to_the_public_index(packed, wheel, tmp_path, monkeypatch):
    mirror, path = index(wheel, tmp_path / "mirror", "")
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = file:///nowhere\n[install]\nindex-url = {mirror}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.delenv("PIP_NO_INDEX")
    assert installed(packed(uv_lock(path, registry=installer.public_index()))) == ["alpha-1"]


def test_a_requirements_files_index_comes_before_pips(packed, wheel, tmp_path, monkeypatch):
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", index(wheel, tmp_path / "public", "impostor = 1")[0])
    private = index(wheel, tmp_path / "private", "ours = 1")[0]
    assert b"ours" in packed({"requirements.txt": f"--index-url {private}\nalpha"})["venv/alpha.py"]


def test_pips_folders_may_lead_to_files_elsewhere(packed, wheel, tmp_path, monkeypatch):
    listed, linked = wheel("alpha", "1", into=tmp_path / "files/a"), wheel("beta", "1", into=tmp_path / "kept")
    (tmp_path / "wheels" / linked.name).symlink_to(linked)
    (tmp_path / "simple/alpha").mkdir(parents=True)
    (tmp_path / "simple/alpha/index.html").write_text(f'<a href="../../files/a/{listed.name}">{listed.name}</a>')
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "simple").as_uri())
    assert installed(packed({"requirements.txt": "alpha\nbeta"})) == ["alpha-1", "beta-1"]


@pytest.fixture
def without_a_wheel(wheel, tmp_path, monkeypatch):
    """The files of a charm that needs a package's source, whose backend writes beside that and into `tmp_path`."""
    monkeypatch.setenv("TOKEN", "secret")
    built = wheel("alpha", "1", into=tmp_path / "web/alpha")
    backend = f"""
import os, shutil, zipfile
def build_wheel(folder, *_, **__):
    open("beside", "w").close()
    os.system("touch {tmp_path}/outside {tmp_path}/web/outside")
    with zipfile.ZipFile(shutil.copy("{built.name}", folder), "a") as file:
        file.writestr("token", os.environ.get("TOKEN", "none"))
    return "{built.name}"
"""
    project = 'build-system = {requires = [], build-backend = "backend", backend-path = ["."]}'
    return {"requirements.txt": "./alpha", "alpha/pyproject.toml": project, "alpha/backend.py": backend}


def test_a_dependency_is_built_in_a_sandbox(packed, without_a_wheel, tmp_path):
    assert packed(without_a_wheel)["venv/token"] == b"none"
    assert [*tmp_path.rglob("outside"), *tmp_path.rglob("beside")] == []


def test_with_no_sandbox_a_dependency_is_built_only_if_trusted(packed, without_a_wheel, tmp_path, monkeypatch):
    monkeypatch.setattr(installer.sandbox, "problem", lambda: "the kernel is too old")
    for lines in ("./alpha", "--no-binary alpha\nalpha @ ./alpha"):
        with pytest.raises(Refused, match="CHARMWIRE_TRUST_DEPENDENCIES=1"):
            packed(without_a_wheel | {"requirements.txt": lines})
    assert not (tmp_path / "outside").exists()
    monkeypatch.setenv("CHARMWIRE_TRUST_DEPENDENCIES", "1")
    assert packed(without_a_wheel)["venv/token"] == b"secret"


def test_a_lock_does_not_drop_what_the_recipe_adds(packed, wheel):
    files = uv_lock(wheel("alpha", "1"), registry="file:///nowhere")
    wheel("alpha", "2")
    wheel("beta", "1", needs="alpha")
    assert installed(packed(files, {"charm": {"charm-python-packages": ["beta"]}})) == ["alpha-1", "beta-1"]


def test_a_requirements_file_may_name_a_folder_of_wheels(packed, wheel, tmp_path):
    wheel("alpha", "1", into=tmp_path / "web/my wheels")
    assert installed(packed({"requirements.txt": "-f 'my wheels'\nalpha"})) == ["alpha-1"]


@pytest.fixture
def compiled(wheel):
    """Makes alpha's wheel for one version of Python and of the C library."""

    def make(minor, manylinux="2_17", machine=MACHINE):
        extension = f"core_{manylinux}.cpython-3{minor}-{machine}-linux-gnu.so"
        return wheel("alpha", "1", tag=f"cp3{minor}-cp3{minor}-manylinux_{manylinux}_{machine}", files=[extension])

    return make


@pytest.mark.parametrize(
    ("base", "architecture", "extension"),
    [
        ("ubuntu@22.04", "amd64", "core_2_17.cpython-310-x86_64-linux-gnu.so"),
        ("ubuntu@24.04", "amd64", "core_2_39.cpython-312-x86_64-linux-gnu.so"),
        ("ubuntu@24.04", "arm64", "core_2_17.cpython-312-aarch64-linux-gnu.so"),
    ],
)
def test_wheels_suit_the_targets_python_and_platform(packed, compiled, base, architecture, extension):
    for minor in (10, 11, 12):
        compiled(minor, "2_17", "x86_64"), compiled(minor, "2_39", "x86_64"), compiled(minor, "2_17", "aarch64")
    files = packed({"requirements.txt": "alpha"}, target=Target(base, architecture))
    assert [path for path in files if path.endswith(".so")] == [f"venv/{extension}"]


@pytest.fixture
def for_another_python(tree, compiled):
    """A tree that is locked for a Python that this host lacks, and that Python's minor version."""
    minor = next(each for each in (12, 14, 10) if not Target().python(f"==3.{each}.*").satisfies(f"==3.{each}.*"))
    files = uv_lock(compiled(minor), registry="file:///nowhere", python=f"==3.{minor}.*")
    return tree({**files, **part("plugin: uv"), "src/charm.py": ""}), minor


def test_ctl_pack_packs_for_the_python_that_a_lock_needs(for_another_python, tmp_path):
    root, minor = for_another_python
    assert CliRunner().invoke(pack, [str(root), "-o", str(tmp_path / "web.charm")]).exit_code == 0
    extension = f"venv/lib/python3.{minor}/site-packages/core_2_17.cpython-3{minor}-{MACHINE}-linux-gnu.so"
    assert extension in zipfile.ZipFile(tmp_path / "web.charm").namelist()


def test_a_machine_with_the_wrong_python_is_named_as_the_cause(for_another_python):
    root, minor = for_another_python
    with pytest.raises(Refused, match=rf"for Python 3\.\d+, as uv\.lock is for Python ==3\.{minor}.*--base"):
        packer.prepare(root, print)


def test_what_the_host_has_is_packed_for_another_machine(packed, wheel, monkeypatch):
    wheel("requests", "1")
    here = Target().python()
    monkeypatch.setattr(
        "charmwire_cli.charms.packing.targets._probe",
        lambda *_: Python(here.executable, here.full_version, MACHINE, ["requests"]),
    )
    files = {"src/charm.py": "import requests"}
    assert installed(packed(files)) == []
    assert installed(packed(files, target=Target("debian@12"))) == ["requests-1"]


def test_a_clone_that_fails_is_named_as_the_cause(packed, wheel, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path / "empty"], check=True)
    with pytest.raises(Refused, match=r"alpha @ git\+file:.*fatal: couldn't find remote ref"):
        packed({"requirements.txt": f"alpha @ git+file://{tmp_path}/empty"})


def test_a_stale_lock_is_a_warning(tree, wheel):
    warnings = []
    files = uv_lock(wheel("alpha", "1"), registry="file:///nowhere")
    choose(tree(files | {"pyproject.toml": PROJECT.replace("alpha", "newer")}), warnings)
    assert warnings == ["uv.lock lacks newer, which pyproject.toml needs; run `uv lock`"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"pyproject.toml": "[project"}, "pyproject.toml is not valid TOML"),
        ({"pyproject.toml": "project = 1"}, "malformed"),
        (
            {"pyproject.toml": PROJECT, "uv.lock": 'version = 9\npackage = [{name = "web", source = {virtual = "."}}]'},
            "cannot read uv.lock",
        ),
        ({"requirements.txt": "-r requirements.txt"}, "includes itself"),
        (part("charm-requirements: [a.txt]"), "cannot read .*a.txt"),
        (BY_POETRY | {"pyproject.toml": POETRY.replace("^1.2", "^2")}, "poetry.lock has no alpha.*run `poetry lock`"),
        (BY_POETRY | part("plugin: poetry, poetry-with: [lost]"), "no group or extra lost"),
        ({"pyproject.toml": POETRY + '[[tool.poetry.source]]\nname = "ours"'}, "has no lock"),
    ],
)
def test_refusals(tree, files, message):
    with pytest.raises(CharmwireError, match=message):
        choose(tree(files))
