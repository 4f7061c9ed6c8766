"""The tutorial is true when typed."""

import os
import re
import subprocess
from pathlib import Path

from tests.support.controller import CTL

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


def test_the_tutorials_commands_do_what_it_says(make_home, tmp_path):
    home = make_home()
    script = "".join(re.findall(r"^```sh\n(.*?)^```", TUTORIAL.read_text(), re.DOTALL | re.MULTILINE))
    environment = home.env | {"PATH": f"{Path(CTL).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    withdrawn = r"site/0: url withdrawn \w+ ago: connection refused on 8080"
    expected = ("needs a site", "says: hello", "web-relation-changed", withdrawn, "Connection refused", "visitor/1")
    assert re.search(".*".join(expected), done.stdout, re.DOTALL), done.stdout
    assert not home.home.marker.exists()
