"""`run -- AGENT`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import COMMAND, wait_for

B = " ".join(COMMAND)
LINGER = "for n in $(seq 1200); do sleep 0.05; done"


def running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(") ")[2][0] != "Z"


@pytest.mark.parametrize(
    ("script", "status", "outcome"),
    [
        ("true", 0, "success"),
        ("exit 3", 3, "fail"),
        ("kill -9 $$", 137, "overflow"),
        ("sh -c 'kill $$'; exit $?", 143, "overflow"),
        ("timeout 0.1 sleep 9", 124, "overflow"),
        ("exit 128", 128, "fail"),
        ("$B outcome partial; exit 1", 1, "partial"),
        ("$B start; $B close; exit 1", 1, "fail"),
        ("$B close --run $BIMRI_RUN", 0, "unrecorded"),
    ],
)
def test_the_exit_status_is_passed_on_and_becomes_the_outcome(bimri, script, status, outcome):
    bimri("run", "--", "sh", "-c", script, status=status, env={"B": B})
    assert (bimri.outcomes(), bimri.open_runs()) == ({outcome: 1}, [])


def test_stdin_and_stdout_belong_to_the_agent(bimri):
    assert bimri("run", "--", "sh", "-c", "cat; echo $BIMRI_RUN $1", "-", "--help", stdin="in\n") == "in\nR001 --help\n"


def test_the_agent_writes_to_the_wrappers_run_from_anywhere_and_inside_any_session(bimri):
    bimri.hook("SessionStart")
    printed = bimri("run", "--", "sh", "-c", f"cd / && {B} log x", env={"CLAUDE_CODE_SESSION_ID": "s1"})
    assert printed.startswith("R002-E01")
    assert bimri.open_runs() == ["R001"]


def test_a_missing_agent_is_a_failed_run(bimri):
    assert "cannot start no-such-agent" in bimri.refused("run", "--", "no-such-agent", status=127)
    assert "cannot start" in bimri.refused("run", "--", "./bimri.md", status=126)
    assert bimri.outcomes() == {"fail": 2}


@pytest.mark.parametrize("stubborn", ["", pytest.param("trap '' TERM;", marks=pytest.mark.slow_fault)])
def test_a_timeout_ends_the_whole_process_group(bimri, stubborn):
    script = f"({stubborn} exec sleep 600) & echo $! > pid; wait"
    bimri("run", "--timeout", "1", "--", "sh", "-c", script, status=124)
    wait_for(lambda: not running(bimri.read("pid").strip()))
    assert bimri.outcomes() == {"overflow": 1}


def test_after_a_timeout_the_agents_children_have_time_to_save_their_work(bimri):
    script = f"(trap 'sleep 0.5; touch saved; exit' TERM; {LINGER}) & wait"
    bimri("run", "--timeout", "1", "--", "sh", "-c", script, status=124)
    assert (bimri / "saved").exists()


@pytest.mark.parametrize(("name", "at_terminal"), [("TERM", False), ("HUP", False), ("INT", False), ("TERM", True)])
def test_signals_are_forwarded(bimri, terminal, name, at_terminal):
    number = getattr(signal, f"SIG{name}")
    command = [*COMMAND, "run", "--", "sh", "-c", f"trap 'exit 7' {name}; touch in; {LINGER}"]
    stdin = terminal if at_terminal else subprocess.DEVNULL
    wrapper = bimri.spawn(*command, stdin=stdin, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    wait_for((bimri / "in").exists)
    wrapper.send_signal(number)
    wrapper.communicate()
    assert (wrapper.returncode, bimri.outcomes()) == (7, {"overflow": 1})


def test_overlap_is_skipped_on_request_and_a_killed_wrapper_blocks_nothing(bimri):
    script = "echo >> ran; while [ ! -e go ]; do sleep 0.05; done"
    jobs = [bimri.spawn(*COMMAND, "run", "--skip-if-running", "--", "sh", "-c", script) for _ in range(4)]
    try:
        wait_for(lambda: [job.poll() for job in jobs].count(0) == 3 and (bimri / "ran").exists())
        assert bimri.read("ran") == "\n"
        assert bimri("run", "--", "echo", "unasked") == "unasked\n"
    finally:
        for job in jobs:
            job.kill()
        bimri.write("go", "")
        for job in jobs:
            job.communicate()
    wait_for(lambda: bimri.json("status")["owners"] == {"R001": "dead"})
    assert bimri("run", "--skip-if-running", "--", "echo", "again") == "again\n"
    assert bimri.outcomes() == {"overflow": 1, "success": 2}


def test_an_agent_that_outlives_its_wrapper_is_still_an_overlap(bimri):
    wrapper = bimri.spawn(*COMMAND, "run", "--", "sh", "-c", "while [ ! -e go ]; do sleep 0.05; done")
    try:
        wait_for((bimri / ".bimri/local/R001.agent").exists)
        wrapper.kill()
        wrapper.wait()
        assert bimri("run", "--skip-if-running", "--", "echo", "second") == ""
    finally:
        bimri.write("go", "")
        wrapper.communicate()
    wait_for(lambda: bimri.json("status")["owners"] == {"R001": "dead"})
    assert bimri("run", "--skip-if-running", "--", "echo", "next") == "next\n"
    assert bimri.outcomes() == {"overflow": 1, "success": 1}


@pytest.mark.parametrize(("cadence", "printed"), [("hourly_cron", ""), ("interactive", "ran\n")])
def test_a_live_cron_line_is_an_overlap_and_a_conversation_is_not(bimri, cadence, printed):
    bimri.configure(cadence_class=cadence)("start")
    assert bimri("run", "--skip-if-running", "--", "echo", "ran") == printed


@pytest.mark.parametrize(("flags", "shared"), [([], True), (["--timeout", "60"], False)])
def test_at_a_terminal_the_agent_stays_in_our_process_group_unless_it_has_a_timeout(bimri, terminal, flags, shared):
    agent = [sys.executable, "-c", "import os; print(os.getpgrp())"]
    group = int(bimri.spawn(*COMMAND, "run", *flags, "--", *agent, stdin=terminal).communicate()[0])
    assert (group == os.getpgrp()) == shared


def test_the_agent_runs_even_if_the_store_cannot_be_written(bimri):
    bimri.write(".bimri/local", "a file in the way")
    done = bimri.execute([*COMMAND, "run", "--", "echo", "ran"])
    assert done.stdout == "ran\n"
    assert ".bimri/local" in done.stderr


@pytest.mark.parametrize("ours", [[], ["--timeout", "60"], ["--"]])
def test_the_agents_flags_are_the_agents(bimri, ours):
    assert bimri("run", *ours, "echo", "-h", "--help", "--root") == "-h --help --root\n"


def test_help_before_the_agent_is_ours(bimri):
    assert "usage:" in bimri("run", "--timeout", "60", "-h", "echo")
