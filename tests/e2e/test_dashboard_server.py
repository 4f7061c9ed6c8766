"""The dashboard's server as its page uses it, without a browser: who gets in, and what is sent."""

import asyncio
import contextlib
import json
import socket

import aiohttp
import psutil
import pytest
from tests.support import browser
from tests.support.controller import Ctl
from tests.support.scenario import Scenario, stage
from tests.support.waiting import TIMEOUT, eventually
from yarl import URL

from charmwire.errors import InvalidInput
from charmwire.v1.reports_pb2 import EventsRequest, StatusRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub

SECRET = "correct-horse-battery"


async def get(url, method="GET", **headers):
    async with aiohttp.request(method, url, headers=headers, allow_redirects=False) as reply:
        await reply.read()
        return reply


@contextlib.asynccontextmanager
async def page_socket(url, **headers):
    async with asyncio.timeout(TIMEOUT), aiohttp.ClientSession() as session:
        target = url.with_path("/socket", keep_query=True)
        async with session.ws_connect(target, headers={"Origin": str(url.origin()), **headers}) as opened:
            yield opened


async def snapshots(opened, *topics):
    """The first update of each topic, by its name."""
    await opened.send_json({"watch": topics, "visible": True})
    found = {}
    while len(found) < len(topics):
        for update in (await opened.receive_json()).get("updates", ()):
            found.setdefault(update["topic"][0], update)
    return found


async def control(opened, name, model, **arguments):
    await opened.send_json({"id": 1, "control": name, "model": model, "arguments": arguments})
    while "id" not in (answer := await opened.receive_json()):
        pass
    return answer


