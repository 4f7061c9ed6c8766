"""Which etcd may run which data."""

import pytest

from charmwire.errors import Refused
from charmwire_host import etcd_versions
from charmwire_host.etcd_versions import parse

CASES = {
    "the oldest": ("3.4.0", "", ""),
    "too old": ("3.3.25", "", "install etcd 3.4 or later"),
    "any newer for a new store": ("3.10.1", "", ""),
    "an earlier patch": ("3.5.1", "3.5.16", ""),
    "the next minor": ("3.5.16", "3.4", ""),
    "a downgrade": ("3.4.23", "3.5", "install etcd 3.5"),
    "a skipped minor": ("3.6.0-rc.1", "3.4", "install etcd 3.4 or 3.5"),
}


@pytest.mark.parametrize(("program", "data", "remedy"), CASES.values(), ids=CASES)
def test_mismatch(program, data, remedy):
    assert etcd_versions.mismatch(parse(program), parse(data)).rpartition("install")[2] == remedy.removeprefix(
        "install"
    )


def test_the_etcd_on_path_stands_in_only_if_it_suits(tmp_path, monkeypatch):
    def program(name, says):
        (path := tmp_path / name).write_text(f"#!/bin/sh\necho '{says}'\n")
        path.chmod(0o755)
        return str(path)

    monkeypatch.setenv("PATH", str(tmp_path))
    old, on_path = program("old", "etcd Version: 3.4.1"), program("etcd", "etcd Version: 3.5.1")
    assert etcd_versions.choose(old, parse("3.4")) == old
    assert etcd_versions.choose(old, parse("3.5")) == etcd_versions.choose(f"{tmp_path}/gone", None) == on_path
    with pytest.raises(Refused, match=r"old: it is etcd 3\.4.*install etcd 3\.6"):
        etcd_versions.choose(old, parse("3.6"))
    with pytest.raises(Refused, match="names no etcd release"):
        etcd_versions.check(program("other", "hello"))
