"""A colleague's way in and out, and what a read-only one can do."""

import os
import re

import pytest
from tests.support.controller import Ctl
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

from charmwire.client import enrolment, tls
from charmwire.client.connection import Connection
from charmwire.client.home import AccessDir
from charmwire.errors import InvalidInput, PermissionDenied, Refused, Unauthenticated
from charmwire.v1.enrolment_pb2 import AddUserRequest, CertificateRequest, ListUsersRequest, RemoveUserRequest
from charmwire.v1.enrolment_pb2_grpc import EnrolmentStub, UsersStub


def works(user, credentials):
    with Connection(credentials, user.home.client.addresses) as connection:
        try:
            return bool(UsersStub(connection).List(ListUsersRequest()).users)
        except Unauthenticated:
            return False


class TestAColleague(Scenario):
    @stage
    def colleague(cls, model, tmp_path):
        command = model.ctl("add-user", "colleague").stdout
        colleague = Ctl(tmp_path / "colleague", model.name)
        colleague.ctl("register", "-", input=command.replace("\n", "\r\n"))
        cls.token = command.split()[-1]
        return colleague

    def test_the_token_works_once(self, colleague, tmp_path):
        assert "has been used already" in Ctl(tmp_path / "second").fails("register", self.token)
        assert not (tmp_path / "second/client").exists()

    def test_a_controllers_own_home_cannot_register(self, colleague, model):
        assert "has a controller of its own" in model.fails("register", self.token)

    def test_they_see_nothing_until_they_are_granted_it(self, colleague, model):
        assert "ask a model's admin for `ctl grant colleague read MODEL`" in colleague.fails("status")
        assert colleague.json("users") == [{"user-name": "colleague", "access": "login", "status": "registered"}]

    def test_they_cannot_destroy_the_controller_from_their_home(self, colleague):
        assert "`ctl unregister`" in colleague.fails("destroy-controller", "--no-prompt")

    @stage
    def granted(cls, colleague, model):
        model.ctl("grant", "colleague", "write", model.name)

    def test_their_access_is_shown(self, granted, colleague, model):
        assert colleague.json("whoami")["model-access"] == "write"
        assert [(each["short-name"], each["access"]) for each in colleague.json("models")["models"]] == [
            (model.name, "write")
        ]
        assert model.json("show-user", "colleague")["models"] == {f"admin/{model.name}": "write"}
        assert model.json("show-model")[model.name]["users"]["colleague"]["access"] == "write"
        assert f"`ctl grant colleague admin {model.name}`" in colleague.fails("destroy-model", "-y", model.name)

    def test_nothing_tells_them_of_another_model(self, granted, colleague, make_model):
        hidden = make_model()
        hidden.ctl("add-machine")
        for command in ("show-controller", "doctor", "show-drift", "controllers", "models", "users"):
            result = colleague.ctl(command, "--format", "json", check=command != "doctor")
            assert result.stdout and not re.search(rf"\b{hidden.name}\b|{hidden.uuid}|/metrics", result.stdout)

    def test_they_replace_their_key(self, granted, colleague):
        old = colleague.home.client.credentials()
        colleague.ctl("replace-key")
        colleague.ctl("status")
        assert not works(colleague, old)

    def test_a_replacement_that_was_cut_short_is_finished_by_the_next_command(self, granted, colleague, monkeypatch):
        old = colleague.home.client.credentials()
        monkeypatch.setattr(tls.Credentials, "save", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            enrolment.replace_key(colleague.home.client)
        assert not works(colleague, old)
        colleague.ctl("status")

    def test_a_superuser_replaces_a_key_that_was_lost(self, granted, colleague, model):
        command = model.ctl("replace-key", "colleague", "--no-prompt").stdout
        assert "no longer" in colleague.fails("status")
        colleague.ctl("unregister", "--no-prompt")
        assert f'The current model is "{model.name}"' in colleague.ctl(*command.split()[1:]).stderr

    def test_their_certificate_is_renewed_only_when_old(self, colleague):
        certificate = colleague.home.client.path / "certificate.pem"
        first = certificate.read_bytes()
        colleague.ctl("models")
        assert certificate.read_bytes() == first
        os.utime(certificate, (0, 0))
        colleague.ctl("models")
        assert certificate.read_bytes() != first

    def test_they_work_under_their_own_name_until_they_are_removed(self, granted, colleague, model):
        with colleague.spawn("events", "--follow", "--format", "json") as following:
            try:
                colleague.ctl("add-secret", "password", "value=open")
                assert any('"colleague"' in line for line in following.stdout)
                model.ctl("remove-user", "colleague", "--no-prompt")
                assert following.wait(timeout=60) and "no longer" in following.stderr.read()
            finally:
                following.kill()

    def test_the_audit_trail_has_what_they_did(self, granted, model):
        entry = model.json("audit", "--user", "colleague", "--command", "register")[0]
        assert entry["address"].startswith("127.0.0.1:") and entry["result"] == "done"
        table = model.ctl("audit", "-m", model.name, "--command", "grant", "--since", "1h").stdout
        assert table.splitlines()[1].split()[2:7] == ["admin", "127.0.0.1", model.name, "grant", "done"]
        assert model.json("audit", "--until", "2001-02-03") == []

    def test_unregistering_empties_their_home(self, colleague):
        colleague.ctl("unregister", "--no-prompt")
        assert list(colleague.home.path.iterdir()) == []


def test_the_home_takes_back_admins_key_from_a_thief_and_a_backup_keeps_the_new_one(make_home, tmp_path):
    controller = make_home().bootstrap("--store", "embedded")
    first, thief = controller.home.client.credentials(), AccessDir(tmp_path / "thief")
    thief.create(first, controller.home.client.addresses())
    enrolment.replace_key(thief)
    assert "no longer" in controller.fails("status")

    controller.ctl("replace-key")
    controller.ctl("create-backup", "--filename", tmp_path / "backup")
    controller.ctl("stop")
    controller.bootstrap("--restore", tmp_path / "backup")
    assert [user["user-name"] for user in controller.json("users")] == ["admin"]
    assert {"replace-key", "create-backup"} <= {entry["command"] for entry in controller.json("audit")}
    assert not works(controller, first) and not works(controller, thief.credentials())


def test_a_reader_changes_nothing_and_sees_no_secret(model, tmp_path):
    model.ctl("add-secret", "password", "value=hidden-word")
    reader = Ctl(tmp_path / "reader", model.name)
    reader.ctl(*model.ctl("add-user", "reader", "--read-only").stdout.split()[1:])

    assert "hidden-word" not in reader.ctl("show-secret", "password").stdout
    for command in (
        ["show-secret", "password", "--reveal"],
        ["add-machine"],
        ["add-user", "friend"],
        ["create-backup", "--filename", tmp_path / "backup"],
    ):
        assert "permission denied" in reader.fails(*command)


def test_a_reader_sees_that_a_value_is_tied_and_not_to_which_command(model, make_charm, tmp_path):
    tie = "relation-set -r ring --all --while 'exec:true hidden-word' ready=true"
    model.ctl("deploy", make_charm("app", {"start": tie}, peers={"ring": "ring"}))
    reader = Ctl(tmp_path / "reader", model.name)
    reader.ctl(*model.ctl("add-user", "onlooker", "--read-only").stdout.split()[1:])
    model.wait()

    for command in (["why", "app/0"], ["show-unit", "app/0"], ["show-relation", "app"]):
        assert "exec:true hidden-word" in model.ctl(*command).stdout
        assert "exec" in (seen := reader.ctl(*command).stdout) and "hidden-word" not in seen


def test_a_token_is_good_for_one_key_for_a_time_and_for_nothing_else(shared_controller, tmp_path):
    users = shared_controller.stub(UsersStub)

    def invite(name, lifetime=0):
        return enrolment.decode(users.Add(AddUserRequest(name=name, lifetime=lifetime)).token)

    replaced, token = invite("twice"), invite("twice")
    with pytest.raises(Refused, match="expired or was withdrawn"):
        enrolment.enrol(replaced, tmp_path / "a")
    with Connection(enrolment.credentials(token), lambda: token.addresses) as ticket:
        with pytest.raises(PermissionDenied, match="holder of a token"):
            UsersStub(ticket).List(ListUsersRequest())
        with pytest.raises(InvalidInput, match="PKCS #10"):
            EnrolmentStub(ticket).Enrol(CertificateRequest(request=b"nonsense"))
    first, _ = enrolment.enrol(token, tmp_path / "a")
    again, reply = enrolment.enrol(token, tmp_path / "a")  # As after a reply that was lost.
    assert (again.key, reply.identity.name) == (first.key, "twice")

    users.Remove(RemoveUserRequest(name="twice"))
    invite("twice")
    with Connection(again, lambda: reply.addresses) as removed, pytest.raises(Unauthenticated):
        EnrolmentStub(removed).Renew(CertificateRequest(request=tls.signing_request(again.key)))

    brief = invite("brief", lifetime=0.05)
    eventually(lambda: not any(u.token_expires for u in users.List(ListUsersRequest()).users if u.name == "brief"))
    with pytest.raises(Refused, match="expired"):
        enrolment.enrol(brief, tmp_path / "b")
