"""Juju's proxy settings and status filters, on a real model."""

PROXY = "http://127.0.0.1:9"


def test_proxies_reach_hooks_commands_and_shells(model, make_charm):
    assert not model.ctl("model-config", f"http-proxy={PROXY}", "no-proxy=db", f"apt-https-proxy={PROXY}").stderr
    charm = make_charm("web", {"install": 'echo "$http_proxy $NO_PROXY" >"$OUT/seen"; cp "$APT_CONFIG" "$OUT/apt"'})
    model.ctl("deploy", charm)
    model.wait()
    assert charm.read("seen") == f"{PROXY} db"
    assert f'Acquire::https::Proxy "{PROXY}";' in charm.read("apt")
    for command in (("exec", "--unit", "web/0"), ("exec", "--machine", "0"), ("ssh", "0")):
        assert model.ctl(*command, "echo $HTTP_PROXY").stdout == f"{PROXY}\n"
    model.ctl("model-config", "--reset", "http-proxy,no-proxy,apt-https-proxy")
    assert model.ctl("exec", "--unit", "web/0", "echo $http_proxy$no_proxy$APT_CONFIG").stdout == "\n"


def test_status_filters(model, make_charm):
    model.ctl("model-config", "automatically-retry-hooks=false")
    model.ctl("deploy", make_charm("well", {"start": "open-port 80-90/tcp; status-set active"}))
    model.ctl("deploy", make_charm("ill", {"start": "exit 1"}))
    model.ctl("expose", "well")
    model.wait("well", status="active")
    model.wait("ill", status="error")
    address = model.status().machines[0].facts.address
    for words, shown in {
        "error": ["ill"],
        "active": ["well"],
        "idle": ["ill", "well"],
        "blocked": [],
        "error well/leader": ["ill", "well"],
        "exposed": ["well"],
        "not exposed": ["ill"],
        "85/tcp": ["well"],
        "85/udp": [],
        f"{address}/32": ["well"],
    }.items():
        assert list(model.json("status", *words.split())["applications"]) == shown, words
    assert list(model.json("status", "started")["machines"]) == ["0", "1"]
    for words in ("eror", "well wel*x", "7"):
        assert "nothing matches" in model.fails("status", *words.split())


def test_operations_are_filtered_and_paged_and_the_log_goes_to_a_file(model, make_charm, tmp_path):
    model.ctl("deploy", make_charm("web", {"actions/greet": "juju-log hello"}, actions={"greet": {}}))
    model.ctl("run", "web/0", "greet")
    model.ctl("exec", "--unit", "web/0", "true")
    action, command = model.json("operations", "--limit", "0")
    assert list(model.json("operations", "--actions", "juju-exec")) == [command]
    assert list(model.json("operations", "--offset", "1", "--limit", "1")) == [action]
    assert not model.ctl("debug-log", "-o", tmp_path / "log").stdout
    assert "hello" in (tmp_path / "log").read_text()
    for command in ("debug-log --include", "operations --units", "secrets --owner"):
        model.ctl(*command.split(), "web/0")
        assert 'unit "web/7" not found' in model.fails(*command.split(), "web/7")
