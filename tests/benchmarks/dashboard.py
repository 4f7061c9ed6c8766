"""The dashboard in headless Chromium, which shares the cores with everything else."""

import contextlib
import time

from tests.benchmarks.bench import PROVIDES, REQUIRES
from tests.benchmarks.hooks import Pair
from tests.benchmarks.results import Row
from tests.support import browser

from charmwire.v1.operator_pb2 import ConfigureRequest
from charmwire.v1.operator_pb2_grpc import ApplicationsStub

PAGES = 10
UNITS_EACH = 10
ROUNDS = 5
# A new window or tab goes on with work of its own for a while.
_BROWSER_START = 2.0
# Ten at once take longer.
_PAGES_START = 7.0
# The moment after the first frame in which the element has that text, by the computer's clock.
_WATCH = """([selector, text]) => {
    window.painted = new Promise((resolve) => {
        const observer = new MutationObserver(() => {
            if (!document.querySelector(selector)?.textContent.includes(text)) return;
            observer.disconnect();
            requestAnimationFrame(() => setTimeout(() => resolve(Date.now() / 1000)));
        });
        observer.observe(document, {subtree: true, childList: true, characterData: true});
    });
}"""


def dashboard(bench):
    """a change on screen, opening 100 applications and 1,000 units, a wake-up beside ten pages; needs chromium"""
    if not browser.executable():
        yield Row("The dashboard", note="chromium is not on PATH")
        return
    with browser.chromium() as chromium:
        yield from _large_model(bench, chromium)
        yield _beside_pages(bench, chromium)


def _large_model(bench, chromium):
    count = bench.size(100, least=2)
    with bench.site(machines=bench.size(10)) as site:
        ends = {"provides": {"serves": PROVIDES["provides"]["link"]}, **REQUIRES}
        options = "options: {note: {type: string, default: active}}"
        charm = bench.charm("app", {"hooks/config-changed": "status-set $(config-get note)"}, ends)
        (charm / "config.yaml").write_text(options)
        digest = site.upload(charm)
        for number in range(count):
            site.deploy(f"app{number}", digest, UNITS_EACH)
            if number:  # A tree, in which each application has four consumers.
                site.relate(f"app{number}:link", f"app{(number - 1) // 4}:serves")
        site.deploy("probe", digest, 1)
        site.settle()
        opens = []
        for _ in range(bench.size(5)):
            # A new server and a new profile each time, so that nothing is cached.
            with browser.dashboard(site.model) as address, chromium.new_context() as context:
                page = context.new_page()
                page.add_init_script(f"({_WATCH})(['[data-name=app{count - 1}]', '{UNITS_EACH} units'])")
                time.sleep(_BROWSER_START)
                began = time.time()
                page.goto(f"{address}#/models/{site.model.name}", wait_until="commit")
                opens.append(page.evaluate("painted") - began)
        with browser.dashboard(site.model) as address, _pages(chromium, address, site, 1) as (page,):
            # The state changes too, since at this scale a message is too small to be drawn.
            notes = (f"{('blocked', 'active')[n % 2]} note{n}." for n in range(bench.size(30, least=2)))
            changes = [_change(site, page, note) for note in notes]
    size = f"{count} applications and {count * UNITS_EACH:,} units"
    yield Row(f"The dashboard opens the topology of {size}", opens, limit=2)
    yield Row("In that model, from a status being stored until it is on screen", changes, limit=0.2)


def _change(site, page, note):
    page.evaluate(_WATCH, ["[data-name=probe]", note])
    request = ConfigureRequest(model=site.model.name, application="probe", set={"note": {"text": note}})
    site.model.stub(ApplicationsStub).Configure(request)
    painted = page.evaluate("painted")
    site.settle("probe")
    time.sleep(0.3)
    return painted - site.client.status("probe").applications[0].units[0].workload.since


def _beside_pages(bench, chromium):
    count, samples, floor = bench.size(150, least=3), [], []
    with bench.site(machines=2) as site, contextlib.ExitStack() as stack:
        pair = Pair(site, stack)
        # In turns, so that whatever else the computer does falls on both alike.
        for _ in range(bench.size(ROUNDS)):
            floor += pair.wake_ups(count)
            with browser.dashboard(site.model) as address, _pages(chromium, address, site, PAGES):
                time.sleep(_PAGES_START)
                samples += pair.wake_ups(count)
            time.sleep(0.5)
    work = f"Out-of-band write to hook, with {PAGES} pages showing that model"
    return Row(work, samples, against="no dashboard", floor=floor, ratio_limit=1.1)


@contextlib.contextmanager
def _pages(chromium, address, site, count):
    """So many pages of the topology. A headless browser takes every one of them for visible."""
    with chromium.new_context() as context:
        pages = [context.new_page() for _ in range(count)]
        for page in pages:
            page.goto(f"{address}#/models/{site.model.name}")
            page.locator(".event time").first.wait_for()
        yield pages
