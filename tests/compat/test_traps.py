"""The places where an agent that is nearly Juju's breaks real charms. One deployment serves every test."""

import datetime
import json
import shlex
import sys
import types
import zipfile

import pytest
import yaml
from tests.support.charms import Charm
from tests.support.waiting import eventually

from charmwire.client.client import Client

# A probe's output is kept as $OUT/NAME, with its errors and its exit code if it fails.
PROBES = {
    "python": "python3 -c 'import sys; print(sys.prefix)'; echo \"${PYTHONPATH-unset}\"",
    "set-help": "relation-set --help",
    "unknown-relation": "relation-get -r db:99 - web/0",
    "unknown-secret": "secret-get --label none",
    "flags": """
        status-set --application=False active -- '-a b' && status-get --include-data --format=json
        relation-set a=1 -r "$db" b= && relation-get a db/0 -r "$db" --app=false
        relation-get -r "$db" --format json - db/0 | grep -c '"a":"1"'
        status-set active '' && status-get --include-data --format json
    """,
    "smart": "is-leader; config-get off; config-get unset; config-get unset --format json; leader-get x --format=json",
    "files": r"""
        printf 'octal: 010\nbool: yes\nfloat: 1.10\na: null\n' | relation-set -r "$db" --file -
        printf %s '{"emoji": "\ud83d\ude00"}' | relation-set -r "$db" --file -
        relation-get -r "$db" --format json - db/0
    """,
    "network-yaml": "network-get db --format yaml",
    "network-json": "network-get db --format json",
    "resource": "resource-get blob; echo '|'",
    "goal": "goal-state --format json",
    "secret": 'secret-add --owner unit key=one | tee uri; secret-get "$(cat uri)" key',
    "secret-forms": 'id=$(basename "$(cat uri)"); for form in "$id" "secret:$id"; do secret-get "$form" key; done',
}
DB_HOOKS = {
    "data-storage-attached": '[ "$JUJU_UNIT_NAME" != db/0 ] || storage-get --help >"$OUT/storage-help"',
    "install": 'relation-ids ring >>"$OUT/early"; relation-ids db >>"$OUT/early"; pwd >>"$OUT/dirs"; touch own',
    "upgrade-charm": 'ls own >"$OUT/kept"; juju-reboot',
    "db-relation-created": 'relation-set name="$JUJU_UNIT_NAME"; [ "$(is-leader)" = False ] || relation-set --app a=b',
    "ring-relation-changed": """
        [ -n "$JUJU_REMOTE_UNIT" ] || echo "$JUJU_UNIT_NAME" >>"$OUT/told"
        [ "$(is-leader)" = False ] || relation-set --app same=always
    """,
    "actions/probe": "\n".join(
        ["set +e; db=$(relation-ids db)"]
        + [
            f'({script.strip()}) >"$OUT/{name}" 2>&1 || echo "exit $?" >>"$OUT/{name}"'
            for name, script in PROBES.items()
        ]
    ),
}
WEB_HOOKS = {
    "db-relation-joined": 'echo $(relation-list) >>"$OUT/members"',
    "db-relation-changed": '[ -n "$JUJU_REMOTE_UNIT" ] || echo "${JUJU_REMOTE_UNIT-unset}|$(relation-get)" >"$OUT/app"',
    "db-relation-departed": 'echo $(relation-list) "|" $(relation-get name "$JUJU_REMOTE_UNIT") >>"$OUT/members"',
}


