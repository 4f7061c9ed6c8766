"""From nothing to running, through ctl as a user would."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import yaml
from tests.benchmarks.bench import PROVIDES, REQUIRES, timed
from tests.benchmarks.hooks import Pair
from tests.benchmarks.results import Row, median

from charmwire_host.nspawn import containers, images

ROOT = Path(__file__).parents[2]
ANSIBLE = ROOT / ".tools/ansible"
STEPS = ("install", "config-changed", "start", "link-relation-changed")


def bootstrap(bench):
    """ctl bootstrap, with a private etcd"""
    samples = []
    for _ in range(bench.size(5)):
        with bench.home() as controller:
            samples.append(timed(controller.bootstrap))
    yield Row("`ctl bootstrap` on a private etcd", samples, limit=1.5)


def story(bench):
    """the three example charms, from nothing to active"""
    samples = [_from_nothing(bench, ROOT / "charms/story.yaml", "--status", "active") for _ in range(bench.size(3))]
    yield Row("The three example charms, from `ctl bootstrap` to active", samples, limit=5)


def container(bench):
    """a container machine's start, if its image is cached"""
    work = "`ctl add-machine {}`, until its agent is connected"
    problem = containers.host_problem() or ("" if images.find(images.default_base()) else "no image is cached")
    if problem:
        yield Row(work.format("container"), note=problem)
        return
    with bench.site() as site:

        def add(*placement):
            site.model.ctl("add-machine", *placement)
            site.settle()

        first = timed(add, "container")
        samples, floor = zip(*((timed(add, "container"), timed(add)) for _ in range(bench.size(3))), strict=True)
    note = f"a home's first container also copies charmwire and Python for it, and took {first:.1f} s"
    yield Row(work.format("container"), samples, "s", "a local machine", floor, note=note)


def confinement(bench):
    """a confined machine's start and hook, beside an unconfined one's"""
    starts, wake_ups = {"local": [], "host": []}, {"local": [], "host": []}
    with contextlib.ExitStack() as stack:
        sites = {kind: stack.enter_context(bench.site()) for kind in starts}

        def add(site):
            site.add_machines(1)
            site.settle()

        for kind, site in sites.items():
            site.model.ctl("model-config", f"default-machine={kind}")
            add(site)
        for _ in range(bench.size(9)):
            for kind, site in sites.items():
                starts[kind].append(timed(add, site))
        pairs = {kind: Pair(site, stack) for kind, site in sites.items()}
        for _ in range(bench.size(10)):
            for kind, pair in pairs.items():
                wake_ups[kind] += pair.wake_ups(bench.size(10))
    for work, samples, allowance in (("An agent's start", starts, 0.05), ("Out-of-band write to hook", wake_ups, None)):
        limit = allowance and median(samples["host"]) + allowance
        yield Row(f"{work} on a confined machine", samples["local"], "s", "a `host` one", samples["host"], limit=limit)


def against_ansible(bench):
    """21 machines from bootstrap to settled; installs ansible-core in .tools/ansible"""
    consumers, scripts = bench.size(20), {f"hooks/{step}": "true" for step in STEPS}
    provider, consumer = bench.charm("hub", scripts, PROVIDES), bench.charm("spoke", scripts, REQUIRES)
    applications = {
        "hub": {"charm": str(provider), "num_units": 1},
        "spoke": {"charm": str(consumer), "num_units": consumers},
    }
    bundle = bench.new_path("bundle").with_suffix(".yaml")
    bundle.write_text(yaml.safe_dump({"applications": applications, "relations": [["hub", "spoke"]]}))
    version = _install_ansible()
    yield Row(
        f"One provider and {consumers} consumers on {consumers + 1} confined machines, from `ctl bootstrap` to settled",
        [_from_nothing(bench, bundle) for _ in range(bench.size(3))],
        against=f"ansible-core {version}",
        floor=[_play(bench, provider, consumer, consumers)],
        ratio_limit=0.1,
    )


def _from_nothing(bench, bundle, *conditions):
    with bench.home() as controller:
        began = time.perf_counter()
        controller.bootstrap()
        controller.ctl("deploy", bundle)
        controller.ctl("wait", "--fail-on-error", *conditions)
        return time.perf_counter() - began


def _install_ansible():
    """In a virtualenv of its own, since it is a peer and no dependency. Returns its version."""
    python = ANSIBLE / "bin/python"
    if not (ANSIBLE / "bin/ansible-playbook").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", ANSIBLE], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "ansible-core"], check=True, stdout=sys.stderr)
    asking = "import importlib.metadata; print(importlib.metadata.version('ansible-core'))"
    return subprocess.run([python, "-c", asking], check=True, capture_output=True, text=True).stdout.strip()


def _play(bench, provider, consumer, consumers):
    """Ansible at its quickest: no facts, no interpreter discovery, pipelining, and every host at once."""
    folder = bench.new_path("ansible")
    folder.mkdir()
    hosts = {"hub": {"charm": str(provider)}} | {f"spoke{n}": {"charm": str(consumer)} for n in range(consumers)}
    variables = {"ansible_connection": "local", "ansible_python_interpreter": str(ANSIBLE / "bin/python")}
    tasks = [{"ansible.builtin.command": f"{{{{ charm | quote }}}}/hooks/{step}"} for step in STEPS]
    (folder / "hosts.yaml").write_text(yaml.safe_dump({"all": {"hosts": hosts, "vars": variables}}))
    (folder / "play.yaml").write_text(yaml.safe_dump([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    settings = {"HOME": folder, "REMOTE_TMP": folder / "tmp", "PIPELINING": 1, "FORKS": len(hosts)}
    environment = os.environ | {f"ANSIBLE_{name}": str(value) for name, value in settings.items()}
    command = [ANSIBLE / "bin/ansible-playbook", "--inventory", "hosts.yaml", "play.yaml"]
    began = time.perf_counter()
    played = subprocess.run(
        command, cwd=folder, env=environment | {"LC_ALL": "C.UTF-8"}, input=b"", capture_output=True
    )
    assert not played.returncode, (played.stdout + played.stderr).decode()
    return time.perf_counter() - began
