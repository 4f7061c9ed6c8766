"""An archive holds what the recipe's parts say, or packing refuses. Scripts run in a real sandbox."""

import functools
import hashlib
import http.server
import shutil
import stat
import subprocess
import threading
import zipfile

import pytest

from charmwire.errors import CharmwireError, Refused
from charmwire_cli.charms.packing import packer

ALWAYS = {"src/charm.py", "metadata.yaml", "dispatch", "revision"}
PYTHON = {"charm": {"plugin": "python"}}
FILES = dict.fromkeys(["key.pem", ".key.pem", "lib/a.py", "assets/app.conf", "assets/deep/b.txt", "tests/data"], "")


def dump(**settings):
    return PYTHON | {"files": {"plugin": "dump", **{key.replace("_", "-"): each for key, each in settings.items()}}}


def script(text, **settings):
    return PYTHON | {"made": {"plugin": "nil", "override-build": text, **settings}}


CASES = {
    "the python plugin takes src and lib": (PYTHON, "lib/a.py"),
    "prime excludes": (
        {"charm": {"prime": ["-*.pem", "-assets/deep", "-charmcraft.yaml"]}},
        "lib/a.py assets/app.conf",
    ),
    "stage excludes": ({"charm": {"plugin": "uv", "stage": ["-lib"]}}, ""),
    "prime adds to the charm plugin's own": ({"charm": {"prime": ["assets/*.conf"]}}, "lib/a.py assets/app.conf"),
    "prime with the entry point is complete": ({"charm": {"prime": ["src"]}}, ""),
    "source-subdir": (dump(source=".", source_subdir="assets"), "lib/a.py app.conf deep/b.txt"),
    "stage, then prime": (dump(stage=["assets"], prime=["**/*.txt", "*.pem"]), "lib/a.py assets/deep/b.txt"),
    "organize": (
        dump(source="assets", organize={"app.conf": "etc/", "deep": "var"}),
        "lib/a.py etc/app.conf var/b.txt",
    ),
    "organize by wildcard": (dump(source="assets", organize={"*": "all/"}), "lib/a.py all/app.conf all/deep/b.txt"),
    "what is named is not clutter": (dump(prime=["tests/data"]), "lib/a.py tests/data"),
    "a part of tools is passed over": (script("pipx install poetry", **{"build-snaps": ["go"]}), "lib/a.py"),
    "so is getting ready for compiling": (
        {"charm": {"plugin": "uv", "override-build": "rustup default stable\nuv export -o a.txt\ncraftctl default"}},
        "lib/a.py",
    ),
}


@pytest.mark.parametrize(("parts", "expected"), CASES.values(), ids=CASES.keys())
def test_which_files_are_packed(packed, parts, expected):
    reports = []
    assert packed(FILES, parts, report=reports.append).keys() - ALWAYS == set(expected.split())
    assert reports == []


def test_permissions(tree):
    recipe = "parts: {charm: {permissions: [{path: '*.pem', mode: '600'}]}}"
    archive = packer.prepare(tree({"charmcraft.yaml": recipe, "src/charm.py": "", "key.pem": ""}), print).path
    assert stat.S_IMODE(zipfile.ZipFile(archive).getinfo("key.pem").external_attr >> 16) == 0o600


def test_every_python_part_is_installed_and_filtered(packed, wheel):
    wheel("alpha", "1", files=["alpha-1.data/scripts/tool"]), wheel("beta", "1", files=["beta_docs/a"])
    first = {"plugin": "python", "python-packages": ["alpha"], "python-keep-bins": True}
    files = packed({}, {"a": first, "b": {"plugin": "python", "python-packages": ["beta"], "prime": ["-**/*_docs"]}})
    assert {path.rpartition("/")[2] for path in files if path.endswith((".py", "/a"))} == {
        "charm.py",
        "alpha.py",
        "beta.py",
    }
    assert files["venv/bin/tool"] == b"#!/usr/bin/env python3\n"


def test_a_build_step_runs_again_only_when_its_input_changes(packed):
    settings = {"source": "assets", "build-environment": [{"WORD": "of $CRAFT_PART_NAME"}]}
    parts, reports = script('echo "$(cat in) $WORD" >$CRAFT_PART_INSTALL/out', **settings), []
    assert packed({"assets/in": "one"}, parts, report=reports.append)["out"] == b"one of made\n"
    assert packed({"src/charm.py": "# edited"}, parts, report=reports.append)["out"] == b"one of made\n"
    assert len(reports) == 1
    assert packed({"assets/in": "two"}, parts)["out"] == b"two of made\n"


def test_a_build_step_is_kept_from_the_host(packed, tmp_path, monkeypatch):
    (tmp_path / "private").write_text("secret")
    monkeypatch.setenv("TOKEN", "secret")
    text = f"(echo ${{TOKEN-none}}; cat {tmp_path}/private; touch {tmp_path}/web/new) >$CRAFT_PART_INSTALL/out || true"
    assert packed({}, script(text))["out"] == b"none\n"
    assert not (tmp_path / "web/new").exists()


