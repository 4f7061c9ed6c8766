from charmwire_cli.dashboard.feeds import Feed
from charmwire_cli.dashboard.model_feed import add_activity


def test_a_subject_that_repeats_itself_keeps_one_row():
    feed = Feed()
    for subject, text in [("a/0", "up"), *[("b/0", "wrote"), ("c/0", "wrote")] * 60, ("a/0", "down"), ("a/0", "up")]:
        add_activity(feed, {"subject": subject, "text": text})
    assert [tuple(row.values()) for row in feed.rows("activity").values()] == [
        ("a/0", "up", 1),
        ("b/0", "wrote", 60),
        ("c/0", "wrote", 60),
        ("a/0", "down", 1),
        ("a/0", "up", 1),
    ]
