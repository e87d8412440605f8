"""A rule with `--before` holds its command back once in each context. Payloads are those of each client."""

import fcntl
import json
import time

import pytest
from support import Project, engine, ids

RULE = "Ask before deploying: it restarts the depots."
ID = "R001-E01"
CLIENTS = {  # the flags of its hook, its variables, its event and its shell tool
    "claude": ([], {}, "PreToolUse", "Bash"),
    "codex": (["--client", "codex"], {}, "PreToolUse", "Bash"),
    "gemini": (["--client", "gemini"], {}, "BeforeTool", "run_shell_command"),
    "copilot": ([], {"COPILOT_CLI": "1"}, "PreToolUse", "Bash"),
    "cursor": ([], {}, "preToolUse", "Shell"),
}
WITHOUT_STEPS = ["codex", "gemini", "copilot", "cursor"]


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project")
    project.log(RULE, "--before", "make deploy")
    return project


def answer(project, command="make deploy", client="claude", session="s", env=None, **fields):
    """What the hook prints before a call."""
    flags, variables, event, shell = CLIENTS[client]
    payload = {"hook_event_name": event, "tool_name": shell, "tool_input": {"command": command}, **fields}
    payload.update({"cwd": str(project.root), "conversation_id" if client == "cursor" else "session_id": session})
    return project("hook", *flags, stdin=json.dumps(payload), env={**variables, **(env or {})})


def reason(project, *args, **more):
    """Why the call is denied, or nothing."""
    printed = answer(project, *args, **more)
    if not printed:
        return ""
    said = json.loads(printed.splitlines()[-1])
    return said.get("reason") or said.get("agent_message") or said["hookSpecificOutput"]["permissionDecisionReason"]


def end_step(project, **more):
    return project.bash("true", session="s", **more)


def test_the_denial_has_the_rule_in_full_and_says_that_the_command_may_be_run_again(project):
    long = "Tag only from main. " + "The release job signs whatever the tag names. " * 20 + "So check first."
    project.log(long, "--before", "git tag")
    told = reason(project, "git tag v2")
    assert long in told
    assert RULE not in told
    assert "run it again" in told


def test_a_denied_call_does_not_silence_the_error_of_another_in_its_step(project):
    id = project.log("FrobnicatorError: quux socket refused means that the sidecar is down.")
    answers = {"make deploy": reason(project), "pytest": "Exit code 1\nFrobnicatorError: quux socket refused"}
    calls = [
        {"tool_name": "Bash", "tool_input": {"command": command}, "tool_response": response}
        for command, response in answers.items()
    ]
    assert ids(project.hook("PostToolBatch", "s", tool_calls=calls)) == [id]


def test_each_client_gets_a_denial_in_its_own_form_and_the_person_one_line(project):
    said = {client: answer(project, client=client, session=client).splitlines() for client in CLIENTS}
    said = {client: list(map(json.loads, lines)) for client, lines in said.items()}
    why, line = reason(project), f"BIMRI held a command back once, to show the agent {ID}."
    decision = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": why}
    assert said["claude"] == said["codex"] == [{"hookSpecificOutput": decision, "systemMessage": line}]
    assert said["copilot"] == [{"type": "progress", "message": line}, *said["claude"]]
    assert said["gemini"] == [{"decision": "deny", "reason": why, "systemMessage": line}]
    assert said["cursor"] == [{"permission": "deny", "user_message": why, "agent_message": why}]


@pytest.mark.parametrize("client", CLIENTS)
def test_nothing_is_ever_approved(project, client):
    assert answer(project, "make test", client) == ""
    assert answer(project, client=client)
    end_step(project)
    assert answer(project, client=client) == ""


def test_only_a_rule_with_before_stops_anything(project):
    for flags in ([], ["--core", "rule"], ["--when", "git push"], ["--in", "**"]):
        project.log(f"Never run git push --force{'!' * len(flags)}", "-i", 5, *flags)
    assert answer(project, "git push --force") == ""


def test_a_tool_that_is_no_shell_runs_no_command(project):
    assert answer(project, tool_name="Write") == ""
    assert answer(project, tool_name="mcp__notes__save") == ""
    assert ids(reason(project, tool_name="PowerShell")) == [ID]


def test_a_command_may_come_as_a_list(project):
    assert ids(reason(project, ["make deploy"], client="codex")) == [ID]


def test_a_patch_is_a_tool_that_a_rule_can_name(project):
    id = project.log("Ask before any edit.", "--before", "apply_patch")
    patch = "*** Begin Patch\n*** End Patch"
    assert ids(reason(project, patch, "codex", tool_name="apply_patch")) == [id]
    assert ids(reason(project, client="copilot", session="other", tool_name="Edit", tool_input=patch)) == [id]


