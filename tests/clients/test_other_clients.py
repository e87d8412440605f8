"""What is particular to the clients other than Claude Code. Cursor's payloads are from its docs: it was not run."""

import json
import re

import pytest
from support import REPO, ids
from support.real_clients import powershell

NOTE = "labels.py must emit A6: the depot printers take nothing else."


@pytest.fixture
def project(bimri):
    bimri.write("labels.py", "")
    bimri.log(NOTE)
    bimri.log("Never deploy on Fridays.", "--core", "rule")
    return bimri


def hooks_in(project, name=".claude/settings.json"):
    return json.loads(project.read(name))["hooks"]


def test_copilots_patch_is_the_tools_whole_input(project):
    project("init")
    assert re.fullmatch(hooks_in(project)["PostToolUse"][0]["matcher"], "apply_patch")
    patch = "*** Begin Patch\n*** Update File: labels.py\n@@\n+x = 2\n*** End Patch\n"
    assert NOTE in project.hook("PostToolUse", tool_name="Edit", tool_input=patch, env={"COPILOT_CLI": "1"})


def test_the_empty_git_folder_that_codexs_sandbox_mounts_begins_no_project(project):
    project.git("init", "-q")
    (project / "sub/.git").mkdir(parents=True)
    id = project.log("Pallets hold 40 crates.", cwd=project / "sub")
    assert project.recall("pallets") == [id]
    assert not (project / "sub/.bimri").exists()


def cursor(project, event, **fields):
    payload = {"hook_event_name": event, "conversation_id": "c", "workspace_roots": [str(project.root)], **fields}
    env = {"CURSOR_PROJECT_DIR": str(project.root), "CLAUDE_PROJECT_DIR": str(project.root)}
    printed = project("hook", stdin=json.dumps(payload), env=env, cwd=project.home)
    return printed and json.loads(printed)["additional_context"]


def test_a_conversation_in_cursor_is_briefed_reminded_and_closed(project):
    error = project.log("FrobnicatorError: quux socket refused means that the sidecar is down.")
    assert "Fridays" in cursor(project, "sessionStart")
    assert len(project.open_runs()) == 1
    assert cursor(project, "beforeSubmitPrompt", prompt="Which labels do the depot printers take?") == ""
    assert NOTE in cursor(project, "postToolUse", tool_name="Read", tool_input={"file_path": "labels.py"})
    failed = {"tool_input": {"command": "make"}, "tool_output": "FrobnicatorError: quux socket refused"}
    assert ids(cursor(project, "postToolUse", tool_name="Shell", **failed)) == [error]
    assert cursor(project, "stop", status="completed") == cursor(project, "sessionEnd") == ""
    assert project.open_runs() == []


def test_geminis_home_may_be_moved(bimri):
    moved = bimri.at("moved")
    bimri("init", "--user", "--client", "gemini", env={"GEMINI_CLI_HOME": str(moved.root)})
    assert "BeforeTool" in hooks_in(moved, ".gemini/settings.json")
    assert (moved / ".gemini/policies/bimri.toml").exists()
    assert not (bimri.home / ".gemini").exists()


def test_geminis_hook_line_runs_in_powershell_as_on_windows(project):
    project("init", "--client", "gemini")
    line = hooks_in(project, ".gemini/settings.json")["SessionStart"][0]["hooks"][0]["command"]
    payload = json.dumps({"hook_event_name": "SessionStart", "session_id": "g", "cwd": str(project.root)})
    env = {"GEMINI_PROJECT_DIR": str(project.root), "POWERSHELL_TELEMETRY_OPTOUT": "1"}
    assert "Fridays" in project.execute([powershell(), "-NoProfile", "-Command", line], payload, env).stdout


def test_the_instructions_teach_no_here_document_alone_since_gemini_denies_it():
    assert r"'\''" in (REPO / "AGENTS.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("event", ["SessionStart", "PreToolUse"])
def test_init_touches_only_the_hooks_that_it_wrote(bimri, event):
    lines = ("./scripts/backup-bimri start", "cp bimri.md ~/backup", "python3 tools/bimri-report.py hook")
    theirs = {"hooks": [{"type": "command", "command": line} for line in lines]}
    bimri.write(".claude/settings.json", json.dumps({"hooks": {event: [theirs]}}))
    bimri("init")
    bimri("init")
    assert hooks_in(bimri)[event][:-1] == [theirs]
    bimri("init", "--remove")
    assert hooks_in(bimri) == {event: [theirs]}
