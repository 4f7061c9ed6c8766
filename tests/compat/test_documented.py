import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_row_of_what_works_names_its_tests():
    section = (ROOT / "docs/coming-from-juju.md").read_text().partition("## What works")[2].partition("\n## ")[0]
    cells = set(re.findall(r"^\|.*\| (.+) \|$", section, re.MULTILINE)) - {"Test"}
    assert cells and [cell for cell in cells if not (ROOT / "tests" / cell.strip("`")).is_file()] == []
