"""A subordinate lives beside each unit of its principals, for as long as they are related."""

import jubilant
import pytest

# It fails if another hook on the machine is running.
ALONE = 'mkdir "$OUT/../busy-$JUJU_MACHINE_ID"; sleep 0.02; rmdir "$OUT/../busy-$JUJU_MACHINE_ID"'


def test_a_subordinate_follows_its_principals(charmwire, juju, make_charm):
    def pairs():
        charmwire.wait(fail_on_error=True)
        units = {name: unit for app in juju.status().apps.values() for name, unit in app.units.items()}
        return {name: sorted(unit.subordinates) for name, unit in units.items()}

    busy = dict.fromkeys(("install", "leader-elected", "leader-settings-changed", "config-changed", "start"), ALONE)
    web = make_charm("web", busy, provides={"logs": "logs"})
    agent = make_charm(
        "agent",
        busy
        | {
            "host-relation-joined": 'echo "$JUJU_PRINCIPAL_UNIT $(relation-list)" >>"$OUT/partners"',
            "logs-relation-joined": 'relation-ids host >"$OUT/foreign"; goal-state --format json >"$OUT/goal"',
        },
        subordinate=True,
        requires={
            "host": {"interface": "juju-info", "scope": "container"},
            "logs": {"interface": "logs", "scope": "container"},
        },
        peers={"ring": "ring"},
    )
    juju.deploy(agent.path)
    juju.deploy(web.path)
    with pytest.raises(jubilant.CLIError, match="subordinate"):
        juju.add_unit("agent")
    juju.integrate("agent:host", "web")
    assert pairs() == {"web/0": ["agent/0"]}

    juju.add_unit("web")
    assert pairs() == {"web/0": ["agent/0"], "web/1": ["agent/1"]}
    assert agent.read("partners").splitlines() == ["web/0 web/0", "web/1 web/1"]
    assert "ring-relation-joined" in agent.history("agent/0")
    assert not [hook for hook in web.history("web/0") if "relation" in hook]  # It only provides juju-info.

    # With no endpoint named, the declared one wins over juju-info.
    juju.deploy(web.path, "api")
    juju.integrate("agent", "api")
    juju.remove_unit("web/0")
    assert pairs() == {"web/1": ["agent/1"], "api/0": ["agent/2"]}
    assert "logs-relation-joined" in web.history("api/0")
    assert agent.read("foreign") == "" and '"units":{}' in agent.read("goal")
    assert agent.history("agent/0")[-2:] == ["stop", "remove"]
    status = juju.status()
    assert sorted(status.apps["agent"].subordinate_to) == ["api", "web"]
    assert sorted(status.get_units("agent")) == ["agent/1", "agent/2"]

    juju.remove_relation("agent:host", "web")
    assert pairs() == {"web/1": [], "api/0": ["agent/2"]}
    ending = [hook for hook in agent.history("agent/1") if not hook.startswith(("ring", "leader"))][-4:]
    assert ending == ["host-relation-departed", "host-relation-broken", "stop", "remove"]
    assert juju.status().get_units("agent")["agent/2"].leader

    juju.integrate("agent:host", "web")
    juju.remove_application("api")
    assert pairs() == {"web/1": ["agent/3"]}
