"""The environment of a hook, built from nothing."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from charmwire import settings
from charmwire.client import private_files
from charmwire.errors import Refused
from charmwire.state import queries
from charmwire.v1.records_pb2 import Removal, Task
from charmwire.v1.steps_pb2 import Step
from charmwire.version import JUJU_VERSION
from charmwire_agent.install import guest
from charmwire_agent.uniter.interface import Job
from charmwire_host import system

# So that package installs ask no questions.
SYSTEM = {
    "LANG": "C.UTF-8",
    "DEBIAN_FRONTEND": "noninteractive",
    "APT_LISTCHANGES_FRONTEND": "none",
    "TERM": "tmux-256color",
}
_PROXY_SETTINGS = {f"JUJU_CHARM_{kind.upper()}_PROXY": f"juju-{kind}-proxy" for kind in ("http", "https", "ftp", "no")}


def of_job(
    job: Job, charm_directory: Path, storage_location: Callable[[str], Path], controllers: Sequence[str]
) -> dict[str, str]:
    """A hook's variables, except PATH and those that lead a tool to the agent."""
    model, step = queries.model(job.state), job.step
    charm_directory = guest.as_in_juju(charm_directory)
    variables = {
        **SYSTEM,
        "JUJU_UNIT_NAME": job.unit.name,
        "JUJU_CHARM_DIR": str(charm_directory),
        "CHARM_DIR": str(charm_directory),
        "JUJU_HOOK_NAME": "" if step.kind == Step.TASK else step.hook,
        "JUJU_MODEL_NAME": model.name,
        "JUJU_MODEL_UUID": model.uuid,
        "JUJU_VERSION": JUJU_VERSION,
        "JUJU_PRINCIPAL_UNIT": job.unit.principal,
        "JUJU_MACHINE_ID": job.unit.machine,
        "JUJU_AVAILABILITY_ZONE": "",
        "JUJU_API_ADDRESSES": " ".join(controllers),
        "CLOUD_API_VERSION": "",
        "JUJU_SLA": "unsupported",
        **_of_relation(step),
        **_of_secret(step),
    }
    for variable, setting in _PROXY_SETTINGS.items():
        variables[variable] = settings.text(model, setting)
    if path := dispatch_path(job):
        variables["JUJU_DISPATCH_PATH"] = path
    if path and step.kind == Step.TASK:
        variables |= {
            "JUJU_ACTION_NAME": step.hook,
            "JUJU_ACTION_UUID": str(step.task),
            "JUJU_ACTION_TAG": f"action-{step.task}",
        }
    if step.storage:
        spec = queries.charm(job.state, step.charm).storage.get(step.storage.partition("/")[0])
        variables |= {
            "JUJU_STORAGE_ID": step.storage,
            "JUJU_STORAGE_LOCATION": str(storage_location(step.storage)),
            "JUJU_STORAGE_KIND": "block" if spec and spec.block else "filesystem",
        }
    if step.reason:
        variables["CHARMWIRE_REASON"] = Removal.Reason.Name(step.reason).lower().replace("_", "-")
    return variables


def dispatch_path(job: Job) -> str:
    """The JUJU_DISPATCH_PATH, such as "hooks/install". It is empty for an exec command."""
    if job.step.kind != Step.TASK:
        return f"hooks/{job.step.hook}"
    action = queries.need(job.state, Task, job.step.task).action
    return action and f"actions/{action}"


def _of_relation(step: Step) -> dict[str, str]:
    if not step.HasField("relation"):
        return {}
    variables = {
        "JUJU_RELATION": step.endpoint,
        "JUJU_RELATION_ID": f"{step.endpoint}:{step.relation}",
        "JUJU_REMOTE_APP": step.remote_application,
        "JUJU_REMOTE_UNIT": step.remote_unit,
    }
    if step.kind == Step.RELATION_DEPARTED:
        variables["JUJU_DEPARTING_UNIT"] = step.departing_unit
    return variables


def _of_secret(step: Step) -> dict[str, str]:
    if not step.secret:
        return {}
    variables = {"JUJU_SECRET_ID": step.secret, "JUJU_SECRET_LABEL": step.secret_label}
    if step.kind in (Step.SECRET_REMOVE, Step.SECRET_EXPIRED):
        variables["JUJU_SECRET_REVISION"] = str(step.version)
    return variables


class SearchPath:
    """The PATH of hooks. A charm binds to the first python3 on it, which must not be in our own virtualenv."""

    def __init__(self, inherited: str, links: Path) -> None:
        """`links` is where we may make directories that hold nothing but a python3."""
        self._links = links
        self.default = system.hook_path(inherited)
        if not shutil.which("python3", path=self.default):
            self.default += os.pathsep + self._link("default", system.base_interpreter())
        self._by_version = {"": self.default}

    async def for_python(self, version: str) -> str:
        """A PATH whose python3 has the version that a charm was built for. Raises Refused if there is none."""
        if version not in self._by_version:
            self._by_version[version] = await asyncio.to_thread(self._find, version)
        return self._by_version[version]

    def _find(self, version: str) -> str:
        usual = _version_of(shutil.which("python3", path=self.default))
        if usual == version:
            return self.default
        for candidate in (shutil.which(f"python{version}", path=self.default), system.base_interpreter()):
            if candidate and _version_of(candidate) == version:
                return self._link(version, candidate) + os.pathsep + self.default
        raise Refused(
            f"the charm was packed for Python {version}, but this machine has Python {usual or 'of no known version'}; "
            f"install python{version} there, or deploy the charm from its source"
        )

    def _link(self, name: str, interpreter: str) -> str:
        link = private_files.make_private_directory(self._links / name) / "python3"
        if not link.is_symlink() or os.readlink(link) != interpreter:
            link.unlink(missing_ok=True)
            link.symlink_to(interpreter)
        return str(link.parent)


def _version_of(interpreter: str | None) -> str:
    if not interpreter:
        return ""
    command = [interpreter, "-SIc", "import sys; print('%d.%d' % sys.version_info[:2])"]
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=30).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""
