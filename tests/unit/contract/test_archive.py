import io
import os
import stat
import subprocess
import sys
import zipfile

import pytest
from tests.support.packing import pack_directory

from charmwire.charm import archive, zips
from charmwire.errors import CharmwireError, InvalidInput
from charmwire_host import unpacking

METADATA = "name: web\nsummary: s\ndescription: d\nrequires: {db: mysql}\n"
SCRIPT = "#!/bin/sh\n"


def link(target):
    return target, stat.S_IFLNK | 0o777


def zipped(entries):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as file:
        for name, entry in ({"metadata.yaml": METADATA} | entries).items():
            if entry is not None:
                content, mode = entry if isinstance(entry, tuple) else (entry, 0o644)
                info = zipfile.ZipInfo(name)
                info.external_attr = mode << 16
                file.writestr(info, content)
    return stream.getvalue()


def saved(path, entries):
    path.write_bytes(zipped(entries))
    return path


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


def files_in(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()} - {".juju-charm"}


def test_a_directory_packs_the_same_every_time_and_comes_back_as_it_was(tmp_path):
    kept = {"metadata.yaml": METADATA, "hooks/all": SCRIPT, "naïve.txt": "", "keep.log": ""}
    left_out = {
        ".git/HEAD": "",
        "old.charm": "",
        "a.log": "",
        "notes/a": "",
        ".jujuignore": "*.log\r\n!keep.log\r\n/notes",
    }
    root = write_tree(tmp_path / "web", kept | left_out)
    (root / "hooks/all").chmod(0o750)
    (root / "hooks/install").symlink_to("all")
    (root / "empty").mkdir()
    data = pack_directory(root)
    os.utime(root / "metadata.yaml", (1, 1))
    assert pack_directory(root) == data
    assert archive.read_charm(data).name == "web"

    (tmp_path / "web.charm").write_bytes(data)
    unit = tmp_path / "unit"
    unpacking.unpack(tmp_path / "web.charm", unit)
    assert files_in(unit) == {*kept, "hooks/install", "revision"}
    assert os.readlink(unit / "hooks/install") == "all"
    assert stat.S_IMODE((unit / "hooks/all").stat().st_mode) == 0o750
    assert (unit / "empty").is_dir()


def test_a_hook_that_is_not_executable_is_an_error_in_a_directory(tmp_path):
    root = write_tree(tmp_path / "my web", {"metadata.yaml": METADATA, "hooks/db-relation-joined": SCRIPT})
    with pytest.raises(InvalidInput, match=f"run `chmod \\+x '{root}/hooks/db-relation-joined'`"):
        pack_directory(root)


def test_in_an_archive_only_hooks_are_made_executable(tmp_path):
    path = saved(tmp_path / "a.charm", {"hooks/install": SCRIPT, "hooks/helper": SCRIPT, "tool": (SCRIPT, 0o4755)})
    archive.read_charm(path.read_bytes())
    unpacking.unpack(path, tmp_path / "unit")
    modes = [
        stat.S_IMODE((tmp_path / "unit" / name).stat().st_mode) for name in ("hooks/install", "hooks/helper", "tool")
    ]
    assert modes == [0o744, 0o644, 0o755]
    assert (tmp_path / "unit/revision").read_text() == "0"


def test_names_are_utf8_whatever_the_locale(tmp_path):
    root = write_tree(tmp_path / "web", {"metadata.yaml": METADATA, "thé/café": ""})
    code = (
        "from pathlib import Path; from charmwire_host import charm_trees, unpacking\n"
        "with open('a.charm', 'w+b') as file: charm_trees.write(charm_trees.scan(Path('web')), file)\n"
        "unpacking.unpack(Path('a.charm'), Path('unit'))"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env={"LC_ALL": "C", "PYTHONUTF8": "0"}, check=True)
    assert files_in(tmp_path / "unit") == {*files_in(root), "revision"}


def test_the_second_layout_names_its_python():
    packages = {"venv/lib/python3.12/site-packages/ops.py": ""}
    assert archive.read_charm(zipped(packages)).python == "3.12"
    assert archive.read_charm(zipped(packages | {archive.ANY_PYTHON: ""})).python == ""
    assert archive.read_charm(zipped({"venv/ops.py": ""})).python == ""


