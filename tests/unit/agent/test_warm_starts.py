"""Warm starts, with the real ops. Most tests run one charm cold and warm, and expect no difference."""

import asyncio
import contextlib
import dataclasses
import importlib.metadata
import itertools
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from tests.support.processes import is_alive, kill

from charmwire.charm import dispatch
from charmwire_agent.exec import warm
from charmwire_agent.exec.execution import Execution, Program
from charmwire_agent.exec.process import Spawner
from charmwire_agent.uniter.interface import StopRequest
from charmwire_host import system, workloads

VERSION = "{}.{}".format(*sys.version_info)
SITE_PACKAGES = f"venv/lib/python{VERSION}/site-packages"
PYTHON = system.base_interpreter()

OURS = dispatch.for_entrypoint("src/charm.py", b"", "venv", PYTHON, VERSION, installed=True, native=True)
# What charmcraft 1.5 to 4.5 write for the `charm` plugin, and with other comments, for `python`, `poetry` and `uv`.
FLAT = '#!/bin/sh\n\nJUJU_DISPATCH_PATH="${JUJU_DISPATCH_PATH:-$0}" PYTHONPATH=lib:venv \\\n  exec ./src/charm.py\n'
VIRTUALENV = """\
#!/bin/sh
dispatch_path="$(dirname $(realpath $0))"
venv_bin_path="${dispatch_path}/venv/bin"
python_path="${venv_bin_path}/python"
if [ ! -e "${python_path}" ]; then
    mkdir -p "${venv_bin_path}"
    ln -s $(which python3) "${python_path}"
fi

# A comment about PYTHONPATH=.
export PYTHONPATH="${dispatch_path}/lib:${dispatch_path}/src"

export LD_LIBRARY_PATH="${dispatch_path}/usr/lib:${dispatch_path}/lib:${dispatch_path}/usr/lib/$(uname -m)-linux-gnu"

exec "${python_path}" "${dispatch_path}/src/charm.py"
"""


@dataclasses.dataclass
class Run:
    # The exit status, the explanation, stderr, and stdout with only that part of the report which must be the same.
    seen: tuple
    report: dict

    @property
    def was_forked(self):
        return self.report["parent"] != os.getpid()


class Unit:
    def __init__(self, folder, libraries, script=OURS):
        self.charm = folder / "charm"
        self.packages = self.charm / (SITE_PACKAGES if script == VIRTUALENV else "venv")
        shutil.copytree(libraries, self.packages, copy_function=os.link)
        self.write("venv/pyvenv.cfg", "include-system-site-packages = false\n")
        self.write("src/charm.py", Path(__file__).with_name("probing_charm.py").read_text())
        self.write("dispatch", script)
        (folder / "bin").mkdir()
        (folder / "bin/python3").symlink_to(PYTHON)
        self.variables = {"PATH": f"{folder}/bin:{os.defpath}", "LANG": "C.UTF-8", "CHARMWIRE_TOOLS": f"{folder}/tools"}
        self.spawner, self.starts = Spawner(folder / "running"), warm.WarmStarts()

    def write(self, name, text):
        path = self.charm / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    async def run(self, act="", *, cold=False, stop=None, log=None, **variables):
        self.write("act", act)
        program, execution = Program.of_script(self.charm, "dispatch"), Execution(capture=True, log=log)
        if not cold:
            program = dataclasses.replace(program, start=self.starts.start)
        variables = self.variables | {"JUJU_CONTEXT_ID": "1", "JUJU_DISPATCH_PATH": "hooks/start"} | variables
        await execution.run(self.spawner, program, variables, stop or StopRequest())
        lines = execution.stdout.value().decode().splitlines()
        report = next((json.loads(line) for line in lines if line.startswith("{")), {})
        lines = [report["same"] if line.startswith("{") else line for line in lines]
        return Run((execution.status, execution.problem, execution.stderr.value().decode(), lines), report)

    async def warmed(self):
        """The pid of its warm process."""
        await self.run()
        run = await self.run()
        assert run.was_forked, run.seen
        return run.report["parent"]

    async def both_ways(self, act="", **variables):
        run, cold = await self.run(act, **variables), await self.run(act, cold=True, **variables)
        for name, value in cold.report.get("same", {}).items():
            assert run.report["same"][name] == value, name
        assert run.seen == cold.seen, act
        return run

    def close(self):
        self.starts.close()
        self.spawner.close()


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    installed = Path(importlib.metadata.distribution("ops").locate_file(""))
    for name in ("ops", "yaml", "websocket", "opentelemetry"):
        shutil.copytree(installed / name, folder / name)
    shutil.copy2(installed / "typing_extensions.py", folder)
    return folder