def test_scripts_for_every_step_see_the_plugins_work_and_earlier_parts(packed, wheel):
    wheel("alpha", "1")
    charm = {
        "after": ["first"],
        "override-pull": "craftctl default\necho pulled >src/pulled",
        "override-build": "sh helper.sh\ncraftctl default\nmv $CRAFT_PART_INSTALL/venv/{alpha,renamed}.py",
        "override-prime": "craftctl default\nrm unwanted\ngit describe --always >stamp",
    }
    first = {"plugin": "dump", "source": "assets", "override-stage": "craftctl default\necho b >>a", "prime": ["-*"]}
    files = {"helper.sh": "cp $CRAFT_STAGE/a copied", ".jujuignore": "helper.sh", "assets/a": "a", "unwanted": ""}
    made = packed(files | {"requirements.txt": "alpha"}, {"charm": charm, "first": first})
    assert (made["src/pulled"], made["copied"], made["stamp"]) == (b"pulled\n", b"ab\n", b"unknown\n")
    assert made.keys() & {"venv/renamed.py", "venv/alpha.py", "helper.sh", "unwanted", "a"} == {"venv/renamed.py"}


@pytest.mark.parametrize("step", ["stage", "prime"])
def test_a_script_may_leave_out_all_of_a_parts_files(packed, step):
    first = {"plugin": "dump", "source": "assets", f"override-{step}": "craftctl default\nrm key.pem"}
    assert packed({"assets/key.pem": ""}, {"first": first} | PYTHON).keys() == ALWAYS


def test_a_poetry_part_needs_no_rust_and_finds_its_requirements(packed, wheel):
    wheel("alpha", "1")
    text = """
    if [[ "$CRAFT_PLATFORM" == ubuntu@22.04:* ]]; then
      snap install rustup --classic
    else
      apt-get install rustup -y
    fi
    rustup default stable
    craftctl default
    cp requirements.txt "$CRAFT_PART_INSTALL"
    uv --version
    """
    files = packed({"pyproject.toml": 'project.dependencies = ["alpha"]'}, {"poetry": {"override-build": text}})
    assert files["requirements.txt"] == b"alpha"
    assert any(path.endswith("/alpha.py") for path in files)


def test_a_folder_that_is_said_to_be_a_repository_gives_its_tracked_files(packed, tree):
    root = tree(FILES)
    subprocess.run("git init -q && git add assets/app.conf", shell=True, cwd=root, check=True)
    assert packed({}, dump(source=".", source_type="git")).keys() - ALWAYS == {"lib/a.py", "assets/app.conf"}


def test_an_archive_as_a_source_is_checked_and_unpacked(packed, tree, tmp_path):
    tree({"metadata.yaml": None, "top/file": "packed"}, "content")
    archive = shutil.make_archive(tree({}) / "content", "gztar", tmp_path / "content", "top")
    with open(archive, "rb") as file:
        checksum = "sha256/" + hashlib.file_digest(file, "sha256").hexdigest()
    assert packed({}, dump(source="content.tar.gz", source_checksum=checksum))["file"] == b"packed"
    with pytest.raises(Refused, match="does not match its source-checksum"):
        packed({}, dump(source="content.tar.gz", source_checksum="sha256/00"))


def test_a_repository_as_a_source_is_cloned_at_its_tag(packed, tree):
    root = tree({"metadata.yaml": None, "file": "tagged"}, "served/repository")
    git = ["git", "-C", root, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in ("init -q", "add .", "commit -qm a", "tag v1", "rm -q file", "commit -qm b", "update-server-info"):
        subprocess.run([*git, *words.split()], check=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            files = packed({}, dump(source=f"http://127.0.0.1:{server.server_port}/.git", source_tag="v1"))
        finally:
            server.shutdown()
    assert {path: files[path] for path in files.keys() - ALWAYS} == {"file": b"tagged"}


def test_a_step_that_fails_stops_packing_and_can_be_skipped(packed, monkeypatch):
    parts = script("no-such-compiler -o $CRAFT_PART_INSTALL/out", prime=["out"])
    with pytest.raises(Refused, match=r'"made": .*no-such-compiler: command not found.*CHARMWIRE_SKIP_PARTS=made$'):
        packed({}, parts)
    monkeypatch.setenv("CHARMWIRE_SKIP_PARTS", "made")
    assert packed({}, parts).keys() == ALWAYS


REFUSALS = {
    "the plugin go is not supported.*CHARMWIRE_SKIP_PARTS=tool": PYTHON | {"tool": {"plugin": "go"}},
    "stage-snaps is not supported": dump(stage_snaps=["a"]),
    "overlay-script is not a key": dump(overlay_script="a"),
    "has no folder lost": dump(source_subdir="lost"),
    "source lost is not a folder": dump(source="lost"),
    'has no "lost"': dump(prime=["lost"]),
    "cannot reach outside": dump(organize={"key.pem": "../key.pem"}),
    'different files at "src/charm.py"': dump(stage=["src/charm.py"], organize={"metadata.yaml": "src/charm.py"}),
    "circle or an unknown part": dump(after=["lost"]),
    "in octal": dump(permissions=[{"mode": "rwx"}]),
    "entry point .* left out": {"charm": {"prime": ["-src"]}},
}


@pytest.mark.parametrize(("message", "parts"), REFUSALS.items(), ids=REFUSALS.keys())
def test_refusals(packed, message, parts):
    with pytest.raises(CharmwireError, match=message):
        packed(FILES, parts)
