import argparse
import contextlib
import os
import tempfile
from pathlib import Path

from tests.screenshots import showcase, views
from tests.support import browser
from tests.support.controller import SHARED_FOLDERS, Controller

README_PICTURE = Path(__file__).parents[2] / "docs/dashboard.png"


def main():
    parser = argparse.ArgumentParser(prog="scripts/screenshots", description="Make docs/dashboard.png, for the README.")
    parser.add_argument("--all", type=Path, metavar="DIR", help="instead, every view in both themes at two widths")
    folder = parser.parse_args().all
    if not browser.executable():
        parser.error("it needs chromium on PATH")
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="charmwire-screenshots-")))
        SHARED_FOLDERS.append(scratch)
        os.environ["CHARMWIRE_CACHE"] = str(scratch / "cache")
        controller = Controller(scratch / "home")
        stack.callback(controller.destroy)
        showcase.build(controller.bootstrap("--store", "embedded"), scratch / "charms")
        address = stack.enter_context(browser.dashboard(controller))
        chromium = stack.enter_context(browser.chromium())
        if not folder:
            views.take(chromium, address, ["topology"], lambda _: README_PICTURE, (1360, 840), "light")
            return
        for width, size in views.WIDTHS.items():
            for theme in ("light", "dark"):
                place = folder / f"{width}-{theme}"
                views.take(chromium, address, views.VIEWS, lambda name, at=place: at / f"{name}.png", size, theme)


main()
