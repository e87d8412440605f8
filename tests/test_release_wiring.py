"""The hooks that release 4.0 wired keep working when only the engine is replaced."""

import json
import os

import pytest
from release import CLIENT_SETTINGS, PINNED

RULE = "Store amounts as integer cents."
CLIENT_VARIABLES = {"claude": "CLAUDE_PROJECT_DIR", "gemini": "GEMINI_PROJECT_DIR"}


@pytest.fixture
def upgraded(bimri):
    """A project with one rule, the released settings of every client, and this engine."""
    bimri.with_engine().log(RULE, "--core", "rule")
    for client, settings in CLIENT_SETTINGS.items():
        bimri.write(settings, (PINNED / "wiring" / f"{client}.json").read_bytes())
    (bimri / "src").mkdir()
    return bimri


def fire(project, client, event):
    """Run the wired command as the client would, from a subfolder. Returns what the model is told."""
    settings = json.loads(project.read(CLIENT_SETTINGS[client]))
    command = settings["hooks"][event][0]["hooks"][0]["command"]
    payload = {"hook_event_name": event, "session_id": "s1", "cwd": str(project / "src")}
    environment = {CLIENT_VARIABLES[client]: str(project.root)} if client in CLIENT_VARIABLES else {}
    printed = project.shell(command, stdin=json.dumps(payload), env=environment, cwd=project / "src")
    if not printed:
        return ""
    output = json.loads(printed)["hookSpecificOutput"]
    assert output["hookEventName"] == event
    return output["additionalContext"]


@pytest.mark.parametrize("client", CLIENT_SETTINGS)
def test_the_released_hooks_open_brief_and_close_a_run(upgraded, client):
    assert RULE in fire(upgraded, client, "SessionStart")
    assert upgraded.open_runs() == ["R002"]
    assert upgraded.log("Did the work.", "--session", "s1") == "R002-E01"
    upgraded("outcome", "partial", "--session", "s1")
    assert fire(upgraded, client, "SessionEnd") == ""
    assert upgraded.open_runs() == []
    assert upgraded.outcomes() == {"partial": 1}


def test_the_released_subagent_hook_gives_tier_1(upgraded):
    assert RULE in fire(upgraded, "claude", "SubagentStart")
    assert upgraded.open_runs() == []


def test_doctor_accepts_the_released_wiring(upgraded):
    assert upgraded.json("doctor", status=None)["problems"] == []


def test_plain_start_and_close_work_as_hooks(upgraded):
    client = {"CLAUDE_PID": str(os.getpid()), "CLAUDE_CODE_SESSION_ID": "s1"}
    hook = {"env": {**client, "CLAUDE_PROJECT_DIR": str(upgraded.root)}, "cwd": upgraded.home}
    assert RULE in upgraded.shell('python3 "$CLAUDE_PROJECT_DIR/bimri-engine.py" start', **hook)
    assert upgraded.log("Did the work.", env=client) == "R002-E01"
    upgraded("outcome", "success", env=client)
    upgraded.shell('python3 "$CLAUDE_PROJECT_DIR/bimri-engine.py" close', **hook)
    assert upgraded.open_runs() == []
    assert upgraded.outcomes() == {"success": 1}
