"""Tests that need root, the container image, a newer etcd or a browser, and how a run says that it left them out."""

import os
from pathlib import Path

import pytest
from tests.support import browser

from charmwire_host.confinement import sandbox

# Apart from the images of real controllers, because it has PostgreSQL in it. scripts/test-containers builds it.
IMAGES = Path("/var/cache/charmwire/test-images")
BASE = "debian@12"
NEWER_ETCD = Path(__file__).parents[2] / ".tools/newer/etcd"

_NO_ROOT = "needs root, for network namespaces and containers; run `sudo scripts/test`"
_NO_IMAGE = "needs the container image, which takes minutes to build; `sudo scripts/test-containers` does, and runs it"
_NO_SANDBOX = "needs a kernel that can confine a machine; `ctl bootstrap` says what this one lacks"
_NO_BROWSER = "needs chromium on PATH; `sudo scripts/install-test-packages` installs it"
_NO_NEWER_ETCD = "needs etcd 3.5 or later; `scripts/install-etcd --newer` fetches one where it can be had"


def pytest_configure(config):
    config.addinivalue_line("markers", "browser: needs Chromium. Skipped without, but never under CI=true.")
    config.addinivalue_line("markers", "confined: needs local machines. Skipped without, but never under CI=true.")
    config.addinivalue_line("markers", "newer_etcd: needs etcd 3.5 or later. Left out without it.")
    config.addinivalue_line("markers", "root: needs root. Skipped for other users, but never under CI=true.")
    config.addinivalue_line("markers", "image: needs root and the cached container image. Left out without them.")


def pytest_runtest_setup(item):
    needs_image = item.get_closest_marker("image")
    if (needs_image or item.get_closest_marker("root")) and os.geteuid() != 0:
        if os.environ.get("CI") == "true":
            pytest.fail(_NO_ROOT, pytrace=False)
        pytest.skip(_NO_ROOT)
    if needs_image and not (IMAGES / BASE / "current").exists():
        pytest.skip(_NO_IMAGE)
    if item.get_closest_marker("confined") and sandbox.problem():
        if os.environ.get("CI") == "true":
            pytest.fail(_NO_SANDBOX, pytrace=False)
        pytest.skip(_NO_SANDBOX)
    if item.get_closest_marker("browser") and not browser.executable():
        if os.environ.get("CI") == "true":
            pytest.fail(_NO_BROWSER, pytrace=False)
        pytest.skip(_NO_BROWSER)
    if item.get_closest_marker("newer_etcd") and not NEWER_ETCD.exists():
        pytest.skip(_NO_NEWER_ETCD)


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    for reason in (_NO_ROOT, _NO_IMAGE, _NO_NEWER_ETCD, _NO_SANDBOX, _NO_BROWSER):
        if names := [report.nodeid for report in skipped if reason in str(report.longrepr)]:
            terminalreporter.section(f"{len(names)} tests were NOT run", yellow=True)
            terminalreporter.write_line("\n".join([f"Each {reason}:", *sorted(names)]))