def test_only_an_mcp_tool_is_held_by_its_name(project):
    project.log("Mind the editor.", "--before", "edit")
    assert answer(project, tool_name="multi-edit") == ""
    assert answer(project, client="copilot", tool_name="edit") == ""


def test_above_several_repositories_a_command_meets_the_rules_of_the_one_that_it_enters(bimri):
    for name in ("api", "web"):
        bimri.at(f"project/{name}").under_git({"Makefile": ""}).log(f"Ask {name} first.", "--before", "make deploy")
    bimri.log("There are two repositories here.")
    assert reason(bimri, "ls api && make deploy") == ""
    assert "Ask web first." in reason(bimri, "cd -P web && make deploy")
    assert "Ask api first." in reason(bimri, "cd api && make deploy")


# ---- Many rules


def test_the_person_is_told_of_the_first_five(project):
    rules = [project.log(f"Check {name}.", "--before", "git push") for name in "abcdef"]
    assert json.loads(answer(project, "git push"))["systemMessage"].endswith(f" {', '.join(rules[:5])}.")


@pytest.mark.parametrize(("excess", "in_full"), [(0, 5), (1, 4)])
def test_rules_past_8000_bytes_are_only_named(project, excess, in_full):
    frame = len(f"{ID} (rule) \n")
    lengths = [1600 - frame] * 4 + [1600 - frame + excess, 10]
    rules = [project.log(name * length, "--before", "git push") for name, length in zip("uvwxyz", lengths)]
    lines = reason(project, "git push").split("\n")
    assert ids("\n".join(lines[:-2])) == rules[:in_full]
    assert lines[-2].split() == rules[in_full:]


# ---- What is a retry


def test_in_claude_code_a_retry_is_what_comes_after_the_step(project, monkeypatch):
    assert ids(reason(project)) == [ID]
    later = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    assert ids(reason(project, "make deploy ENV=eu")) == [ID]
    assert ids(reason(project)) == [ID]
    end_step(project)
    assert [reason(project, line) for line in ("make deploy", "make deploy ENV=us", "make deploy")] == [""] * 3


def test_a_command_is_never_held_for_ever_where_no_step_is_reported(project):
    assert [bool(reason(project)) for _ in range(4)] == [True, True, False, False]


