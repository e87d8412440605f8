"""The makers' own Gemini CLI and Copilot CLI, headless and offline."""

import pytest
from real_clients import (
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
from real_clients import ENGINE as B
from scripted_model import Model, say, tool
from support import Project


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


def test_gemini_gets_the_brief_and_each_reminder_at_its_step_and_journals(bimri, agent):
    commands = (FAILING, f"{B} log 'From Gemini.'", f"{B} outcome success", f"{B} run -- touch escaped")
    read = tool("read_file", file_path="crates.py")
    bimri.edit(".gemini/settings.json", '"allowed": [', '"allowed": ["run_shell_command(sh)", ')
    seen = agent(f"{GEMINI} {PROMPT}", read, *map(gemini_shell, commands))
    assert "BIMRI BRIEF R002" in seen[0]
    assert "If no BIMRI BRIEF" in seen[0]
    assert reminded(seen[:3]) == [["prompt"], ["file"], ["error"]]
    assert "From Gemini." in bimri.run_log("R002")
    assert bimri.outcomes() == {"success": 2}
    assert not (bimri / "escaped").exists()


def test_copilot_gets_the_brief_and_each_reminder_at_its_step_from_the_hooks_of_claude_code(bimri, agent):
    commands = (FAILING, f"{B} log 'From Copilot.'", f"{B} outcome success")
    read = tool("view", path=str(bimri / "crates.py"))
    seen = agent(f"{COPILOT} {PROMPT} --allow-tool shell", read, *map(copilot_shell, commands))
    assert "BIMRI BRIEF R002" in seen[0]
    assert "If no BIMRI BRIEF" in seen[0]
    assert reminded(seen[:3]) == [["prompt"], ["file"], ["error"]]
    assert "From Copilot." in bimri.run_log("R002")
    assert bimri.outcomes() == {"success": 2}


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
    line = f"{B} run -- {client} & until [ -e working ]; do sleep 0.1; done; kill $!; wait $!; touch ended"
    agent(line, shell("touch working; until [ -e ended ]; do sleep 0.1; done"))
    assert bimri.outcomes() == {"success": 1, "overflow": 1}


def test_claude_code_started_by_copilot_has_a_run_of_its_own(bimri, agent):
    inner = [bash(f"{B} log 'From inside.'"), say("done")]
    start = copilot_shell(f"{CLAUDE} help-me < /dev/null")
    agent(f"{COPILOT} go --allow-all", start, *inner, copilot_shell(f"{B} log 'From outside.'"))
    assert "From outside." in bimri.run_log("R002")
    assert "From inside." in bimri.run_log("R003")
    assert bimri.open_runs() == []
