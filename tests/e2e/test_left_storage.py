"""Scaling down and up again with storage, and what a person at a terminal is asked."""

from tests.support.scenario import Scenario, stage
from tests.support.terminal import Terminal

ATTACHED = 'echo "$JUJU_UNIT_NAME" >>"$(storage-get location)/users"; cp "$(storage-get location)/users" "$OUT/users"'


class TestScalingBackUp(Scenario):
    @stage
    def shrunk(cls, model, make_charm):
        cls.charm = make_charm("db", {"data-storage-attached": ATTACHED}, storage={"data": {"type": "filesystem"}})
        model.ctl("add-machine")
        model.ctl("deploy", cls.charm, "-n", "2", "--to", "0,0")
        model.wait()
        model.ctl("remove-unit", "db/0", "db/1")
        model.wait()

    def test_detached_storage_says_where_it_came_from(self, shrunk, model):
        assert "detached  last used by db/1" in model.ctl("storage").stdout
        assert model.json("storage")["storage"]["data/1"]["last-unit"] == "db/1"

    def test_a_terminal_is_asked_and_the_new_unit_finds_the_files(self, shrunk, model):
        with Terminal(model, "add-unit", "db", "--to", "0") as terminal:
            terminal.shows("left storage data/1 (from db/1)", "[y/N]")
            terminal.enter("y", "db/2 takes storage data/1")
            assert terminal.exit_code() == 0
        model.wait()
        assert self.charm.read("users").split() == ["db/1", "db/2"]

    def test_a_script_is_told_the_flag(self, shrunk, model):
        assert "--reuse-storage" in model.ctl("add-unit", "db", "--to", "0").stderr
        assert model.json("storage")["storage"]["data/0"]["status"]["current"] == "detached"

    def test_remove_storage_asks_on_a_terminal(self, shrunk, model):
        with Terminal(model, "remove-storage", "data/0") as terminal:
            terminal.shows("data/0, last used by db/0", "[y/N]")
            terminal.enter("n")
            assert terminal.exit_code() == 1
        assert model.json("storage")["storage"]["data/0"]["life"] == "alive"
