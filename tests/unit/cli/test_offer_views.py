"""Offers and stand-ins in tables and graphs."""

from charmwire.v1.charm_pb2 import Endpoint
from charmwire.v1.offers_pb2 import OfferDetails
from charmwire.v1.reports_pb2 import ModelStatus
from charmwire_cli.render import graphs, offer_views, status_text, times

SQL = Endpoint(name="sql", interface="pgsql", role=Endpoint.PROVIDER)
LOGS = Endpoint(name="logs", interface="syslog", role=Endpoint.REQUIRER)
OFFER = OfferDetails(
    url="dba/data.pg",
    name="pg",
    application="db",
    charm="local:db-0",
    description="A database for every team that has asked for one nicely",
    endpoints=[LOGS, SQL],
    access="admin",
    connections=[
        {
            "user": "ann",
            "relation": 0,
            "endpoint": "sql",
            "status": {"current": "joined"},
            "ingress_subnets": ["::1/128"],
        },
        {"user": "bob", "relation": 3, "endpoint": "sql", "status": {"current": "suspended"}},
    ],
)
PROXY = "remote-" + "ab" * 16
STATUS = ModelStatus(
    name="data",
    status={"current": "available"},
    applications=[{"name": "db", "status": {"current": "active"}}],
    saas=[{"name": "sink", "url": "here:ops/ops.sink", "status": {"current": "terminated", "message": "gone\x1b[2J"}}],
    offers=[{"name": "pg", "application": "db", "charm": "db", "endpoints": [LOGS, SQL], "connected": 2, "active": 1}],
    relations=[
        {
            "id": 3,
            "ends": [{"application": "db", "endpoint": SQL}, {"application": PROXY, "endpoint": SQL, "remote": True}],
            "status": "suspended",
            "message": "over quota",
            "offer": "pg",
        }
    ],
)


def test_offers_has_a_row_for_each_connection_and_each_idle_endpoint():
    assert offer_views.connections([OFFER], "here").splitlines() == [
        "Offer  User  Relation id  Status     Endpoint  Interface  Role      Ingress subnets",
        "pg     -                             logs      syslog     requirer",
        "       ann   0            joined     sql       pgsql      provider  ::1/128",
        "       bob   3            suspended  sql       pgsql      provider",
    ]


def test_the_summary_counts_connections_only_for_those_who_are_told_of_them():
    assert " 1/2 " in offer_views.summary([OFFER], "here")
    assert "0/0" not in offer_views.summary([OfferDetails(name="pg", access="read", endpoints=[SQL])], "here")


def test_show_offer_wraps_the_description_beside_the_endpoints():
    assert offer_views.described([OFFER], "here").splitlines()[1:] == [
        "here   dba/data.pg  admin   A database for every team that has asked for  logs      syslog     requirer",
        "                            one nicely                                    sql       pgsql      provider",
    ]


def test_status_has_saas_before_the_applications_and_offers_after_them():
    _, saas, _, offers, remarks = status_text.tabular(STATUS, "here", relations=False, storage=False).split("\n\n")
    assert saas.splitlines()[1].split() == ["sink", "terminated", "here", "ops/ops.sink", r"gone\x1b[2J"]
    assert offers.splitlines()[1].split() == ["pg", "db", "db", "0", "1/2", "logs", "syslog", "requirer"]
    assert remarks == f"Relation 3 (db:sql {PROXY}:sql) is suspended: over quota"


def test_graphs_draw_stand_ins():
    assert f"{PROXY}  [consumer of pg]" in graphs.text(STATUS)
    assert "sink  [terminated, here:ops/ops.sink]" in graphs.text(STATUS)
    assert f'"{PROXY}" -> "db"' in graphs.dot(STATUS)
    assert "app2 -.->" in graphs.mermaid(STATUS)


def test_a_connections_age_is_prose():
    assert [times.ago(1000, 1000 + age) for age in (0.5, 1, 150, 7200)] == [
        "just now",
        "1 second ago",
        "2 minutes ago",
        "2 hours ago",
    ]
