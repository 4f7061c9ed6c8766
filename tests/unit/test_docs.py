"""The manual names only commands, flags and pages that exist."""

import re
from pathlib import Path

import click
import pytest

from charmwire_cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "charms/README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@each_page
def test_commands_and_their_flags_exist(page):
    context = click.Context(main.ctl)
    for name, rest in re.findall(r"(?m)(?:^|^\$ |`)ctl ([a-z][\w-]*)([^`#|\n]*)", page.read_text()):
        command = main.ctl.find(context, name)
        family = [command, *getattr(command, "commands", {}).values()]
        options = [option for each in family for option in each.get_params(context)]
        known = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
        assert set(re.findall(r"(?<=[ \[])--[\w-]+", rest.partition(" -- ")[0])) <= known, f"ctl {name}{rest}"
