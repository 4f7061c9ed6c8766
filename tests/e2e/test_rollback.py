"""Ways back from a bad upgrade, typed as the refusals advise."""

import re
import shlex

from tests.support.waiting import eventually

STORAGE = "storage: {cache: {type: filesystem}}\nprovides: {sql: {interface: sql}}\n"


def test_an_upgrade_with_new_storage_and_a_new_relation_is_undone_by_following_the_advice(model, make_charm):
    hooks = {"cache-storage-attached": 'echo kept >"$(storage-get location)/file"; storage-get location >"$OUT/at"'}
    db = make_charm("db", hooks | {"config-changed": "test ! -e bad"})
    web = make_charm("web", requires={"sql": "sql"})
    model.ctl("deploy", db)
    model.ctl("deploy", web)
    model.wait()
    assert "`ctl refresh db --switch CHARM`" in model.fails("refresh", "db", "--path", web)

    db.write("bad", "")
    db.write("metadata.yaml", f"name: db\nsummary: s\ndescription: d\n{STORAGE}")
    model.ctl("refresh", "db", "--path", db)
    model.ctl("integrate", "db", "web")
    model.ctl("wait", "db", "--status", "error")
    advice = re.search("`ctl (.*)`", model.fails("rollback", "-m", model.name))[1]
    assert advice == f"remove-relation -m {model.name} web:sql db:sql"
    model.ctl(*shlex.split(advice))
    assert "cache/0, which is detached and keeps its files" in model.ctl("rollback").stderr
    model.wait()

    assert db.history("db/0").count("cache-storage-detaching") == 1
    with open(f"{db.read('at').strip()}/file") as file:
        assert file.read() == "kept\n"
    assert [(each["kind"], each["status"]) for each in model.json("changes")] == [
        ("refresh", "superseded"),
        ("rollback", "done"),
    ]
    assert "revision 1" in model.ctl("refresh", "db", "--revision", "1").stderr
    assert "does not hold revision 9" in model.fails("refresh", "db", "--revision", "9")


def test_a_removal_of_250_units_can_be_repeated(model, make_charm):
    model.ctl("break", "db", "install")
    model.ctl("add-machine")
    model.ctl("deploy", make_charm("db"), "-n", 251, "--to", ",".join(["0"] * 251))
    units = [f"db/{number}" for number in range(250)]
    model.ctl("remove-unit", "--force", *units)
    eventually(lambda: len(model.status().applications[0].units) == 1)
    assert model.ctl("remove-unit", *units).stderr.count("has already been removed") == 250
