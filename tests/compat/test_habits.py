"""What public suites do beyond jubilant's own methods."""

import json

import jubilant
from tests.support.waiting import eventually


def test_habits_of_public_suites(charmwire, juju):
    juju.deploy("ubuntu")
    charmwire.wait(status="active")
    assert jubilant.all_active(juju.status())

    juju.add_ssh_key("ssh-ed25519 AAAA tester")
    assert juju.exec("echo", "a  b", '"$HOME"', "meta*", "|", "tr", "a", "A", unit="ubuntu/0").stdout == (
        'A  b "$HOME" metAdAtA.yAml\n'
    )

    shown = juju.cli("--logging-config", "<root>=DEBUG", "show-controller", "lxd", "--format=json", include_model=False)
    clouds = json.loads(juju.cli("clouds", "--format=json", include_model=False))
    assert clouds[json.loads(shown)["lxd"]["details"]["cloud"]]["type"] == "lxd"


def test_a_command_on_a_machine_does_not_wait_for_its_hooks(juju, make_charm):
    charm = make_charm("slow", {"install": 'gate slow; touch "$OUT/finished"'})
    juju.deploy(charm.path)
    charm.wait_at("slow")
    try:
        assert juju.exec("echo ran", machine=0, wait=60).stdout == "ran\n"
        assert charm.history("slow/0") == ["install"] and not (charm.out / "finished").exists()
    finally:
        charm.open("slow")
    eventually((charm.out / "finished").exists)
