import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from tests.support.processes import is_alive, kill
from tests.support.waiting import eventually

from charmwire_host import processes
from charmwire_host.workloads import ProcessInfo, Workloads, select, start_time


@pytest.fixture
def lock(tmp_path):
    yield tmp_path / "lock"
    processes.stop([tmp_path / "lock"], grace=0)


def start(lock, *command):
    return processes.start(command, lock, lock.with_name("out"))


def test_a_daemon_starts_once_and_is_detached(lock, monkeypatch):
    monkeypatch.setenv("CHARMWIRE_TOOLS", "/somewhere")
    pid = start(lock, "sh", "-c", 'echo "$(pwd) ${CHARMWIRE_TOOLS-unset}"; exec sleep 60')
    assert processes.holder(lock) == start(lock, "false") == os.getsid(pid) == pid
    assert eventually(lambda: processes.last_line(lock.with_name("out"))) == "/ unset"
    assert processes.stop([lock]) == 1
    assert processes.holder(lock) is None


def test_a_pid_that_another_process_has_now_is_no_daemon(lock):
    with subprocess.Popen(["sleep", "60"]) as stranger:
        lock.write_text(f"{stranger.pid}\n")
        stopped = processes.stop([lock])
        survived = stranger.poll() is None
        stranger.kill()
    assert (stopped, survived) == (0, True)


def test_a_daemon_that_is_frozen_and_ignores_sigterm_still_stops(lock):
    pid = start(lock, "sh", "-c", "trap '' TERM; echo ready; exec sleep 60")
    eventually(lambda: processes.last_line(lock.with_name("out")))
    os.kill(pid, signal.SIGSTOP)
    processes.stop([lock], grace=0.05)
    eventually(lambda: not is_alive(pid))


async def test_a_daemons_child_does_not_keep_its_lock(lock):
    script = (
        "import os, pathlib, sys, time; from charmwire_host import processes; "
        "processes.hold(pathlib.Path(sys.argv[1])); "
        "print(os.posix_spawnp('sleep', ['sleep', '60'], os.environ), flush=True); time.sleep(60)"
    )
    pid = start(lock, sys.executable, "-c", script, str(lock))
    child = eventually(lambda: int(processes.last_line(lock.with_name("out")) or 0))
    try:
        second = subprocess.run([sys.executable, "-c", script, lock], capture_output=True, text=True)
        assert f"process {pid} already does" in second.stderr
        waiting = asyncio.create_task(processes.exited(lock))
        await asyncio.sleep(0)
        assert not waiting.done()
        kill(pid)
        await asyncio.wait_for(waiting, 30)
        assert is_alive(child)
    finally:
        kill(child)


TOOLS = "/m/1/units/a/tools"
CALLER = 9
SELECTIONS = {
    "marked": ([ProcessInfo(2, 1, "t", False, TOOLS)], {2}),
    "a machine whose name starts alike": ([ProcessInfo(2, 1, "t", False, "/m/10/units/a/tools")], set()),
    "a descendant without the mark": ([ProcessInfo(2, 1, "t", False, TOOLS), ProcessInfo(3, 2, "t", True)], {2, 3}),
    "a shell at a terminal": ([ProcessInfo(2, 1, "t", True, TOOLS), ProcessInfo(3, 2, "t", True, TOOLS)], set()),
    "the caller and its script": (
        [ProcessInfo(2, 1, "t", False, TOOLS), ProcessInfo(CALLER, 2, "t", False, TOOLS)],
        set(),
    ),
    "the agent's child": ([ProcessInfo(5, 1, "t", False), ProcessInfo(6, 5, "t", False)], {6}),
    "an orphan that was seen before": ([ProcessInfo(7, 1, "then", False)], {7}),
    "its pid in other hands": ([ProcessInfo(7, 1, "later", False)], set()),
}


@pytest.mark.parametrize(("table", "pids"), SELECTIONS.values(), ids=SELECTIONS.keys())
def test_which_processes_are_leftovers(table, pids):
    assert {each.pid for each in select(table, [Path("/m/1")], {(7, "then")}, [5], CALLER)} == pids


def test_ending_leftovers_takes_one_units_processes_and_their_children(tmp_path):
    def workload(unit):
        return subprocess.Popen(
            ["sh", "-c", "env -i sh -c 'trap \"\" TERM; echo $$; exec sleep 60' & wait"],
            env={"PATH": os.environ["PATH"], "CHARMWIRE_TOOLS": f"{tmp_path}/{unit}/tools"},
            stdout=subprocess.PIPE,
            start_new_session=True,
        )

    with workload("a") as ours, workload("b") as other:
        children = [int(each.stdout.readline()) for each in (ours, other)]
        try:
            assert Workloads(tmp_path / "a").end(grace=0.05) == 2
            assert [is_alive(pid) for pid in (ours.pid, children[0])] == [False, False]
            assert [is_alive(pid) for pid in (other.pid, children[1])] == [True, True]
        finally:
            kill(ours.pid, other.pid, *children)


def test_a_shell_at_a_terminal_that_was_opened_after_the_first_look_is_spared(tmp_path):
    environment = {"PATH": os.environ["PATH"], "CHARMWIRE_TOOLS": f"{tmp_path}/tools"}
    with subprocess.Popen(["sleep", "60"], env=environment, start_new_session=True) as daemon:
        workloads = Workloads(tmp_path)
        master, terminal = os.openpty()
        command = ["setsid", "--ctty", "sh", "-c", "echo ready; exec sleep 60"]
        with subprocess.Popen(command, env=environment, stdin=terminal, stdout=subprocess.PIPE) as shell:
            try:
                shell.stdout.readline()
                assert workloads.find() == [daemon.pid]
            finally:
                kill(daemon.pid, shell.pid)
                os.close(master)
                os.close(terminal)


def test_a_start_time_is_the_kernels_own_so_that_setting_the_clock_does_not_change_it():
    assert start_time(os.getpid()) == Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]
