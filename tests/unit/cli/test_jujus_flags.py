"""A flag from Juju's help has its effect, or is answered with the reason why it has none."""

import click
import pytest

from charmwire_cli import catalog, juju, main


def command(name):
    return main.ctl.get_command(click.Context(main.ctl), name)


def test_the_table_names_only_commands_that_exist():
    rows = (*juju._INEFFECTIVE, *juju._UNSUPPORTED)
    assert {name for commands, _, _ in rows for name in commands.split()} <= catalog.COMMANDS.keys()


def test_no_command_has_a_flag_twice():
    for name in [*catalog.COMMANDS, *catalog.ALIASES]:
        spellings = [spelling for parameter in command(name).params for spelling in parameter.opts]
        assert len(spellings) == len(set(spellings)), name


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("upgrade-controller --dry-run", "ERROR --dry-run is not supported: "),
        ("debug-log --include-labels cmr", "ERROR --include-labels is not supported: "),
        ("machines --color", "WARNING --color has no effect: "),
        ("users -c other", "there is no controller"),
    ],
)
def test_a_flag_with_no_use_here_is_explained(capsys, line, said):
    assert main.run(line.split()) == 1
    assert said in capsys.readouterr().err


def test_one_dash_or_two_will_do_as_in_jujus_examples():
    given = ["-type", "application", "-days=2", "--n", "-type", "web", "--", "-utc"]
    spelled = ["--type", "application", "--days=2", "-n", "-type", "web", "--", "-utc"]
    assert juju.respell(command("show-status-log"), given, warn=False) == spelled
