"""The makers' own Gemini CLI and Copilot CLI, headless and offline."""

import json

import pytest
from support import Project
from support.real_clients import (
    CLAUDE,
    COPILOT,
    FAILING,
    GEMINI,
    PROMPT,
    Agent,
    bash,
    copilot_shell,
    gemini_shell,
    reminded,
    wire,
)
from support.real_clients import ENGINE as B
from support.scripted_model import Model, say, tool
from support.user_install import users_command

pytestmark = pytest.mark.real_client

POLICY = '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "{}"\ndecision = "{}"\npriority = 5\n'


@pytest.fixture
def bimri(tmp_path):
    return Project(tmp_path / "tea shop")


@pytest.fixture
def agent(bimri):
    wire(bimri, "claude", "gemini")
    with Model() as model:
        agent = Agent(bimri, model)
        agent.set_up_gemini()
        agent.set_up_copilot()
        yield agent


def check_conversation(bimri, seen, note):
    """The model had the brief, the instructions and each reminder at its step, and its note is journaled."""
    assert "BIMRI BRIEF R002" in seen[0]
    assert "If no BIMRI BRIEF" in seen[0]
    assert reminded(seen[:3]) == [["prompt"], ["file"], ["error"]]
    assert note in bimri.run_log("R002")
    assert bimri.outcomes() == {"success": 2}


def test_gemini_gets_the_brief_and_each_reminder_at_its_step_and_journals(bimri, agent):
    commands = (FAILING, f"{B} log 'From Gemini.'", f"{B} outcome success", f"{B} run -- touch escaped")
    read = tool("read_file", file_path="crates.py")
    agent.write_home(".gemini/policies/mine.toml", POLICY.format("sh", "allow"))
    seen = agent(f"{GEMINI} {PROMPT}", read, *map(gemini_shell, commands))
    check_conversation(bimri, seen, "From Gemini.")
    assert not (bimri / "escaped").exists()


def test_an_upgrade_gives_gemini_its_other_shell_commands_back_and_the_users_policies_hold(bimri, agent):
    """Release 4.0 wrote rules into `tools.allowed`, which makes Gemini deny every command that is not listed."""
    bimri.write(".gemini/settings.json", json.dumps({"tools": {"allowed": [f"run_shell_command({B} log)"]}}))
    bimri("init", "--client", "gemini")
    agent.write_home(".gemini/policies/mine.toml", POLICY.format("mkdir", "deny"))
    agent(f"{GEMINI} go --yolo", gemini_shell("touch made"), gemini_shell("mkdir forbidden"))
    assert (bimri / "made").exists()
    assert not (bimri / "forbidden").exists()


def test_gemini_journals_unprompted_after_init_user(bimri, agent):
    bimri("init", "--remove")
    bimri("init", "--user", "--client", "gemini")
    seen = agent(f"{GEMINI} go", gemini_shell(f"{users_command(bimri)} log 'From Gemini.'"))
    assert "BIMRI BRIEF R002" in seen[0]
    assert "From Gemini." in bimri.run_log("R002")


def test_copilot_gets_the_brief_and_each_reminder_at_its_step_from_the_hooks_of_claude_code(bimri, agent):
    commands = (FAILING, f"{B} log 'From Copilot.'", f"{B} outcome success")
    read = tool("view", path=str(bimri / "crates.py"))
    seen = agent(f"{COPILOT} {PROMPT} --allow-tool shell", read, *map(copilot_shell, commands))
    check_conversation(bimri, seen, "From Copilot.")


@pytest.mark.parametrize("client", [GEMINI, COPILOT], ids=["gemini", "copilot"])
def test_an_api_error_is_a_failed_run(bimri, agent, client):
    agent(f"{client} go", *[400] * 9, status=None, finish=False)
    assert bimri.outcomes() == {"success": 1, "fail": 1}


@pytest.mark.parametrize(
    ("client", "shell"),
    [(f"{GEMINI} go --yolo", gemini_shell), (f"{COPILOT} go --allow-tool shell", copilot_shell)],
    ids=["gemini", "copilot"],
)
def test_a_job_that_is_stopped_in_mid_turn_has_overflowed(bimri, agent, client, shell):
    working = "for _ in $(seq 300); do [ -e working ] || sleep 0.1; done"
    agent(f"{B} run -- {client} & {working}; kill $!; wait $!; true", shell("touch working; sleep 5"))
    assert bimri.outcomes() == {"success": 1, "overflow": 1}


def test_claude_code_started_by_copilot_has_a_run_of_its_own(bimri, agent):
    inner = [bash(f"{B} log 'From inside.'"), say("done")]
    start = copilot_shell(f"ANTHROPIC_API_KEY=dummy {CLAUDE} help-me < /dev/null")  # Copilot withholds such keys
    agent(f"{COPILOT} go --allow-all", start, *inner, copilot_shell(f"{B} log 'From outside.'"))
    assert "From outside." in bimri.run_log("R002")
    assert "From inside." in bimri.run_log("R003")
    assert bimri.open_runs() == []
