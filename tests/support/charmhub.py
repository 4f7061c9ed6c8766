"""A stand-in for Charmhub on loopback, with its odd ways and with faults on demand.

store.release(store.upload("db", archive), "14/stable", resources={"data": store.upload_resource("db", "data", b"x")})
"""

import collections
import hashlib
import http.server
import io
import json
import re
import threading
import urllib.parse
import zipfile
from pathlib import Path

from charmwire_host import system

RISKS = ("stable", "candidate", "beta", "edge")
Revision = collections.namedtuple("Revision", "name number content bases")
Released = collections.namedtuple("Released", "revision track risk base resources")


def zipped(source):
    """An archive of a folder, or of a dict from path to text."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        if isinstance(source, dict):
            for path, text in source.items():
                archive.writestr(path, text)
        else:
            for path in sorted(Path(source).rglob("*")):
                archive.write(path, path.relative_to(source))
    return stream.getvalue()


def _base(text, architecture):
    name, _, channel = text.partition("@")
    return {"name": name, "channel": channel or name, "architecture": "all" if text == "all" else architecture}


def _error(code, **extra):
    return {"result": "error", "error": {"code": code, "message": code.replace("-", " "), "extra": extra}}


class Charmhub:
    """`faults` is a queue of (part of a path, fault). A fault is (status, headers, body), "cut", "wrong" or "drop"."""

    def __init__(self):
        self.revisions = collections.defaultdict(list)
        self.resources = collections.defaultdict(list)
        self.releases = []
        self.default_tracks = {}
        self.libraries = []
        self.files = {}
        self.faults = []
        # The path and the JSON of every call.
        self.calls = []
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.store = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {"CHARMWIRE_CHARMHUB_URL": self.url}
        self.is_down = False

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def upload(self, name, source, bases=("ubuntu@22.04",), architecture=None):
        described = [_base(each, architecture or system.architecture()) for each in bases]
        self.revisions[name].append(Revision(name, len(self.revisions[name]) + 1, zipped(source), described))
        return self.revisions[name][-1]

    def upload_resource(self, charm, name, content):
        self.resources[charm, name].append(content)
        return len(self.resources[charm, name]) - 1

    def release(self, revision, channel="latest/stable", resources=None):
        self.releases += [Released(revision, *channel.split("/"), base, resources or {}) for base in revision.bases]
        return revision

    def add_library(self, charm, name, api, patch, body):
        entry = {"charm-name": charm, "library-name": name, "library-id": f"id{name}", "api": api, "patch": patch}
        content = f'LIBID = "id{name}"\nLIBAPI = {api}\nLIBPATCH = {patch}\n{body}'
        self.libraries.append(entry | {"hash": hashlib.sha256(body.encode()).hexdigest(), "content": content})

    def downloads(self):
        return [path for path, _ in self.calls if path.startswith("/cdn/")]

    def _download(self, content):
        digest = hashlib.sha256(content).hexdigest()
        self.files[digest] = content
        return {"url": f"{self.url}/api/v1/download/{digest}", "size": len(content), "hash-sha-256": digest}

    def _describe(self, revision, resources):
        with zipfile.ZipFile(io.BytesIO(revision.content)) as archive:
            texts = {path: archive.read(path).decode() for path in archive.namelist() if path.endswith(".yaml")}
        return {
            "id": f"id-{revision.name}",
            "name": revision.name,
            "type": "bundle" if "bundle.yaml" in texts else "charm",
            "revision": revision.number,
            "version": str(revision.number),
            "bases": revision.bases,
            "download": self._download(revision.content),
            "metadata-yaml": texts.get("metadata.yaml", ""),
            "config-yaml": texts.get("config.yaml", "{}\n"),
            "resources": [
                {"name": name, "type": "file", "revision": number, "download": self._download(content)}
                for name, number in resources.items()
                for content in [self.resources[revision.name, name][number]]
            ],
        }

    def _current(self, name):
        latest = {(each.track, each.risk, str(each.base)): each for each in self.releases if each.revision.name == name}
        return list(latest.values())

    def _act(self, action, context):
        assert None not in (action.get("id", ""), action.get("name", "")), "null is refused"
        name = action.get("name") or action["id"].removeprefix("id-")
        if not self.revisions.get(name):
            return _error("name-not-found")
        if "revision" in action:
            pins = {each["name"]: each["revision"] for each in action.get("resource-revisions", ())}
            if not 0 < action["revision"] <= len(self.revisions[name]):
                return _error("revision-not-found", releases=[])
            if any(number >= len(self.resources[name, resource]) for resource, number in pins.items()):
                return _error("resource-not-found")
            return {"charm": self._describe(self.revisions[name][action["revision"] - 1], pins)}
        channel, base = (
            (context["tracking-channel"], context["base"]) if context else (action["channel"], action["base"])
        )
        parts = channel.split("/")
        track, risk = (self.default_tracks.get(name, "latest"), parts[0]) if parts[0] in RISKS else parts[:2]
        current = self._current(name)
        for safer in reversed(RISKS[: RISKS.index(risk) + 1]):
            for each in current:
                if (each.track, each.risk) == (track, safer) and each.base in (base, _base("all", "")):
                    effective = f"{track}/{safer}".removeprefix("latest/")
                    return {"effective-channel": effective, "charm": self._describe(each.revision, each.resources)}
        if base["name"] == "NA":
            return _error("invalid-charm-base", **{"default-bases": [each.base for each in current]})
        listed = [
            {"channel": f"{each.track}/{each.risk}".removeprefix("latest/"), "base": each.base} for each in current
        ]
        return _error("revision-not-found", releases=listed)

    def _refresh(self, body):
        contexts = {each["instance-key"]: each for each in body["context"]}
        results = []
        for action in reversed(body["actions"]):
            result = {"result": action["action"]} | self._act(action, contexts.get(action["instance-key"]))
            if charm := result.get("charm"):
                result |= {
                    "id": charm["id"],
                    "name": charm["name"],
                    "charm": {key: charm[key] for key in body["fields"]},
                }
            results.append(result | {"instance-key": action["instance-key"]})
        return {"results": results, "error-list": []}

    def _info(self, name):
        entries = [
            {
                "channel": {
                    "name": f"{each.track}/{each.risk}".removeprefix("latest/"),
                    "track": each.track,
                    "risk": each.risk,
                    "base": each.base,
                    "released-at": "2024-05-06T07:08:09.123456",
                },
                "revision": self._describe(each.revision, {}),
            }
            for each in self._current(name)
        ]
        result = {
            "summary": f"The {name} \x1b[2J",
            "description": "One\x1b[2J\nTwo",
            "publisher": {"display-name": "Zoë"},
        }
        kind = self._describe(self.revisions[name][0], {})["type"]
        found = {"type": kind, "id": f"id-{name}", "name": name, "result": result, "channel-map": entries}
        return found | ({"default-release": entries[0]} if entries else {})

    def answer(self, path, query, body):
        """The status, the headers, and JSON or bytes."""
        if path == "/v2/charms/refresh":
            return 200, {}, self._refresh(body)
        if path == "/v2/charms/find":
            return 200, {}, {"results": [self._info(name) for name in self.revisions if query.get("q", "") in name]}
        if (match := re.fullmatch(r"/v2/charms/info/(.*)", path)) and self.revisions.get(match[1]):
            return 200, {}, self._info(match[1])
        if match := re.fullmatch(r"/api/v1/download/(.*)", path):
            return 302, {"Location": f"/cdn/{match[1]}"}, b""
        if match := re.fullmatch(r"/cdn/(.*)", path):
            return 200, {}, self.files[match[1]]
        if path == "/v1/charm/libraries/bulk":
            found = [[each for each in self.libraries if wanted.items() <= each.items()][-1:] for wanted in body]
            return 200, {}, {"libraries": [each | {"content": None} for newest in found for each in newest]}
        for each in self.libraries:
            if (path, query.get("patch")) == (
                f"/v1/charm/libraries/{each['charm-name']}/{each['library-id']}",
                str(each["patch"]),
            ):
                return 200, {}, each
        return 404, {}, {"error-list": [{"code": "not-found", "message": "No charm or bundle with that name."}]}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        store, url = self.server.store, urllib.parse.urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        store.calls.append((url.path, body))
        fault = store.faults.pop(0)[1] if store.faults and store.faults[0][0] in url.path else None
        if fault == "drop" or store.is_down:
            return
        query = dict(urllib.parse.parse_qsl(url.query))
        status, headers, content = fault if isinstance(fault, tuple) else store.answer(url.path, query, body)
        if not isinstance(content, bytes):
            content, headers = json.dumps(content).encode(), {"Content-Type": "application/json"} | headers
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content[:-1] if fault == "cut" else content[:-1] + b"?" if fault == "wrong" else content)

    do_POST = do_GET

    def log_message(self, *_):
        pass
