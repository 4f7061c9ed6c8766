#!/usr/bin/env python3
import datetime
import json
import os
import pathlib
import signal
import sys

import ops

tools = set()


def note_tool(event, arguments):
    if event == "subprocess.Popen":
        tools.add(os.path.basename(arguments[1][0]))


class Witness(ops.CharmBase):
    stored = ops.StoredState()

    def __init__(self, framework):
        super().__init__(framework)
        self.stored.set_default(upgrades=0, deferrals=0)
        self.events, self.facts = [], {}
        for event in self.on.events().values():
            framework.observe(event, self.handle_event)
        framework.observe(framework.on.commit, self.write_journal)

    def handle_event(self, event):
        self.events.append(event.handle.kind.replace("_", "-"))
        if handler := getattr(self, f"on_{event.handle.kind}", None):
            handler(event)

    def write_journal(self, _):
        path = self.config["journal"]
        self.facts["parent"] = pathlib.Path(f"/proc/{os.getppid()}/cmdline").read_text().partition("\0")[0]
        entry = {"unit": self.unit.name, "events": self.events, "tools": sorted(tools), "facts": self.facts}
        with open(path, "a") as journal:
            journal.write(json.dumps(entry) + "\n")

    def on_data_storage_attached(self, event):
        (event.storage.location / "owner").write_text(self.unit.name)

    def on_data_storage_detaching(self, event):
        self.facts["detached"] = (event.storage.location / "owner").read_text()

    def on_install(self, _):
        self.unit.set_workload_version(ops.__version__)
        self.unit.set_ports(80, ops.Port("udp", 53))

    def on_start(self, _):
        self.unit.set_ports(80, ops.Port("icmp", None))
        self.unit.status = self.app.status = ops.ActiveStatus("témoin")

    def on_update_status(self, event):
        if self.config["hold"]:
            self.stored.deferrals += 1
            event.defer()
        else:
            self.facts["released"] = {"upgrades": self.stored.upgrades, "deferrals": self.stored.deferrals}

    def on_upgrade_charm(self, _):
        self.stored.upgrades += 1
        tripwire = pathlib.Path(self.config["journal"]).with_name(f"{self.app.name}.tripwire")
        if tripwire.exists():
            tripwire.unlink()
            signal.pause()
        self.facts["blob"] = self.model.resources.fetch("blob").read_text()
        self.unit.reboot()

    def on_serves_relation_created(self, event):
        secret = self.app.add_secret({"password": "1"}, label="mine", rotate=ops.SecretRotate.DAILY)
        secret.grant(event.relation)
        event.relation.data[self.app].update(secret=secret.id, motto="010 \U0001f600")

    def on_uses_relation_changed(self, event):
        bag = event.relation.data[event.app]
        if not event.unit:
            self.facts["motto"] = bag["motto"]
            self.facts["password"] = self.model.get_secret(id=bag["secret"], label="theirs").get_content()["password"]

    def on_uses_relation_departed(self, event):
        self.facts["departed"] = [event.unit.name, len(event.relation.units)]

    def on_uses_relation_broken(self, event):
        self.facts["broken"] = [event.relation.active, len(self.model.relations["uses"])]

    def on_secret_rotate(self, event):
        event.secret.set_content({"password": str(event.secret.get_info().revision + 1)})

    on_secret_expired = on_secret_rotate

    def on_secret_changed(self, event):
        content = event.secret.get_content(refresh=True)
        if event.secret.label == "theirs":
            self.facts["password"] = content["password"]

    def on_secret_remove(self, event):
        event.remove_revision()

    def on_survey_action(self, event):
        event.log("surveying")
        relation = self.model.get_relation("uses")
        network = self.model.get_binding(relation).network
        try:
            cloud = self.model.get_cloud_spec().type
        except ops.ModelError:
            cloud = "denied"
        self.model.storages.request("data")
        survey = {
            "depth": event.params["depth"],
            "planned": self.app.planned_units(),
            "addresses": sorted({str(network.bind_address), str(network.ingress_address)}),
            "model": relation.remote_model.uuid,
            "statuses": [self.unit.status.message, self.app.status.name],
            "cloud": cloud,
        }
        event.set_results({"survey": {"json": json.dumps(survey)}})

    def on_expire_action(self, _):
        self.model.get_secret(label="mine").set_info(expire=datetime.timedelta(0))

    def on_withdraw_action(self, event):
        self.model.get_secret(label="mine").revoke(self.model.get_relation("serves"))
        event.fail("withdrawn")


if __name__ == "__main__":
    sys.addaudithook(note_tool)
    ops.main(Witness)
