"""Recursive deletes finish, and stay out of links and mounts."""

import contextlib
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from charmwire_host import files

ROOT = Path(__file__).parents[3]


@pytest.fixture
def outside(tmp_path):
    folder = tmp_path / "outside"
    (folder / "inner").mkdir(parents=True)
    (folder / "precious").write_text("keep")
    (folder / "inner").chmod(0o500)
    return folder


def in_mount_namespace(folder, mounts, code):
    """What the code prints, after the shell commands. Their mounts end with the process."""
    program = "from pathlib import Path\nfrom charmwire_host import files\n" + textwrap.dedent(code)
    command = ["unshare", "--mount", "sh", "-ec", f'{mounts}; exec "$0" -c "$1"', sys.executable, program]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def assert_whole(outside):
    assert (outside / "precious").read_text() == "keep"
    assert (outside / "inner").stat().st_mode & 0o777 == 0o500


@pytest.mark.root
def test_mounts_stay_and_all_else_goes(tmp_path, outside):
    mounts = (
        "mkdir -p 'tree/a/my share' tree/empty tree/b/c; touch tree/a/x tree/b/c/y tree/file; chmod 500 tree/a;"
        "mount --bind outside 'tree/a/my share'; mount -t tmpfs none tree/empty;"
        "mount --bind outside/precious tree/file"
    )
    code = """
        kept = sorted(files.remove_tree(Path("tree")))
        assert kept == sorted(files.mounts_below(Path("tree")))
        print(*kept, sep=",")
    """
    assert in_mount_namespace(tmp_path, mounts, code) == "tree/a/my share,tree/empty,tree/file"
    assert sorted(path.name for path in (tmp_path / "tree").rglob("*")) == ["a", "empty", "file", "my share"]
    assert_whole(outside)


@pytest.mark.root
def test_a_folder_that_is_itself_a_mount_is_not_emptied(tmp_path, outside):
    in_mount_namespace(tmp_path, "mkdir tree; mount --bind outside tree", 'files.remove_tree(Path("tree"))')
    assert_whole(outside)


@pytest.mark.root
def test_a_refresh_deletes_no_old_path_inside_a_mount(tmp_path, outside):
    code = """
        from charmwire_host import unpacking
        unpacking.remove(Path("charm"), ["share", "share/precious", "old"])
    """
    in_mount_namespace(tmp_path, "mkdir -p charm/share charm/old; mount --bind outside charm/share", code)
    assert os.listdir(tmp_path / "charm") == ["share"]
    assert_whole(outside)


def test_links_are_not_followed_and_locked_folders_go(tmp_path, outside):
    (locked := tmp_path / "tree/locked").mkdir(parents=True)
    (locked / "link").symlink_to(outside)
    locked.chmod(0)
    assert files.remove_tree(tmp_path / "tree") == []
    assert not (tmp_path / "tree").exists()
    assert_whole(outside)


def test_no_tree_is_too_deep(tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    for _ in range(1500):
        os.mkdir("deep", dir_fd=folder)
        folder, outer = os.open("deep", os.O_RDONLY, dir_fd=folder), folder
        os.close(outer)
    os.close(folder)
    files.remove_tree(tmp_path / "deep")
    assert not os.listdir(tmp_path)


def test_what_is_not_there_is_success(tmp_path):
    assert files.remove_tree(tmp_path / "no/such") == files.remove_tree(tmp_path / "none") == []


def test_a_mode_is_not_set_through_a_link(tmp_path):
    (target := tmp_path / "target").touch(0o644)
    (link := tmp_path / "link").symlink_to(target)
    with contextlib.suppress(OSError):  # Newer kernels refuse, and older ones change the link itself.
        files.set_mode(link, 0o600)
    assert target.stat().st_mode & 0o777 == 0o644
    files.set_mode(target, 0o600)
    assert target.stat().st_mode & 0o777 == 0o600


def test_the_product_has_no_other_recursive_delete():
    unguarded = re.compile(r"rmtree|TemporaryDirectory|(?<!mountinfo \|\| )\brm -f?r|chmod -R")
    sources = [
        path
        for top in ("agent", "cli", "controller", "host", "proto")
        for path in (ROOT / top).rglob("*")
        if path.suffix in (".py", ".sh")
    ]
    assert [path for path in sources if unguarded.search(path.read_text())] == []
