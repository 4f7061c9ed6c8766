"""`ctl ssh` and `ctl scp` through an agent, which is the same on every machine that has no SSH server."""

import json
import os
import subprocess

from tests.support.controller import CTL
from tests.support.processes import is_alive
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually


class TestSshAndScp(Scenario):
    @stage
    def model(cls, make_model, make_charm):
        model = make_model()
        model.ctl("deploy", make_charm("app"))
        model.wait()
        cls.content = os.urandom(3 << 20)
        return model

    def test_jubilants_command_line_passes_streams_and_the_exit_code(self, model):
        line = ("ssh", "--model", model.name, "--no-host-key-checks", "ubuntu@app/leader", "-i", "key")
        result = model.ctl(*line, "echo", "--debug", "$(cat); echo é >&2; exit 7", input="in", check=False)
        assert (result.stdout, result.stderr, result.returncode) == ("--debug in\n", "é\n", 7)

    def test_a_terminal_on_request(self, model):
        assert model.ctl("ssh", "0", "-t", "tty").stdout.startswith("/dev/")

    def test_what_needs_an_ssh_server_is_refused(self, model):
        assert "-L" in model.fails("ssh", "0", "-L", "1:localhost:2")
        assert "leave the user out" in model.fails("ssh", "someone@0", "true")

    def test_bytes_pass_unchanged(self, model):
        result = subprocess.run([CTL, "ssh", "0", "cat"], input=self.content, env=model.env, capture_output=True)
        assert result.stdout == self.content

    @stage
    def folder(cls, model, tmp_path):
        """It has been copied to the unit."""
        (folder := tmp_path / "it's a földer").mkdir()
        (folder / "-x $y").write_bytes(cls.content)
        (folder / "-x $y").chmod(0o750)
        model.ctl("scp", "--model", model.name, "--", "-r", folder, "app/0:there")
        return folder

    def test_a_folder_is_copied_only_with_r(self, folder, model):
        assert "pass -r" in model.fails("scp", folder, "0:")
        assert (model.machine_dir().path / "commands/there/-x $y").read_bytes() == self.content

    def test_a_copy_is_audited(self, folder, model):
        entries = model.json("audit", "-m", model.name, "--command", "scp")
        assert "there" in [entry["details"]["copy"] for entry in entries]

    def test_a_file_comes_back_with_its_mode(self, folder, model, tmp_path):
        model.ctl("scp", "--", "0:~/there/-x $y", tmp_path / "back")
        assert (tmp_path / "back").read_bytes() == self.content and os.access(tmp_path / "back", os.X_OK)

    def test_a_remote_pattern_is_expanded(self, folder, model, tmp_path):
        model.ctl("scp", "0:there/*", ".", cwd=tmp_path)
        assert (tmp_path / "-x $y").exists()

    def test_a_missing_file_is_reported(self, model, tmp_path):
        assert "no such file" in model.fails("scp", "0:missing", tmp_path)


def test_a_shell_ends_with_its_command_or_its_client(model):
    model.ctl("add-machine")
    model.wait()
    for flag in ("-T", "-t"):
        unread = model.ctl("ssh", "0", flag, "sleep 0.5; exit 3", input="unread\n" * 500_000, check=False)
        assert unread.returncode == 3
    with model.spawn("ssh", "0", "echo $$; exec sleep 600") as client:
        pid = int(client.stdout.readline())
        client.kill()
    eventually(lambda: not is_alive(pid))


def test_a_controller_that_cannot_run_containers_refuses_them_whole(make_home, make_charm, tmp_path):
    (tools := tmp_path / "bin").mkdir()
    controller = make_home()
    controller.env["PATH"] = str(tools)
    controller.bootstrap("--store", "embedded")
    assert "systemd-container" in controller.fails("add-machine", "container")
    application = {"charm": str(make_charm("app").path), "num_units": 1, "to": ["lxd:0"]}
    (bundle := tmp_path / "bundle.yaml").write_text(
        json.dumps({"machines": {"0": {}}, "applications": {"app": application}})
    )
    assert "systemd-container" in controller.fails("deploy", bundle)
    status = controller.model().status()
    assert not status.machines and not status.applications
