"""Models with something of everything: an error, peers, a subordinate, offers, a pause, a lost workload, long names."""

import functools
import socket

from tests.support.charms import Charm
from tests.support.waiting import eventually

WORKER = "order-fulfilment-and-invoicing-worker"

_DATABASE = """
sleep 0.15
relation-set host="$(unit-get private-address)" database=shop \\
    replicas='{"primary": "postgresql/0", "standbys": [{"unit": "postgresql/1", "lag": 0}], "tls": true}'
juju-log "granted access to $JUJU_REMOTE_UNIT"
"""
_FAILURE = """
[ "$(config-get queue)" = orders ] && exec status-set active "processing orders"
cat >&2 <<END
Traceback (most recent call last):
  File "./src/charm.py", line 212, in <module>
    ops.main(WorkerCharm)
  File "./src/charm.py", line 87, in _on_config_changed
    self._render(self._queues[self.config["queue"]])
KeyError: 'invoices'
END
exit 1
"""
_STOREFRONT = """
sleep 0.1
juju-log "identity says ready=$(relation-get ready)"
juju-log -l WARNING "the session cache is cold, so the first requests will be slow"
status-set active "serving 24 workers"
"""
_OPTIONS = {
    "port": {"type": "int", "default": 8080, "description": "The port that the site listens on."},
    "debug": {"type": "boolean", "default": False, "description": "Log every request, with its headers."},
    "site-name": {"type": "string", "default": "Shop", "description": "Shown in each page's title and in mail."},
    "tls-certificate": {"type": "string", "description": "A certificate in PEM form.\nWithout one, it serves HTTP."},
}
_ACTIONS = {
    "clear-cache": {
        "description": "Drop cached pages, so that the next request renders them again.",
        "params": {
            "prefix": {"type": "string", "description": "Only pages whose paths start with this."},
            "older-than": {"type": "integer", "default": 60, "description": "In seconds."},
            "scope": {"type": "string", "enum": ["pages", "sessions"], "default": "pages"},
        },
        "required": ["prefix"],
    },
    "restart": {"description": "Restart the workers, one at a time."},
}


def _active(message, seconds=0.1):
    return {"install": f"juju-log installing; sleep {seconds}", "start": f"status-set active '{message}'"}


def _charms(folder, port):
    charm, db = functools.partial(Charm, folder), {"db": "postgresql"}
    publish = 'relation-set -r amqp --all vhost="$(config-get vhost)" heartbeat="$(config-get heartbeat)"'
    broker_options = {"vhost": {"type": "string", "default": "shop"}, "heartbeat": {"type": "int", "default": 60}}
    ready = f"relation-set -r auth --all --while tcp:127.0.0.1:{port} ready=true"
    charms = [
        charm("haproxy", _active("3 backends"), requires={"website": "http"}),
        charm(
            "storefront",
            {
                **_active("starting", 0.3),
                "auth-relation-changed": _STOREFRONT,
                "actions/clear-cache": "action-log 'scanning the cache'; action-set dropped=128 kept=12",
            },
            provides={"website": "http"},
            requires={**db, "auth": "oidc"},
            peers={"sessions": "sessions"},
            config=_OPTIONS,
            actions=_ACTIONS,
        ),
        charm(
            "identity",
            {"install": "sleep 0.2", "db-relation-changed": f"sleep 0.2; {ready}; status-set active 'issuing tokens'"},
            provides={"auth": "oidc"},
            requires=db,
        ),
        charm(
            "postgresql",
            {**_active("primary", 0.5), "db-relation-joined": _DATABASE},
            provides=db,
            peers={"replicas": "replication"},
        ),
        charm(
            WORKER,
            {"config-changed": _FAILURE},
            requires={**db, "amqp": "rabbitmq"},
            config={"queue": {"type": "string", "default": "orders"}},
        ),
        charm(
            "rabbitmq",
            {**_active("2 queues"), "config-changed": publish},
            provides={"amqp": "rabbitmq"},
            config=broker_options,
        ),
        charm(
            "telegraf",
            _active("sending metrics"),
            subordinate=True,
            requires={"host": {"interface": "juju-info", "scope": "container"}, "metrics": "prometheus"},
        ),
        charm("prometheus", _active("scraping"), provides={"metrics": "prometheus"}),
        charm("reports", {"start": "status-set blocked 'needs a licence key'"}, requires=db),
    ]
    return {each.name: each for each in charms}


def build(controller, folder):
    """The model "shop", first healthy and then in trouble, and the models around it."""
    # It stands for identity's server.
    with socket.create_server(("127.0.0.1", 0), backlog=1000) as workload:
        shop = _deploy(controller, folder, _charms(folder, workload.getsockname()[1]))
    _trouble(shop)


def _deploy(controller, folder, charms):
    monitoring, shop, analytics = map(controller.add_model, ("monitoring", "shop", "analytics"))
    monitoring.ctl("deploy", charms["prometheus"])
    monitoring.ctl("offer", "prometheus:metrics")
    units = {"haproxy": ["0"], "storefront": ["0", "1", "2"], "identity": ["1"], "postgresql": ["2", "3"]}
    units |= {WORKER: ["3"], "rabbitmq": ["0"], "telegraf": []}
    lines = ["machines: {'0': {}, '1': {}, '2': {}, '3': {}}", "applications:"]
    for name, places in units.items():
        placed = f", num_units: {len(places)}, to: {places}" if places else ""
        lines.append(f"  {name}: {{charm: ./{name}{placed}}}")
    pairs = [("haproxy", "storefront"), ("storefront", "identity"), ("storefront", "postgresql")]
    pairs += [("identity", "postgresql"), (WORKER, "postgresql"), (WORKER, "rabbitmq"), ("telegraf:host", "haproxy")]
    (folder / "shop.yaml").write_text("\n".join([*lines, f"relations: {[list(pair) for pair in pairs]}"]))
    shop.ctl("model-config", "automatically-retry-hooks=false")
    shop.ctl("deploy", folder / "shop.yaml")
    shop.wait()
    shop.ctl("integrate", "telegraf", "monitoring.prometheus")
    shop.ctl("offer", "postgresql:db")
    analytics.ctl("deploy", charms["reports"])
    analytics.ctl("integrate", "reports", "shop.postgresql")
    analytics.wait()
    shop.wait()
    return shop


def _trouble(shop):
    """Fail a hook, and pause another with its writes held."""
    shop.ctl("break", "rabbitmq", "config-changed", "--after")
    shop.ctl("break", "storefront", "upgrade-charm", "--once")
    shop.ctl("config", "rabbitmq", "vhost=shop-v2", "heartbeat=30")
    shop.ctl("config", WORKER, "queue=invoices")

    def has_it_all():
        units = [unit for each in shop.status().applications for unit in each.units]
        states = {state for unit in units for state in (unit.workload.current, unit.agent.current)}
        return {"error", "paused"} <= states and any(tie.reason for unit in units for tie in unit.ties)

    eventually(has_it_all)
