"""The provider contract for the kinds on the controller's own host, and providers that other packages add.

test_lxd.py runs the same contract for LXD.
"""

import pytest
from tests.support.processes import kill
from tests.support.provider_contract import ProviderContract
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

_PLUGIN = """
from charmwire_controller.providers.local import HostProvider

class Faulty(HostProvider):
    async def start(self, spec):
        if not (self.context.home.path.parent / "mended").exists():
            raise KeyError("flavour")
        await super().start(spec)
        return f"cloud-{spec.name}"

    async def tidy(self, model):
        raise ZeroDivisionError
"""


@pytest.mark.confined
class TestLocal(ProviderContract):
    kind = "local"


class TestHost(ProviderContract):
    kind = "host"


@pytest.mark.image
class TestContainer(ProviderContract):
    kind = "container"

    @stage
    def controller(cls, network):
        network.bootstrap()
        return network.controller


class TestAnAddedProvider(Scenario):
    @stage
    def controller(cls, make_home, tmp_path):
        (info := tmp_path / "site/cloud-1.dist-info").mkdir(parents=True)
        (tmp_path / "site/cloud.py").write_text(_PLUGIN)
        (info / "METADATA").write_text("Name: cloud\nVersion: 1\nRequires-Dist: charmwire\n")
        (info / "entry_points.txt").write_text("[charmwire.providers]\ncloud = cloud:Faulty\nbroken = cloud:Missing\n")
        (info / "RECORD").write_text(f"cloud.py,,\n{info.name}/METADATA,,\n{info.name}/entry_points.txt,,\n")
        controller = make_home()
        controller.ctl("bootstrap", env={"PYTHONPATH": str(tmp_path / "site")})
        cls.pid = controller.pid
        return controller

    @stage
    def failing(cls, controller):
        controller.ctl("add-machine", "cloud")
        return eventually(lambda: controller.model().status().machines[0].agent.message)

    @stage
    def mended(cls, failing, controller, tmp_path):
        (tmp_path / "mended").touch()
        controller.model().wait()

    def test_one_that_does_not_load_is_refused_with_the_reason(self, controller):
        assert "the provider broken failed with AttributeError" in controller.fails("add-machine", "broken")

    def test_an_unknown_kind_is_refused_with_the_choices(self, controller):
        assert "cloud" in controller.fails("add-machine", "fog")

    def test_its_exception_shows_in_status(self, failing):
        assert failing == "cannot start it: its provider failed with KeyError: 'flavour'"

    def test_it_is_tried_again_and_names_its_instance(self, mended, controller):
        assert controller.json("status")["machines"]["0"]["instance-id"] == "cloud-0"

    def test_no_exception_stops_the_controller(self, mended, controller):
        controller.add_model("other").destroy()
        eventually(lambda: "ZeroDivisionError" in controller.home.controller().log.read_text())
        assert controller.pid == self.pid

    def test_a_machine_whose_provider_is_no_longer_installed_waits_until_it_is_abandoned(self, mended, controller):
        kill(controller.pid)
        for path in controller.home.builds_root.glob("current/lib/*/site-packages/cloud-1.dist-info/entry_points.txt"):
            path.unlink()
        controller.ctl("start")
        eventually(lambda: 'has no provider "cloud"' in controller.model().status().machines[0].instance.message)
        controller.ctl("add-machine", "host")
        eventually(lambda: controller.model().status().machines[1].connected)
        controller.ctl("remove-machine", "0", "--force")
        eventually(lambda: "--abandon" in controller.model().status().machines[0].instance.message)
        controller.ctl("remove-machine", "0", "--abandon")
        assert list(controller.json("status")["machines"]) == ["1"]
