"""`refresh` of a local charm with no path, once and on each save."""

import shutil
import signal


def read_until(stream, text):
    for line in stream:
        if text in line:
            return
    raise AssertionError(f"it ended without saying {text}")


def test_refresh_remembers_the_path_and_says_when_it_has_gone(model, make_charm):
    charm = make_charm("web")
    model.ctl("deploy", "./web", "-n", "0", cwd=charm.path.parent)
    assert 'to charm "web", revision 1' in model.ctl("refresh", "web", cwd="/").stderr
    shutil.rmtree(charm.path)
    assert f'"{charm.path}", which is no longer there' in model.fails("refresh", "web")


def test_watch_refreshes_on_each_save_and_outlives_a_bad_one(model, make_charm):
    charm = make_charm("web")
    model.ctl("deploy", charm)
    model.wait()
    with model.spawn("refresh", "web", "--watch") as watch:
        try:
            read_until(watch.stderr, "Watching")
            charm.write("config.yaml", "options: [")
            read_until(watch.stderr, "ERROR cannot pack")
            charm.set_hook("upgrade-charm", "status-set active saved")
            (charm.path / "config.yaml").unlink()
            read_until(watch.stdout, "status active: saved")
            read_until(watch.stdout, "upgrade-charm finished")
        finally:
            watch.send_signal(signal.SIGINT)
    assert model.status().applications[0].revision == 1
