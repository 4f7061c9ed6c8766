"""A running `ctl dashboard`, and headless Chromium to look at it with."""

import contextlib
import shutil
import signal

from tests.support.waiting import TIMEOUT

# Without these, Chromium calls its maker's servers.
_FLAGS = ("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking")
_MORE_FLAGS = ("--disable-component-update", "--disable-sync", "--no-proxy-server")


def executable():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=TIMEOUT * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable(), args=[*_FLAGS, *_MORE_FLAGS])
        with contextlib.closing(browser):
            yield browser


def new_page(context, complaints):
    """A page whose errors, and violations of the content security policy, are added to that list."""
    page = context.new_page()
    page.set_default_timeout(TIMEOUT * 1000)
    page.on("console", lambda message: message.type in ("error", "warning") and complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.stack or error.message))
    return page


@contextlib.contextmanager
def dashboard(user, *arguments):
    """The address of a dashboard that runs as that Ctl. It must end cleanly on Ctrl-C."""
    with user.spawn("dashboard", *(arguments or ["--no-browser"])) as process:
        try:
            address = process.stdout.readline().strip()
            assert address, process.stderr.read()
            yield address
        finally:
            process.send_signal(signal.SIGINT)
            try:
                _, errors = process.communicate(timeout=TIMEOUT)
            finally:
                process.kill()
        assert process.returncode == 0 and "Traceback" not in errors, errors
