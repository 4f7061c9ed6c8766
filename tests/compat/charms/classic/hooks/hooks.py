#!/usr/bin/env python3
import json
import os
import sys

from charmhelpers.core import hookenv, unitdata

hooks = hookenv.Hooks()
tools, facts = set(), {}


def note_tool(event, arguments):
    if event == "subprocess.Popen":
        tools.add(os.path.basename(arguments[1][0]))


@hooks.hook("install")
def install():
    unitdata.kv().set("installed-as", hookenv.local_unit())
    unitdata.kv().flush()


@hooks.hook("leader-elected")
def lead():
    hookenv.leader_set(chief=hookenv.local_unit())


@hooks.hook("leader-settings-changed")
def follow():
    facts["chief"] = hookenv.leader_get("chief")


@hooks.hook("config-changed")
def configure():
    config = hookenv.config()
    facts["ports"] = [config.previous("port"), config["port"]]
    if config.changed("port") and config.previous("port"):
        hookenv.close_port(config.previous("port"))
    hookenv.open_port(config["port"])
    hookenv.status_set("active", unitdata.kv().get("installed-as"))


@hooks.hook("ring-relation-joined")
def introduce():
    hookenv.relation_set(address=hookenv.unit_private_ip(), octal="010")


@hooks.hook("ring-relation-changed")
def meet():
    if hookenv.relation_get("address"):
        facts["peer"] = [hookenv.related_units(), hookenv.relation_get("address"), hookenv.relation_get("octal")]
    facts["unknown relation"] = hookenv.relation_get(rid="ring:999", unit="classic/0")


if __name__ == "__main__":
    sys.addaudithook(note_tool)
    hooks.execute(sys.argv)
    path = hookenv.config("journal")
    entry = {"unit": hookenv.local_unit(), "events": [hookenv.hook_name()], "tools": sorted(tools), "facts": facts}
    with open(path, "a") as journal:
        journal.write(json.dumps(entry) + "\n")
