"""Request ids over gRPC, as a client that retries sends them."""

from charmwire.client import wire
from charmwire.v1.operator_pb2 import AddUnitsRequest
from charmwire.v1.operator_pb2_grpc import UnitsStub


def test_a_retry_applies_once_and_another_request_under_its_id_is_carried_out(model, make_charm):
    model.ctl("deploy", make_charm("app"))

    def add(count):
        request = AddUnitsRequest(model=model.name, application="app", count=count, placements=["0"] * count)
        return model.stub(UnitsStub).Add(request, metadata=[(wire.REQUEST_ID, "ab" * 16)])

    assert add(1) == add(1) != add(2)
    assert [unit.name for unit in model.status().applications[0].units] == [f"app/{n}" for n in range(4)]
