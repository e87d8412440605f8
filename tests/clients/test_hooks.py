"""A hook never hurts a session."""

import fcntl
import json
import os
import subprocess
import time
from contextlib import contextmanager

import pytest
from support import COMMAND

START = json.dumps({"hook_event_name": "SessionStart", "session_id": "s1"})


@pytest.mark.parametrize(
    ("payload", "flags", "cause"),
    [
        ("{", [], "no JSON object"),
        ("[]", [], "no JSON object"),
        ("", [], "no JSON object"),
        ("[" * 99999, [], "no JSON object"),
        ('{"a": "' + "x" * (16 << 20), [], "over 16 MB"),
        ('{"hook_event_name": "Stop"}', ["--client", "vim"], "vim"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_call_exits_0_and_the_next_brief_mentions_it_once(shop, payload, flags, cause):
    assert shop("hook", *flags, stdin=payload) == ""
    assert shop.open_runs() == []
    brief = shop("start")
    assert "A hook failed" in brief
    assert cause in brief
    assert "A hook failed" not in shop("start")
    assert cause in shop("doctor", status=1)


@pytest.mark.parametrize("event", ["PostToolBatch", "UserPromptSubmit"])
def test_a_tool_event_or_prompt_past_the_limit_is_skipped_and_is_no_failure(shop, event):
    assert shop.hook(event, prompt="x" * (17 << 20)) == ""
    assert "A hook failed" not in shop("start")


@pytest.mark.parametrize(
    "event", ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolBatch", "Stop", "SessionEnd"]
)
def test_fields_of_the_wrong_type_are_no_failure(shop, event):
    calls = [None, {"tool_input": "text", "tool_response": 5}, {"tool_input": {"file_path": 7, "command": ["ls"]}}]
    shop.hook(event, transcript_path=None, source=1, prompt=["list"], agent_id={}, tool_calls=calls)
    assert "A hook failed" not in shop("start")


def test_the_brief_for_codex_fits_in_bytes_and_has_no_key_that_codex_does_not_know(bimri):
    bimri.seed(*([f"[R00{tier}-E{n:02}] {'茶' * 200}{n}" for n in range(1, 13)] for tier in (1, 2)))
    told = json.loads(bimri("hook", "--client", "codex", stdin=START, env={"COPILOT_CLI": "1"}))
    assert list(told) == ["hookSpecificOutput"]
    assert 8000 < len(told["hookSpecificOutput"]["additionalContext"].encode()) <= 10_000


def test_a_subagent_of_copilot_is_briefed_and_opens_no_run(shop):
    copilot = {"COPILOT_CLI": "1", "COPILOT_PROJECT_DIR": str(shop.root)}
    shop.hook("SessionStart", source="new", env=copilot)
    payload = {"sessionId": "s1", "agentName": "explore", "agent_id": "a1", "parent_agent_id": "s1"}
    assert "integer cents" in json.loads(shop("hook", stdin=json.dumps(payload), env=copilot))["additionalContext"]
    assert shop.open_runs() == ["R041"]


def test_an_unknown_flag_is_noted_and_the_brief_still_arrives(shop):
    assert "BRIEF R041" in shop.hook("SessionStart", "s1", "--bogus")
    assert "no flag --bogus" in shop("start")


@pytest.mark.parametrize(("sent", "briefed"), [(START, True), pytest.param("{", False, marks=pytest.mark.slow_fault)])
def test_stdin_may_stay_open(shop, sent, briefed):
    with shop.spawn(*COMMAND, "hook", stdin=subprocess.PIPE) as hook:
        hook.stdin.write(sent)
        hook.stdin.flush()
        assert hook.wait(60) == 0
        assert ("BIMRI BRIEF" in hook.stdout.read()) == briefed


@pytest.mark.slow_fault
def test_a_payload_may_be_late_as_on_a_loaded_machine(shop):
    with shop.spawn(*COMMAND, "hook", stdin=subprocess.PIPE) as hook:
        time.sleep(2)
        assert "BIMRI BRIEF" in hook.communicate(START)[0]


def test_without_a_session_id_there_is_a_brief_but_no_run(shop):
    assert "Store all amounts" in shop.hook("SessionStart", None)
    assert shop.open_runs() == []


def test_a_damaged_store_still_gives_a_brief_and_leaves_word(shop):
    shop.hook("SessionStart")
    (shop / ".bimri/log/R041.md").rename(shop / "aside")
    (shop / ".bimri/log/R041.md").mkdir()
    assert shop.hook("SessionEnd") == ""
    (shop / ".bimri/log/R041.md").rmdir()
    assert "A hook failed" in shop.hook("SessionStart", "s2")


def test_the_record_of_failures_is_bounded(shop):
    shop.write(".bimri/local/hook-errors.log", "an old failure\n" * 2000)
    shop("hook", stdin="{")
    assert shop.read(".bimri/local/hook-errors.log").count("\n") == 20


@pytest.mark.parametrize("event", ["SessionEnd", "SubagentStart", "Stop", "PreToolUse", "NoSuchEvent"])
def test_only_session_start_creates_a_store(bimri, event):
    assert bimri.hook(event) == bimri("hook", stdin="{") == ""
    assert list(bimri.root.iterdir()) == []


def test_codex_payloads_through_its_installed_command(bimri):
    bimri("init", "--client", "codex")
    (bimri / "sub").mkdir()
    hooks = json.loads(bimri.read(".codex/hooks.json"))["hooks"]

    def fire(event):
        payload = json.dumps(
            {"hook_event_name": event, "session_id": "t1", "cwd": str(bimri / "sub"), "transcript_path": None}
        )
        return bimri.shell(hooks[event][0]["hooks"][0]["command"], stdin=payload, cwd=bimri / "sub")

    assert "BRIEF R001" in json.loads(fire("SessionStart"))["hookSpecificOutput"]["additionalContext"]
    assert bimri.log("From Codex.", env={"CODEX_THREAD_ID": "t1"}) == "R001-E01"
    assert fire("SessionEnd") == ""
    assert bimri.open_runs() == []


def test_a_projects_own_modules_never_stand_in_for_pythons(bimri):
    for name in "gc json re types datetime signal subprocess threading math zlib fcntl sqlite3 html difflib".split():
        bimri.write(f"{name}.py", "raise SystemExit('the project was imported')")
    commands = ("run -- true", "hook", "log Safe. --hot", "recall safe", "status --html page.html", "doctor")
    printed = bimri.with_engine().shell(" && ".join(f"python3 bimri-engine.py {c}" for c in commands), stdin=START)
    assert "BIMRI BRIEF R002" in printed
    assert "Safe." in printed
    assert "All is well." in printed


@contextmanager
def lock_held(project):
    with open(project / ".bimri/local/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.mark.parametrize("cadence", ["interactive", "hourly_cron"])
@pytest.mark.slow_fault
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


def test_a_hook_that_is_wired_twice_gives_one_brief_and_a_compaction_another(bimri):
    bimri.log("Zebra rule.", "--core", "rule")
    payload = json.dumps({"hook_event_name": "SessionStart", "session_id": "s1", "source": "startup"})
    env = {"CLAUDE_PID": str(os.getpid())}
    twins = [bimri.spawn(*COMMAND, "hook", stdin=subprocess.PIPE, env=env) for _ in range(2)]
    told = "".join(twin.communicate(payload)[0] for twin in twins)
    assert told.count("Zebra rule.") == 1
    assert bimri.open_runs() == ["R002"]
    assert "Zebra rule." in bimri.hook("SessionStart", source="compact")