@pytest.mark.parametrize("client", WITHOUT_STEPS)
def test_elsewhere_a_retry_is_the_same_call_or_a_later_one(project, client, monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    assert reason(project, "make deploy", client)
    assert reason(project, "make deploy ENV=eu", client)
    assert reason(project, "make deploy", client) == ""
    assert reason(project, "make deploy", client, "other")
    now[0] += 10
    assert reason(project, "make deploy ENV=eu", client, "other") == ""


@pytest.mark.parametrize(("seconds", "is_held"), [(2, True), (2.5, False)])
def test_a_model_takes_over_two_seconds_to_answer(project, monkeypatch, seconds, is_held):
    now = [float(int(time.time()))]
    monkeypatch.setattr(time, "time", lambda: now[0])
    assert reason(project, "make deploy", "codex")
    now[0] += seconds
    assert bool(reason(project, "make deploy ENV=eu", "codex")) == is_held


def test_a_step_that_ended_before_a_denial_does_not_let_its_parallel_call_pass(project):
    id = project.log("Push the tags too.", "--before", "git push")
    assert ids(reason(project)) == [ID]
    end_step(project)
    assert [ids(reason(project, line)) for line in ("git push", "git push origin")] == [[id], [id]]
    end_step(project)
    assert reason(project, "git push upstream") == ""


def test_the_end_of_one_call_is_not_the_end_of_the_step(project):
    assert reason(project)
    project.hook("PostToolUse", "s", tool_name="Bash", tool_input={"command": "true"})
    assert reason(project, "make deploy ENV=eu")


def test_each_rule_is_read_once_and_the_important_come_first(project):
    tests = project.log("Run the tests first.", "--before", "make deploy", "--before", "git push", "-i", 5)
    tags = project.log("Push the tags too.", "--before", "git push")
    assert ids(reason(project)) == [tests, ID]
    end_step(project)
    assert ids(reason(project, "make deploy && git push")) == [tags]


def test_a_subagent_and_another_conversation_are_held_too(project):
    assert reason(project)
    end_step(project)
    assert reason(project, session="other")
    assert reason(project, agent_id="one")
    end_step(project)
    assert reason(project, "make deploy ENV=eu", agent_id="one")
    end_step(project, agent_id="one")
    assert reason(project, agent_id="one") == ""


@pytest.mark.parametrize(("source", "again"), [("compact", True), ("resume", False)])
def test_a_context_that_was_emptied_is_held_again(project, source, again):
    project.hook("SessionStart", "s", source="startup")
    assert reason(project)
    end_step(project)
    project.hook("SessionStart", "s", source=source)
    assert bool(reason(project)) == again


def test_a_rule_that_was_shown_earlier_still_holds_its_command(project):
    assert ids(project.ask("Does deploying restart the depots?", session="s")) == [ID]
    assert ids(reason(project)) == [ID]


def test_the_context_that_wrote_a_rule_is_not_held_by_it(project):
    project.hook("SessionStart", "s", source="startup")
    id = project.log("Push only to a branch.", "--before", "git push", env={"CLAUDE_CODE_SESSION_ID": "s"})
    assert reason(project, "git push") == ""
    assert ids(reason(project, "git push", agent_id="one")) == [id]


def test_a_denial_is_not_taken_for_a_failure_nor_its_rule_repeated(project):
    project.log("The project's rule for make deploy was held back once by the owner.")
    denial = f"PreToolUse:Bash hook error: {reason(project, 'make deploy | tail')}"
    assert project.bash("make deploy | tail", denial, session="s") == ""
    assert ID not in project.ask("Does deploying restart the depots?", session="s")


# ---- MCP tools


@pytest.mark.parametrize(
    ("named", "client", "held", "free"),
    [
        ("mcp__github__merge_pr", "claude", "mcp__github__merge_pr", "mcp__gitlab__merge_pr"),
        ("merge_pr", "claude", "mcp__github__merge_pr", "mcp__github__merge_prs"),
        ("merge_pr", "codex", "mcp__github__merge_pr", "mcp__github__unmerge_pr"),
        ("merge_pr", "gemini", "mcp_github_merge_pr", "mcp_github_unmerge_pr"),
        ("mcp__github__merge_pr", "gemini", "mcp_github_merge_pr", "mcp_gitlab_merge_pr"),
        ("merge_pr", "copilot", "git-hub-merge_pr", "git-hub-unmerge_pr"),
        ("mcp__git-hub__merge_pr", "copilot", "git-hub-merge_pr", "git-lab-merge_pr"),
        ("mcp_github_merge_pr", "gemini", "mcp_github_merge_pr", "mcp_gitlab_merge_pr"),
    ],
)
def test_a_tool_is_named_with_or_without_its_server(project, named, client, held, free):
    id = project.log("Merge only when CI is green.", "--before", named)
    assert reason(project, client=client, tool_name=free, tool_input={}) == ""
    assert ids(reason(project, client=client, tool_name=held, tool_input={})) == [id]


# ---- Standing, and trouble


@pytest.mark.parametrize("command", [("mark", "closed", ID), ("forget", ID), ("mark", "rule", ID, "--when", "depots")])
def test_a_rule_that_is_gone_or_has_another_scope_stops_nothing(project, command):
    project(*command)
    assert answer(project) == ""


def test_a_successor_takes_over_the_command(project):
    id = project.log("Deploy at night only.", "--supersedes", ID)
    assert ids(reason(project)) == [id]


def test_a_personal_rule_holds_its_command_in_every_project(project):
    project.log("Never force a push.", "--before", "git push --force", "--personal")
    assert "my:R001-E01 (rule) Never force a push." in reason(project, "git push --force")
    end_step(project)
    assert reason(project, "git push --force origin") == ""
    project.hook("SessionStart", "s", source="compact")
    assert f"show the agent {ID}, my:R001-E01." in answer(project, "make deploy && git push --force")


def test_off_means_off(project):
    assert answer(project, env={"BIMRI_OFF": "1"}) == ""
    assert answer(project.configure(reminders=False)) == ""
    assert answer(project.configure(reminders=True, enabled=False)) == ""


def test_a_held_lock_or_a_lost_cache_lets_no_command_slip(project):
    with open(project / engine.LOCK, "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert ids(reason(project)) == [ID]
    (project / engine.CATALOG).unlink()
    assert ids(reason(project, session="other")) == [ID]


def test_a_context_that_cannot_be_noted_is_not_held_since_no_retry_could_pass(project, monkeypatch):
    monkeypatch.setattr(engine.Notes, "add", lambda *_: None)
    assert answer(project) == ""


def test_odd_input_is_met_with_silence(project):
    for given in (None, "make deploy", [], {}, {"command": 5}, {"command": "'\"`$(\0<<"}):
        assert answer(project, tool_input=given) == ""
    assert answer(project, session=None) == ""
    assert not (project / engine.HOOK_ERRORS).exists()


def test_a_folder_without_a_store_gets_none(bimri):
    assert answer(bimri) == ""
    assert list(bimri.root.iterdir()) == []


def test_the_command_line_is_kept_nowhere(project):
    assert reason(project, "make deploy CUSTOMER=zanzibar")
    assert project.holding("zanzibar") == []
    assert project.json("status")["reminders"][0]["ids"] == [ID]