class TestTheServer(Scenario):
    @stage
    def url(cls, model, tmp_path):
        """It is told to open a browser, which only notes the address that it was given."""
        cls.launched = tmp_path / "launched"
        opener = tmp_path / "browser"
        opener.write_text(f'#!/bin/sh\necho "$1" >{cls.launched}\n')
        opener.chmod(0o755)
        user = Ctl(model.home.path)
        user.env["BROWSER"] = str(opener)
        with browser.dashboard(user, "--port", "0") as address:
            yield URL(address)

    async def test_nothing_is_served_without_the_token(self, url):
        for path in ("/", "/main.js", "/styles/theme.css", "/no-such-file", "/socket"):
            target, origin = url.with_path(path), str(url.origin())
            for query in ({}, {"token": "wrong"}, {"token": "é"}, {"token": ""}, {"launch": ""}):
                assert (await get(target.with_query(query), Origin=origin)).status == 401, (path, query)
            for method in ("HEAD", "POST", "PUT", "DELETE", "OPTIONS"):
                assert (await get(target, method, Origin=origin)).status == 401, (path, method)

    async def test_the_token_sets_a_cookie_that_opens_the_files_and_nothing_more(self, url):
        (cookie,) = (await get(url)).cookies.values()
        assert (cookie["httponly"], cookie["samesite"]) == (True, "Strict") and str(url.port) in cookie.key
        others = "".join(f"charmwire-{port}={'x' * 32}; " for port in range(200))
        sent = {"Cookie": f"{others}{cookie.key}={cookie.value}"}
        assert (await get(url.with_path("/main.js"), **sent)).content_type == "text/javascript"
        assert (await get(url.with_path("/../server.py", encoded=True), **sent)).status == 404
        # Browsers send the cookie to every port of this host, so it must not be enough for the data.
        for query in ({}, {"token": cookie.value}):
            with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
                async with page_socket(url.with_query(query), **sent):
                    pass

    async def test_another_host_or_origin_is_refused_even_with_the_token(self, url):
        assert (await get(url, Host=f"example.test:{url.port}")).status == 403
        assert (await get(url, Host=f"localhost:{url.port}")).status == 200
        for origin in ("http://example.test", "http://127.0.0.1:1", "null"):
            assert (await get(url, Origin=origin)).status == 403
            with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
                async with page_socket(url, Origin=origin):
                    pass

    async def test_every_answer_has_a_strict_policy(self, url):
        for target in (url, url.with_query({})):
            policy = (await get(target)).headers["Content-Security-Policy"]
            assert "default-src 'none'" in policy and "trusted-types 'none'" in policy and "unsafe" not in policy

    def test_it_listens_only_on_loopback(self, url):
        connections = (each for child in psutil.Process().children() for each in child.net_connections())
        listening = {each.laddr for each in connections if each.status == "LISTEN" and each.laddr.port == url.port}
        assert listening == {("127.0.0.1", url.port)}

    async def test_the_browsers_command_line_has_an_address_that_works_once(self, url):
        launched = eventually(lambda: self.launched.read_text().strip())
        assert url.query["token"] not in launched
        assert (await get(launched)).headers["Location"] == str(url)
        assert (await get(launched)).status == 401

    def test_a_port_in_use_or_no_controller_is_one_line(self, model, tmp_path):
        with socket.create_server(("127.0.0.1", 0)) as taken:
            assert "it is in use; choose another" in model.fails("dashboard", "--port", taken.getsockname()[1])
        assert "there is no controller" in Ctl(tmp_path / "nothing").fails("dashboard")

    @stage
    def deployed(cls, model, make_charm):
        """A unit that has a secret in its config, and in a tie, has printed it, and holds a new one at a pause."""
        hook = f"""
            relation-set -r ring --all --while 'exec:true {SECRET}' ready=true
            [ -z "$(config-get key)" ] || relation-set -r ring --all id="$(secret-add password={SECRET})"
        """
        hooks = {"config-changed": hook, "actions/seal": "true"}
        charm = make_charm(
            "vault", hooks, peers={"ring": "ring"}, config={"key": {"type": "secret"}}, actions={"seal": {}}
        )
        model.ctl("deploy", charm)
        cls.uri = model.ctl("add-secret", "key", f"password={SECRET}").stdout.strip()
        model.ctl("grant-secret", "key", "vault")
        model.wait()
        assert SECRET in model.ctl("exec", "--unit", "vault/0", f"secret-get {cls.uri}").stdout
        model.ctl("break", "vault", "config-changed", "--after")
        model.ctl("config", "vault", f"key={cls.uri}")
        eventually(lambda: model.json("breakpoints")["paused"])

    async def test_no_topic_has_a_secrets_value(self, deployed, url, model):
        name = model.name
        topics = [["models"], ["model", name], ["why", name, "vault"], ["charm", name, "vault"], ["tasks", name]]
        topics += [["log", name, "vault", "TRACE", "write"], ["relation", name, "0"], ["gates", name]]
        topics += [["timeline", name, ""]]
        async with page_socket(url) as opened:
            found = await snapshots(opened, *topics)
        assert all(update["isSnapshot"] for update in found.values()), found
        assert found["charm"]["tables"]["options"]["key"]["value"] == self.uri
        assert found["gates"]["tables"]["pauses"]["vault/0"]["changes"][0]["new"].startswith("secret:")
        assert "(tied to exec)" in json.dumps(found["why"]) and '"condition": "exec"' in json.dumps(found["relation"])
        assert SECRET not in json.dumps(found)

    async def test_only_the_pause_that_was_seen_is_let_out(self, deployed, url, model):
        async with page_socket(url) as opened:
            answer = await control(opened, "resume", model.name, unit="vault/0", since=1.0)
        assert "has moved on" in answer["error"] and model.json("breakpoints")["paused"]

    async def test_bad_input_is_answered_and_harms_no_other_page(self, deployed, url, model):
        async with page_socket(url) as opened, page_socket(url) as other:
            assert "no control" in (await control(opened, "reveal", model.name))["error"]
            assert "invalid arguments" in (await control(opened, "wake", model.name, unit=7))["error"]
            assert "invalid arguments" in (await control(opened, "wake", model.name))["error"]
            assert (await snapshots(opened, ["model", "none"]))["model"]["problem"]["kind"] == "missing"
            await opened.send_json({"watch": [["secrets", model.name]], "visible": True})
            async for _ in opened:
                pass
            assert opened.close_code == aiohttp.WSCloseCode.POLICY_VIOLATION
            assert "vault" in (await snapshots(other, ["model", model.name]))["model"]["tables"]["nodes"]

    async def test_a_dozen_pages_are_served_at_once(self, deployed, url, model):
        async with contextlib.AsyncExitStack() as stack:
            pages = [await stack.enter_async_context(page_socket(url)) for _ in range(12)]
            for opened in pages:
                await snapshots(opened, ["gates", model.name])
            await control(
                pages[0], "add_breakpoint", model.name, target="vault", hook="stop", when="before", once=False
            )
            for opened in pages[1:]:
                (update,) = (await opened.receive_json())["updates"]
                assert [gate["hook"] for gate in update["tables"]["gates"].values()] == ["stop"]

    def test_the_controller_starts_with_the_newest_entries_if_asked(self, deployed, model):
        def events(**options):
            pages = model.stub(ReportsStub).Events(EventsRequest(model=model.name, **options))
            return [event for page in pages for event in page.events]

        newest, everything = events(last=3), events()
        assert newest[-1].HasField("paused") and newest == everything[-len(newest) :] != everything

    @pytest.mark.parametrize("interval", [-1, 11, float("nan")])
    def test_the_controller_bounds_the_interval_of_a_stream(self, model, interval):
        reports = model.stub(ReportsStub)
        for method, request in ((reports.Events, EventsRequest), (reports.WatchStatusDeltas, StatusRequest)):
            with pytest.raises(InvalidInput, match="give 0 to 10 seconds"):
                next(method(request(model=model.name, interval=interval)))

    async def test_a_model_that_takes_a_destroyed_ones_name_shows_nothing_of_it(self, deployed, url, model):
        async with page_socket(url) as opened:
            assert "reply" in await control(opened, "run_action", model.name, unit="vault/0", action="seal", fields={})
            tables = {}

            async def follow_until(is_reached):
                while not is_reached():
                    for update in (await opened.receive_json())["updates"]:
                        for name, rows in update["tables"].items():
                            tables[name] = {key: row for key, row in (tables.get(name, {}) | rows).items() if row}

            await opened.send_json({"watch": [["model", model.name], ["tasks", model.name]], "visible": True})
            await follow_until(lambda: [each["state"] for each in tables.get("tasks", {}).values()] == ["completed"])
            model.destroy()
            model.uuid = model.controller.add_model(model.name).uuid
            await follow_until(lambda: tables["about"]["model"]["uuid"] == model.uuid and not tables["tasks"])
        assert not any(tables.get(name) for name in ("nodes", "units", "relations", "cells", "writes"))
