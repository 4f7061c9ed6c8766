"""`info`, `find` and `download`, which need no controller."""

import json
from pathlib import Path

import pytest
import yaml


def test_info_merges_a_revisions_bases_and_filters(publish, ctl):
    publish("14/edge")
    publish("14/stable", bases=["ubuntu@22.04", "ubuntu@24.04"])
    info = json.loads(ctl("info db --format json")[1])
    (stable,) = info["channels"]["14"]["stable"]
    assert (stable["revision"], [base["channel"] for base in stable["bases"]]) == (2, ["22.04", "24.04"])
    assert info["charm"]["relations"] == {"provides": {"db": "sql"}}
    assert list(json.loads(ctl("info db --base ubuntu@24.04 --format json")[1])["channels"]["14"]) == ["stable"]


def test_a_stores_text_cannot_drive_the_terminal(publish, ctl):
    publish("14/stable")
    for line in ("info db", "find d"):
        code, text, _ = ctl(line)
        assert code == 0 and "Zoë" in text and "\x1b" not in text


def test_an_unknown_name_is_one_line(hub, ctl):
    assert ctl("info nope") == (
        1,
        "",
        'ERROR cannot describe nope: the store says "No charm or bundle with that name."\n',
    )


def test_an_address_with_a_password_is_refused_and_not_repeated(hub, ctl):
    code, _, said = ctl(f"find --charmhub-url {hub.url.replace('//', '//me:hunter2@')}")
    assert code == 1 and "hunter2" not in said and not hub.calls


def test_download_keeps_a_resource_in_the_folder_whatever_its_name(hub, publish, ctl):
    revision = publish("latest/stable", resources={"../x": hub.upload_resource("db", "../x", b"data")})
    assert ctl("download db --resources --arch=all --series=all")[0] == 0
    saved = {path.name: path.read_bytes() for path in Path().iterdir()}
    assert saved == {"db_r1.charm": revision.content, "db_r1____x_r0.resource": b"data"}


def test_a_bundles_folder_takes_its_local_files_along_and_replaces_no_bundle(publish, ctl, make_charm):
    publish("14/stable")
    Path("key").write_text("k")
    web = {"charm": str(make_charm("web")), "resources": {"key": "./key"}}
    text = yaml.safe_dump({"applications": {"db": {"charm": "db", "channel": "14"}, "web": web}})
    Path("bundle.yaml").write_text(text)
    assert "cannot replace bundle.yaml" in ctl("download bundle.yaml --filepath .")[2]
    assert ctl("download bundle.yaml")[0] == 0
    saved = yaml.safe_load(Path("bundle-offline/bundle.yaml").read_text())["applications"]
    assert saved["db"] == {"charm": "db", "channel": "14"}
    assert all(
        Path("bundle-offline", path).is_file() for path in (saved["web"]["charm"], saved["web"]["resources"]["key"])
    )


@pytest.mark.parametrize(
    "text",
    [
        "applications: {a: {charm: /srv/private}}",
        "services: {a: {charm: a, options: {key: 'include-base64://key'}}}",
        "applications: {a: {charm: a}}\n---\napplications: {a: {resources: {r: ../r}}}",
        "applications: {a: {charm: a, machine-kind: host}}",
        "applications: {a: {charm: a, num_units: 1, to: [0]}}\nmachines: {0: {kind: host}}",
    ],
)
def test_a_stores_bundle_cannot_reach_for_this_host(hub, ctl, text):
    hub.release(hub.upload("site", {"bundle.yaml": text}, bases=["all"]))
    assert "which only a local one may" in ctl("download site")[2]
    assert not list(Path().iterdir())
