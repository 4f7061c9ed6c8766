import concurrent.futures
import hashlib
import os
import subprocess
import sys
import zipfile

import pytest
import yaml
from click.testing import CliRunner
from tests.support.packing import pack_directory

from charmwire.charm import archive, dispatch
from charmwire.errors import CharmwireError, NotFound, Refused, Unavailable
from charmwire_cli.charms import search
from charmwire_cli.charms.packing import packer, targets
from charmwire_cli.commands.pack import pack
from charmwire_host import system, unpacking

RECIPE = """\
name: web
title: The web
summary: s
description: d
base: ubuntu@24.04
requires: {db: {interface: mysql}}
config: {options: {version: {type: string, default: 1.10}}}
actions: {backup: {description: Copies.}}
"""


def prepare(path):
    return packer.prepare(path, lambda _: None)


def unpacked(packed, destination):
    unpacking.unpack(packed.path, destination)
    return destination


def run(unit, **environment):
    path = system.hook_path(os.environ["PATH"])
    return subprocess.run(
        [unit / "dispatch"], cwd=unit, env={"PATH": path, **environment}, capture_output=True, text=True
    )


def test_a_source_tree_runs_and_is_installed_once_even_when_packed_twice_at_once(tree, wheel, tmp_path):
    wheels = [wheel("alpha", "1", needs="beta"), wheel("beta", "2")]
    code = "import sys, alpha, beta, charms.a.v0.b\nprint(alpha.VERSION, beta.VERSION, sys.prefix)"
    files = {"metadata.yaml": None, "charmcraft.yaml": RECIPE, "requirements.txt": "alpha", "src/charm.py": code}
    root = tree(files | {"lib/charms/a/v0/b.py": ""})
    before, reports = sorted(root.rglob("*")), []
    with concurrent.futures.ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: packer.prepare(root, reports.append), range(2))
    assert (len(reports), first, first.warnings) == (1, second, [])
    assert first.digest == hashlib.sha256(first.path.read_bytes()).hexdigest()
    assert archive.read_charm(first.path.read_bytes()) == first.charm == archive.declared_in(root)
    assert sorted(root.rglob("*")) == before

    unit = unpacked(first, tmp_path / "a unit's folder")
    result = run(unit, PYTHONVERBOSE="1")
    alpha, beta, prefix = result.stdout.split(maxsplit=2)
    assert (alpha, beta) == ("1", "2")
    assert sys.prefix == sys.base_prefix or prefix.strip() != sys.prefix
    assert f".pyc matches {unit}/venv/alpha.py" in result.stderr
    assert yaml.safe_load((unit / "metadata.yaml").read_text())["display-name"] == "The web"

    for path in wheels:
        path.unlink()
    (root / "src/charm.py").write_text(code + "\n# edited")
    assert packer.prepare(root, reports.append).digest != first.digest
    assert len(reports) == 1


def test_a_virtualenv_runs_hooks_and_the_charms_own_scripts(tree, wheel, tmp_path):
    wheel("alpha", "1")
    code = "import alpha\nprint(alpha.VERSION)"
    packed = prepare(
        tree({"charmcraft.yaml": "parts: {a: {plugin: python, python-packages: [alpha]}}", "src/charm.py": code})
    )
    assert run(unpacked(packed, tmp_path / "unit")).stdout == "1\n"
    assert packed.charm.python == ""
    assert subprocess.check_output([tmp_path / "unit/venv/bin/python", "-I", "-c", code]) == b"1\n"


def test_dispatch_refuses_another_python_only_for_compiled_packages(tmp_path):
    elsewhere = str(tmp_path / "python3.1")
    (tmp_path / "it's.py").write_text("print('ran')")
    results = []
    for native in (False, True):
        (tmp_path / "dispatch").write_text(
            dispatch.for_entrypoint("it's.py", b"", "venv", elsewhere, "3.1", installed=True, native=native)
        )
        (tmp_path / "dispatch").chmod(0o755)
        results.append(run(tmp_path))
    assert [(result.returncode, result.stdout) for result in results] == [(0, "ran\n"), (1, "")]
    assert "built for Python 3.1" in results[1].stderr


def test_what_a_source_tree_brings_along(tree):
    files = ["src/charm.py", "templates/a.j2"]
    clutter = ["tests/test_a.py", ".tox/a", ".python-version", "env/pyvenv.cfg", "env/bin/python", "src/__pycache__/a"]
    root = tree(dict.fromkeys(files + clutter, ""))
    (root / "lib").symlink_to(tree({"metadata.yaml": None, "shared.py": ""}, "common"))
    with zipfile.ZipFile(prepare(root).path) as file:
        paths = {name for name in file.namelist() if not name.endswith("/")}
    assert paths == {*files, "lib/shared.py", "metadata.yaml", "dispatch", "revision"}


