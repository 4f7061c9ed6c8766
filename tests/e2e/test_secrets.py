"""Secrets from end to end, judged by the real ops and jubilant."""

import base64
import hashlib
import json
import sys

import jubilant.secrettypes
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

DISPATCH = f"""\
#!/bin/sh
case $JUJU_DISPATCH_PATH in
    */login-relation-created | */login-relation-changed | */secret-* | actions/*) exec {sys.executable} charm.py ;;
esac
"""
# It keeps and reports only a value's length, so that the plain value is in no file and no record by its doing.
CHARM = """\
import datetime
import os

import ops


class Charm(ops.CharmBase):
    def __init__(self, framework):
        super().__init__(framework)
        framework.observe(self.on.login_relation_created, self.share)
        framework.observe(self.on.login_relation_changed, self.read)
        framework.observe(self.on.secret_changed, self.follow)
        framework.observe(self.on.secret_rotate, self.rotate)
        framework.observe(self.on.secret_expired, self.replace)
        framework.observe(self.on.secret_remove, self.prune)
        framework.observe(self.on.expire_action, self.expire)
        framework.observe(self.on.fetch_action, self.fetch)

    def note(self, text):
        with open(NOTES, "a") as notes:
            print(self.unit.name, os.environ["JUJU_HOOK_NAME"], text, file=notes)

    def content(self, revision):
        return {"password": "correct" + "-horse-é" + "!" * revision}

    def share(self, event):
        if "login" in self.meta.provides:
            secret = self.app.add_secret(self.content(1), label="mine", rotate=ops.SecretRotate.DAILY)
            secret.grant(event.relation)
            info = secret.get_info()
            assert (info.id, info.label, info.revision, info.rotation) == (secret.id, "mine", 1, ops.SecretRotate.DAILY)
            event.relation.data[self.app]["login"] = secret.id

    def read(self, event):
        if not event.unit and (uri := event.relation.data[event.app].get("login")):
            self.note(self.model.get_secret(id=uri, label="theirs").get_content()["password"].count("!"))

    def follow(self, event):
        before = event.secret.get_content()["password"].count("!")
        self.note(f"{event.secret.label} {before} {event.secret.get_content(refresh=True)['password'].count('!')}")

    def rotate(self, event):
        self.note(event.secret.label)
        event.secret.set_content(self.content(event.secret.get_info().revision + 1))

    def replace(self, event):
        self.note(event.revision)
        event.secret.set_content(self.content(event.revision + 1))

    def prune(self, event):
        self.note(event.revision)
        event.remove_revision()

    def expire(self, event):
        self.model.get_secret(label="mine").set_info(expire=datetime.timedelta(0))

    def fetch(self, event):
        try:
            self.model.get_secret(id=event.params["uri"])
            event.set_results({"outcome": "read"})
        except ops.ModelError as error:
            event.set_results({"outcome": f"{type(error).__name__} {error}"})


ops.main(Charm)
"""


def holders(home, *values):
    """The files of the controller, its store and its agents that hold a value, or an unkeyed digest of it."""
    forms = {
        form
        for value in values
        for form in (value, base64.b64encode(value).rstrip(b"=")[:-1], hashlib.sha256(value).hexdigest().encode())
    }
    files = [path for path in home.path.rglob("*") if path.is_file()]
    assert any("etcd" in path.parts and path.suffix == ".wal" for path in files)
    return [path for path in files if any(map(path.read_bytes().__contains__, forms))]


def ops_charm(make_charm, notes, name, **endpoints):
    code = f"NOTES = {str(notes)!r}\n{CHARM}"
    actions = {"expire": {"description": ""}, "fetch": {"description": "", "params": {"uri": {"type": "string"}}}}
    return make_charm(name, actions=actions, files={"dispatch": DISPATCH, "charm.py": code}, **endpoints)


