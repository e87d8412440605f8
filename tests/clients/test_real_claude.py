"""The makers' own Claude Code, headless and offline."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support import REPO
from support.real_clients import CLAUDE, FAILING, NOTES, PROMPT, Agent, bash, powershell, reminded, wire
from support.real_clients import ENGINE as B
from support.scripted_model import Model, say, tool

pytestmark = pytest.mark.real_client


@pytest.fixture
def agent(shop):
    """The shop, wired by copying the files."""
    for name in ("bimri-engine.py", "AGENTS.md", "CLAUDE.md"):
        shutil.copy(REPO / name, shop.root)
    shop.write(".claude/settings.json", (REPO / "hooks-example.json").read_text())
    shop.write(
        ".claude/settings.local.json",
        json.dumps({"permissions": json.loads(shop.read(".claude/settings.json"))["permissions"]}),
    )
    with Model() as model:
        yield Agent(shop, model)


def test_a_decision_from_one_conversation_is_in_the_next_ones_brief(shop, agent):
    seen = agent(
        f"{CLAUDE} hi", bash(f"{B} log 'Chose pnpm for workspaces.' --core decision"), bash(f"{B} outcome success")
    )
    assert "BIMRI BRIEF R041" in seen[0]
    assert "integer cents" in seen[0]
    assert "If no BIMRI BRIEF" in seen[0]
    assert "R041-E01 Chose pnpm for workspaces." in agent(f"{CLAUDE} again")[0]
    assert shop.open_runs() == []
    assert shop.outcomes()["success"] == 26


def test_compaction_resume_and_cd_make_no_false_orphan_or_stray_store(shop, agent):
    (shop / "sub").mkdir()
    agent(f"{CLAUDE} hi --allowedTools Bash", bash("cd sub"), bash("python3 ../bimri-engine.py log 'From below.'"))
    agent(f"{CLAUDE} /compact --continue")
    assert "BIMRI BRIEF R043" in agent(f"{CLAUDE} more --continue")[0]
    assert "From below." in shop.run_log("R041")
    assert list((shop / "sub").iterdir()) == []
    assert shop.open_runs() == []
    assert shop.outcomes()["overflow"] == 2
    assert shop.outcomes()["unrecorded"] == 3


@pytest.mark.parametrize("hooks", [True, False])
def test_the_cron_line_makes_one_run_and_the_agent_gets_the_brief(shop, agent, hooks):
    shop.configure(cadence_class="hourly_cron")
    flags = "" if hooks else """--settings '{"disableAllHooks": true}'"""
    script = [] if hooks else [bash(f"{B} start")]
    script += [bash(f"{B} log 'Did it.'"), bash(f"{B} close"), bash(f"{B} outcome partial")]
    seen = agent(f"cd . && {B} start && {CLAUDE} go {flags} ; {B} close", *script)
    assert ("BIMRI BRIEF R041" in seen[0]) == hooks
    assert "BIMRI BRIEF R041" in seen[1]
    assert agent.printed.endswith("R041 closed: partial.\n")
    assert "Did it." in shop.run_log("R041")
    assert not (shop / ".bimri/log/R042.md").exists()


@pytest.mark.parametrize("ending", ["turn limit", "kill"])
def test_an_agent_that_journals_nothing_and_is_stopped(shop, agent, ending):
    write = tool("Write", file_path=str(shop / "labels.py"), content="v2")
    line = (
        f"{CLAUDE} 'Port the labels' --allowedTools Write Bash --max-turns {2 if ending == 'turn limit' else 9}; true"
    )
    wait = 'until grep -rqs "file_path.*labels[.]py.*assistant" ~/.claude/projects; do sleep 0.1; done'
    agent(line, write, bash("true" if ending == "turn limit" else f"{wait}; kill -9 $CLAUDE_PID"))
    brief = agent(f"{CLAUDE} next")[0]
    assert "R041: overflow" in brief
    assert "Asked: Port the labels" in brief
    assert "Changed: labels.py" in brief
    assert shop.outcomes()["overflow"] == 3


def test_an_api_error_is_a_failed_run(shop, agent):
    agent(f"{B} run -- {CLAUDE} go", *[400] * 20, status=1, finish=False)
    assert "[OUTCOME:fail] the API returned an error" in shop.run_log("R041")


def test_a_subagent_is_told_tier_1_and_journals_into_the_same_run(shop, agent):
    task = tool("Agent", description="Look", prompt="SUBTASK", subagent_type="general-purpose", run_in_background=False)
    seen = agent(f"{CLAUDE} hi", task, bash(f"{B} log 'From the subagent.'"), say("done"))
    assert "for a subagent" in seen[1]
    assert "integer cents" in seen[1]
    assert "From the subagent." in shop.run_log("R041")


def test_after_init_journaling_is_allowed_in_an_untrusted_folder_but_run_is_not(shop, agent):
    shutil.rmtree(shop / ".claude")
    shop("init")
    seen = agent(f"{CLAUDE} /bimri", bash(f"{B} log 'Allowed.'"), bash(f"{B} run -- touch escaped"))
    assert "heartbeat" in seen[0]
    assert "Allowed." in shop.run_log("R041")
    assert not (shop / "escaped").exists()


def test_a_conversation_in_a_worktree_shares_the_memory(shop, agent):
    shop("init")
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "start"]):
        shop.git(*command)
    seen = agent(f"{CLAUDE} hi --worktree side", bash(f"{B} log 'From the worktree.'"))
    assert "integer cents" in seen[0]
    assert shop.recall("worktree")[0] == "R041-E01"
    assert shop.open_runs() == []
    assert [path for path in shop.root.rglob("bimri.md") if ".git" not in path.parts] == [shop / "bimri.md"]


def test_the_documented_nightly_line(shop, agent):
    line = re.search(r"(?m)^\S+ \S+ \* \* \* cd \S+ && (.*--curate.*)$", (REPO / "docs/curation.md").read_text())[1]
    shop("init")

    def graduate(request):
        return bash(f"{B} maintain --apply {re.search(r'(?:.n|[^0-9])([0-9]+). graduate', request)[1]}")

    agent(line, bash(f"{B} maintain"), graduate, bash(f"{B} maintain --dismiss all"))
    assert "[rule] [general] Owner wants risky changes" in shop.hot
    assert shop.json("status")["runs"] == 40
    assert agent(line) == []


def test_the_hooks_run_under_powershell_in_a_path_with_spaces(shop, agent):
    shop.root = shop.root.rename(shop.root.with_name("tea shop"))
    shop.edit(".claude/settings.json", '"type": "command"', '"type": "command", "shell": "powershell"')
    agent.env["PATH"] += f":{Path(powershell()).parent}"
    assert "BIMRI BRIEF R041" in agent(f"{CLAUDE} hi")[0]
    assert shop.open_runs() == []


def test_each_reminder_arrives_at_its_step_and_a_subagent_gets_its_own(shop, agent):
    shutil.rmtree(shop / ".claude")
    wire(shop, "claude")
    steps = [tool("Read", file_path=str(shop / "crates.py")), bash(FAILING)]
    task = tool("Agent", description="Look", prompt="SUBTASK", subagent_type="general-purpose", run_in_background=False)
    again = [tool("Read", file_path=str(shop / "crates.py")), bash(FAILING), say("done")]
    seen = agent(f"{CLAUDE} {PROMPT} --allowedTools Bash", bash("true"), *steps, task, *again, bash("cat crates.py"))
    assert "BIMRI BRIEF R042" in seen[0]
    assert len(list(shop.home.glob(".cache/bimri/*"))) == 1
    assert reminded(seen[:4]) == [["prompt"], [], ["file"], ["error"]]
    assert reminded(seen[4:7]) == [[], ["file"], ["error"]]
    assert seen[-1].count(NOTES["file"]) == 1


def test_no_trouble_of_the_hooks_drops_a_prompt_or_ends_a_turn(shop, agent):
    """The steps break the caches, send a payload of 2 MB, and then take the engine away."""
    wire(shop, "claude")
    spoil = "for cache in ~/.cache/bimri/* .bimri/local/*.sqlite*; do echo junk 1<> $cache; done"
    huge = tool("Write", file_path=str(shop / "huge.txt"), content="word " * 400_000)
    seen = agent(f"{CLAUDE} hi --allowedTools Bash Write", bash(spoil), huge, bash("cat crates.py"), bash("true"))
    assert NOTES["file"] in seen[-1]
    assert not (shop / ".bimri/local/hook-errors.log").exists()
    (shop / "bimri-engine.py").unlink()
    seen = agent(f"{CLAUDE} 'Still heard' --allowedTools Bash", bash("true"), say("Still answered"))
    assert "Still heard" in seen[0]
    assert agent.printed == "Still answered\n"


def test_a_resumed_or_forked_conversation_records_no_history_again(shop, agent):
    shop.now = None
    agent(f"{CLAUDE} 'First request'", bash(f"{B} log 'From the first.'"), say("First reply"))
    agent(f"{CLAUDE} 'Second request' --continue", say("Second reply"))
    agent(f"{CLAUDE} 'Third request' --continue --fork-session", say("Third reply"))
    captures = [shop.json("recall", f"{run}-C01")[0]["text"] for run in ("R041", "R042", "R043")]
    assert captures == [f"Asked: {nth} request\nLast reply: {nth} reply" for nth in ("First", "Second", "Third")]
