"""The hooks that a release wired keep working when only the engine is replaced."""

import json
import os

import pytest
from support.user_install import users_command

from release import CLIENT_SETTINGS, PINNED
from release.answers import broken_promises
from release.player import Player

RULE = "Store amounts as integer cents."
CLIENT_VARIABLES = {"claude": "CLAUDE_PROJECT_DIR", "gemini": "GEMINI_PROJECT_DIR"}
# Each client's names for a prompt and for the end of a turn.
PROMPTS = {"claude": "UserPromptSubmit", "codex": "UserPromptSubmit", "gemini": "BeforeAgent"}
TURN_ENDS = {"claude": "Stop", "codex": "Stop", "gemini": "AfterAgent"}


class Client:
    """Runs the wired commands as a client would, from a subfolder."""

    def __init__(self, name, project, folder):
        self.name, self.project = name, project
        self.hooks = json.loads(project.read(folder / CLIENT_SETTINGS[name]))["hooks"]
        (project / "src").mkdir(exist_ok=True)

    def fire(self, event, **fields):
        """Returns what the model is told."""
        project, variable = self.project, CLIENT_VARIABLES.get(self.name)
        command = self.hooks[event][0]["hooks"][0]["command"]
        payload = {"hook_event_name": event, "session_id": "s1", "cwd": str(project / "src"), **fields}
        environment = {variable: str(project.root)} if variable else {}
        printed = project.shell(command, stdin=json.dumps(payload), env=environment, cwd=project / "src")
        if not printed:
            return ""
        output = json.loads(printed)["hookSpecificOutput"]
        assert output["hookEventName"] == event
        return output["additionalContext"]

    def read(self, path):
        if self.name == "gemini":
            return self.fire("AfterTool", tool_name="read_file", tool_input={"file_path": str(path)})
        call = {"tool_name": "Bash", "tool_input": {"command": f"cat {path}"}}
        if self.name == "codex":
            return self.fire("PostToolUse", **call)
        return self.fire("PostToolBatch", tool_calls=[call])


def wire(project, release):
    for client, settings in CLIENT_SETTINGS.items():
        project.write(settings, (PINNED[release] / "wiring" / f"{client}.json").read_bytes())
    return project


@pytest.fixture
def upgraded(bimri):
    """A project with one rule, every client's settings as release 4.0.0 wrote them, and this engine."""
    bimri.with_engine().log(RULE, "--core", "rule")
    return wire(bimri, "4.0")


@pytest.mark.parametrize("name", CLIENT_SETTINGS)
def test_the_hooks_of_4_0_open_brief_and_close_a_run(upgraded, name):
    client = Client(name, upgraded, upgraded.root)
    assert RULE in client.fire("SessionStart")
    assert upgraded.open_runs() == ["R002"]
    assert upgraded.log("Did the work.", "--session", "s1") == "R002-E01"
    upgraded("outcome", "partial", "--session", "s1")
    assert client.fire("SessionEnd") == ""
    assert upgraded.open_runs() == []
    assert upgraded.outcomes() == {"partial": 1}


def test_the_subagent_hook_of_4_0_gives_tier_1(upgraded):
    assert RULE in Client("claude", upgraded, upgraded.root).fire("SubagentStart")
    assert upgraded.open_runs() == []


@pytest.mark.parametrize("release", PINNED)
def test_doctor_accepts_the_released_wiring(upgraded, release):
    assert wire(upgraded, release).json("doctor", status=None)["problems"] == []


def test_plain_start_and_close_work_as_hooks(upgraded):
    client = {"CLAUDE_PID": str(os.getpid()), "CLAUDE_CODE_SESSION_ID": "s1"}
    hook = {"env": {**client, "CLAUDE_PROJECT_DIR": str(upgraded.root)}, "cwd": upgraded.home}
    assert RULE in upgraded.shell('python3 "$CLAUDE_PROJECT_DIR/bimri-engine.py" start', **hook)
    assert upgraded.log("Did the work.", env=client) == "R002-E01"
    upgraded("outcome", "success", env=client)
    upgraded.shell('python3 "$CLAUDE_PROJECT_DIR/bimri-engine.py" close', **hook)
    assert upgraded.open_runs() == []
    assert upgraded.outcomes() == {"success": 1}


@pytest.mark.parametrize("name", CLIENT_SETTINGS)
@pytest.mark.parametrize("install", ["project", "user"])
def test_the_hooks_of_4_1_carry_a_whole_conversation(released, install, name):
    if install == "user":
        project = released("user")
        client = Client(name, project, project.home)
    else:
        project = wire(released("private"), "4.1")
        client = Client(name, project, project.root)
    assert RULE in client.fire("SessionStart")
    assert "insert the event id" in client.fire(PROMPTS[name], prompt="Why do refund webhooks arrive twice?")
    assert "caches for an hour" in client.read(project / "rates.py")
    if "SubagentStart" in client.hooks:
        assert RULE in client.fire("SubagentStart", agent_id="a1")
    id = project.log("Did the work.", "--session", "s1")
    project("outcome", "partial", "--session", "s1")
    assert client.fire(TURN_ENDS[name]) == ""
    assert client.fire("SessionEnd") == ""
    run = project.json("history")[0]
    assert (run["outcome"], run["entries"]) == ("partial", [id])


def test_a_user_installs_store_is_whole_after_the_next_conversation(released):
    project = released("user")
    client = Client("claude", project, project.home)
    client.fire("SessionStart")
    client.fire("SessionEnd")
    answers = Player(project).play(PINNED["4.1"] / "scripts/user-questions.txt")
    broken = broken_promises(answers, PINNED["4.1"], "user-questions", newly_written=False)
    assert [line for line in broken if line.startswith("bimri recall")] == []  # the others count the new run


def test_the_command_that_a_user_install_of_4_1_allowed_still_works(released):
    project = released("user")
    assert f"Bash({users_command(project)} recall *)" in project.read(project.home / CLIENT_SETTINGS["claude"])
    assert RULE in project.shell(f"{users_command(project)} recall cents")
    assert project.json("doctor", status=None)["problems"] == []