@pytest.fixture(scope="module")
def scene(shared_controller, tmp_path_factory):
    """db/0 leads db/1 and db/2 on one machine. web joins them, db/2 leaves, db is refreshed and db/0 is probed."""
    folder = tmp_path_factory.mktemp("traps")
    model = shared_controller.add_model(folder.name)
    db = Charm(
        folder,
        "db",
        DB_HOOKS,
        provides={"db": "sql"},
        peers={"ring": "ring"},
        config={"off": {"type": "boolean", "default": False}, "unset": {"type": "string"}},
        actions={"probe": {"description": ""}},
        storage={"data": {"type": "filesystem"}},
        resources={"blob": {"type": "file", "filename": "blob"}},
    )
    web = Charm(folder, "web", WEB_HOOKS, requires={"db": "sql"})
    try:
        model.ctl("deploy", db, "--resource", f"blob={db.path / 'metadata.yaml'}")
        model.wait()
        model.ctl("deploy", web, "--to", "0")
        model.ctl("add-unit", "db", "-n", "2", "--to", "0,0")
        model.wait()
        for command in (("add-relation", "db", "web"), ("remove-unit", "db/2", "--no-prompt")):
            model.ctl(*command)
            model.wait()
        model.ctl("run", "db/0", "probe")
        with Client(model.name, home=model.home.path) as client:
            yield types.SimpleNamespace(model=model, client=client, db=db, web=web)
    finally:
        model.destroy()


def run(scene, unit, script):
    result = scene.model.ctl("exec", "--unit", unit, "--format=json", script, check=False)
    return json.loads(result.stdout)[unit]["results"].get("stdout", "")


def test_an_archive_keeps_its_modes_and_links_and_a_hook_runs_by_its_links_name(scene, tmp_path):
    entries = {
        "metadata.yaml": (0o100644, "{name: linked, summary: s, description: d}"),
        "bin/main": (0o100755, f'#!/bin/sh\necho "${{0##*/}}" >{shlex.quote(str(tmp_path / "name"))}\n'),
        "hooks/install": (0o120777, "../bin/main"),
    }
    with zipfile.ZipFile(tmp_path / "linked.charm", "w") as archive:
        for name, (mode, content) in entries.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = mode << 16
            archive.writestr(entry, content)
    scene.model.ctl("deploy", tmp_path / "linked.charm", "--to", "0")
    scene.model.wait()
    assert (tmp_path / "name").read_text() == "install\n"


def test_each_unit_has_a_directory_that_outlasts_a_refresh_and_start_follows_a_reboot(scene):
    assert len(set(scene.db.read("dirs").splitlines())) == 3
    scene.db.write("added", "")
    scene.model.ctl("refresh", "db", "--path", scene.db)
    scene.model.wait()
    assert scene.db.read("kept") == "own"
    assert scene.web.history("web/0").count("start") > 1


def test_our_python_does_not_leak(scene):
    prefix, path = scene.db.read("python").splitlines()
    assert path == "unset"
    assert prefix != sys.prefix or sys.prefix == sys.base_prefix


def test_help_has_the_words_that_libraries_look_for(scene):
    assert "-s  (= data/0)" in scene.db.read("storage-help")
    assert "--file" in scene.db.read("set-help") and "\nexit " not in scene.db.read("set-help")


def test_not_found_is_said_only_of_what_is_missing(scene):
    assert scene.db.read("unknown-relation").endswith("relation not found\nexit 2")
    assert scene.db.read("unknown-secret").endswith("not found\nexit 1")
    denied = run(scene, "web/0", f"secret-get {scene.db.read('secret').split()[0]} 2>&1")
    assert "permission denied" in denied and "not found" not in denied


def test_flags_follow_jujus_rules(scene):
    dashed, value, count, empty = scene.db.read("flags").splitlines()
    assert (json.loads(dashed)["message"], value, count, json.loads(empty)["message"]) == ("-a b", "1", "1", "")


def test_smart_output_is_for_shells_and_json_always_parses(scene):
    assert scene.db.read("smart").splitlines() == ["True", "False", "null", "null"]


def test_values_from_a_file_stay_text(scene):
    bag = json.loads(scene.db.read("files"))
    assert bag.items() >= {"octal": "010", "bool": "yes", "float": "1.10", "emoji": "\U0001f600"}.items()
    assert "a" not in bag


def test_the_odd_shapes_of_network_get_resource_get_and_goal_state(scene):
    (in_yaml,), (in_json,) = (yaml.safe_load(scene.db.read(f"network-{x}"))["bind-addresses"] for x in ("yaml", "json"))
    assert in_yaml.keys() - in_json.keys() == {"macaddress", "interfacename"}
    assert in_yaml["addresses"][0].keys() - in_json["addresses"][0].keys() == {"address"}
    assert scene.db.read("resource").endswith("/blob/blob|")
    units = json.loads(scene.db.read("goal"))["units"]
    assert list(units) == ["db/0", "db/1"]
    datetime.datetime.strptime(units["db/0"]["since"], "%Y-%m-%d %H:%M:%SZ")


