"""The model's proxy settings on a machine."""

import os
import subprocess

from charmwire.state.snapshot import Snapshot
from charmwire.v1.common_pb2 import Value
from charmwire.v1.records_pb2 import Model
from charmwire_agent.install import proxies
from charmwire_host.machine_dir import MachineConfig, MachineDir


def model(**settings):
    return Model(settings={name.replace("_", "-"): Value(text=text) for name, text in settings.items()})


def machine(folder, owned):
    config = MachineConfig("0123456789", "0", "", "", "", owned=owned)
    return proxies.MachineProxies(MachineDir(folder / "machine"), config, Snapshot(), folder / "etc")


def written(folder):
    return {path.parent.name: path for path in folder.rglob("*") if path.is_file()}


def test_only_the_plain_settings_set_the_standard_variables():
    assert proxies.variables(model(juju_http_proxy="http://a", apt_http_proxy="http://a")) == {}
    assert proxies.variables(model(https_proxy="http://a", no_proxy="b")) == {
        "https_proxy": "http://a",
        "HTTPS_PROXY": "http://a",
        "no_proxy": "b",
        "NO_PROXY": "b",
    }


def test_apt_falls_back_on_the_other_settings():
    given = model(apt_http_proxy="a:1", http_proxy="x", juju_https_proxy="http://b", ftp_proxy='c"', apt_no_proxy="d")
    assert proxies.apt_configuration(given).splitlines() == [
        'Acquire::http::Proxy "http://a:1";',
        'Acquire::http::Proxy::d "DIRECT";',
        'Acquire::https::Proxy "http://b";',
        'Acquire::https::Proxy::d "DIRECT";',
        'Acquire::ftp::Proxy "http://c%22";',
        'Acquire::ftp::Proxy::d "DIRECT";',
    ]


def test_our_own_machine_gets_system_files_until_the_setting_goes(tmp_path):
    ours = machine(tmp_path, owned=True)
    ours.apply(model(http_proxy="http://me:$(x)'@a"))
    found = written(tmp_path / "etc")
    assert found.keys() == {"apt.conf.d", "profile.d"}
    login = ["sh", "-c", '. "$0"; echo "$HTTP_PROXY"', found["profile.d"]]
    assert subprocess.check_output(login, text=True) == "http://me:$(x)'@a\n"
    ours.apply(Model())
    assert not written(tmp_path)


def test_a_local_machine_leaves_the_host_alone(tmp_path):
    machine(tmp_path, owned=False).apply(model(http_proxy="http://a", snap_http_proxy="http://a"))
    assert written(tmp_path).keys() == {"machine"}


def test_snapd_is_told_of_each_change_once(tmp_path, monkeypatch):
    (snap := tmp_path / "snap").write_text('#!/bin/sh\necho "$*" >>"$0.calls"\n')
    snap.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    ours = machine(tmp_path, owned=True)
    for wanted in (Model(), model(snap_https_proxy="http://a"), model(snap_https_proxy="http://a"), Model()):
        ours.apply(wanted)
    calls = (tmp_path / "snap.calls").read_text().splitlines()
    assert calls == ["set system proxy.https=http://a", "set system proxy.https="]
