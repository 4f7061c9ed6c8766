"""The README's story in headless Chromium, with one browser, one controller and never a reload."""

import contextlib
import re

import pytest
from playwright.sync_api import expect
from tests.support import browser
from tests.support.controller import Ctl
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

from charmwire_cli.demo.story import copy_charms

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
# Notes each write that sets off along a relation, since it is gone again in a moment.
WATCH_WRITES = """() => {
    window.travelled = [];
    new MutationObserver((changes) => {
        const added = changes.flatMap((change) => [...change.addedNodes]).filter((node) => node.matches?.(".write"));
        travelled.push(...added.map((node) => `${node.className}: ${node.textContent}`));
    }).observe(document.body, {subtree: true, childList: true});
}"""


# Moves the item that has the focus from the end of a list to its start, and back.
REORDER = """async () => {
    const {draw, h} = await import("/dom.js");
    const list = document.body.appendChild(document.createElement("div"));
    const show = (names) => draw(list, [...names].map((name) => h("button", {key: name}, name)));
    show("abc");
    list.lastChild.focus();
    const seen = ["cab", "bdac"].map((names) => {
        show(names);
        return `${list.textContent} ${list.contains(document.activeElement)}`;
    });
    list.remove();
    return seen;
}"""


def go(page, route):
    page.evaluate("(hash) => { location.hash = hash; }", f"#/models/default/{route}")


def node(page, name):
    return page.locator(f".node[data-name={name}]")


def places(page):
    return page.eval_on_selector_all(".node", "(all) => all.map((node) => [node.dataset.name, node.style.translate])")


