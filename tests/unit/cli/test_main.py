"""What holds for every command line, with no controller."""

import json
import os
import re
import shlex
import subprocess
import sys

import click
import pytest
from tests.support.controller import CTL

from charmwire.version import JUJU_VERSION, __version__
from charmwire_cli import catalog, main, shim_scripts
from charmwire_cli.commands import units
from charmwire_cli.compat.charmcraft import charmcraft


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("CHARMWIRE_HOME", str(tmp_path / "home"))
    for name in ("CHARMWIRE_MODEL", "JUJU_MODEL", "CHARMWIRE_CHARM_PATH", "CHARMWIRE_TRACEBACK"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def ctl(capsys):
    def run(line, program="ctl"):
        code = main.run(shlex.split(line), program, charmcraft if program == "charmcraft" else main.ctl)
        return code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("name", catalog.COMMANDS)
def test_help_has_examples_that_parse(ctl, name, monkeypatch):
    monkeypatch.setattr(click.Path, "convert", lambda _, path, *context: path)  # The examples' files are not here.
    code, text, _ = ctl(f"{name} --help")
    assert code == 0
    assert ctl(f"help {name}")[1] == text
    spellings = "|".join((name, *catalog.COMMANDS[name].aliases))
    examples = re.findall(rf"\bctl (?:{spellings})(?![\w-])(.*)", text.partition("Examples:")[2])
    assert examples
    command = main.ctl.get_command(click.Context(main.ctl), name)
    for example in examples:
        words = shlex.split(re.split(r'\)"| [|>&#]+ (?=[^\']*$)', example)[0])
        command.make_context(name, words).close()


def test_every_command_is_documented(pytestconfig):
    page = (pytestconfig.rootpath / "docs/commands.md").read_text()
    assert [name for name in (*catalog.COMMANDS, *catalog.ALIASES) if not re.search(f"`{name}[ `]", page)] == []


def test_no_name_has_two_meanings():
    names = [*(name for group in catalog.GROUPS.values() for name in group), *catalog.ALIASES, *catalog.UNSUPPORTED]
    assert len(names) == len(set(names))


FAILURES = {
    "deplyo x": (2, 'unknown command "deplyo"; did you mean "deploy"?'),
    "zzzz": (2, "`ctl help` lists them"),
    "help zzzz": (2, "unknown command"),
    "deploy": (2, "missing argument"),
    "deploy x --confg a=b": (2, "--config"),
    "deploy ./nowhere": (1, "no charm was found"),
    "deploy local:nowhere": (1, "CHARMWIRE_CHARM_PATH"),
    "deploy x.yaml -n 2": (2, "--num-units applies only to a charm"),
    "deploy ./x --dry-run": (2, "--dry-run applies only to a bundle"),
    "add-unit a -n 0": (2, "--num-units"),
    "add-unit a -n 99999999999": (2, "--num-units"),
    "add-relation a": (2, "two applications"),
    "remove-unit a --num-units 2": (1, "--num-units is not supported"),
    "resolved": (2, "--all"),
    "run a/0": (2, "name an action"),
    "run backup": (2, "name a unit"),
    "run a/0 x --wait soon": (2, "invalid duration"),
    "exec true": (2, "say where"),
    "break a install --after --before": (2, "only one"),
    "refresh a --pause 3s": (2, "--batch"),
    "destroy-model m --destroy-storage --release-storage": (2, "not both"),
    "resources -m Bad! a": (1, "invalid model name"),
    "models": (1, "ctl bootstrap"),
    "offer db": (2, "as in db:ENDPOINT"),
    "offer local:prod.db": (2, "as in local:prod.db:ENDPOINT"),
    "consume prod": (1, "URL is missing application"),
    "consume prod.db:db": (1, "should not include an endpoint"),
    "remove-offer prod.db:my-endpoint": (1, "should not include an endpoint"),
    "find-offers prod --url prod": (2, "once"),
    "suspend-relation web": (2, "whole number"),
    "add-cloud x --client --file y": (1, "add-cloud is not supported"),
}


@pytest.mark.parametrize(("line", "expected"), FAILURES.items())
def test_a_failure_is_one_line(ctl, line, expected):
    code, out, err = ctl(line)
    assert (code, out) == (expected[0], "")
    assert re.fullmatch(r"ERROR .*\n", err)
    assert expected[1] in err


@pytest.mark.parametrize("format_", ["json", "yaml"])
def test_a_failed_structured_command_prints_an_empty_document(ctl, format_):
    assert ctl(f"config --format {format_} a")[:2] == (1, "{}\n")


@pytest.mark.parametrize(("error", "code", "text"), [(KeyboardInterrupt, 130, "interrupted"), (KeyError, 1, "a bug")])
def test_nothing_ends_in_a_traceback(ctl, monkeypatch, error, code, text):
    def fail(**_):
        raise error

    monkeypatch.setattr(units.elect, "callback", fail)
    result = ctl("elect a/0")
    assert result[0] == code
    assert text in result[2]


@pytest.mark.parametrize(("flag", "value"), [("--force", True), ("--force=true", True), ("--force=false", False)])
def test_a_switch_may_have_a_value(ctl, monkeypatch, flag, value):
    seen = {}
    monkeypatch.setattr(units.remove_unit, "callback", lambda **given: seen.update(given))
    assert ctl(f"destroy-unit {flag} a/0 -- --force=true")[0] == 0
    assert (seen["force"], seen["units"]) == (value, ("a/0", "--force=true"))


def test_jujus_global_switches_draw_a_warning_unless_they_are_a_value(ctl, monkeypatch):
    seen = {}
    monkeypatch.setattr(units.elect, "callback", lambda **given: seen.update(given))
    assert ctl("elect --debug -m --quiet a/0") == (0, "", "WARNING --debug has no effect in charmwire\n")
    assert seen == {"model": "--quiet", "unit": "a/0"}


@pytest.mark.parametrize("line", ["-m staging elect a/0", "--debug --model=staging elect a/0"])
def test_the_model_may_come_before_the_command(ctl, monkeypatch, line):
    seen = {}
    monkeypatch.setattr(units.elect, "callback", lambda **given: seen.update(given))
    assert ctl(line)[0] == 0
    assert seen == {"model": "staging", "unit": "a/0"}


def test_versions(ctl):
    assert ctl("--version")[1] == f"charmwire {__version__}\n"
    assert re.fullmatch(rf"{JUJU_VERSION}-\w+-\w+\n", ctl("version", "juju")[1])
    assert ctl("--version", "juju")[1] == ctl("version", "juju")[1]
    assert json.loads(ctl("version --format json --all")[1])["charmwire"] == __version__


def test_help_and_the_plugin_import_nothing_heavy():
    program = "import sys, charmwire, charmwire_cli.pytest_plugin; from charmwire_cli import main; main.run(['help'])"
    result = subprocess.run([sys.executable, "-c", f"{program}; print(*sys.modules)"], capture_output=True, text=True)
    loaded = set(result.stdout.splitlines()[-1].split())
    assert "click" in loaded
    assert not loaded & {"grpc", "google.protobuf", "yaml", "rich", "cryptography", "charmwire_cli.testing"}


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([CTL, "help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("words", "expected"),
    [("ctl remove-un", "remove-unit"), ("ctl deploy --over", "--overlay"), ("ctl remove-unit a", "")],
)
def test_bash_completes_without_a_controller(words, expected):
    script = f"""eval "$({CTL} completion bash)"; COMP_WORDS=({words}); COMP_CWORD={len(words.split()) - 1}
        _ctl_completion {CTL}; echo "${{COMPREPLY[@]}}" """
    result = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert (result.stdout.strip(), result.stderr) == (expected, "")


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_have_a_script(ctl, shell):
    assert f"_CTL_COMPLETE={shell}_complete" in ctl(f"completion {shell}")[1]


def test_a_shim_replaces_only_a_shim(ctl, tmp_path):
    folder = tmp_path / "it's here"
    shim_scripts.write(folder)
    assert ctl(f"shim {shlex.quote(str(folder))}")[0] == 0
    (folder / "click.py").write_text("raise SystemExit('a module of the working directory was imported')")
    assert subprocess.check_output([folder / "juju", "version"], text=True, cwd=folder).startswith(JUJU_VERSION)

    (folder / "juju").unlink()
    (folder / "charmcraft").write_text("the real one")
    code, _, err = ctl(f"shim {shlex.quote(str(folder))}")
    assert (code, (folder / "charmcraft").read_text(), (folder / "juju").exists()) == (1, "the real one", False)
    assert "not one of our shims" in err


def test_charmcraft_packs_and_nothing_else(ctl, make_charm, monkeypatch, tmp_path):
    monkeypatch.setenv("CHARMWIRE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(make_charm("web"))
    code, _, err = ctl("-v pack --destructive-mode", "charmcraft")
    assert code == 0
    assert os.path.isfile(re.search(r"^Packed (web_\w+\.charm)$", err, re.MULTILINE)[1])
    assert "upload is not supported" in ctl("upload x", "charmcraft")[2]