class TestACharmsSecret(Scenario):
    @stage
    def model(cls, controller):
        return controller.model()

    @classmethod
    def news(cls, model):
        """What the charms have noted since the last call."""
        model.wait()
        lines = cls.notes.read_text().splitlines()
        cls.notes.write_text("")
        return lines

    def fetch(self, model, unit):
        return model.json("run", unit, "fetch", f"uri={self.uri}")[unit]["results"]["outcome"]

    @stage
    def granted(cls, model, make_charm, tmp_path):
        cls.notes = tmp_path / "notes"
        consumer = ops_charm(make_charm, cls.notes, "web", requires={"login": "login"})
        model.ctl("deploy", ops_charm(make_charm, cls.notes, "db", provides={"login": "login"}))
        model.ctl("deploy", consumer)
        model.ctl("deploy", consumer, "stranger", "--to", "1")
        model.ctl("add-relation", "db", "web")
        news = cls.news(model)
        (cls.id,) = model.json("secrets")
        cls.uri = f"secret:{cls.id}"
        return news

    def test_the_consumer_reads_it(self, granted):
        assert granted == ["web/0 login-relation-changed 1"]

    def test_a_stranger_cannot(self, granted, model):
        assert self.fetch(model, "stranger/0").startswith("ModelError ERROR permission denied")

    @stage
    def rotated(cls, granted, model):
        model.ctl("update-secret", cls.uri, "--rotate-now")
        return cls.news(model)

    def test_the_consumer_follows_a_rotation(self, rotated):
        assert rotated == ["db/0 secret-rotate mine", "web/0 secret-changed theirs 1 2", "db/0 secret-remove 1"]

    def test_show_secret_describes_it_as_juju_does(self, rotated, model):
        shown = model.json("show-secret", self.uri, "--reveal", "--revisions")[self.id]
        secret = jubilant.secrettypes.RevealedSecret._from_dict({"uri": self.id, **shown})
        assert (secret.owner, secret.label, secret.rotation, secret.revision) == ("db", "mine", "daily", 2)
        assert secret.content == {"password": "correct-horse-é!!"}
        assert [each["revision"] for each in shown["revisions"]] == [2]
        assert shown["access"] == [
            {"target": "application-web", "scope": "relation-web.login#db.login", "role": "view"}
        ]

    def test_no_report_has_its_value(self, rotated, model):
        commands = ["status", "--format=yaml"], ["debug-log", "--limit=0"], ["events"]
        assert "correct-horse" not in "".join(model.ctl(*each).stdout for each in commands)

    def test_no_file_has_its_value(self, rotated, model):
        assert holders(model.home, b"correct-horse", "correct-horse-é!!".encode()) == []

    def test_it_expires_after_a_restart(self, rotated, controller, model):
        controller.ctl("stop")
        controller.ctl("start")
        model.ctl("run", "db/0", "expire")
        eventually(lambda: "secret-remove" in self.notes.read_text())
        # The action read the secret, so now the owner tracks a revision like any other reader.
        expired, *followed, removed = self.news(model)
        assert (expired, removed) == ("db/0 secret-expired 2", "db/0 secret-remove 2")
        assert sorted(followed) == ["db/0 secret-changed mine 2 3", "web/0 secret-changed theirs 2 3"]

    def test_access_ends_with_the_relation(self, rotated, model):
        model.ctl("remove-relation", "db", "web")
        model.wait()
        assert self.fetch(model, "web/0").startswith("ModelError ERROR permission denied")

    def test_it_goes_with_its_owner(self, rotated, model):
        model.ctl("remove-application", "db", "--no-prompt")
        model.wait()
        assert self.fetch(model, "web/0").startswith("SecretNotFoundError")
        assert model.json("secrets") == {}


