"""What charms, `why` and `history` see of a relation across models, with real hooks and tools."""

import json

from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

from charmwire.v1.offers_pb2 import IntegrateRequest, OfferRequest
from charmwire.v1.offers_pb2_grpc import OffersStub
from charmwire.v1.relation_data_pb2 import Actor, SetBagRequest
from charmwire.v1.relation_data_pb2_grpc import RelationDataStub
from charmwire.v1.reports_pb2 import HistoryRequest, WaitRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub

# Each side counts on from the other's number, up to 12.
COUNT = 'n=$(relation-get n); [ "${n:-12}" -ge 12 ] || relation-set n=$((n + 1))'
PROVIDER = {
    "sql-relation-joined": """
        uri=$(secret-add password=hunter2); secret-grant "$uri" -r "$JUJU_RELATION_ID"; relation-set secret="$uri"
        relation-model-get --format json >"$OUT/model"; relation-get egress-subnets >"$OUT/egress"
        echo "$CHARMWIRE_TOOLS" >"$OUT/tools"
    """,
    "sql-relation-changed": f'[ -z "$(relation-get slow)" ] || gate slow; {COUNT}',
}
CONSUMER = {
    "sql-relation-changed": f"""
        uri=$(relation-get secret); [ -z "$uri" ] || secret-get "$uri" password >"$OUT/password"
        relation-model-get --format json >"$OUT/model"
        network-get sql --egress-subnets --format json >"$OUT/egress"
        {COUNT}
    """,
}


class TestAcrossModels(Scenario):
    @stage
    def related(cls, make_model, make_charm):
        cls.offering, cls.consuming = make_model(), make_model()
        cls.provider = make_charm("postgres", PROVIDER, provides={"sql": "sql"})
        cls.consumer = make_charm("shop", CONSUMER, requires={"sql": "sql"})
        cls.offering.ctl("deploy", cls.provider)
        cls.consuming.ctl("deploy", cls.consumer)
        offers = cls.offering.stub(OffersStub)
        url = offers.Add(OfferRequest(model=cls.offering.name, application="postgres", endpoints=["sql"], name="db"))
        endpoints = ["shop", url.offer.url]
        offers.Integrate(IntegrateRequest(model=cls.consuming.name, endpoints=endpoints, via=["203.0.113.0/24"]))
        cls.consuming.wait()

    def write(self, **values):
        request = SetBagRequest(actor=Actor(model=self.consuming.name, unit="shop/0"), relation="sql", values=values)
        self.consuming.stub(RelationDataStub).Set(request)

    def history(self):
        return self.consuming.stub(ReportsStub).GetHistory(HistoryRequest(model=self.consuming.name, target="shop"))

    def test_one_wait_covers_the_whole_exchange(self, related):
        assert self.consumer.read("password") == "hunter2"

    def test_each_side_is_told_the_others_model(self, related):
        assert json.loads(self.consumer.read("model")) == {"uuid": self.offering.uuid}
        assert json.loads(self.provider.read("model")) == {"uuid": self.consuming.uuid}
        tool = f"{self.provider.read('tools')}/relation-model-get -r sql --format json"
        outside = self.offering.ctl("exec", "--unit", "postgres/0", "--", tool).stdout
        assert json.loads(outside) == {"uuid": self.consuming.uuid}

    def test_via_is_the_consumers_egress(self, related):
        assert json.loads(self.consumer.read("egress")) == [self.provider.read("egress")] == ["203.0.113.0/24"]

    def test_history_names_who_really_wrote(self, related):
        run = next(run for run in reversed(self.history().runs) if run.hook == "sql-relation-changed")
        assert (run.remote_unit, run.trigger.actor, run.trigger.model_name) == (
            "db/0",
            "postgres/0",
            self.offering.name,
        )
        assert "secret" in run.trigger_keys

    @stage
    def counted(cls, related):
        cls().write(n="0")
        cls.consuming.wait()

    def test_a_loop_is_found_across_the_models(self, counted):
        (loop,) = self.history().loops
        assert (loop.units, loop.length) == (["shop/0", f"{self.offering.name}.postgres/0"], 12)

    def test_a_wait_ends_when_the_other_models_hook_does(self, counted):
        self.write(slow="yes")
        self.provider.wait_at("slow")
        stream = self.consuming.stub(ReportsStub).Wait(WaitRequest(model=self.consuming.name), timeout=60)
        eventually(lambda: [each.text for each in next(stream).activities] == ["hooks are due in the other model"])
        self.provider.open("slow")
        last = list(stream)[-1]
        assert last.outcome == last.DONE
