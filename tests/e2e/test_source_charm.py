"""An ops charm's source tree, with its dependencies from the package index, in a bundle that names it."""

import json
import signal

import pytest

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


def built_charm(folder, script, **recipe):
    """Its status shows the file that its build step makes."""
    (folder / "src").mkdir(parents=True)
    parts = {"charm": {"plugin": "python"}, "made": {"plugin": "nil", "override-build": script}}
    recipe = {"type": "charm", "name": "greeter", "summary": "s", "description": "d", "parts": parts, **recipe}
    (folder / "charmcraft.yaml").write_text(json.dumps(recipe))
    (folder / "src/charm.py").write_text('#!/bin/sh\nstatus-set active "$(cat made)"\n')
    return folder


def test_a_charm_whose_build_step_makes_a_file_runs(model, tmp_path):
    model.ctl("deploy", built_charm(tmp_path / "greeter", "echo $((6 * 7)) >$CRAFT_PART_INSTALL/made"))
    assert message(model) == "42"


@pytest.mark.image
def test_a_container_charms_build_step_runs_in_a_container_that_is_then_removed(network, tmp_path):
    script = "touch /usr/built\necho $(systemd-detect-virt) $CRAFT_PLATFORM >$CRAFT_PART_INSTALL/made"
    source = built_charm(tmp_path / "greeter", script, platforms={"ubuntu@24.04:amd64": None, "debian@12:amd64": None})
    model = network.bootstrap()
    model.ctl("deploy", source, "--to", "container", "--base", "debian@12")
    assert message(model).startswith("systemd-nspawn debian@12:")
    assert list(model.json("status")["machines"]) == ["1"]
    model.ctl("ssh", "greeter/0", "test ! -e /usr/built")
    assert "Building" not in model.ctl("refresh", "greeter").stderr


@pytest.mark.image
def test_a_deploy_that_is_told_to_end_removes_its_build_machine(network, tmp_path):
    source = built_charm(tmp_path / "greeter", "sleep 60 >$CRAFT_PART_INSTALL/made")
    model = network.bootstrap()
    with model.spawn("deploy", source, "--to", "container", "--base", "debian@12") as deploy:
        assert any("Waiting for machine 0" in line for line in deploy.stderr)
        deploy.send_signal(signal.SIGTERM)
        assert "interrupted" in deploy.stderr.read()
    model.wait()
    assert not model.json("status")["machines"]


@pytest.mark.image
def test_a_bundles_charm_is_packed_for_the_kind_of_machine_that_it_names(network, tmp_path):
    source = built_charm(tmp_path / "greeter", "systemd-detect-virt >$CRAFT_PART_INSTALL/made")
    application = {"charm": str(source), "num_units": 1, "machine-kind": "container", "base": "debian@12"}
    (tmp_path / "bundle.yaml").write_text(json.dumps({"applications": {"greeter": application}}))
    model = network.bootstrap()
    assert "Waiting for machine 0" in model.ctl("deploy", tmp_path / "bundle.yaml").stderr
    assert message(model) == "systemd-nspawn"
