"""The demonstration."""

from pathlib import Path

import click

from charmwire_cli import options, terminal
from charmwire_cli.demo import examples


@click.command(epilog=options.examples("ctl demo", "ctl demo --save-charms examples"))
@click.option(
    "--save-charms",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Only copy the example charms into this new folder, to read or deploy.",
)
def demo(save_charms: Path | None) -> None:
    """Deploy three charms, relate them in the wrong order, and watch a workload wake its consumer.

    It runs on a throwaway controller, needs no root, and leaves no process or file behind.
    """
    if save_charms:
        examples.copy_to(save_charms)
        terminal.note(f"Saved the example charms in {save_charms}")
        return
    from charmwire_cli.demo import story

    story.tell()