class TestAnOperatorsSecret(Scenario):
    @stage
    def uri(cls, model, make_charm):
        """Of a secret that has been granted, named in config, and then updated."""
        follow = 'echo "$JUJU_SECRET_ID $(secret-get "$JUJU_SECRET_ID" --refresh token)" >>"$OUT/seen"'
        first = '[ -z "$(config-get login)" ] || secret-get "$(config-get login)" token >>"$OUT/seen"'
        hooks = {"config-changed": first, "secret-changed": follow}
        cls.charm = make_charm("web", hooks, config={"login": {"type": "secret"}})
        model.ctl("deploy", cls.charm)
        uri = model.ctl("add-secret", "mail", "--info", "SMTP", "--file", "-", input="token: 010\n").stdout.strip()
        model.ctl("grant-secret", "mail", "web")
        model.ctl("config", "web", f"login={uri}")
        model.wait()
        model.ctl("update-secret", uri, "--name", "smtp", "--auto-prune", "token=two", "raw#base64=/w==")
        model.wait()
        return uri

    def test_it_reaches_the_charm_through_config(self, uri):
        assert self.charm.read("seen").splitlines() == ['"010"', f"{uri} two"]

    def test_it_is_shown_and_listed(self, uri, model):
        (shown,) = model.json("show-secret", "smtp", "--reveal", "--revisions").values()
        assert (shown["owner"], shown["name"], shown["description"]) == ("<model>", "smtp", "SMTP")
        assert shown["content"] == {"Data": {"token": "two", "raw#base64": "/w=="}}
        assert [each["revision"] for each in shown["revisions"]] == [2]
        assert "smtp" in model.ctl("secrets", "--owner", "<model>").stdout

    def test_a_value_in_place_of_the_name_is_not_repeated(self, model):
        assert "hunter2" not in model.fails("add-secret", "token=hunter2", "other=1")

    def test_its_name_is_taken(self, uri, model):
        assert "already exists" in model.fails("add-secret", "smtp", "token=x")

    def test_access_can_be_revoked(self, uri, model):
        model.ctl("revoke-secret", "smtp", "web")
        denied = model.ctl("exec", "--unit", "web/0", "--format=json", f"secret-get {uri}", check=False)
        assert "permission denied" in json.loads(denied.stdout)["web/0"]["results"]["stderr"]

    def test_removing_it_twice_is_harmless(self, uri, model):
        assert "already gone" in model.ctl("remove-secret", "smtp", "--revision", 1).stderr
        model.ctl("remove-secret", "smtp")
        assert "already gone" in model.ctl("remove-secret", uri).stderr
        assert "not found" in model.fails("show-secret", uri)


def test_the_tools_from_a_shell(model, make_charm):
    script = r"""
        exec >"$OUT/transcript" 2>&1
        try() { "$@" || echo "exit $?"; }
        secret-ids --format json
        head -c 700000 /dev/zero >big
        uri=$(secret-add --owner unit --label big --expire 2100-01-31T12:00:00Z blob#file=big pin#base64=MDEw)
        id=${uri##*/}
        secret-set "secret:$id" --owner application --description "two words"
        secret-info-get "$id" --format json | sed "s/$id/ID/"
        [ "$(secret-ids)" = "$id" ]
        secret-get --label big pin
        secret-get "$id" pin#base64
        secret-get "$uri" --format json | wc -c
        try secret-add blob#file=big more#file=big
        try secret-add --label big --owner unit key=value
        try secret-add --expire soon key=value
        try secret-get "$id" --peek --refresh
        try secret-get --label none
        try secret-grant "$id" -r 99
    """
    hooks = {"install": script, "actions/doomed": "secret-add key=value; exit 1"}
    charm = make_charm("web", hooks, actions={"doomed": {"description": ""}})
    model.ctl("deploy", charm)
    model.wait()
    assert charm.read("transcript").splitlines() == [
        "null",
        '{"ID":{"description":"two words","expiry":"2100-01-31T12:00:00Z","label":"big","owner":"unit","revision":1}}',
        '"010"',
        "MDEw",
        str(700_000 * len(r"\u0000") + len('{"blob":"","pin":"010"}\n')),
        "ERROR secret content too large: 1,866,680 bytes in base64, and the limit is 1,000,000",
        "exit 1",
        'ERROR secret with label "big" already exists; choose another label',
        "exit 1",
        'ERROR invalid value "soon" for option --expire: write it like 24h or 2030-01-31T12:00:00Z',
        "exit 2",
        "ERROR specify one of --peek or --refresh but not both",
        "exit 2",
        'ERROR secret with label "none" not found',
        "exit 1",
        'ERROR invalid value "99" for option -r: relation not found',
        "exit 2",
    ]
    model.fails("run", "web/0", "doomed")
    assert [each["owner"] for each in model.json("secrets").values()] == ["web/0"]