def test_a_charm_of_hooks_is_packed_as_it_is(tree):
    root = tree({"hooks/install": "#!/bin/sh", "requirements.txt": "only-for-its-tests", "tests/a": ""})
    (root / "hooks/install").chmod(0o755)
    assert prepare(root).path.read_bytes() == pack_directory(root)


def test_hooks_get_the_framework_that_they_require_and_do_not_bring(tree, wheel, tmp_path):
    wheel("charmhelpers", "1")
    hook = "#!/usr/bin/env python3\nimport charmhelpers, sys\nprint(sys.argv[0].rpartition('/')[2])"
    root = tree({"hooks/hooks.py": hook, "requirements.txt": "charmhelpers"})
    (root / "hooks/hooks.py").chmod(0o755)
    (root / "hooks/install").symlink_to("hooks.py")
    unit = unpacked(prepare(root), tmp_path / "unit")
    results = [run(unit, JUJU_DISPATCH_PATH=path) for path in ("hooks/install", "hooks/start", "actions/go")]
    assert [(result.returncode, result.stdout) for result in results] == [(0, "install\n"), (0, ""), (1, "")]
    (root / "hooks/charmhelpers").mkdir()
    assert prepare(root).path.read_bytes() == pack_directory(root)


def test_hooks_get_what_ubuntu_has_and_this_python_lacks(tree, wheel, tmp_path, monkeypatch):
    wheel("six", "7")
    bare = tmp_path / "bin/python3"
    bare.parent.mkdir()
    bare.write_text(f'#!/bin/sh\nexec {system.base_interpreter()} -S "$@"\n')
    bare.chmod(0o755)
    monkeypatch.setenv("PATH", f"{bare.parent}:{os.environ['PATH']}")
    root = tree(
        {
            "hooks/install": f"#!{bare}\nimport charmhelpers.core.hookenv",
            "hooks/charmhelpers/core/hookenv.py": "import six\nimport yaml\nprint(six.VERSION)",
            "hooks/charmhelpers/contrib/unused.py": "import jinja2",
            "hooks/yaml.py": "",
            "requirements.txt": "only-for-its-tests",
        }
    )
    (root / "hooks/install").chmod(0o755)
    assert run(unpacked(prepare(root), tmp_path / "unit"), JUJU_DISPATCH_PATH="hooks/install").stdout == "7\n"


@pytest.mark.parametrize(("script", "seconds"), [("exit 1", 30), ("exec sleep 60", 0.1)])
def test_a_broken_python_is_not_taken_to_have_every_package(tree, tmp_path, monkeypatch, script, seconds):
    broken = tmp_path / "python3"
    broken.write_text(f"#!/bin/sh\n{script}\n")
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(targets, "_ANSWER_SECONDS", seconds)
    with pytest.raises(Refused, match="does not answer"):
        prepare(tree({"hooks/install": "import six"}))


def test_a_built_reactive_charm_may_still_hold_its_recipe(tree):
    root = tree({"charmcraft.yaml": "parts: {charm: {plugin: reactive}}", ".build.manifest": "{}", "layer.yaml": ""})
    assert prepare(root).warnings == []