@pytest.fixture
async def make_unit(tmp_path, libraries, monkeypatch):
    # So that no hook starts cold only because the host is busy.
    monkeypatch.setattr(warm, "PATIENCE", 60)
    monkeypatch.setattr(warm, "IDLE_SECONDS", 600)
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda *script: stack.enter_context(
            contextlib.closing(Unit(tmp_path / str(next(numbers)), libraries, *script))
        )


@pytest.fixture
async def unit(make_unit):
    return make_unit()


async def gone(pid):
    async with asyncio.timeout(30):
        while is_alive(pid):
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("script", [OURS, FLAT, VIRTUALENV], ids=["ours", "flat", "virtualenv"])
async def test_a_charm_cannot_tell(make_unit, script):
    unit = make_unit(script)
    first = await unit.both_ways(JUJU_ONLY_FIRST="1")
    assert first.seen[:3] == (0, "", "") and not first.was_forked
    spoil = "os.environ['LEFT'] = 'x'; os.umask(0); import ops; ops.MARK = 1; signal.signal(15, signal.SIG_IGN)"
    second = await unit.run(spoil)
    third = await unit.both_ways(JUJU_CONTEXT_ID="2", JUJU_REMOTE_UNIT="é=\n" * 100, CHARMWIRE_REASON="unit-removed")
    assert second.was_forked and third.was_forked
    assert len({run.report["random"] for run in (first, second, third)}) == 3


ENDINGS = [
    "print('buffered'); sys.exit(3)",
    "raise SystemExit(0)",
    "import atexit, ctypes; atexit.register(print, 'last'); ctypes.CDLL(None).puts(b'buffered in C')",
    "print('lost'); os._exit(4)",
    "sys.exit('a message')",
    "import ops; ops.CharmMeta.from_yaml('[')",
    "os.kill(os.getpid(), signal.SIGINT); signal.pause()",
    "os.kill(os.getpid(), signal.SIGKILL)",
    "import atexit, time; atexit.register(print, 'last'); threading.Timer(0.01, print, ['joined']).start(); sys.exit()",
    "import atexit, ops; atexit._run_exitfuncs(); import ops as again; sys.exit(again is not ops)",
    # Only the interpreter's shutdown writes these, and only if it takes ops apart.
    "import ops; ops.kept = open(os.dup(1), 'w'); ops.kept.write('unclosed')",
    "import ops; ops.kept = type('K', (), {'__del__': lambda _: os.write(1, b'finalised')})()",
]


async def test_a_hook_ends_as_it_would_cold(unit):
    server = await unit.warmed()
    for act in ENDINGS:
        await unit.both_ways(act)
    assert (await unit.run()).report["parent"] == server


async def test_a_hook_that_leaves_nothing_to_finalise_is_spared_the_teardown(unit):
    act = "sys.setprofile(lambda _, event, called, exit=os._exit, say=os.write: called is exit and say(2, b'spared'))"
    unit.write("src/charm.py", f"import os, sys, ops\nops.CharmMeta.from_yaml('name: x')\n{act}")
    said = "spared" if sys.version_info < (3, 14) else ""
    assert [(await unit.run()).seen[:3] for _ in range(2)] == [(0, "", said)] * 2


BEFORE_THE_IMPORT = [
    "sys.path.insert(0, 'vendored')",
    "import yaml; os.environ['OTEL_PYTHON_TRACER_PROVIDER'] = 'missing'",
    "sys.modules['websocket'] = None",
    "sys.path.insert(0, 'other'); import yaml, ops; print(ops._private.yaml.yaml is yaml)",
    "import importlib.util; print(importlib.util.find_spec('ops').origin, 'ops' in sys.modules)",
    "import opentelemetry.trace, ops.testing",
    "import pkgutil; print(pkgutil.get_data('ops', 'version.py')[:9])",
    "from importlib.util import *; s = find_spec('yaml'); m = module_from_spec(s); s.loader.exec_module(m); m.dump",
    "from importlib.util import *; s = find_spec('ops'); s.loader = LazyLoader(s.loader); "
    "m = sys.modules['ops'] = module_from_spec(s); s.loader.exec_module(m); m.main",
]


