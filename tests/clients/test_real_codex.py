"""The makers' own Codex, headless and offline, with its sandbox on."""

import re

import pytest
from support.real_clients import CLAUDE, CODEX, FAILING, PROMPT, Agent, bash, codex_patch, codex_shell, reminded, wire
from support.real_clients import ENGINE as B
from support.scripted_model import Model, say

pytestmark = pytest.mark.real_client

UNAPPROVED = "codex exec --skip-git-repo-check"  # so it skips the hooks
PLAIN_LINE = f"cd . && {B} start && {{}} go ; {B} close"
RUN_LINE = f"{B} run -- {{}} go"


@pytest.fixture
def agent(bimri):
    bimri.git("init", "-q")
    wire(bimri, "codex", "claude")
    with Model() as model:
        agent = Agent(bimri, model)
        agent.set_up_codex()
        yield agent


def test_the_brief_the_reminders_and_the_capture(bimri, agent):
    patch = codex_patch("*** Add File: new.txt", "+new")
    commands = ("touch ../outside", "cat crates.py", FAILING, f"{B} log 'From Codex.'", f"{B} outcome success")
    seen = agent(f"{CODEX} {PROMPT}", *map(codex_shell, commands), patch, say("All done."))
    assert "BIMRI BRIEF R002" in seen[0]
    assert reminded(seen[:4]) == [["prompt"], [], ["file"], ["error"]]
    assert "[ID:R002-E01] [I:3] From Codex." in bimri.run_log("R002")
    assert bimri.json("recall", "R002-C01")[0]["text"].split("\n") == [
        f"Asked: {PROMPT[1:-1]}",
        "Changed: new.txt",
        f"Failed: {FAILING}; touch ../outside",
        "Last reply: All done.",
    ]
    assert bimri.outcomes() == {"success": 2}
    assert not (bimri.root.parent / "outside").exists()


def test_what_it_journals_in_the_sandbox_survives_git_clean(bimri, agent):
    agent(f"{CODEX} go", codex_shell(f"{B} log 'Pallets hold 40 crates.'"))
    bimri.git("clean", "-xdfq")
    bimri("start")
    assert bimri.recall("pallets") == ["R002-E01"]


@pytest.mark.parametrize("codex", [CODEX, UNAPPROVED], ids=["hooks", "no hooks"])
@pytest.mark.parametrize("line", [PLAIN_LINE, RUN_LINE], ids=["plain", "run"])
def test_a_cron_job_is_one_run_and_no_overflow(bimri, agent, line, codex):
    bimri.configure(cadence_class="hourly_cron")
    commands = (f"{B} start", f"{B} log 'Did it.'", f"{B} outcome partial", f"{B} close")
    seen = agent(line.format(codex), *map(codex_shell, commands))
    assert ("BIMRI BRIEF R002" in seen[0]) == (codex == CODEX)
    assert "BIMRI BRIEF R002" in seen[1]
    assert "Did it." in bimri.run_log("R002")
    assert bimri.outcomes() == {"success": 1, "partial": 1}
    assert bimri.open_runs() == []
    assert not (bimri / ".bimri/log/R003.md").exists()


@pytest.mark.parametrize("line", [PLAIN_LINE.format(CODEX), RUN_LINE.format(UNAPPROVED)], ids=["hooks", "run"])
def test_an_api_error_is_recorded_with_its_cause(bimri, agent, line):
    bimri.configure(cadence_class="hourly_cron")
    agent(line, 400, status=None)
    assert re.match(r"R002 fail: .*invalid_request_error", bimri.json("status")["last_failure"])


def test_a_resumed_or_forked_conversation_records_no_history_again(bimri, agent):
    bimri.now = None
    agent(f"{CODEX} 'First request'", say("First reply"))
    agent(f"{CODEX} resume --last 'Second request'", say("Second reply"))
    session = next(bimri.home.glob(".codex/sessions/*/*/*/*.jsonl")).stem[-36:]
    agent(f"{CODEX} fork {session} 'Third request'", say("Third reply"))
    captures = [bimri.json("recall", f"{run}-C01")[0]["text"] for run in ("R002", "R003", "R004")]
    assert captures == [f"Asked: {nth} request\nLast reply: {nth} reply" for nth in ("First", "Second", "Third")]


@pytest.mark.parametrize(("folder", "engine"), [("sub", "../bimri-engine.py"), ("../side", "bimri-engine.py")])
def test_where_the_sandbox_forbids_a_write_the_error_gives_the_flag_that_allows_it(bimri, agent, folder, engine):
    (bimri / "sub").mkdir()
    for command in (["add", "-A"], ["commit", "-qm", "Start"], ["worktree", "add", "-q", "../side"]):
        bimri.git(*command)
    write = f"python3 {engine} log 'Pallets hold 40 crates.'"
    seen = agent(f"cd {folder} && {CODEX} go", codex_shell(write))
    assert "BIMRI BRIEF R002" in seen[0]
    assert f"with --add-dir {bimri.root}" in seen[1]
    agent(f"cd {folder} && {CODEX} --add-dir {bimri.root} go", codex_shell(write))
    assert bimri.recall("pallets")[0] == "R003-E01"


def test_codex_started_by_claude_code_has_a_run_of_its_own(bimri, agent):
    inner = [codex_shell(f"{B} log 'From inside.'"), codex_shell(f"{B} outcome fail"), say("done")]
    outer = [bash(f"{B} log 'From outside.'"), bash(f"{B} outcome partial")]
    agent(f"{CLAUDE} go --allowedTools Bash", bash(f"{CODEX} help-me < /dev/null"), *inner, *outer)
    runs = {run["run"]: (run["outcome"], run["entries"]) for run in bimri.json("history")}
    assert runs["R002"] == ("partial", ["R002-E01"])
    assert runs["R003"] == ("fail", ["R003-E01"])
    assert "From inside." in bimri.run_log("R003")


def test_codex_without_hooks_does_not_write_into_the_run_of_the_claude_code_that_started_it(bimri, agent):
    inner = [codex_shell(f"{B} {command}") for command in ("start", "log 'From inside.'", "outcome fail", "close")]
    agent(f"{CLAUDE} go --allowedTools Bash", bash(f"{UNAPPROVED} help-me < /dev/null"), *inner, say("done"))
    assert "[ID:R003-E01] [I:3] From inside." in bimri.run_log("R003")
    assert bimri.outcomes() == {"success": 1, "unrecorded": 1, "fail": 1}
