"""A command that did nothing says so in its exit code, and a failure shows its cause."""


def test_run_and_exec_fail_unless_every_target_was_queued(model, make_charm):
    assert "no machines" in model.fails("exec", "--all", "true")
    actions = {"greet": {"params": {"times": {"type": "integer"}}}}
    charm = make_charm("web", {"actions/greet": "true"}, actions=actions)
    model.ctl("deploy", charm)
    model.wait()
    for line in (
        "run web/9 greet",
        "run web/0 wave",
        "run web/0 greet times=many",
        "run web/0 web/9 greet --background",
        "exec --unit web/0,web/9 true",
        "exec --machine 9 true",
    ):
        assert "task failed to start" in model.fails(*line.split()), line
    for line in ("cancel-task 99", "resolved web/9", "wait wbe"):
        assert "not found" in model.fails(*line.split()), line
    assert "nothing matches" in model.fails("graph", "wbe")


def test_why_shows_a_logged_traceback_beside_stderr(model, make_charm):
    hook = "seq 100 >&2; echo 'a warning' >&2; juju-log -l ERROR \"Traceback\n$(seq 15)\nKeyError: 'port'\"; exit 1"
    model.ctl("model-config", "automatically-retry-hooks=false")
    model.ctl("deploy", make_charm("web", {"install": hook}))
    model.wait("web", status="error")
    shown = model.ctl("why", "web/0").stdout
    assert all(text in shown for text in ("a warning", "Traceback", "KeyError: 'port'")), shown
