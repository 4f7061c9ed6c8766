"""What a charm has mounted outlives the unit and the controller."""

import subprocess

import pytest


@pytest.mark.root
def test_removals_finish_around_a_mount(make_home, make_charm, tmp_path):
    (share := tmp_path / "share").mkdir()
    (share / "precious").write_text("keep")
    controller = make_home().bootstrap("--store", "embedded", "--default-machine", "host")
    model = controller.model()
    model.ctl("add-machine")
    model.ctl("deploy", make_charm("web", {"install": "mkdir share"}), "--to", "0")
    model.wait()
    (point,) = controller.home.machines_root.rglob("share")
    subprocess.run(["mount", "--bind", share, point], check=True)
    try:
        model.ctl("remove-application", "web")
        model.wait()
        assert f"{point} is a mount point" in controller.ctl("destroy-controller", "--no-prompt").stderr
        controller.bootstrap("--store", "embedded")
        assert (share / "precious").read_text() == "keep"
    finally:
        subprocess.run(["umount", point], check=True)
    controller.ctl("destroy-controller", "--no-prompt")
    assert not controller.home.path.exists()
