"""A suite's habit of deploying other charms by name, with real jubilant and a stand-in store."""

import json

import jubilant
from tests.support.charmhub import Charmhub


def test_a_partner_deploys_by_name(juju, make_charm, monkeypatch):
    with Charmhub() as store:
        monkeypatch.setenv("CHARMWIRE_CHARMHUB_URL", store.url)
        partner = make_charm("postgresql", {"start": "status-set active"})
        store.release(store.upload("postgresql", partner), "14/stable")
        store.release(store.upload("postgresql", partner), "14/stable")

        juju.deploy("postgresql", channel="14/stable", revision=1)
        status = juju.wait(lambda s: jubilant.all_active(s) and s.apps["postgresql"].can_upgrade_to, successes=1)
        app = status.apps["postgresql"]
        assert (app.charm_origin, app.charm_channel, app.charm_rev) == ("charmhub", "14/stable", 1)
        assert app.can_upgrade_to.endswith("/postgresql-2")
        info = json.loads(juju.cli("info", "postgresql", "--format=json", include_model=False))
        assert info["channels"]["14"]["stable"][0]["revision"] == 2
