"""What the groups share: sizes, controllers, models, and gauges that read the daemons from outside."""

import asyncio
import contextlib
import functools
import hashlib
import itertools
import os
import re
import subprocess
import time
from pathlib import Path

import yaml
from tests.support.controller import SHARED_FOLDERS, Controller, Ctl
from tests.support.packing import pack_directory
from tests.support.processes import kill

from charmwire.client.client import Client
from charmwire.v1 import operator_pb2 as api
from charmwire.v1.operator_pb2_grpc import ApplicationsStub, ArchivesStub, MachinesStub, ModelsStub, RelationsStub
from charmwire_controller.daemon import stores
from charmwire_controller.db.keys import Layout

TIMEOUT = 600
PROVIDES = {"provides": {"link": {"interface": "link"}}}
REQUIRES = {"requires": {"link": {"interface": "link"}}}
PEERS = {"peers": {"link": {"interface": "link"}}}


class BenchmarkRun(contextlib.ExitStack):
    def __init__(self, directory, scale):
        super().__init__()
        self.directory = directory
        SHARED_FOLDERS.append(directory)
        self.callback(SHARED_FOLDERS.remove, directory)
        Ctl.may_fork = False
        self.callback(setattr, Ctl, "may_fork", True)
        self.curves = {}
        self._scale = scale
        self._numbers = itertools.count()

    def size(self, full, least=1):
        return max(round(full * self._scale), least)

    def new_path(self, name):
        return self.directory / f"{name}-{next(self._numbers)}"

    @contextlib.contextmanager
    def home(self):
        """A Controller that has yet to be bootstrapped."""
        controller = Controller(self.new_path("home"))
        try:
            yield controller
        finally:
            controller.destroy()

    @functools.cached_property
    def controller(self):
        """For the groups that measure nothing which an earlier model could leave behind."""
        return self.enter_context(self.home()).bootstrap()

    @contextlib.contextmanager
    def site(self, machines=0, controller=None):
        """A new model whose machines have started. It goes at the end, or else with the controller that is given."""
        model = (controller or self.controller).add_model(f"bench-{next(self._numbers)}")
        with Client(model.name, home=model.home.path) as client:
            site = Site(self, model, client)
            # Or a long group would have update-status hooks in it.
            settings = {"update-status-hook-interval": {"text": "60m"}}
            model.stub(ModelsStub).Configure(api.ConfigureModelRequest(model=model.name, set=settings))
            if machines:
                site.add_machines(machines)
                site.settle()
            yield site
            if not controller:
                model.destroy()

    def charm(self, name, scripts, endpoints):
        """A folder with shell scripts at the given paths, such as "dispatch" and "hooks/start"."""
        path = self.new_path(name)
        (path / "hooks").mkdir(parents=True)
        metadata = {"name": name, "summary": name, "description": name, **endpoints}
        (path / "metadata.yaml").write_text(yaml.safe_dump(metadata))
        for script, body in scripts.items():
            (path / script).write_text(f"#!/bin/sh\n{body}\n")
            (path / script).chmod(0o755)
        return path


class Site:
    """One model, driven over gRPC, so that no start of ctl is in a measurement."""

    def __init__(self, bench, model, client):
        self.bench, self.model, self.client = bench, model, client
        self.controller = model.controller
        self.machines = []

    def add_machines(self, count):
        added = self.model.stub(MachinesStub).Add(api.AddMachinesRequest(model=self.model.name, count=count))
        self.machines += added.names
        return list(added.names)

    def upload(self, charm):
        data = pack_directory(charm) if charm.is_dir() else charm.read_bytes()
        digest = hashlib.sha256(data).hexdigest()
        request = api.UploadRequest(model=self.model.name, digest=digest, size=len(data), charm=True, data=data)
        self.model.stub(ArchivesStub).Upload([request])
        return digest

    def deploy(self, name, digest, units=1, machines=None):
        placements = itertools.islice(itertools.cycle(machines or self.machines), units)
        request = api.DeployRequest(
            model=self.model.name, application=name, charm=digest, units=units, placements=placements
        )
        return list(self.model.stub(ApplicationsStub).Deploy(request).units)

    def relate(self, *applications):
        self.model.stub(RelationsStub).Add(api.RelationRequest(model=self.model.name, endpoints=applications))

    def remove(self, *applications):
        self.model.stub(ApplicationsStub).Remove(api.RemoveRequest(model=self.model.name, names=applications))

    def settle(self, *applications):
        self.client.wait(*applications, timeout=TIMEOUT, fail_on_error=True)

    def restart_controller(self):
        """The seconds from the start of a new controller process until every agent is connected to it."""
        kill(self.controller.pid)
        began = time.perf_counter()
        self.controller.ctl("start")
        self.settle()
        return time.perf_counter() - began

    def agent_pids(self):
        return [self.model.agent_pid(machine) for machine in self.machines]

    def processor_seconds(self):
        """So far, by who spent them."""
        agents = set(self.agent_pids())
        return {
            "controller": _ticks(self.controller.pid, 11),
            "etcd": _ticks(self.controller.etcd_pid, 11),
            "agents": sum(_ticks(pid, 11) for pid in agents),
            "hooks": sum(_ticks(pid, 13) for pid in agents),
        }

    def megabytes_sent(self):
        """So far, both ways on every open connection to the controller or to its etcd."""
        config = self.controller.home.controller().config()
        ports = (config.port, config.etcd_endpoints[0].rpartition(":")[2])
        command = ["ss", "-Htin", " or ".join(f"sport = :{port}" for port in ports)]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return sum(map(int, re.findall(r"bytes_(?:acked|received):(\d+)", listing))) / 1e6


class Cost:
    """What a `with` block cost a site."""

    def __init__(self, site):
        self._site = site

    def __enter__(self):
        self._before = self._read()
        self._began = time.perf_counter()
        return self

    def __exit__(self, kind, *_):
        self.seconds = time.perf_counter() - self._began
        if kind is None:
            spent = {name: value - self._before[name] for name, value in self._read().items()}
            self.megabytes, self.transactions = spent.pop("megabytes"), spent.pop("transactions")
            self.processor = spent

    def for_each(self, hooks):
        shares = ", ".join(f"{name} {1000 * seconds / hooks:.2f} ms" for name, seconds in self.processor.items())
        return (
            f"{hooks:,} hooks; for each, {self.transactions / hooks:.2f} transactions, "
            f"{1000 * self.megabytes / hooks:.1f} kB, and processor time of {shares}"
        )

    def _read(self):
        site = self._site
        return {
            "megabytes": site.megabytes_sent(),
            **site.processor_seconds(),
            "transactions": revision(site.controller),
        }


def resident_megabytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def in_store(controller, work):
    """Run a coroutine function on a connection of our own to the controller's etcd, and the layout of its keys."""

    async def connected():
        directory = controller.home.controller()
        async with stores.opened(directory, config := directory.config()) as store:
            return await work(store, Layout(config.prefix))

    return asyncio.run(connected())


def revision(controller):
    """It goes up by one for each transaction that writes."""
    return in_store(controller, lambda store, layout: store.get(layout.head))[1]


def timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def _ticks(pid, field):
    """User and system time, from that field of /proc/PID/stat after the name."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[field]) + int(fields[field + 1])) / os.sysconf("SC_CLK_TCK")
