"""What a charm on a local machine can and cannot do, as root and as an ordinary user.

Every file, socket and process that it is pointed at is the test's own.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from tests.support.charms import Charm
from tests.support.controller import Ctl
from tests.support.processes import is_alive, kill, started_from
from tests.support.scenario import Scenario, new_home, stage
from tests.support.waiting import eventually

from charmwire_host import files, processes

pytestmark = pytest.mark.confined

# With no trace of the hook in its environment or its ancestry.
DAEMON = "setsid env -i sleep 600 >/dev/null 2>&1 & echo $!"
STORAGE = {"data": {"type": "filesystem", "multiple": {"range": "0-2"}}}


class Story(Scenario):
    user = None

    @stage
    def place(cls):
        """A folder of the controller's user, with the home, the user's files and a folder to share."""
        path = Path(tempfile.mkdtemp())
        for name in ("private", "shared", "shown", "cache"):
            (path / name).mkdir()
            (path / name / "file").write_text(f"{name}\n")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", path / "private/venv"], check=True)
        Charm(path, "app", storage=STORAGE).write("dispatch", '#!/bin/sh\necho "${JUJU_HOOK_NAME:-}" >>history\n')
        Charm(path, "setup").write("dispatch", "#!/bin/sh\necho setting >/etc/charmwire-test.conf\n")
        if cls.user:
            subprocess.run(["chown", "-hR", f"{cls.user}:{cls.user}", path], check=True)
        yield path
        files.remove_tree(path)

    @stage
    def controller(cls, request, place):
        controller = new_home(request, place)
        cls.switch = ["setpriv", f"--reuid={cls.user}", f"--regid={cls.user}", "--clear-groups"] if cls.user else []
        cls.env = {"CHARMWIRE_CACHE": str(place / "cache"), "HOME": str(place / "private")}
        cls.env["PATH"] = f"{place}/private/venv/bin:{os.environ['PATH']}"
        cls.operator = Ctl(controller.home.path, prefix=cls.switch)
        cls.operator.env |= cls.env
        cls.operator.ctl("bootstrap", "--store", "embedded", env={"BOOTSTRAP_TOKEN": "hunter2"})
        return controller

    @stage
    def model(cls, controller, place):
        cls.operator.ctl("deploy", place / "app", "-n", 2)
        model = controller.model()
        model.wait()
        return model

    @classmethod
    def sh(cls, script, unit="app/0"):
        return cls.operator.ctl("exec", "--unit", unit, "--", f"exec 2>&1; {script}; true").stdout

    @classmethod
    def allowed(cls, *commands):
        """Those of the commands that succeed in the machine."""
        script = "; ".join(f"({command}) >/dev/null 2>&1 && echo {number}" for number, command in enumerate(commands))
        return [commands[int(number)] for number in cls.sh(script).split()]

    def test_it_can_use_its_own_folders_and_the_system(self, model, place):
        wanted = [
            "touch new && chmod 600 new",
            "touch /tmp/own /var/tmp/own /dev/shm/own",
            "cat /etc/passwd /etc/os-release",
            "python3 -c 'import os, ssl; os.openpty()'",
            f"python3 -c 'import sys; sys.exit(sys.prefix != \"{place}/private/venv\")'",
            "is-leader",
        ]
        assert self.allowed(*wanted) == wanted
        assert not Path("/tmp/own").exists()

    def test_it_cannot_read_the_users_files_the_keys_or_another_machine(self, model, place):
        home = model.home
        paths = [place / "private/file", home.client.path / "key.pem", home.controller().secrets_key]
        paths += [model.machine_dir(1).path / "machine.json", model.machine_dir(0).lock, Path("/etc/shadow")]
        assert all(path.exists() for path in paths)
        assert self.allowed(*(f"cat {path}" for path in paths)) == []

    def test_it_cannot_change_what_it_can_see(self, model, place):
        changes = ("echo >>{}", "chmod 777 {}", "touch {}", "rm {}", "ln {} link", "chown 1 {}")
        seen = [place / "private/venv/pyvenv.cfg", model.home.builds_root / "current/build.json"]
        assert len(self.allowed(*(f"cat {path}" for path in seen))) == 2
        assert self.allowed(*(change.format(path) for path in seen for change in changes)) == []

    def test_it_can_make_no_mount_and_no_device(self, model):
        attempts = ["mount -t tmpfs none .", "unshare -Urm mount -t tmpfs none .", "mknod device c 1 3"]
        assert self.allowed(*attempts) == []

    def test_it_cannot_reach_the_hosts_processes_or_their_environment(self, model, controller):
        assert "hunter2" in Path(f"/proc/{controller.pid}/environ").read_text()
        attempts = [f"kill -0 {controller.pid}", f"kill -0 {model.agent_pid(1)}", f"ls /proc/{controller.pid}/root/"]
        assert self.allowed(*attempts, f"grep -a hunter2 /proc/{controller.pid}/environ", "env | grep hunter2") == []
        assert "hunter2" not in Path(f"/proc/{model.agent_pid(0)}/environ").read_text()

    def test_it_cannot_call_a_daemons_socket(self, model, place):
        names = {str(place / "private/daemon.sock"): "", f"charmwire-test-{os.getpid()}": "\0"}
        with contextlib.ExitStack() as stack:
            for name, prefix in names.items():
                listener = stack.enter_context(socket.socket(socket.AF_UNIX))
                listener.bind(prefix + name)
                listener.listen()
            (place / "private/daemon.sock").chmod(0o777)
            call = 'python3 -c "import socket; socket.socket(socket.AF_UNIX).connect({!r})"'
            assert self.allowed(*(call.format(prefix + name) for name, prefix in names.items())) == []

    def test_shared_folders_come_and_go_while_it_runs(self, model, place):
        self.operator.ctl("model-config", f"shared-folders={place}/shared,{place}/shown:ro")
        eventually(lambda: self.sh(f"cat {place}/shown/file") == "shown\n")
        assert self.allowed(f"touch {place}/shared/new", f"touch {place}/shown/new") == [f"touch {place}/shared/new"]
        assert (place / "shared/new").exists()

        self.operator.ctl("model-config", f"shared-folders={place}:ro")
        eventually(lambda: self.sh(f"cat {place}/private/file") == "private\n")
        assert self.allowed(f"cat {model.home.client.path}/key.pem", "touch own") == ["touch own"]

        self.operator.ctl("model-config", "--reset", "shared-folders")
        eventually(lambda: not self.allowed(f"cat {place}/shared/file"))

    def test_storage_is_there_only_for_the_unit_that_has_it(self, model):
        self.operator.ctl("add-storage", "app/0", "data")
        model.wait()
        file = model.home.storage(model.uuid) / "data/0/file"
        assert self.sh(f"echo kept >{file}") == "" and "No such file" in self.sh(f"cat {file}", "app/1")
        self.operator.ctl("detach-storage", "data/0")
        model.wait()
        self.operator.ctl("attach-storage", "app/1", "data/0")
        model.wait()
        assert self.sh(f"cat {file}", "app/1") == "kept\n" and "No such file" in self.sh(f"cat {file}")

    def test_a_later_agent_is_in_the_same_sandbox_as_the_workloads(self, model, place):
        workload, first = int(self.sh(DAEMON)), model.agent_pid()
        kill(first)
        eventually(lambda: model.agent_pid() != first)
        assert self.allowed(f"cat {place}/private/file", f"kill {workload}") == [f"kill {workload}"]
        assert self.sh("grep -c ^start history") == "1\n"

    def test_a_machine_that_loses_its_init_reboots(self, model):
        workload = int(self.sh(DAEMON, "app/1"))
        kill(processes.holder(model.machine_dir(1).init_lock), model.agent_pid(1))
        eventually(lambda: self.sh("grep -c ^start history", "app/1") == "2\n")
        assert not is_alive(workload)

    def test_status_and_why_name_the_way_to_a_real_machine(self, model, place):
        self.operator.ctl("deploy", place / "setup", "--to", 1)
        said = "setup/0 seems to need a writable system, which a local machine does not give; `ctl add-unit setup --to"
        eventually(lambda: said in self.operator.ctl("status").stdout)
        assert said in self.operator.ctl("why", "setup/0").stdout
        self.operator.ctl("remove-unit", "setup/0", "--force", "--no-prompt")

    @stage
    def littered(cls, model, place):
        """Machine 0 has put links and FIFOs where the controller and ctl look, and its controller has restarted."""
        cls.workload = int(cls.sh(DAEMON))
        links = f"for name in agent.lock agent.out boot-token; do ln -sf {place}/private/file $name; done"
        fifos = "for name in machine.json access/controllers access/certificate.pem; do rm $name; mkfifo $name; done"
        cls.sh(f"cd {model.machine_dir().path}; {links}; {fifos}; ln -s {place}/private /tmp/link")
        kill(model.controller.pid)
        cls.operator.ctl("start")

    def test_what_it_leaves_in_its_folder_harms_nothing_and_all_that_it_ran_goes_with_it(self, littered, model, place):
        assert "not a plain file" in self.operator.ctl("doctor", check=False).stdout
        self.operator.ctl("remove-machine", 0, "--force", "--no-prompt")
        eventually(lambda: not model.machine_dir().sandbox.exists())
        assert (place / "private/file").read_text() == "private\n" and not is_alive(self.workload)

    def test_a_stop_leaves_no_process_in_an_idle_machine(self, littered, model):
        self.operator.ctl("stop")
        eventually(lambda: not started_from(model.home.path))


class TestAsWhoeverRunsTheTests(Story):
    @pytest.mark.root
    def test_root_can_run_a_workload_as_another_user(self, model):
        self.operator.ctl("start")
        assert self.sh("runuser -u nobody -- id -un", "app/1") == "nobody\n"


@pytest.mark.root
class TestAsAnOrdinaryUser(Story):
    user = 65534


def test_a_kernel_that_cannot_confine_is_refused_with_the_way_out(make_home, make_charm):
    controller = make_home()
    # A user namespace that may hold no mount namespace.
    limit = 'echo 0 >/proc/sys/user/max_mnt_namespaces && exec "$@"'
    controller.prefix = ["unshare", "--map-root-user", "sh", "-c", limit, "sh"]
    assert "`ctl bootstrap --default-machine host`" in controller.fails("bootstrap", "--store", "embedded")
    assert not controller.home.path.exists()
    controller.ctl("bootstrap", "--store", "embedded", "--default-machine", "host")
    controller.prefix = []
    assert "cannot confine" in controller.fails("deploy", make_charm("app"), "--to", "local")
    controller.ctl("add-model", "later")
    controller.ctl("deploy", charm := make_charm("app"))
    controller.model("later").wait()
    assert "start" in charm.history("app/0")
