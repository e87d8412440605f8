"""Runs stay true in containers, and under a new host name."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support import COMMAND, DAY, wait_for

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
    assert "The last 3 jobs" in bimri.execute([*COMMAND, "status", "--check"], status=1).stdout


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
