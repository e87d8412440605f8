"""Runs stay true in containers, under a new host name or a wrong clock, without the lock, and in a read-only store."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support import COMMAND, DAY, HOUR, wait_for

B = " ".join(COMMAND)
CONTAINER = ["--pid", "--fork", "--kill-child", "--mount-proc"]
WAIT = "touch up; until [ -e go ]; do sleep 0.05; done"


def unshare(*flags):
    """The prefix that runs a command in namespaces of its own."""
    prefix = ["unshare", *["--map-root-user"] * (os.getuid() != 0), *flags]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode:
        pytest.skip("this machine allows no new namespaces")
    return prefix


def test_a_live_job_in_another_container_is_an_overlap(bimri):
    job = [*unshare(*CONTAINER), *COMMAND, "run", "--skip-if-running", "--"]
    with bimri.spawn(*job, "sh", "-c", WAIT):
        try:
            wait_for((bimri / "up").exists)
            assert bimri.execute([*job, "echo", "ran"]).stdout == ""
            bimri.now += 3 * DAY
            bimri.cycle()
            assert bimri.json("status")["owners"] == {"R001": "alive"}
        finally:
            bimri.write("go", "")
    assert bimri.outcomes() == {"success": 2}


def test_jobs_that_die_with_their_containers_raise_the_alarm(bimri):
    job = [*unshare(*CONTAINER), "sh", "-c", f"{B} run -- sh -c 'kill -9 $PPID'; true"]
    for _ in range(4):
        bimri.execute(job)
    assert bimri.outcomes() == {"overflow": 3}
    assert "The last 3 runs" in bimri.execute([*COMMAND, "status", "--check"], status=1).stdout


def test_a_conversation_in_a_container_is_not_taken_for_dead(bimri):
    payload = json.dumps({"hook_event_name": "SessionStart", "session_id": "inside"})
    bimri.execute([*unshare(*CONTAINER), "sh", "-c", f"CLAUDE_PID=$$ {B} hook; true"], stdin=payload)
    bimri.cycle()
    assert bimri.json("status")["owners"] == {"R001": "unknown"}


def test_a_run_is_still_this_machines_after_a_change_of_host_name(bimri, client_process):
    rename = "import os, socket, sys; socket.sethostname('cafe-wifi'); os.execv(sys.argv[1], sys.argv[1:])"
    renamed = [*unshare("--uts"), sys.executable, "-c", rename, *COMMAND]
    bimri.hook("SessionStart", env={"CLAUDE_PID": str(client_process.pid)})
    assert json.loads(bimri.execute([*renamed, "status", "--json"]).stdout)["owners"] == {"R001": "alive"}
    client_process.kill()
    client_process.wait()
    assert "R001: overflow" in bimri.execute([*renamed, "start"]).stdout


@pytest.mark.parametrize("wrong", [0, 1, 2], ids=["first", "between", "last"])
@pytest.mark.parametrize("error", [365 * DAY, -365 * DAY], ids=["ahead", "behind"])
def test_one_run_under_a_wrong_clock_neither_raises_nor_silences_the_alarm(bimri, wrong, error):
    bimri.configure(cadence_class="hourly_cron")
    for number in range(3):
        bimri.now += error * (number == wrong)
        bimri.cycle(hours=0.5)
        bimri.now -= error * (number == wrong)
    assert bimri.json("status")["alarms"] == []
    bimri.now += 30 * HOUR
    assert "The loop is silent" in bimri("status", "--check", status=1)


@contextmanager
def lock_held(project):
    with open(project / ".bimri/local/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.mark.parametrize("cadence", ["interactive", "hourly_cron"])
def test_hooks_that_lose_the_lock_cost_no_run_and_make_no_false_overflow(bimri, client_process, cadence):
    bimri.configure(cadence_class=cadence)
    bimri.hook("SessionStart", "ending", env={"CLAUDE_PID": str(client_process.pid)})
    bimri.log("Deploys need the VPN.", "--core", "rule", "--session", "ending")
    with lock_held(bimri):
        hooks = [bimri.spawn(*COMMAND, "hook", stdin=subprocess.PIPE) for _ in range(2)]
        for hook, event, session in zip(hooks, ("SessionStart", "SessionEnd"), ("starting", "ending")):
            hook.stdin.write(json.dumps({"hook_event_name": event, "session_id": session}))
            hook.stdin.flush()
        told = [hook.communicate()[0] for hook in hooks]
    assert "Deploys need the VPN." in told[0]
    client_process.kill()
    client_process.wait()
    assert bimri.log("Work of the late one.", "--session", "starting") == "R002-E01"
    bimri("outcome", "success", "--session", "starting")
    bimri.hook("SessionEnd", "starting")
    bimri.hook("SessionStart", "next")
    assert bimri.outcomes() == {"unrecorded": 1, "success": 1}
    assert bimri.open_runs() == ["R003"]


@pytest.fixture
def unprivileged(bimri):
    """Runs a command for which file modes count, as they do not for root."""
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.getuid() == 0)
    if prefix and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv for this")
    bimri.cycle(("log", "Deploys need the VPN.", "--core", "rule"))
    yield lambda *command, **more: bimri.execute([*prefix, *COMMAND, *command], **more)
    bimri.shell("chmod -R u+rwX .")


def test_with_a_read_only_store_the_agent_starts_and_questions_are_answered(bimri, unprivileged):
    bimri.shell("chmod -R a-w .")
    brief = unprivileged("start").stdout
    assert "Deploys need the VPN." in brief
    assert "A write failed" in brief
    assert unprivileged("run", "--skip-if-running", "--", "echo", "ran").stdout == "ran\n"
    assert "R001-E01" in unprivileged("recall", "vpn").stdout
    assert "1 run" in unprivileged("status").stdout
    assert "Permission denied" in unprivileged("log", "Not taken.", status=1).stderr


@pytest.mark.parametrize("name", ["inbox/note.txt", "local/ledger.json", "local/search.sqlite", "log/R001.md"])
def test_one_unreadable_file_costs_only_that_file(bimri, unprivileged, name):
    bimri("recall", "vpn")
    bimri.append(f".bimri/{name}", "\n")
    (bimri / ".bimri" / name).chmod(0)
    assert "Deploys need the VPN." in unprivileged("start").stdout
    assert unprivileged("log", "We use pnpm.", "--key", "packages").stdout.startswith("R002-E01")
    assert "R002-E01" in unprivileged("recall", "pnpm").stdout


def test_a_dead_run_that_cannot_be_closed_holds_up_no_other(bimri, unprivileged):
    killed = ("run", "--", "sh", "-c", "kill -9 $PPID")
    unprivileged(*killed, status=-9)
    (bimri / ".bimri/log/R002.md").chmod(0o444)
    unprivileged(*killed, status=-9)
    brief = unprivileged("start").stdout
    assert "R003: overflow" in brief
    assert "R002 cannot be closed" in brief
