"""Format 1's packed config digest converts to typed fields, and back for agents that have yet to upgrade."""

import pytest

from charmwire.state import format_1
from charmwire.v1.steps_pb2 import ConfigVersion, Progress, SeenRemoteUnit, Step

CASES = {
    "not configured yet": ("@", None, ""),
    "owed config-changed": ("@10.0.0.1", None, "10.0.0.1"),
    "configured": ("abc@10.0.0.1", ConfigVersion(digest="abc", address="10.0.0.1"), "10.0.0.1"),
    "granted secrets": ("abc+2@::1", ConfigVersion(digest="abc", grants=2, address="::1"), "::1"),
}


@pytest.mark.parametrize(("packed", "config", "address"), CASES.values(), ids=CASES.keys())
def test_a_packed_digest_converts_both_ways(packed, config, address):
    progress = Progress(config_digest=packed)
    format_1.upgrade_progress(progress)
    assert progress == Progress(config=config, address=address)
    assert format_1.downgraded(progress).config_digest == packed


def test_a_config_changed_that_was_under_way_keeps_what_it_saw():
    step = Step(kind=Step.CONFIG_CHANGED, digest="abc@10.0.0.1")
    progress = Progress(running={"step": step}, unfinished=step)
    format_1.upgrade_progress(progress)
    typed = Step(kind=Step.CONFIG_CHANGED, config=ConfigVersion(digest="abc", address="10.0.0.1"))
    assert progress == Progress(running={"step": typed}, unfinished=typed)


def test_an_old_agent_is_sent_a_renamed_table_under_the_name_it_knows():
    assert format_1.table_name(SeenRemoteUnit) == "Told"