class TestTheStory(Scenario):
    @stage
    def model(cls, make_home):
        return make_home().bootstrap("--store", "embedded").model()

    @stage
    def context(cls):
        """One profile, so that three dashboards on different ports share its cookies."""
        cls.complaints = []
        with browser.chromium() as chromium:
            yield chromium.new_context(viewport={"width": 1100, "height": 600})

    @stage
    def page(cls, context, model):
        with browser.dashboard(model) as address:
            page = browser.new_page(context, cls.complaints)
            page.goto(address)
            page.evaluate(WATCH_WRITES)
            yield page

    @pytest.fixture(autouse=True)
    def _no_error_in_the_console(self, context):
        yield
        complaints, self.complaints[:] = list(self.complaints), []
        assert not complaints

    def test_it_opens_on_the_models_and_drops_the_token_from_the_address(self, page):
        page.get_by_role("link", name="default").click()
        expect(page.get_by_text("This model is empty")).to_be_visible()
        assert "token" not in page.url

    def test_a_row_keeps_the_focus_when_its_list_is_sorted_again(self, page):
        assert page.evaluate(REORDER) == ["cab true", "bdac true"]

    @stage
    def waiting(cls, page, model, tmp_path):
        copy_charms(tmp_path / "story")
        go(page, "topology")
        for name in ("compute", "identity", "database"):
            model.ctl("deploy", tmp_path / "story" / name)
            expect(node(page, name)).to_be_visible()
        cls.places = places(page)
        model.ctl("add-relation", "compute", "identity")
        model.wait()

    def test_the_consumer_is_seen_waiting_and_why(self, waiting, page):
        expect(node(page, "compute")).to_contain_text("waiting for identity to be ready")
        node(page, "compute").click()
        expect(page.locator(".why")).to_contain_text("identity/0 is blocked: needs a database")

    @stage
    def woken(cls, waiting, page, model):
        go(page, "topology")
        expect(node(page, "compute")).to_be_visible()
        model.ctl("add-relation", "identity", "database")
        model.wait(status="active")

    def test_a_write_travels_and_wakes_it_and_nothing_moves(self, woken, page):
        expect(node(page, "compute")).to_contain_text("active serving http")
        eventually(lambda: "write: ready, url" in page.evaluate("travelled"))
        assert places(page) == self.places

    def test_the_topology_is_searched_panned_and_zoomed_by_keyboard(self, woken, page):
        page.keyboard.press("/")
        page.keyboard.type("datab")
        expect(page.locator(".node:not(.dimmed)")).to_have_text([re.compile("database")])
        page.keyboard.press("Enter")
        expect(node(page, "database")).to_be_focused()
        for key in ("ArrowLeft", "+"):
            before = page.locator(".world").get_attribute("style")
            page.keyboard.press(key)
            expect(page.locator(".world")).not_to_have_attribute("style", before)
        page.keyboard.press("0")
        page.get_by_label("Find an application").fill("")

    def test_a_key_names_its_writer_and_leads_to_the_hook_that_it_woke(self, woken, page):
        page.get_by_role("link", name="compute:auth → identity:auth").click()
        ready = page.locator("[data-key='identity/0 ready']")
        expect(ready).to_contain_text(re.compile("true.*identity/0 .*while tcp:8102"))
        ready.get_by_role("link").click()
        page.locator(".step", has_text="auth-relation-changed").click()
        expect(page.locator(".facts")).to_contain_text(
            re.compile("Unitcompute/0.*Causeidentity/0 (wrote|published) ready")
        )
        expect(page.locator(".effects")).to_contain_text("status active")
        expect(page.locator(".log")).to_contain_text('ran "auth-relation-changed" hook')
        expect(page.locator(".causes .chosen")).to_have_count(1)
        page.get_by_label("Close").click()
        expect(page.locator(".sidebar")).to_contain_text(re.compile("Why it took.*ctl add-relation"))

    @stage
    def killed(cls, woken, page, model):
        """The hook that would start the server again is held, by a breakpoint that is set from the page."""
        go(page, "debugger")
        page.get_by_label("Application or unit").fill("identity")
        page.get_by_label("Hook", exact=True).fill("update-status")
        page.get_by_label("Only once").check()
        page.get_by_role("button", name="Set breakpoint").click()
        expect(page.get_by_label("Remove breakpoint 1")).to_be_visible()
        go(page, "topology")
        expect(node(page, "compute")).to_be_visible()
        model.ctl("exec", "--unit", "identity/0", "kill -9 $(head -1 server.lock)")

    def test_a_killed_workload_shows(self, killed, page):
        expect(page.get_by_role("link", name="identity/0 has withdrawn ready, url")).to_have_text("withdrawn")
        expect(node(page, "compute")).to_contain_text("waiting for identity to be ready")
        eventually(lambda: "write withdrawn: ready, url" in page.evaluate("travelled"))

    @stage
    def widget(cls, killed, model, make_charm):
        """A unit that holds writes at a breakpoint, and whose hook fails while its option `mood` is "bad"."""
        changed = """
            [ "$(config-get mood)" != bad ] || [ -e "$OUT/cured" ] || { echo 'ValueError: <i>bad</i>' >&2; exit 1; }
            echo "printed for writers"
            status-set active "$(config-get mood)"
            relation-set -r ring --all mood="$(config-get mood)" shape='{"sides": [12345678901234567890]}'
        """
        double = 'action-set twice=$((2 * $(action-get number))) lines="$(action-get note | wc -l)"'
        parameters = {"number": {"type": "integer"}, "note": {"type": "string"}}
        charm = make_charm(
            "widget",
            {"config-changed": changed, "actions/double": double},
            peers={"ring": "ring"},
            config={"mood": {"type": "string", "default": MARKUP, "description": "How it feels."}},
            actions={"double": {"params": parameters, "required": ["number"]}},
        )
        model.ctl("model-config", "automatically-retry-hooks=false")
        model.ctl("deploy", charm, "--to", "0")
        model.wait("widget")
        return charm

    def test_markup_stays_text(self, widget, page):
        expect(node(page, "widget")).to_contain_text(MARKUP)
        assert not page.locator("main img").count()
        page.get_by_role("link", name="widget:ring (peers)").click()
        expect(page.locator("[data-key='widget/0 mood'] pre")).to_have_text(MARKUP)
        expect(page.locator("[data-key='widget/0 shape'] .literal")).to_have_text("12345678901234567890")
        assert not page.locator("main img").count()

    @stage
    def held(cls, widget, page, model):
        """An option is changed from the page, by way of its preview."""
        model.ctl("break", "widget", "config-changed", "--after")
        go(page, "applications/widget/config")
        page.get_by_label("mood", exact=True).fill("calm")
        page.get_by_role("button", name="Preview").click()
        expect(page.locator(".diff ins")).to_have_text("+mood = calm")
        cls.before_applying = model.ctl("config", "widget", "mood").stdout.strip()
        page.get_by_role("button", name="Apply").click()
        eventually(lambda: len(model.json("breakpoints")["paused"]) == 2)

    def test_a_preview_changes_nothing(self, held):
        assert self.before_applying == MARKUP

    def test_a_reader_sees_it_all_and_is_offered_no_change(self, held, widget, context, model, tmp_path):
        reader = Ctl(tmp_path / "reader")
        token = model.ctl("add-user", "reader").stdout
        model.ctl("grant", "reader", "read", "default")
        reader.ctl("register", "-", input=token)
        with browser.dashboard(reader) as address, browser.new_page(context, self.complaints) as page:
            page.goto(address)
            for route, text in {
                "debugger": "widget/0 is paused after",
                "units/widget/0": "held by breakpoint",
                "units/widget/0/config": "How it feels.",
                "units/widget/0/actions": "integer",
            }.items():
                go(page, route)
                expect(page.locator("main")).to_contain_text(text)
                assert not page.locator("main :is(button, select, textarea, input:not([type=search]))").count(), route
            expect(page.get_by_text("read only", exact=True)).to_be_visible()
            # With write access the forms come, but not for what runs on the controller's host.
            model.ctl("deploy", widget, "hosted", "--to", "host")
            go(page, "units/widget/0/log")
            expect(page.locator(".log")).to_contain_text('ran "config-changed" hook')
            expect(page.locator(".log")).not_to_contain_text("printed for writers")
            model.ctl("grant", "reader", "write", "default")
            expect(page.locator(".log")).to_contain_text("printed for writers")
            go(page, "units/widget/0/actions")
            expect(page.get_by_role("button", name="Run double")).to_be_visible()
            go(page, "applications/hosted/config")
            expect(page.locator("main")).to_contain_text("How it feels.")
            assert not page.locator("main textarea").count()

    def test_held_hooks_are_rerun_and_approved_from_the_page(self, held, widget, page, model):
        go(page, "debugger")
        pause = page.get_by_label("widget/0 is paused")
        expect(pause.locator("del").first).to_have_text(f"\N{MINUS SIGN}mood = {MARKUP}")
        expect(pause.locator("ins").first).to_have_text("+mood = calm")
        runs, first = widget.history("widget/0").count("config-changed"), pause.element_handle()
        pause.get_by_role("button", name="Rerun").click()
        first.wait_for_element_state("hidden")
        pause.get_by_role("button", name="Continue").click()
        expect(pause).to_have_count(0)
        assert widget.history("widget/0").count("config-changed") == runs + 1
        assert model.ctl("relation-get", "--unit", "widget/0", "-r", "ring", "mood", "widget/0").stdout == "calm\n"
        page.get_by_label("Remove breakpoint 2").click()
        page.get_by_label("identity/0 is paused").get_by_role("button", name="Continue").click()
        expect(page.get_by_text("Nothing is paused")).to_be_visible()
        go(page, "topology")
        expect(node(page, "compute")).to_contain_text("active serving http")

    @stage
    def released(cls, held, model):
        model.ctl("unbreak", "--all")
        model.wait(status="active")

    def test_a_failed_hook_shows_its_traceback_and_is_retried(self, released, widget, page, model):
        go(page, "units/widget/0/config")
        page.get_by_label("mood", exact=True).fill("half typed")
        page.get_by_role("button", name="Preview").click()
        expect(page.locator(".diff")).to_be_visible()
        model.ctl("config", "widget", "mood=bad")
        # Somebody else's change outdates the preview, and leaves what was typed.
        expect(page.locator(".diff")).to_have_count(0)
        expect(page.get_by_label("mood", exact=True)).to_have_value("half typed")
        page.get_by_role("button", name="Discard").click()
        go(page, "units/widget/0")
        expect(page.locator(".traceback")).to_have_text("ValueError: <i>bad</i>")
        (widget.out / "cured").touch()
        page.get_by_role("button", name="Retry").click()
        expect(page.locator(".standing")).to_have_text("activebad")

    def test_a_unit_is_woken_and_its_log_follows(self, released, page):
        go(page, "units/widget/0/log")
        page.get_by_label("Filter lines").fill("update-status")
        page.get_by_role("button", name="Wake").click()
        expect(page.locator(".log-line")).to_have_text([re.compile('ran "update-status" hook')])

    def test_a_paused_unit_is_stepped_to_its_next_hook(self, released, page, model):
        model.ctl("break", "widget", "update-status", "--once")
        model.ctl("wake", "widget/0")
        go(page, "units/widget/0")
        pause = page.get_by_label("widget/0 is paused")
        expect(pause).to_contain_text("before update-status")
        model.ctl("config", "widget", "mood=stepping")
        pause.get_by_role("button", name="Step").click()
        expect(pause).to_contain_text("before config-changed")
        pause.get_by_role("button", name="Continue").click()
        expect(page.locator(".standing")).to_have_text("activestepping")

    def test_an_action_runs_from_its_form(self, released, page):
        go(page, "applications/widget/actions")
        page.get_by_label("number").fill("many")
        page.get_by_role("button", name="Run double").click()
        expect(page.locator(".notice")).to_contain_text("must be of type integer")
        page.get_by_label("number").fill("21")
        page.get_by_label("note").fill("one\ntwo")
        page.get_by_role("button", name="Run double").click()
        expect(page.locator(".task")).to_contain_text(re.compile('completed.*lines: "2"twice: "42"'))

    def test_it_keeps_what_it_had_through_a_restart_and_catches_up(self, released, page, model):
        go(page, "topology")
        model.ctl("stop")
        expect(page.get_by_role("alert")).to_contain_text("The controller is away")
        expect(node(page, "database")).to_be_visible()
        model.ctl("start")
        model.ctl("config", "widget", "mood=back")
        expect(node(page, "widget")).to_contain_text("active back")
        expect(page.locator(".event", has_text="status active: back")).to_have_count(1)
        expect(page.get_by_role("alert")).to_have_count(0)
        assert page.evaluate("travelled"), "it has been reloaded"

    def test_the_demo_tells_it_in_captions(self, context, tmp_path):
        user = Ctl(tmp_path / "untouched")
        user.env |= {"TMPDIR": str(scratch := tmp_path / "demo"), "BROWSER": "true"}
        scratch.mkdir()
        with contextlib.ExitStack() as stack:
            demo = stack.enter_context(user.spawn("demo", "--dashboard"))
            stack.callback(demo.terminate)
            page = browser.new_page(context, self.complaints)
            page.goto(next(line for line in demo.stdout if line.startswith("http://")))
            signs = {3: "waiting for identity", 5: "Critical path", 6: "while tcp:8102", 8: "withdrawn", 9: "is paused"}
            for number in range(1, 11):
                expect(page.locator(".caption .counter")).to_have_text(str(number))
                expect(page.locator("main")).to_contain_text(signs.get(number, ""))
                page.get_by_role("button", name="Next").click()
            expect(page.locator(".caption")).to_contain_text("That is the story")
            expect(page.locator(".node.active")).to_have_count(3)
            page.close()
            assert any("Ctrl-C ends the demo" in line for line in demo.stderr)
        assert demo.returncode == 0 and not list(scratch.iterdir())
