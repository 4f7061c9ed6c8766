"""A real controller and its models, driven as a user would, or through the generated stubs, which is faster."""

import functools
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support import warm_ctl
from tests.support.processes import kill, started_from
from tests.support.waiting import TIMEOUT, eventually

from charmwire.client.connection import Connection
from charmwire.v1.operator_pb2 import AddModelRequest, DestroyModelRequest, ModelRequest
from charmwire.v1.operator_pb2_grpc import ModelsStub
from charmwire.v1.reports_pb2 import StatusRequest, WaitProgress, WaitRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_host import processes
from charmwire_host.confinement import sandbox
from charmwire_host.home import Home

CTL = str(Path(sys.executable).with_name("ctl"))

# The folders in which hooks may leave files for a test to read. Whoever makes such a folder adds it.
SHARED_FOLDERS = []


def sharing():
    """The setting that lets local machines read the repository and write the tests' folders."""
    return "shared-folders=" + ",".join([f"{Path(__file__).parents[2]}:ro", *map(str, SHARED_FOLDERS)])


def default_machine():
    """The variables that make bootstrap choose host machines where the kernel cannot confine."""
    return {"CHARMWIRE_DEFAULT_MACHINE": "host"} if sandbox.problem() else {}


class Ctl:
    """Runs `ctl` against one home, and optionally one model. Arguments may be anything that `str` spells."""

    # Whether a command may be forked from a process that has its imports. What is timed must start afresh.
    may_fork = True

    def __init__(self, home, model=None, prefix=()):
        # The start of the command line, which may enter a namespace.
        self.prefix = list(prefix)
        self.home = Home(home)
        self.env = os.environ | default_machine() | {"CHARMWIRE_HOME": str(self.home.path)}
        if model:
            self.env["CHARMWIRE_MODEL"] = model

    def ctl(self, *arguments, check=True, input="", env=None, timeout=TIMEOUT + 30, **options):
        """The finished process, with `stdout` and `stderr` as text. It must exit 0 unless `check` is false."""
        __tracebackhide__ = True
        command, env = [*self.prefix, CTL, *map(str, arguments)], self.env | (env or {})
        if self.may_fork and not self.prefix and options.keys() <= {"cwd"} and warm_ctl.can_run(env):
            result = warm_ctl.run(command, input, env, timeout, **options)
        else:
            result = subprocess.run(
                command, input=input, capture_output=True, encoding="utf-8", env=env, timeout=timeout, **options
            )
        if check and result.returncode:
            raise AssertionError(f"ctl {shlex.join(result.args[1:])} exited {result.returncode}: {result.stderr}")
        return result

    def json(self, command, *arguments):
        return json.loads(self.ctl(command, "--format", "json", *arguments).stdout)

    def fails(self, *arguments, **options):
        """The stderr of a command that must fail, with no traceback."""
        __tracebackhide__ = True
        result = self.ctl(*arguments, check=False, **options)
        assert result.returncode, f"{result.args} succeeded: {result.stdout}{result.stderr}"
        assert "Traceback" not in result.stderr and "this is a bug" not in result.stderr, result.stderr
        return result.stderr

    def spawn(self, *arguments, **options):
        """A running `ctl` with text pipes, for a `with` block. The test ends it."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*self.prefix, CTL, *map(str, arguments)], encoding="utf-8", **({"env": self.env} | pipes | options)
        )


class Controller(Ctl):
    """A home, which has a controller after `bootstrap`."""

    def bootstrap(self, *arguments):
        """On a private etcd unless the arguments say otherwise. Its hooks can write the tests' folders."""
        defaults = () if "--restore" in arguments else ("--model-default", sharing())
        self.ctl("bootstrap", *(arguments or ("--store", "etcd")), *defaults)
        return self

    @functools.cached_property
    def connection(self):
        """The operator's. It waits out a restart."""
        return Connection.open(self.home, patience=TIMEOUT, wait=True)

    def stub(self, service):
        return service(self.connection)

    def model(self, name="default"):
        return Model(self, self.stub(ModelsStub).Get(ModelRequest(model=name)).model)

    def add_model(self, name):
        return Model(self, self.stub(ModelsStub).Add(AddModelRequest(name=name)))

    @property
    def pid(self):
        return processes.holder(self.home.controller().lock)

    @property
    def etcd_pid(self):
        return processes.holder(self.home.controller().etcd_lock)

    def logs(self, model_uuid=""):
        """The ends of the daemons' own logs, by file."""
        machines = [each for each in self.home.machines() if model_uuid in str(each.path)]
        paths = [path for each in (*self.home.controllers(), *machines) for path in (each.log, each.output)]
        tails = {path: path.read_text(errors="replace").splitlines()[-40:] for path in paths if path.exists()}
        return {str(path.relative_to(self.home.path)): "\n".join(lines) for path, lines in tails.items() if lines}

    def destroy(self):
        """Destroy it if it is there, and check that no process of its own is left."""
        if connection := self.__dict__.pop("connection", None):
            connection.close()
        try:
            if self.home.marker.exists():
                self.ctl("destroy-controller", "--no-prompt", "--force", "--destroy-storage")
        finally:
            left = started_from(self.home.path)
            kill(*left)
        assert not left, f"processes were left behind: {left}"


class Model(Ctl):
    """One model. Its `ctl` needs no -m; requests to its `stub`s take `model=model.name`."""

    def __init__(self, controller, record):
        super().__init__(controller.home.path, record.name, controller.prefix)
        self.controller = controller
        self.name = record.name
        self.uuid = record.uuid
        self.stub = controller.stub

    def wait(self, *applications, status="", timeout=TIMEOUT):
        """Like `ctl wait`: return once the model is settled, and its workloads have that status."""
        __tracebackhide__ = True
        self._wait(WaitRequest(model=self.uuid, applications=applications, status=status), timeout)

    def status(self):
        """A ModelStatus message. `model.json("status")` is what users see."""
        return self.stub(ReportsStub).GetStatus(StatusRequest(model=self.uuid))

    def machine_dir(self, machine="0"):
        return self.home.machine(self.uuid, str(machine))

    def agent_pid(self, machine="0"):
        """Waits for the agent to be running."""
        return eventually(lambda: processes.holder(self.machine_dir(machine).lock))

    def logs(self):
        logs = self.controller.logs(self.uuid)
        for command in (("status", "--relations"), ("debug-log", "--limit", "60")):
            result = self.ctl(*command, check=False)
            logs[command[0]] = result.stdout + result.stderr
        return logs

    def destroy(self):
        self.stub(ModelsStub).Destroy(DestroyModelRequest(model=self.uuid, force=True, destroy_storage=True))
        self._wait(WaitRequest(model=self.uuid, gone=True), TIMEOUT)

    def _wait(self, request, timeout):
        __tracebackhide__ = True
        last = WaitProgress()

        def done():
            for progress in self.stub(ReportsStub).Wait(request, timeout=timeout):
                last.CopyFrom(progress)
            return last.outcome == WaitProgress.DONE

        try:
            eventually(done, timeout)  # Which calls again if the controller restarts.
        except AssertionError as failure:
            doing = "; ".join(f"{each.subject}: {each.text}" for each in last.activities)
            raise AssertionError(f"model {self.name} did not settle: {doing or failure}") from None
