"""The example ops charm, whose workload wakes its consumers and its own charm."""

from pathlib import Path

from tests.support.waiting import eventually

BEACON = Path(__file__).parents[2] / "charms/beacon"


def test_a_workload_wakes_its_consumers_and_its_own_charm(charmwire, juju, make_charm, tmp_path, warm_starts):
    def messages():
        units = [unit for application in charmwire.client.status().applications for unit in application.units]
        return {unit.name: unit.workload.message for unit in units}

    hooks = {"signal-relation-changed": 'status-set active "saw $(relation-get signal)"'}
    ship = make_charm("ship", hooks, requires={"signal": "example-signal"})
    juju.deploy(BEACON, config={"file": str(tmp_path / "signal")})
    charmwire.wait(status="waiting", fail_on_error=True)

    (tmp_path / "signal").write_text("green")
    charmwire.wait(status="active", fail_on_error=True)
    juju.deploy(ship.path, to="0")
    juju.integrate("ship", "beacon")
    charmwire.wait(fail_on_error=True)
    assert messages() == {"beacon/0": "green", "ship/0": "saw green"}

    (tmp_path / "signal").write_text("red")
    eventually(lambda: messages() == {"beacon/0": "red", "ship/0": "saw red"})
