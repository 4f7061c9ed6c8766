"""etcd as people run it: shared with others, with users, and in several versions."""

import json
import os
import shutil
from pathlib import Path

import grpc
import pytest
from tests.support.etcd import Private, Shared, add_users, running
from tests.support.privileges import NEWER_ETCD
from tests.support.processes import started_from
from tests.support.scenario import Scenario, new_home, stage
from tests.support.waiting import eventually

from charmwire.client import tls
from charmwire_host import processes
from charmwire_host.home import EtcdLogin


def findings(controller, **options):
    checks = json.loads(controller.ctl("doctor", "--format", "json", check=False, **options).stdout)["checks"]
    return {each["check"]: f"{each['message']}; {each['remedy']}" for each in checks if each["status"] != "ok"}


@pytest.fixture
def program(tmp_path):
    """The only `etcd` on `program.env`'s PATH: a link that the test points elsewhere, as a package manager would."""

    class Program:
        def __init__(self):
            self.path = tmp_path / "bin/etcd"
            others = [each for each in os.get_exec_path() if not Path(each, "etcd").exists()]
            self.env = {"PATH": os.pathsep.join([str(self.path.parent), *others])}

        def install(self, target):
            self.path.parent.mkdir(exist_ok=True)
            self.path.unlink(missing_ok=True)
            self.path.symlink_to(target)

        def pretend(self, version):
            (fake := tmp_path / f"etcd-{version}").write_text(f"#!/bin/sh\necho 'etcd Version: {version}'\n")
            fake.chmod(0o755)
            self.install(fake)

    return Program()


class TestAUserWithAPasswordAndOnlyOurPrefix(Scenario):
    PASSWORD = Shared.LOGIN.password

    @stage
    def cluster(cls, tmp_path):
        with running(Shared(tmp_path, "/charmwire/")) as cluster:
            cls.flags = "--etcd", cluster.endpoints[0], "--etcd-user", "tenant"
            yield cluster

    @stage
    def one(cls, cluster, request, tmp_path):
        return new_home(request, tmp_path, "one")

    def test_a_missing_password_is_asked_for(self, one):
        assert "needs a password" in one.fails("bootstrap", *self.flags)

    def test_a_wrong_password_is_refused_and_not_shown(self, one):
        refusal = one.fails("bootstrap", *self.flags, env={"CHARMWIRE_ETCD_PASSWORD": "hunter2"})
        assert "authentication failed" in refusal and "hunter2" not in refusal

    @stage
    def bootstrapped(cls, cluster, one):
        one.ctl("bootstrap", *cls.flags, env={"CHARMWIRE_ETCD_PASSWORD": cls.PASSWORD})
        one.ctl("enable-ha")
        cluster.set_password(cls.PASSWORD)
        one.add_model("kept")

    def test_doctor_asks_only_for_compaction(self, bootstrapped, one):
        assert "etcd-maintenance=true" in (found := findings(one))["compaction"]
        assert not found.keys() & {"etcd", "quorum", "store", "controller"}

    def test_the_password_is_in_no_command_line_environment_or_log(self, bootstrapped, one):
        seen = [Path(f"/proc/{pid}/{name}") for pid in started_from(one.home.path) for name in ("cmdline", "environ")]
        seen += one.home.controllers_root.glob("*/controller.*")
        assert not [path for path in seen if self.PASSWORD.encode() in path.read_bytes()]

    @stage
    def two(cls, bootstrapped, one, request, tmp_path):
        """Restored from the first one's backup."""
        two, file = new_home(request, tmp_path, "two"), tmp_path / "password"
        file.write_bytes(f"\ufeff{cls.PASSWORD}\r\n".encode())
        one.ctl("create-backup", "--filename", tmp_path / "backup")
        one.ctl("destroy-controller", "--no-prompt")
        two.ctl("bootstrap", "--restore", tmp_path / "backup", *cls.flags, "--etcd-password-file", file)
        return two

    def test_a_restore_takes_the_password_from_a_file(self, two):
        assert "kept" in two.json("show-controller")["models"]

    @stage
    def password_changed(cls, cluster, two):
        two.ctl("stop")
        cluster.set_password("changed")

    def test_start_and_doctor_explain_a_changed_password(self, password_changed, two):
        assert "authentication failed" in two.fails("start")
        assert "etcd-password-file" in findings(two)["etcd"]

    def test_doctors_remedies_work(self, password_changed, two, tmp_path):
        (file := tmp_path / "password").write_text("changed")
        two.ctl("controller-config", f"etcd-password-file={file}", "etcd-maintenance=true")
        two.ctl("start")
        assert two.json("controller-config") == {
            "allow-host": "true",
            "metrics": "default",
            "etcd-maintenance": "true",
            "etcd-user": "tenant",
        }
        assert not findings(two).keys() & {"etcd", "compaction"}


