"""Every view of the showcase, and how to get it ready for its picture."""

from tests.screenshots.showcase import WORKER
from tests.support import browser

WIDTHS = {"wide": (1440, 860), "narrow": (390, 800)}


def _first_period(page):
    page.get_by_label("Period", exact=True).select_option(index=page.locator(".periods option").count() - 1)
    page.locator(".lanes .is-machine").first.wait_for()


def _choose_hook(page):
    _first_period(page)
    page.locator(".bar[title^='identity/0 · db-relation-changed']").first.dispatch_event("click")
    page.locator(".facts").wait_for()


def _preview(page):
    page.get_by_label("port", exact=True).fill("8443")
    page.get_by_label("debug", exact=True).select_option("true")
    page.get_by_role("button", name="Preview").click()
    page.locator(".diff").wait_for()


def _run_action(page):
    page.get_by_label("prefix").fill("/catalogue")
    page.get_by_role("button", name="Run clear-cache").click()
    page.locator(".task .results").first.wait_for()


def _open_relation(name):
    def follow(page):
        page.get_by_role("link", name=name).click()
        page.locator(".entry").first.wait_for()

    return follow


# By name: the address, something that shows that the view has come, and what to do there.
VIEWS = {
    "models": ("", ".model-row", None),
    "topology": ("shop", ".event time", None),
    "units": ("shop/units", ".units", None),
    "application": ("shop/applications/storefront", ".why", None),
    "failed-unit": (f"shop/units/{WORKER}/0", ".traceback", None),
    "config": ("shop/applications/storefront/config", ".option", _preview),
    "log": ("shop/applications/storefront/log", ".log-line", None),
    "actions": ("shop/applications/storefront/actions", ".action", _run_action),
    "relation": ("shop/applications/identity", ".why", _open_relation("identity:db")),
    "withdrawn": ("shop/applications/identity", ".why", _open_relation("identity:auth")),
    "saas": ("shop/applications/prometheus", ".row", None),
    "timeline": ("shop/timeline", ".step", _first_period),
    "hook": ("shop/timeline", ".step", _choose_hook),
    "debugger": ("shop/debugger", ".pause", None),
    "empty-topology": ("default", ".stage .empty", None),
    "empty-timeline": ("default/timeline", ".empty", None),
    "empty-debugger": ("default/debugger", ".empty", None),
}


def take(chromium, address, names, path_of, size, theme):
    """Save a picture of each named view."""
    complaints = []
    with chromium.new_context(viewport={"width": size[0], "height": size[1]}, color_scheme=theme) as context:
        page = browser.new_page(context, complaints)
        page.goto(address)
        for name in names:
            route, sign, prepare = VIEWS[name]
            page.goto(f"{address.partition('?')[0]}#/models/{route}")
            page.locator(sign).first.wait_for()
            if prepare:
                prepare(page)
            page.mouse.move(0, 0)
            page.wait_for_timeout(300)  # For feeds that fill in the details.
            page.screenshot(path=path_of(name), animations="disabled")
    assert not complaints, complaints
