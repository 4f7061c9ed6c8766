"""A colleague's way in and out, and what a read-only one can do."""

import os

import pytest
from tests.support.controller import Ctl
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

from charmwire.client import enrolment, tls
from charmwire.client.connection import Connection
from charmwire.errors import InvalidInput, PermissionDenied, Refused, Unauthenticated
from charmwire.v1.enrolment_pb2 import AddUserRequest, CertificateRequest, ListUsersRequest, RemoveUserRequest
from charmwire.v1.enrolment_pb2_grpc import EnrolmentStub, UsersStub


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

    def test_they_are_listed(self, colleague, model):
        assert {"user-name": "colleague", "access": "superuser", "status": "registered"} in model.json("users")

    def test_they_cannot_destroy_the_controller_from_their_home(self, colleague):
        assert "`ctl unregister`" in colleague.fails("destroy-controller", "--no-prompt")

    def test_their_certificate_is_renewed_only_when_old(self, colleague):
        certificate = colleague.home.client.path / "certificate.pem"
        first = certificate.read_bytes()
        colleague.ctl("models")
        assert certificate.read_bytes() == first
        os.utime(certificate, (0, 0))
        colleague.ctl("models")
        assert certificate.read_bytes() != first

    def test_they_work_under_their_own_name_until_they_are_removed(self, colleague, model):
        with colleague.spawn("events", "--follow", "--format", "json") as following:
            try:
                colleague.ctl("add-secret", "password", "value=open")
                assert any('"colleague"' in line for line in following.stdout)
                model.ctl("remove-user", "colleague", "--no-prompt")
                assert following.wait(timeout=60) and "no longer" in following.stderr.read()
            finally:
                following.kill()

    def test_unregistering_empties_their_home(self, colleague):
        colleague.ctl("unregister", "--no-prompt")
        assert list(colleague.home.path.iterdir()) == []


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
