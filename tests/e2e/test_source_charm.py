"""An ops charm's source tree, with its dependencies from the package index, in a bundle that names it."""

RECIPE = """\
type: charm
name: greeter
summary: Greets.
description: Shows its version and counts its changes.
config:
  options:
    version: {type: string, default: "1.0"}
"""
CODE = """\
import ops


class Greeter(ops.CharmBase):
    state = ops.StoredState()

    def __init__(self, framework):
        super().__init__(framework)
        self.state.set_default(changes=0)
        framework.observe(self.on.config_changed, self.show)

    def show(self, _):
        self.state.changes += 1
        self.unit.status = ops.ActiveStatus(f"hello {self.config['version']} #{self.state.changes}")


ops.main(Greeter)
"""


def message(model):
    model.wait(status="active")
    return model.json("status")["applications"]["greeter"]["units"]["greeter/0"]["workload-status"]["message"]


def test_a_source_tree_deploys_by_name_and_refreshes_without_the_index(model, tmp_path):
    source = tmp_path / "greeter"
    (source / "src").mkdir(parents=True)
    (source / "charmcraft.yaml").write_text(RECIPE)
    (source / "requirements.txt").write_text("ops~=3.0\n")
    (source / "src/charm.py").write_text(CODE)
    bundle = tmp_path / "bundle.yaml"
    bundle.write_text("services:\n  greeter: {charm: 'cs:greeter-4', num_units: 1, options: {version: 1.10}}\n")

    model.ctl("deploy", bundle, env={"CHARMWIRE_CHARM_PATH": str(tmp_path)})
    assert message(model) == "hello 1.10 #1"

    (source / "src/charm.py").write_text(CODE.replace("hello", "howdy"))
    result = model.ctl("refresh", "greeter", "--path", source, env={"PIP_NO_INDEX": "1"})
    assert "Installing" not in result.stderr
    assert message(model) == "howdy 1.10 #2"