def test_a_user_with_a_certificate_and_only_our_prefix(make_home, tmp_path):
    controller = make_home()
    with running(Private(tmp_path / "cluster")) as cluster:
        own = cluster.credentials
        credentials = grpc.ssl_channel_credentials(own.ca, own.key, own.certificate)
        with grpc.secure_channel(cluster.etcd.endpoint.removeprefix("https://"), credentials) as channel:
            add_users(channel, "/charmwire/", EtcdLogin("store", "unused"))
        ca, certificate, key = tls.Credentials.paths(tmp_path / "cluster/tls")
        controller.bootstrap(
            "--etcd", cluster.etcd.endpoint, "--etcd-ca", ca, "--etcd-cert", certificate, "--etcd-key", key
        )
        controller.ctl("add-model", "more")
        assert "already" in controller.fails("add-model", "more")  # A change that only reads.
        assert not findings(controller).keys() & {"etcd", "quorum", "store", "controller"}
        controller.ctl("destroy-controller", "--no-prompt")


def test_bootstrap_refuses_an_old_etcd(make_home, program):
    program.pretend("3.3.25")
    refusal = (controller := make_home()).fails("bootstrap", env=program.env)
    assert "it is etcd 3.3; install etcd 3.4 or later, or give --store embedded" in refusal
    assert not controller.home.path.exists()


def test_three_members_on_another_address_and_an_older_etcd(make_home, program):
    controller, real = make_home(), shutil.which("etcd")
    controller.env |= program.env
    program.install(real)
    controller.bootstrap("--listen", "127.0.0.2")
    controller.ctl("enable-ha", "--timeout", "60s")
    members = [processes.holder(each.etcd_lock) for each in controller.home.controllers()]

    program.pretend("3.3.25")
    assert "it is etcd 3.3" in controller.fails("enable-ha", "--replace", "2")
    assert [processes.holder(each.etcd_lock) for each in controller.home.controllers()] == members
    controller.ctl("stop")
    assert "it is etcd 3.3" in controller.fails("start")
    assert "it is etcd 3.3" in controller.fails("recover-quorum", "--from", "0", "--no-prompt")
    found = findings(controller)
    assert "install etcd" in found["etcd"] and "recover-quorum" not in str(found)

    program.install(real)
    controller.ctl("start")
    controller.ctl("enable-ha", "--replace", "2")
    assert [each.name for each in controller.home.controllers()] == ["0", "1", "3"]


@pytest.mark.newer_etcd
def test_an_upgrade_of_etcd_keeps_the_data_and_is_not_taken_back(make_home, program):
    controller = make_home()
    controller.env |= program.env
    program.install(shutil.which("etcd"))
    controller.bootstrap().add_model("kept")
    program.install(NEWER_ETCD)
    controller.ctl("stop")
    controller.ctl("start")
    assert "kept" in controller.json("show-controller")["models"]
    assert eventually(controller.home.controller().etcd_version) >= (3, 5)

    program.pretend("3.4.23")
    controller.ctl("stop")
    assert "it is etcd 3.4, and the store's data is for 3." in controller.fails("start")
    controller.ctl("controller-config", f"etcd-program={NEWER_ETCD}")
    controller.ctl("start")
