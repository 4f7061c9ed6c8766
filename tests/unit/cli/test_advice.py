"""Every command and flag that a message advises exists, and the command line parses."""

import ast
import re
from pathlib import Path

import click
import pytest

from charmwire.errors import Reason
from charmwire.v1.common_pb2 import Hint, Notes
from charmwire_cli import advice as ctl_advice
from charmwire_cli import catalog, main

ROOT = Path(__file__).parents[3]
SOURCES = [
    path
    for folder in ("agent", "cli", "controller", "proto")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if "_pb2" not in path.name
]
# Refusals that name the flags of other programs, or of the hook tools.
FOREIGN = re.compile(r"etcd|lxd init|systemctl|secret-get|remote unit|pip|ssh ")


def text_of(node):
    """A string literal's text, with X for each value that is formatted into it."""
    if isinstance(node, ast.JoinedStr):
        return "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


@pytest.fixture(scope="module")
def trees():
    """The sources without their docstrings, which may name a flag without its value."""
    found = {path.relative_to(ROOT): ast.parse(path.read_text()) for path in SOURCES}
    for tree in found.values():
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = ""
    return found


def test_every_advised_command_parses(trees):
    advised = {
        line: path
        for path, tree in trees.items()
        for node in ast.walk(tree)
        for line in re.findall(r"`ctl ([a-z][^`]*)`", text_of(node))
    }
    assert len(advised) > 50
    root, wrong = click.Context(main.ctl), []
    for line, path in advised.items():
        name, *arguments = line.split()
        command = main.ctl.find(root, name)
        try:
            if arguments and "--help" not in arguments and not isinstance(command, click.Group):
                _, left_over, _ = command.make_parser(click.Context(command, root)).parse_args(arguments)
                assert not left_over
        except (click.UsageError, AssertionError) as error:
            wrong.append(f"{path}: ctl {line}: {error}")
    assert not wrong, "\n".join(wrong)


def test_every_flag_that_a_refusal_names_exists(trees):
    root = click.Context(main.ctl)
    commands = [main.ctl.find(root, name) for name in catalog.COMMANDS]
    commands += [each for command in commands for each in getattr(command, "commands", {}).values()]
    known = {flag for command in commands for each in command.get_params(root) for flag in each.opts}
    unknown = {
        (str(path), flag)
        for path, tree in trees.items()
        if path.parts[0] in ("cli", "controller") and "compat" not in path.parts
        for statement in ast.walk(tree)
        if isinstance(statement, ast.Raise) and not FOREIGN.search(ast.unparse(statement))
        for node in ast.walk(statement)
        for flag in re.findall(r"(?<![\w-])--[a-z][a-z-]+", text_of(node))
        if flag not in known
    }
    assert unknown == set()


@pytest.mark.parametrize(
    ("advice", "shown"),
    [
        ("run `ctl remove-relation a:x b:y`", "run `ctl remove-relation -m staging a:x b:y`"),
        ("see `ctl status`, or `ctl start`", "see `ctl status -m staging`, or `ctl start`"),
        ("see `ctl why -m other 0`", "see `ctl why -m other 0`"),
        ("use `ctl switch`", "use `ctl switch`"),
    ],
)
def test_advice_is_for_the_model_that_the_command_named(advice, shown):
    assert main.advice_for_model(advice, "staging") == shown


# What the controller's process prints as it ends, or stores as a machine's problem. No reply carries these.
NOT_REPLIES = re.compile(r"bootstrap --restore FILE|as the only one|has been replaced|no controller is left")


def test_no_reply_of_the_controller_names_a_ctl_command(trees):
    naming = {
        (str(path), text)
        for path, tree in trees.items()
        if path.parts[0] == "controller"
        for statement in ast.walk(tree)
        if isinstance(statement, ast.stmt) and not hasattr(statement, "body")
        if not NOT_REPLIES.search(" ".join(map(text_of, ast.walk(statement))))
        for node in ast.walk(statement)
        if re.search(r"\bctl [a-z]", text := text_of(node))
    }
    assert naming == set()


def test_every_reason_is_raised_and_has_its_advice(trees):
    used = {
        node.attr
        for path, tree in trees.items()
        if path.parts[0] == "controller"
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "Reason"
    }
    assert used == set(Reason) == set(ctl_advice.ADVICE)


def test_advice_uses_only_documented_facts():
    rows = dict(re.findall(r"^\| `([A-Z_]+)` \|([^|]*)\|", (ROOT / "docs/python-client.md").read_text(), re.MULTILINE))
    assert set(rows) == set(Reason)
    for reason, clauses in ctl_advice.ADVICE.items():
        used = set(re.findall(r"{(\w+)}", "".join(clauses))) - {"text", "force"}
        assert used <= set(re.findall(r"\w+", rows[reason])), reason


def test_an_unknown_reason_or_a_missing_fact_adds_nothing():
    assert ctl_advice.render("no", "FROM_A_NEWER_CONTROLLER", {}) == "no"
    assert ctl_advice.render("no", Reason.UNIT_DISCONNECTED, {}) == "no"


def test_a_hint_whose_text_begins_another_changes_only_its_own():
    hints = [Hint(text=name, reason=Reason.NO_UNITS, facts={"application": name}) for name in ("db", "db2")]
    reply = Notes(notes=["db", "db2"], hints=hints)
    ctl_advice.add_to(reply)
    assert reply.notes == ["db; run `ctl add-unit db`", "db2; run `ctl add-unit db2`"]
