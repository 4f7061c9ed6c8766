"""Reading what a person gave, and deciding what a task's end means."""

import hashlib

import click
import pytest

from charmwire import values
from charmwire.client.home import MODEL_VARIABLES, model_reference, resolve_model
from charmwire.errors import CharmwireError, NotFound
from charmwire.v1.charm_pb2 import Charm
from charmwire.v1.records_pb2 import Archive, Task, TaskResult
from charmwire_cli import inputs
from charmwire_cli.charms import uploads
from charmwire_cli.charms.uploads import Uploads
from charmwire_cli.render import task_views
from charmwire_host.home import Home

OPTION_FILES = {
    "under the application": ("web: {port: 1}\ndb: {port: 2}", {"port": 1}),
    "at the top": ("port: 1\nname: null", {"port": 1, "name": None}),
    "an option named as the application": ("web: yes", {"web": "yes"}),
    "a version keeps its spelling": ("version: 1.10", {"version": "1.10"}),
    "BOM and CRLF": ("\ufeffweb:\r\n  motd: é\r\n", {"motd": "é"}),
    "empty": ("", {}),
    "as config prints it": (
        "application: db\nsettings:\n  a: {source: user, value: 2}\n  b: {source: default, value: 1}",
        {"a": 2, "b": None},
    ),
}


@pytest.mark.parametrize(("text", "expected"), OPTION_FILES.values(), ids=OPTION_FILES)
def test_option_files(tmp_path, text, expected):
    (tmp_path / "f").write_bytes(text.encode())
    assert inputs.options_file(str(tmp_path / "f"), "web") == expected


def test_a_file_for_another_application_is_refused(tmp_path):
    (tmp_path / "f").write_text("db: {port: 1}")
    with pytest.raises(CharmwireError, match='no options for "web", only for db'):
        inputs.options_file(str(tmp_path / "f"), "web")


def test_pairs_win_over_files_and_may_name_one(tmp_path):
    (tmp_path / "f").write_text("a: 1\nb: 2\n")
    flags = ["a=x=y", str(tmp_path / "f"), f"c=@{tmp_path}/f", "d="]
    assert inputs.charm_options(flags, "web") == {"a": "x=y", "b": 2, "c": "a: 1\nb: 2\n", "d": ""}


PARAMETERS = {
    "YAML": (["n=1", "on=true", "l=[a, 2]", "s='1'"], False, {"n": 1, "on": True, "l": ["a", 2], "s": "1"}),
    "text": (["n=1", "l=[a"], True, {"n": "1", "l": "[a"}),
    "dots nest": (["a.b=1", "a.c.d=x"], False, {"a": {"b": 1, "c": {"d": "x"}}}),
    "what YAML would lose": (["e=", "c=#fff", "d=2024-01-02"], False, {"e": "", "c": "#fff", "d": "2024-01-02"}),
}


@pytest.mark.parametrize(("arguments", "as_strings", "expected"), PARAMETERS.values(), ids=PARAMETERS)
def test_action_parameters(arguments, as_strings, expected):
    assert inputs.action_parameters(arguments, None, as_strings=as_strings) == expected


@pytest.mark.parametrize("argument", ["novalue", "=1", "a..b=1", "l=[a"])
def test_bad_action_parameters(argument):
    with pytest.raises((click.UsageError, CharmwireError)):
        inputs.action_parameters([argument], None, as_strings=False)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(Home, "require_controller", lambda self: None)
    monkeypatch.setattr(Home, "controller_name", lambda self: "here")
    monkeypatch.setattr(Home, "current_model", lambda self: "current")
    for name in MODEL_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    return Home(tmp_path)


@pytest.mark.parametrize(
    ("given", "environment", "expected"),
    [
        (None, {}, "current"),
        (None, {"JUJU_MODEL": "here:admin/j"}, "j"),
        (None, {"JUJU_MODEL": "j", "CHARMWIRE_MODEL": "c"}, "c"),
        ("admin/m", {"CHARMWIRE_MODEL": "c"}, "m"),
        ("here:m", {}, "m"),
        ("here:alice/m", {}, "alice/m"),
        ("here:", {}, "current"),
    ],
)
def test_model_choice(home, monkeypatch, given, environment, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert resolve_model(home, model_reference(given)) == expected


@pytest.mark.parametrize("given", ["", "admin/", "elsewhere:m", "M"])
def test_a_wrong_model_never_means_another(home, given):
    with pytest.raises(CharmwireError):
        resolve_model(home, model_reference(given))


@pytest.mark.parametrize(
    ("state", "code", "fails"),
    [
        (Task.COMPLETED, 0, False),
        (Task.COMPLETED, 3, True),
        (Task.FAILED, 0, False),
        (Task.FAILED, 1, True),
        (Task.FAILED, None, True),
        (Task.CANCELLED, None, True),
        (Task.ABORTED, 0, True),
    ],
)
def test_which_tasks_fail_the_command(state, code, fails):
    assert task_views.fails_command(Task(state=state, result=TaskResult(return_code=code))) == fails


def test_binary_output_is_encoded_and_empty_output_left_out():
    result = TaskResult(return_code=0, stdout=b"\xff", values=values.encode({"a": {"b": "1"}}))
    described = task_views.describe(Task(id=2, machine="0", state=Task.COMPLETED, result=result))
    assert described == {
        "id": "2",
        "status": "completed",
        "machine": "0",
        "results": {"a": {"b": "1"}, "return-code": 0, "stdout": "/w==", "stdout-encoding": "base64"},
    }


@pytest.mark.parametrize(("bases", "warns"), [([], False), (["a@1", "b@2"], False), (["a@2"], True)])
def test_base_mismatch(bases, warns):
    assert bool(uploads.base_mismatch(Charm(name="web", bases=bases), "a@1")) == warns


class Archives:
    """Stands in for both a session and its Archives stub."""

    model = "m"

    def __init__(self):
        self.held = {}
        self.uploads = 0

    def stub(self, _):
        return self

    def Find(self, request):
        if request.digest not in self.held:
            raise NotFound("no such archive")
        return Archive()

    def Upload(self, requests):
        first, *rest = requests
        self.held[first.digest] = b"".join(each.data for each in rest)
        self.uploads += 1


def test_an_archive_that_is_collected_before_its_use_is_sent_again(tmp_path):
    (tmp_path / "file").write_bytes(b"data")
    archives = Archives()
    uploads = Uploads(archives)
    digest = uploads.add_resource("r", tmp_path / "file")
    assert digest == hashlib.sha256(b"data").hexdigest()

    def use():
        if archives.uploads == 1:
            archives.held.clear()
            raise NotFound("no such archive")
        return archives.held[digest]

    def misspelled():
        raise NotFound("no such application")

    assert uploads.send(use) == b"data"
    with pytest.raises(NotFound, match="application"):
        uploads.send(misspelled)
    assert archives.uploads == 2