async def test_what_a_charm_does_before_it_imports_ops_counts(unit):
    unit.write("vendored/ops_tracing.py", "print('the tracer')")
    shutil.copytree(unit.packages / "yaml", unit.charm / "other/yaml", ignore=shutil.ignore_patterns("*.so"))
    server = await unit.warmed()
    for act in BEFORE_THE_IMPORT:
        await unit.both_ways(act)
    installing = await unit.run("Path('venv/ops_tracing.py').write_text('print(\"just installed\")')")
    assert installing.report["parent"] == server and installing.seen[-1][0] == "just installed"


UNSUITED = {
    "lib/ops_tracing.py": "open('imports', 'a').write('x')",
    "src/python_socks.py": "open('imports', 'a').write('x')",
    "lib/sitecustomize.py": "open('imports', 'a').write('x')",
    "venv/ops_tracing.py": "import os; os.environ.get('JUJU_UNIT_NAME'); open('imports', 'a').write('x')",
    "venv/ops_tracing/__init__.py": "print('noise')",
}


@pytest.mark.parametrize("name", UNSUITED)
async def test_the_charms_own_code_and_a_library_that_minds_the_hook_are_never_preloaded(unit, name):
    unit.write(name, UNSUITED[name])
    unit.write("imports", "")
    runs = [await unit.run(), await unit.run()]
    assert not any(run.was_forked for run in runs)
    assert runs[0].seen == runs[1].seen and runs[0].seen[0] == 0
    assert (unit.charm / "imports").read_text() == ("xx" if "imports" in UNSUITED[name] else "")


async def test_a_python_that_a_script_starts_through_its_loader_works_warm_and_cold(make_unit):
    """As an agent runtime's is, which a charm gets on a host that has no Python."""
    unit = make_unit(FLAT)
    loader = next(word for word in Path("/proc/self/maps").read_text().split() if "/ld-" in word)
    unit.write("../bin/python3", f'#!/bin/sh\nPYTHONPATH=/first:$PYTHONPATH exec {loader} {PYTHON} "$@"\n')
    unit.write("venv/ops_tracing.py", "print('noise')")
    assert (await unit.both_ways()).seen[:3] == (0, "", "")
    (unit.packages / "ops_tracing.py").unlink()
    unit.starts.forget(unit.charm)
    await unit.run()
    assert (await unit.both_ways()).was_forked


async def test_a_hook_sees_the_hosts_present_name(unit):
    # Renaming the host would take root, so the name is of a file that a hook can write.
    uname = "import os, platform; real = os.uname(); os.uname = lambda: (real[0], open('name').read(), *real[2:])"
    unit.write("venv/ops_tracing.py", f"{uname}; platform._uname_cache = None; platform.system()")
    unit.write("name", "old")
    await unit.run("open('name', 'w').write('new')")
    run = await unit.run("import ops, platform; print(platform.node())")
    assert run.was_forked and run.seen[-1][0] == "new"


async def test_a_fork_that_cannot_be_set_up_does_not_pass_for_the_hook(unit):
    unit.write("venv/ops_tracing.py", "import time; time.tzset = lambda: time.sleep(0.05) or 1 / 0")
    for _ in range(2):
        run = await unit.run("print('ran')")
        assert run.seen[0] == 0 and run.seen[-1][:1] == ["ran"]


async def test_a_change_drops_the_warm_process(unit):
    version = (unit.packages / "ops/version.py").read_text()
    changes = [
        lambda: unit.write("venv/ops/version.py", f"{version}\n# Edited."),
        lambda: unit.write("venv/installed.py", ""),
        lambda: unit.write("lib/added.py", ""),
        lambda: unit.variables.update(http_proxy="http://127.0.0.1:9"),
        lambda: unit.starts.forget(unit.charm),
        lambda: unit.write("dispatch", OURS.replace("export", "true\nexport")),
    ]
    await unit.run()
    os.link(unit.packages / "ops/version.py", unit.charm.parent / "a link is no change")
    for change in changes:
        before = await unit.run()
        change()
        after = await unit.run()
        assert before.was_forked and not after.was_forked and after.seen[0] == 0
        await gone(before.report["parent"])
    assert not (await unit.run()).was_forked


