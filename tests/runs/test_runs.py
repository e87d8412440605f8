"""Who owns a run, who finds it, and who may close it."""

import json
import os
import subprocess

import pytest
from support import COMMAND, DAY, HOUR

B = " ".join(COMMAND)


def fresh_shell(project, command, **more):
    """As an agent without hooks runs things: in a shell that is gone afterwards."""
    return project.shell(f"{B} {command}; true", **more)


def test_closing_one_of_two_sessions_leaves_the_other_open(bimri):
    bimri("start", "--session", "a")
    bimri("start", env={"CODEX_THREAD_ID": "b"})
    assert bimri.log("Mine.", env={"CLAUDE_CODE_SESSION_ID": "a"}) == "R001-E01"
    assert bimri.log("Whose?") == "R003-E01"
    assert "pass --run" in bimri("close")
    bimri("close", "--session", "a")
    assert (bimri.open_runs(), bimri.outcomes()) == (["R002"], {"unrecorded": 1})


def test_the_order_in_which_a_command_finds_its_run(bimri):
    for session in "abc":
        bimri("start", "--session", session)
    everything = {"CLAUDE_CODE_SESSION_ID": "b", "BIMRI_RUN": "R003"}
    assert bimri.log("x", "--run", "R001", env=everything) == "R001-E01"
    assert bimri.log("x", env=everything) == "R002-E01"
    assert bimri.log("x", env={"BIMRI_RUN": "R003"}) == "R003-E01"
    assert bimri.log("x", "--session", "stranger") == "R004-E01"
    assert "Pass --run R002" in bimri("start", "--run", "R002")


def test_compaction_and_an_agents_start_join_and_its_close_leaves_the_run_open(bimri):
    agent = {"CLAUDE_CODE_SESSION_ID": "s1"}
    briefs = [bimri.hook("SessionStart", source=source) for source in ("startup", "compact")] + [
        bimri("start", env=agent)
    ]
    assert all(brief.startswith("=== BIMRI BRIEF R001") and "--run" not in brief for brief in briefs)
    assert "stays open" in bimri("close", env=agent)
    assert "stays open" in bimri("close")
    assert bimri.hook("SessionEnd", "another") == ""
    assert bimri.open_runs() == ["R001"]
    bimri.hook("SessionEnd")
    assert "R002" in bimri.hook("SessionStart", source="resume")
    assert bimri("close", "--run", "R002") == "R002 closed: unrecorded.\n"


def test_the_end_of_a_session_closes_the_run_that_its_agent_opened(bimri):
    bimri("start", "--session", "s1")
    bimri.hook("SessionEnd")
    assert bimri.open_runs() == []


def test_a_dead_owners_run_is_stamped_at_once_and_a_live_ones_never(bimri, client_process):
    bimri.hook("SessionStart", env={"CLAUDE_PID": str(client_process.pid)})
    bimri.now += 400 * DAY
    bimri.hook("SessionStart", "s2")
    assert bimri.json("status")["owners"] == {"R001": "alive", "R002": "alive"}
    client_process.kill()
    os.waitid(os.P_PID, client_process.pid, os.WEXITED | os.WNOWAIT)  # a zombie is dead too
    assert "R001: overflow" in bimri.hook("SessionStart", source="resume")
    assert bimri.open_runs() == ["R002", "R003"]


def test_a_resumed_session_takes_over_its_open_run(bimri, client_process):
    bimri.hook("SessionStart", env={"CLAUDE_PID": str(client_process.pid)})
    bimri.hook("SessionStart", source="resume")
    client_process.kill()
    client_process.wait()
    assert bimri.json("status")["owners"] == {"R001": "alive"}


def test_a_run_opened_under_a_client_dies_with_it(bimri, client_process):
    assert "--run" not in fresh_shell(bimri, "start", env={"CLAUDE_PID": str(client_process.pid)})
    assert fresh_shell(bimri, "log x", env={"CLAUDE_PID": str(client_process.pid)}).startswith("R001-E01")
    client_process.kill()
    client_process.wait()
    assert bimri.json("status")["owners"] == {"R001": "dead"}


@pytest.mark.parametrize(("field", "value", "verdict"), [("host", "elsewhere", "unknown"), ("owner", "1@0", "dead")])
def test_another_host_is_unknown_and_a_reused_pid_is_dead(bimri, field, value, verdict):
    bimri.hook("SessionStart")
    ledger = json.loads(bimri.read(".bimri/local/ledger.json"))
    ledger["runs"]["R001"].update({field: value, "session": ""})
    bimri.write(".bimri/local/ledger.json", json.dumps(ledger))
    assert bimri.json("status")["owners"] == {"R001": verdict}
    assert bimri.log("Not mine.") == "R002-E01"


def test_an_agent_with_a_fresh_shell_per_command(bimri):
    assert "--run" not in fresh_shell(bimri, "start")
    assert fresh_shell(bimri, "log x").startswith("R001-E01")
    assert fresh_shell(bimri, "close") == "R001 closed: unrecorded.\n"
    fresh_shell(bimri, "start")  # and this one dies
    assert "Pass --run R003" in fresh_shell(bimri, "start")
    assert fresh_shell(bimri, "close").startswith("No open run")
    fresh_shell(bimri, "close --run R003")
    assert bimri.open_runs() == ["R002"]


