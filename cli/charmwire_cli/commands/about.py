"""Commands about ctl itself: help, version, completion, shim and demo."""

from pathlib import Path

import click

from charmwire.version import __version__
from charmwire_cli import completion as completers
from charmwire_cli import invocation, juju, options, terminal
from charmwire_cli.output import Output, pass_output


@click.command("help", epilog=options.examples("ctl help", "ctl help deploy"))
@click.argument("command", required=False, shell_complete=completers.commands)
@click.pass_context
def help_(ctx: click.Context, command: str | None) -> None:
    """Show the help for a command, or list the commands."""
    root = ctx.find_root()
    if command in (None, "commands"):
        click.echo(root.get_help())
        return
    assert isinstance(root.command, click.Group)
    name, found, _ = root.command.resolve_command(root, [command])
    assert found, "an unknown name has raised an error"
    click.echo(click.Context(found, parent=root, info_name=name).get_help())


@click.command(epilog=options.examples("ctl version", "ctl version --all --format json"))
@click.option("--all", "all_", is_flag=True, help="Show both as fields.")
@pass_output("plain")
def version(all_: bool, output: Output) -> None:
    """Show charmwire's version, and the version of Juju that charms and test tools are told."""
    both = {"version": juju.version(), "charmwire": __version__}
    if all_:
        output.show(both)
    elif invocation.as_juju():
        output.show(juju.version(), juju.version)
    else:
        output.show(both, lambda: f"charmwire {__version__} (as Juju {juju.version()})")


@click.command(
    epilog=options.examples(
        'eval "$(ctl completion bash)"',
        'eval "$(ctl completion zsh)"',
        "ctl completion fish > ~/.config/fish/completions/ctl.fish",
    )
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a script that completes commands, flags and the names of what is in the model."""
    from charmwire_cli import completion_scripts

    click.echo(completion_scripts.completer(shell, ctx.find_root().command).source())


@click.command(epilog=options.examples('ctl shim ~/shims && export PATH="$HOME/shims:$PATH"'))
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
def shim(directory: Path) -> None:
    """Write `juju` and `charmcraft` commands into DIRECTORY, for jubilant and for scripts that call Juju.

    They take effect only where you put DIRECTORY on PATH. A real juju or charmcraft there is never replaced.
    """
    from charmwire_cli import shim_scripts

    shim_scripts.write(directory)
    terminal.note(f"Wrote juju and charmcraft to {directory.absolute()}; put that folder first on PATH to use them")


@click.command(epilog=options.examples("ctl demo", "ctl demo --dashboard", "ctl demo --save-charms examples"))
@click.option(
    "--save-charms",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Only copy the example charms into this new folder, to read or deploy.",
)
@click.option("--dashboard", is_flag=True, help="Tell it in a browser, at a person's pace, and stay until Ctrl-C.")
def demo(save_charms: Path | None, dashboard: bool) -> None:
    """Deploy three charms, relate them in the wrong order, and watch a workload wake its consumer.

    It runs on a throwaway controller, needs no root, and leaves no process or file behind.
    """
    from charmwire_cli.demo import story

    if save_charms and dashboard:
        raise click.UsageError("give only one of --save-charms and --dashboard")
    if save_charms:
        story.copy_charms(save_charms)
        terminal.note(f"Saved the example charms in {save_charms}")
    elif dashboard:
        from charmwire_cli.demo import tour

        tour.tell(invocation.runner())
    else:
        story.tell(invocation.runner())
