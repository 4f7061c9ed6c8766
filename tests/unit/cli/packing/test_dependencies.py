import pytest
from pip._internal.models.index import PyPI

from charmwire.errors import InvalidInput
from charmwire_cli.charms.packing import dependencies, interpreters, lock_files
from charmwire_cli.charms.packing.recipe import Recipe

PROJECT = '[project]\nname = "web"\ndependencies = ["alpha"]\n'
UV_LOCK = """
version = 1
[[package]]
name = "web"
source = { virtual = "." }
dependencies = [
    { name = "alpha", extra = ["fast"] },
    { name = "forked", version = "1", marker = "python_full_version < '3.10'" },
    { name = "forked", version = "2", marker = "python_full_version >= '3.10'" },
]
[package.dev-dependencies]
dev = [{ name = "tester" }]
libs = [{ name = "shared" }]
[[package]]
name = "alpha"
version = "1"
source = { registry = "DEFAULT_INDEX" }
dependencies = [{ name = "tester", marker = "sys_platform == 'win32'" }]
[package.optional-dependencies]
fast = [{ name = "speed" }]
slow = [{ name = "tester" }]
[[package]]
name = "speed"
version = "3"
dependencies = [{ name = "alpha" }]
[[package]]
name = "forked"
version = "1"
[[package]]
name = "forked"
version = "2"
[[package]]
name = "tester"
version = "1"
[[package]]
name = "shared"
version = "1"
source = { git = "https://example.org/shared?subdirectory=py&rev=main#abc123" }
""".replace("DEFAULT_INDEX", PyPI.simple_url)
LOCKED = ["alpha==1", "forked==2", "speed==3"]
POETRY = """
[tool.poetry.dependencies]
python = "^3.8"
alpha = { version = "^1.2", extras = ["fast"] }
old = { version = "*", python = "<3.9" }
[tool.poetry.group.libs.dependencies]
beta = "2.0"
[tool.poetry.group.dev.dependencies]
tester = "*"
"""
UV_SOURCES = """
project.dependencies = ["My_Library[fast]>=1"]
[dependency-groups]
outer = [{ include-group = "inner" }, "gamma>1"]
inner = ["beta; os_name == 'posix'"]
[tool.uv.sources]
my-library = { path = "library", editable = true }
beta = { git = "https://example.org/b", tag = "v1", subdirectory = "py" }
gamma = { index = "other" }
"""
LIBRARY = '"""Uses PYDEPS."""\nPYDEPS = [\n    "Alpha>=9",\n    "beta",\n]\nraise SystemExit\n'


@pytest.fixture(autouse=True)
def python_3_11(monkeypatch):
    markers = {"python_version": "3.11", "python_full_version": "3.11.2"}
    monkeypatch.setattr(interpreters, "find", lambda _: interpreters.Interpreter("python3", [], markers))


def choose(root, warnings=None):
    return dependencies.choose(root, Recipe.read(root).python_part, [] if warnings is None else warnings)[0]


def part(settings):
    return {"charmcraft.yaml": f"parts: {{charm: {{{settings}}}}}"}


UV = {"pyproject.toml": PROJECT, "uv.lock": UV_LOCK}
CASES = {
    "nothing": ({"pyproject.toml": "[tool.ruff]"}, []),
    "a requirements file": (
        {"requirements.txt": "\ufeffalpha \\\r\n >=1 # why\r\n-e .\r\n-r more/b.txt\r\n", "more/b.txt": "beta"},
        ["alpha   >=1", "beta"],
    ),
    "pyproject.toml": ({"pyproject.toml": PROJECT}, ["alpha"]),
    "a lock before the rest": (UV | {"requirements.txt": "beta"}, LOCKED),
    "the charm plugin's own file before a lock": (UV | {"requirements.txt": "beta"} | part(""), ["beta"]),
    "a lock for a file that a build step makes": (UV | part("charm-requirements: [made.txt]"), LOCKED),
    "a uv group": (
        UV | part("plugin: uv, uv-groups: [libs]"),
        [*LOCKED[:2], "shared @ git+https://example.org/shared@abc123#subdirectory=py", LOCKED[2]],
    ),
    "uv's sources and groups without a lock": (
        {"pyproject.toml": UV_SOURCES} | part("plugin: uv, uv-groups: [outer]"),
        ["./library[fast]", 'beta @ git+https://example.org/b@v1#subdirectory=py ; os_name == "posix"', "gamma>1"],
    ),
    "the python plugin": ({"a.txt": "alpha"} | part("plugin: python, python-requirements: [a.txt]"), ["alpha"]),
    "binary packages": (
        {"requirements.txt": "alpha"} | part("charm-binary-python-packages: [beta]"),
        ["alpha", "beta"],
    ),
    "a library's needs": ({"requirements.txt": "alpha==1", "lib/charms/a/v0/b.py": LIBRARY}, ["alpha==1", "beta"]),
    "poetry": (
        {"pyproject.toml": POETRY} | part("plugin: poetry, poetry-export-extra-args: [--only, 'main,libs']"),
        ["alpha[fast]>=1.2,<2", 'old ; python_version < "3.9"', "beta==2.0"],
    ),
}


@pytest.mark.parametrize(("files", "lines"), CASES.values(), ids=CASES.keys())
def test_what_is_installed(tree, files, lines):
    assert choose(tree(files)).lines == lines


def test_a_workspace_member_uses_the_lock_above_it(tree):
    tree({"pyproject.toml": "[tool.uv.workspace]", "uv.lock": UV_LOCK.replace('"."', '"web"')}, "repository")
    assert choose(tree({"pyproject.toml": PROJECT}, "repository/web")).lines == LOCKED


def test_poetrys_lock_holds_the_versions(tree):
    lock = '[[package]]\nname = "alpha"\nversion = "1.4"'
    assert choose(tree({"pyproject.toml": POETRY, "poetry.lock": lock})).constraints == ["alpha==1.4"]


@pytest.mark.parametrize(
    ("constraint", "specifier"),
    [
        ("^0.2.3", ">=0.2.3,<0.3"),
        ("~1.2.3", ">=1.2.3,<1.3"),
        ("~=1.2", "~=1.2"),
        (">= 1, <2", ">=1,<2"),
        ("1.*", "==1.*"),
    ],
)
def test_poetry_constraints(constraint, specifier):
    assert lock_files.poetry_specifier(constraint) == specifier


def test_a_stale_lock_and_another_python_are_warnings(tree):
    warnings = []
    choose(
        tree(UV | {"pyproject.toml": PROJECT.replace('"alpha"', '"newer"') + 'requires-python = ">=3.12"'}), warnings
    )
    assert warnings == [
        "the charm asks for Python >=3.12, but hooks will run 3.11",
        "uv.lock lacks newer, which pyproject.toml needs; run `uv lock`",
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"pyproject.toml": "[project"}, "pyproject.toml is not valid TOML"),
        ({"pyproject.toml": "project = 1"}, "malformed"),
        ({"uv.lock": "version = 2"}, "newer than version 1"),
        ({"requirements.txt": "-r requirements.txt"}, "includes itself"),
        (part("charm-requirements: [a.txt]"), "cannot read .*a.txt"),
    ],
)
def test_refusals(tree, files, message):
    with pytest.raises(InvalidInput, match=message):
        choose(tree(files))