async def test_an_idle_unit_has_no_process_and_a_machine_only_so_many(make_unit, monkeypatch):
    monkeypatch.setattr(warm, "MAX_PROCESSES", 1)
    one, other = make_unit(), make_unit()
    other.starts = one.starts
    server = await one.warmed()
    assert not workloads.Workloads(one.charm.parent).find()
    assert not any([(await other.run()).was_forked for _ in range(2)])
    monkeypatch.setattr(warm, "IDLE_SECONDS", 0)
    await one.run()
    await gone(server)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "hangs"])
async def test_a_hook_runs_once_whenever_the_warm_process_fails(unit, monkeypatch, number):
    count = "open('runs', 'a').write('x'); "
    server = await unit.warmed()
    os.killpg(os.getpgid(server), number)
    with monkeypatch.context() as patch:
        patch.setattr(warm, "PATIENCE", 0.05)
        assert (await unit.run(count)).seen[0] == 0
    await gone(server)

    server = (await unit.run()).report["parent"]
    assert server != os.getpid()
    status_from_kernel, found = warm._status_from_kernel, []

    def noting(*arguments):
        found.append(status_from_kernel(*arguments))
        return found[-1]

    monkeypatch.setattr(warm, "_status_from_kernel", noting)
    monkeypatch.setattr(warm, "PATIENCE", 2)
    stop = StopRequest()
    run = await unit.run(f"{count}os.kill({server}, {number}); sys.exit(7)", stop=stop)
    if found == [None]:  # Before Linux 6.15, the status goes with whoever reaps the orphan.
        assert number == signal.SIGKILL and stop.interrupted
    else:
        assert run.seen[:2] == (7, "exit status 7")
    await gone(server)
    assert (unit.charm / "runs").read_text() == "xx"


async def test_a_forked_hook_is_stopped_and_found_like_any_other(unit):
    server = await unit.warmed()
    stop, lines = StopRequest(), asyncio.Queue()
    act = "os.fork() and print(os.getpid(), flush=True); signal.pause()"

    def start(**options):
        return asyncio.create_task(unit.run(act, log=lambda _, line: lines.put_nowait(int(line)), **options))

    running = start(stop=stop)
    group = await lines.get()
    stop.request("cancelled")
    assert (await running).seen[:2] == (None, "cancelled") and not workloads.group_members(group)

    # As after a crash at the worst moment: the record has only its first line.
    running = start(JUJU_CONTEXT_ID="another")
    group = await lines.get()
    try:
        [record] = (unit.charm.parent / "running").glob("*.run")
        record.write_bytes(record.read_bytes().splitlines(keepends=True)[0])
        await Spawner(record.parent).end_interrupted()
        assert (await running).seen[0] == -signal.SIGKILL and not workloads.group_members(group)
    finally:
        kill(group)
    assert (await unit.run()).report["parent"] == server


def test_only_a_dispatch_that_just_starts_python_is_recognised():
    kinds = itertools.product(("venv", SITE_PACKAGES), ("/usr/bin/python3.12", "/opt/python"), *[(True, False)] * 2)
    ours = [
        dispatch.for_entrypoint("src/main.py", b"", packages, python, "3.12", installed=installed, native=native)
        for packages, python, installed, native in kinds
    ]
    assert {dispatch.recognise(script) for script in ours} == {("src/main.py", False)}
    earlier = VIRTUALENV.replace('venv_bin_path="${dispatch_path}/venv/bin"\n', "")
    earlier = earlier.replace('    mkdir -p "${venv_bin_path}"\n', "").replace(
        "${venv_bin_path}", "${dispatch_path}/venv/bin"
    )
    assert dispatch.recognise(earlier) == ("src/charm.py", False)
    others = [
        dispatch.for_hooks("venv"),
        dispatch.for_entrypoint("src/charm", b"#!/bin/sh", "venv", PYTHON, VERSION, installed=True, native=False),
        FLAT.replace("\\\n  exec ", ""),
        FLAT.replace("\\\n", "\\\n\n"),
        FLAT.replace("charm.py", "$CHARM"),
        *(script.replace("#!/bin/sh", "#!/bin/sh -x") for script in (OURS, FLAT, VIRTUALENV)),
        *(script.replace("\n", "\necho $JUJU_HOOK_NAME\n", 1) for script in (OURS, FLAT, VIRTUALENV)),
        *(script + "true\n" for script in (OURS, FLAT, VIRTUALENV)),
        OURS.replace("\n", "\r\n"),
        "",
    ]
    assert not any(map(dispatch.recognise, others))