REFUSED = {
    "a path that climbs": ({"../a": ""}, "leaves the charm"),
    "an absolute path": ({"/a": ""}, "leaves the charm"),
    "an absolute link": ({"a": link("/srv")}, "absolute or leaves"),
    "a link that climbs": ({"a/b": link("../..")}, "absolute or leaves"),
    "a link that climbs through another": ({"a/top": link(".."), "b": link("a/top/..")}, "absolute or leaves"),
    "links in a circle": ({"a": link("b"), "b": link("a")}, "circle"),
    "a file under a link": ({"a": link("b"), "a/c": ""}, "two kinds"),
    "a pipe": ({"a": ("", stat.S_IFIFO | 0o644)}, "not a file, folder or link"),
    "a long name": ({"a" * 300: ""}, "too long"),
    "no metadata": ({"metadata.yaml": None}, "no metadata.yaml"),
    "a folder around it": ({"metadata.yaml": None, "web/metadata.yaml": METADATA}, "zip the folder's content"),
    "dispatch with no exec bit": ({"dispatch": SCRIPT}, r"chmod \+x dispatch"),
    "an action with no exec bit": ({"actions.yaml": "go:", "actions/go": SCRIPT}, r"chmod \+x actions/go"),
    "CRLF behind a link": ({"hooks/start": link("all"), "hooks/all": "#!/bin/sh\r\n"}, "hooks/all has Windows"),
    "a byte order mark": ({"hooks/start": "\ufeff" + SCRIPT}, "byte order mark"),
}


@pytest.mark.parametrize(("entries", "message"), REFUSED.values(), ids=REFUSED.keys())
def test_refusals(entries, message):
    with pytest.raises(InvalidInput, match=f"^cannot use the charm: .*{message}"):
        archive.read_charm(zipped(entries))


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_ENTRIES", "more than 3 files"), ("MAX_UNPACKED_BYTES", "unpacks to")]
)
def test_limits(monkeypatch, limit, message):
    monkeypatch.setattr(zips, limit, 3)
    with pytest.raises(CharmwireError, match=message):
        archive.read_charm(zipped({"a/b/c": ""}))


def test_damage_anywhere_is_an_error_of_ours_or_harmless():
    data = zipped({"hooks/install": SCRIPT + "echo payload"})
    with pytest.raises(InvalidInput, match="not a whole zip archive"):
        archive.read_charm(data.replace(b"payload", b"paylOad"))
    for index in range(len(data)):
        for damaged in (data[:index], data[:index] + bytes([data[index] ^ 0xFF]) + data[index + 1 :]):
            try:
                assert archive.read_charm(damaged).name == "web"
            except CharmwireError as error:
                assert str(error).isprintable()


def test_an_upgrade_keeps_what_the_charm_made_and_can_be_redone(tmp_path):
    old = saved(tmp_path / "1.charm", {"src/a.py": "1", "src/gone": "", "old/a": "", "swap/a": "", "other": ""})
    new = saved(tmp_path / "2.charm", {"src/a.py": "2", "swap": "", "other/a": ""})
    unit = tmp_path / "unit"
    unpacking.unpack(old, unit)
    write_tree(unit, {".unit-state.db": "", "src/made": "", "old/made": "", "src/__pycache__/a.cpython-311.pyc": ""})
    with (unit / "src/a.py").open() as still_running:
        for _ in range(2):
            unpacking.unpack(new, unit, old)
            expected = {"metadata.yaml", "revision", "src/a.py", "swap", "other/a", ".unit-state.db", "src/made"}
            assert files_in(unit) == expected
        assert still_running.read() == "1"
    assert (unit / "src/a.py").read_text() == "2"
    assert not (unit / "old").exists()


def test_an_upgrade_neither_writes_nor_deletes_through_a_link(tmp_path):
    old = saved(tmp_path / "1.charm", {"data/old": "", "data/both": ""})
    new = saved(tmp_path / "2.charm", {"data/both": "new", "file": "new"})
    outside = write_tree(tmp_path / "outside", {"old": "mine", "both": "mine"})
    unit = tmp_path / "unit"
    unit.mkdir()
    (unit / "data").symlink_to(outside)
    (unit / "file").symlink_to(outside / "both")
    (unit / "revision").symlink_to(outside / "old")
    unpacking.unpack(new, unit, old)
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"old": "mine", "both": "mine"}
    assert (unit / "data/both").read_text() == (unit / "file").read_text() == "new"


def test_the_version_is_the_first_line_of_its_file():
    assert archive.read_charm(zipped({"version": "\ufeffv1-é\r\nmore\r\n"})).version == "v1-é"