def test_members_are_those_told_and_a_bag_lasts_through_the_departed_hook(scene):
    *joins, departure = scene.web.read("members").splitlines()
    assert [len(each.split()) for each in joins] == [1, 2, 3]
    assert departure == "db/0 db/1 | db/2"
    assert run(scene, "web/0", 'relation-get -r "$(relation-ids db)" --format=json - db/2') == "{}\n"


def test_the_leader_hears_its_own_peer_write_once(scene):
    assert sorted(scene.db.read("told").split()) == ["db/0", "db/1", "db/2"]


def test_install_sees_no_relation_and_peers_never_break(scene):
    assert scene.db.read("early") == ""
    assert "ring-relation-departed" in scene.db.history("db/2")
    assert "ring-relation-broken" not in scene.db.history("db/2")


def test_a_failed_hook_keeps_only_its_immediate_writes(scene):
    run(scene, "db/0", "leader-set now=1; status-set blocked now; relation-set -r db later=1; exit 1")
    assert run(scene, "db/0", "leader-get now; status-get; relation-get -r db later db/0") == "1\nblocked\n"


def test_leadership_is_checked_again_at_the_commit(scene, tmp_path):
    charm = Charm(tmp_path, "pair", {"update-status": "relation-set -r ring --app a=b"}, peers={"ring": "ring"})
    scene.model.ctl("deploy", charm, "-n", "2", "--to", "0,0")
    scene.model.wait()
    scene.model.ctl("elect", "pair/0")
    scene.client.add_breakpoint("pair/0", "update-status", "after", once=True)
    scene.client.wake("pair/0")
    eventually(scene.client.paused)
    scene.model.ctl("elect", "pair/1")
    scene.client.resume("pair/0")
    eventually(lambda: "leader" in scene.model.ctl("why", "pair/0").stdout)
    assert scene.client.relation_get("pair/1", "ring", "pair", app=True) == {}
    scene.model.ctl("remove-application", "pair", "--force", "--no-prompt")
    scene.model.wait()


def test_storage_comes_first_and_relations_break_before_stop(scene):
    history = scene.db.history("db/2")
    assert history[:2] == ["data-storage-attached", "install"]
    assert history.index("db-relation-broken") < history.index("stop") == len(history) - 2


def test_an_applications_change_names_no_unit(scene):
    assert scene.web.read("app") == "|a: b"


def test_a_secrets_owner_tracks_a_revision_too(scene):
    uri, value = scene.db.read("secret").split()
    assert [value, *scene.db.read("secret-forms").split()] == ["one"] * 3
    run(scene, "db/0", f"secret-get {uri} && secret-set {uri} --owner application key=two")
    script = f"secret-get {uri} key; secret-get {uri} key --refresh; secret-info-get {uri} | grep owner"
    assert run(scene, "db/0", script).split() == ["one", "two", "owner:", "unit"]


def test_a_new_secret_has_no_rotation_time_until_it_is_committed(scene):
    show = "secret-info-get --label timed --format json"
    (new,) = json.loads(run(scene, "web/0", f"secret-add --label timed --rotate daily key=v >&2; {show}")).values()
    (stored,) = json.loads(run(scene, "web/0", show)).values()
    assert new["rotation"] == "daily" and stored.keys() - new.keys() == {"rotates"}


def test_a_hook_ends_though_its_daemon_holds_its_output(scene):
    assert run(scene, "web/0", "sleep 600 & echo started") == "started\n"


def test_one_commit_holds_several_bags_that_are_each_too_big_for_a_stock_etcd(scene):
    script = """
        { printf 'big: '; head -c 2000000 /dev/zero | tr '\\0' x; } >big
        relation-set -r db --file big && relation-set -r db --app --file big
    """
    run(scene, "web/0", script)
    for owner, app in (("web/0", False), ("web", True)):
        assert len(scene.client.relation_get("db/0", "db", owner, app=app)["big"]) == 2_000_000