def test_a_build_script_that_only_stamps_a_version_is_followed(tree, tmp_path):
    script = "craftctl default  # As usual.\\ngit describe --always > $CRAFT_PART_INSTALL/version\\n"
    root = tree({"charmcraft.yaml": f'parts: {{charm: {{override-build: "{script}"}}}}', "src/charm.py": ""})
    git = ["git", "-C", root, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in ("init -q", "commit -q --allow-empty -m first", "tag -a -m one v1"):
        subprocess.run([*git, *words.split()], check=True)
    packed = prepare(root)
    assert (packed.warnings, packed.charm.version) == ([], "v1")
    assert (unpacked(packed, tmp_path / "unit") / "version").read_text() == "v1\n"


def test_a_unit_can_tell_one_archive_from_another(tree, tmp_path):
    def url(content, unit):
        return (unpacked(prepare(tree({"file": content})), tmp_path / unit) / ".juju-charm").read_text()

    assert url("old", "one") == url("old", "two") != url("new", "one")


def test_only_the_empty_charms_have_a_stand_in(capsys):
    assert prepare(search.stand_in("ubuntu", Unavailable("no network"))).charm.name == "ubuntu"
    assert "no network; ubuntu is a stand-in" in capsys.readouterr().err
    assert search.stand_in("mysql", Unavailable("no network")) is None


def test_declarations_saved_as_utf16_reach_the_unit_as_utf8(tree, tmp_path):
    root = tree({})
    (root / "config.yaml").write_text("options: {thé: }", encoding="utf-16")
    assert (unpacked(prepare(root), tmp_path / "unit") / "config.yaml").read_bytes() == "options: {thé: }".encode()


@pytest.mark.parametrize(
    ("file", "warns"),
    [
        ("venv/lib/python3.1/site-packages/ops.py", True),
        ("venv/core/_core.cpython-31-x86_64-linux-gnu.so", True),
        ("venv/yaml/_yaml.cpython-31-x86_64-linux-gnu.so", False),
    ],
)
def test_an_archive_deploys_as_it_is_and_says_if_it_needs_another_python(tree, tmp_path, file, warns):
    path = tmp_path / "web.charm"
    path.write_bytes(pack_directory(tree({file: ""})))
    packed = prepare(path)
    assert packed.path == path
    assert ["needs Python 3.1 " in warning for warning in packed.warnings] == [True] * warns


LIBRARIES = {"charmcraft.yaml": "charm-libs: [{lib: linux-libs.apt, version: '0.3'}]"}


def test_a_missing_library_that_nothing_imports_is_a_warning(tree):
    (warning,) = prepare(tree(LIBRARIES | {"src/charm.py": ""})).warnings
    assert "linux-libs.apt (lib/charms/linux_libs/v0/apt.py)" in warning


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            LIBRARIES | {"src/charm.py": "from charms.linux_libs.v0 import snap, apt"},
            "missing from lib/: linux-libs.apt",
        ),
        ({"charmcraft.yaml": "parts: {charm: {plugin: reactive}}"}, "charm build"),
        ({"charmcraft.yaml": "parts: {charm: {plugin: uv}}"}, 'entry point "src/charm.py" is missing'),
        ({"metadata.yaml": None, "charmcraft.yaml": RECIPE + "containers: {a: {}}"}, "Kubernetes charm"),
        ({"metadata.yaml": None, "README": ""}, "no metadata.yaml"),
        ({"hooks/start": "#!/bin/sh"}, r"chmod \+x .*/web/hooks/start"),
    ],
)
def test_refusals(tree, files, message):
    with pytest.raises(CharmwireError, match=f"^cannot pack .*/web: .*{message}"):
        prepare(tree(files))


def test_an_unusable_cache_is_an_error_only_if_it_was_chosen(tree, monkeypatch):
    root = tree({})
    monkeypatch.setenv("CHARMWIRE_CACHE", str(root / "metadata.yaml"))
    with pytest.raises(Refused, match="set CHARMWIRE_CACHE"):
        prepare(root)
    monkeypatch.delenv("CHARMWIRE_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(root / "metadata.yaml"))
    assert prepare(root).path.is_file()


def test_charms_by_name(tree, tmp_path, monkeypatch):
    first, second = tmp_path / "first", tmp_path / "second"
    monkeypatch.setenv("CHARMWIRE_CHARM_PATH", f"{tmp_path / 'absent'}:{first}:{second}")
    tree({}, "first/web")
    router = pack_directory(tree({}, "second/db-router"))
    db = pack_directory(tree({}, "second/db"))
    ours = f"db_{system.architecture()}.charm"
    for name, data in {"db-router.charm": router, ours: db, "db_i386.charm": db, "web.charm": db}.items():
        (first / name).write_bytes(data)
    assert search.locate("cs:trusty/web-3") == first / "web"
    assert search.locate("db") == first / ours
    for name in (ours, "db_i386.charm"):
        (first / name).unlink()
    assert search.locate("db") == second / "db"
    (first / "db-2.charm").write_bytes(db)
    assert search.locate("db") == first / "db-2.charm"

    with pytest.raises(NotFound, match=f'no webb/ or webb\\*.charm in .*{first}, {second} .* did you mean "web"'):
        search.locate("webb")
    monkeypatch.chdir(first)
    monkeypatch.delenv("CHARMWIRE_CHARM_PATH")
    assert search.locate("./web") == first / "web"
    with pytest.raises(NotFound, match=r"write \./web"):
        search.locate("web")
    with pytest.raises(NotFound, match="no charm was found at"):
        search.locate("./nothing")


def test_ctl_pack_in_the_charms_folder_does_not_pack_its_last_result(tree, monkeypatch):
    root = tree({})
    monkeypatch.chdir(root)
    name = f"web_{system.architecture()}.charm"
    assert CliRunner().invoke(pack, []).stdout == f"{name}\n"
    assert CliRunner().invoke(pack, [".", "-o", "../out/again.charm"]).exit_code == 0
    assert (root / name).read_bytes() == (root / "../out/again.charm").read_bytes()
