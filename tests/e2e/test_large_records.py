"""Small writes to a large bag, through a real controller and real agents."""

import json
import random

from charmwire.v1.relation_data_pb2 import Actor, GetBagRequest
from charmwire.v1.relation_data_pb2_grpc import RelationDataStub

LARGE = random.Random(0).randbytes(2**19).hex()
RECORD = '[ -z "$JUJU_REMOTE_UNIT" ] || relation-get --format=json -o "$OUT/seen"'


def test_a_hook_sees_a_patched_bag_whole_and_a_reader_of_one_key_gets_no_more(model, client, make_charm):
    consumer = make_charm("consumer", {"db-relation-changed": RECORD}, requires={"db": "sql"})
    model.ctl("deploy", consumer)
    model.ctl("deploy", make_charm("provider", provides={"db": "sql"}))
    model.ctl("add-relation", "consumer", "provider")
    model.wait()
    client.relation_set("provider/0", "db", {"dashboards": LARGE})
    for beat in range(5):
        client.relation_set("provider/0", "db", {"beat": str(beat)})
    model.wait()
    seen = json.loads(consumer.read("seen"))
    assert (seen["beat"], seen["dashboards"] == LARGE) == ("4", True)

    request = GetBagRequest(actor=Actor(model=model.name, unit="consumer/0"), relation="db", key="beat")
    service = model.stub(RelationDataStub)
    assert service.Get(request).values == next(service.Watch(request)).values == {"beat": "4"}