def test_in_a_cron_cadence_such_an_agent_is_told_to_name_its_run(bimri):
    assert "Pass --run R001" in fresh_shell(bimri.configure(cadence_class="hourly_cron"), "start")
    assert "R001" in fresh_shell(bimri, "start --run R001")
    assert bimri.open_runs() == ["R001"]
    assert "R001: overflow" in fresh_shell(bimri, "start")


def test_an_unknown_owners_run_is_stamped_after_a_silent_day(bimri):
    fresh_shell(bimri, "start")
    bimri.now += 20 * HOUR
    fresh_shell(bimri, "log x")
    bimri.now += DAY
    bimri.cycle(hours=0)
    bimri.append(".bimri/log/R001.md", "[ID:R001-E02] A sign of life.\n")
    os.utime(bimri / ".bimri/log/R001.md", (bimri.now, bimri.now))
    bimri.now += DAY
    bimri.cycle(hours=0)
    assert bimri.open_runs() == ["R001"]
    bimri.now += 1
    assert "R001: overflow" in bimri.cycle()[0]


def test_launchers_are_stepped_over(bimri):
    bimri.execute(["timeout", "60", *COMMAND, "start"])
    assert bimri.json("status")["owners"] == {"R001": "alive"}
    assert fresh_shell(bimri, "close").startswith("R001 closed")


def test_one_who_joined_cannot_close_even_as_the_last_command_of_a_shell(bimri):
    bimri("start")
    assert "stays open" in bimri.shell(f"{B} start; {B} close", "bash")
    assert "stays open" in fresh_shell(bimri, "close")
    assert "stays open" in bimri("close", "--session", "guest")
    assert "R001 closed" in bimri("close")


def test_plain_start_and_close_work_as_hooks(bimri):
    (bimri / "sub").mkdir()
    hook = {"env": {"CLAUDE_PROJECT_DIR": str(bimri.root), "CLAUDE_CODE_SESSION_ID": "s"}, "cwd": bimri / "sub"}
    assert all("BRIEF R001" in fresh_shell(bimri, "start", **hook) for _ in range(2))
    assert bimri.json("status")["owners"] == {"R001": "alive"}
    assert "stays open" in bimri("close", "--session", "s")
    assert "R001 closed" in fresh_shell(bimri, "close", **hook)
    assert list((bimri / "sub").iterdir()) == []


def test_a_run_started_at_a_terminal_can_be_joined_only_in_its_first_minute(bimri, terminal):
    subprocess.run([*COMMAND, "start"], stdin=terminal, cwd=bimri.root, env=bimri.environment(), check=True)
    bimri.now += 60
    assert "BRIEF R001" in bimri.hook("SessionStart")
    bimri.now += 1
    assert "BRIEF R002" in bimri.hook("SessionStart", "s2")
    assert "BRIEF R001" in bimri.hook("SessionStart")


def test_a_job_can_be_joined_however_long_its_agent_takes_to_start(bimri):
    bimri("start")
    bimri.now += HOUR
    assert "BRIEF R001" in bimri.hook("SessionStart")


def test_a_session_writes_to_and_closes_a_run_that_was_opened_by_hand(bimri):
    bimri.write(".bimri/log/R001.md", "# Run R001 | 2026-07-09T09:00:00Z | interactive\n")
    assert bimri.log("x", "--session", "s1") == "R001-E01"
    assert bimri("close", "--session", "s1").startswith("R001 closed")


def test_the_store_is_found_upward_but_not_past_a_git_boundary(bimri):
    bimri("start")
    bimri.write("a/b/bimri.md", "A page of the docs.")
    assert bimri.log("x", cwd=bimri / "a/b") == "R001-E01"
    assert bimri.log("x", "--root", bimri.root, cwd=bimri.home) == "R001-E02"
    assert bimri.log("x", env={"BIMRI_ROOT": str(bimri.root)}, cwd=bimri.home) == "R001-E03"
    (bimri / "a/b/bimri.md").unlink()
    bimri.git("init", "-q", "a")
    assert "no BIMRI store" in bimri.refused("status", cwd=bimri / "a/b")


def test_an_agent_that_has_left_the_project_makes_no_stray_store(bimri):
    bimri.with_engine().hook("SessionStart")
    script = bimri / "bimri-engine.py"
    done = bimri.execute(["python3", script, "log", "x"], cwd=bimri.home, env={"CLAUDE_CODE_SESSION_ID": "s1"})
    assert done.stdout.startswith("R001-E01")
    assert list(bimri.home.rglob(".bimri")) == []
    assert bimri.text_of("R001-E01") == "x"


def test_owners_are_also_known_through_ps_as_on_macos(bimri):
    no_proc = "import launch, sys; e = launch.engine; e.probe_proc = e.probe_ps; sys.exit(e.main())"
    env = {"PYTHONPATH": os.path.dirname(COMMAND[1])}
    bimri.configure(cadence_class="daily_cron")
    line = f"python3 -c '{no_proc}' start && python3 -c '{no_proc}' status --json; true"
    assert '"R001": "alive"' in bimri.shell(line, env={**env, "TZ": "Asia/Tokyo"})
    assert "R001: overflow" in bimri.shell(line, env=env)
