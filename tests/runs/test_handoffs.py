"""Unfinished work reaches the next conversation, and stays in the brief until somebody has taken it up."""

import pytest
from support import COMMAND, DAY

B = " ".join(COMMAND)


def at(project, *command, session="agent"):
    return project(*command, session=session)


def brief(project):
    """The brief of a conversation that then does nothing."""
    text = at(project, "start", session="looking")
    at(project, "close", session="looking")
    return text


def leave_unfinished(project, why):
    project.cycle(("log", f"Working on it: {why}"), outcome="partial", why=why)


def work(project):
    project.cycle(("log", "Some work."))


@pytest.fixture
def repo(bimri):
    bimri.git("init", "-q")
    bimri.git("commit", "-q", "--allow-empty", "-m", "Start")
    return bimri


def commit_on(repo, branch):
    repo.git("checkout", "-q", "-b", branch)
    repo.git("commit", "-q", "--allow-empty", "-m", branch)


def test_runs_that_did_nothing_displace_nothing(bimri):
    leave_unfinished(bimri, "Migration written, not yet run.")
    brief(bimri)
    bimri.cycle(outcome="success")
    bimri("run", "--", "false", status=1)
    assert "R001: partial (Migration written, not yet run.)" in brief(bimri)


def test_a_later_run_takes_it_up_by_working_and_recording_an_outcome(bimri):
    leave_unfinished(bimri, "Labels half ported.")
    for step in (("start",), ("log", "Looked at it."), ("close",)):
        at(bimri, *step)
    assert "Labels half ported." in brief(bimri)
    work(bimri)
    assert "Labels half ported." not in brief(bimri)


def test_a_run_that_was_open_beside_it_never_heard_of_it_and_so_does_not_take_it_up(bimri):
    at(bimri, "start", session="beside")
    leave_unfinished(bimri, "Labels half ported.")
    for step in (("log", "Other work."), ("outcome", "success"), ("close",)):
        at(bimri, *step, session="beside")
    assert "Labels half ported." in brief(bimri)


def test_three_are_shown_and_the_rest_counted(bimri):
    for step in (("start",), ("outcome", "partial", "Task {} is left."), ("close",)):
        for session in "abcde":
            at(bimri, *(word.format(session) for word in step), session=session)
    text = brief(bimri)
    assert [session for session in "abcde" if f"Task {session} is left." in text] == ["c", "d", "e"]
    assert "2 earlier runs" in text


def test_mark_closed_drops_a_run_from_the_brief(bimri):
    leave_unfinished(bimri, "Labels half ported.")
    assert "R001" in bimri("mark", "closed", "R001")
    assert "Labels half ported." not in brief(bimri)
    assert "there is no run R047" in bimri.refused("mark", "closed", "R047")


def test_work_on_another_branch_leaves_it_and_the_brief_names_its_branch(repo):
    commit_on(repo, "labels")
    leave_unfinished(repo, "Labels half ported.")
    repo.git("checkout", "-q", "main")
    work(repo)
    line = next(line for line in brief(repo).split("\n") if "Labels half ported." in line)
    assert "labels): partial" in line
    repo.git("checkout", "-q", "labels")
    assert "R001: partial (Labels half ported.)\n  R001-E01 Working on it" in brief(repo)


def test_a_run_that_makes_its_branch_after_it_starts_belongs_to_that_branch(repo):
    at(repo, "start")
    commit_on(repo, "labels")
    for step in (("log", "Porting."), ("outcome", "partial", "Half ported."), ("close",)):
        at(repo, *step)
    repo.git("checkout", "-q", "main")
    work(repo)
    assert "R001 (branch labels): partial (Half ported.)" in brief(repo)


def shelve_labels_for_20_days(repo):
    commit_on(repo, "labels")
    leave_unfinished(repo, "Labels half ported.")
    repo.git("checkout", "-q", "main")
    repo.now += 20 * DAY


def test_a_shelved_branchs_handoff_is_asked_about_and_then_told_only_there(repo):
    shelve_labels_for_20_days(repo)
    assert "If nobody will take it up, close it: python3 bimri-engine.py mark closed R001" in brief(repo)
    repo.now += 20 * DAY
    assert "Labels half ported." not in brief(repo)
    assert "R001 was left unfinished" in repo.json("status")["judgment"][0]
    repo.git("checkout", "-q", "labels")
    assert "Labels half ported." in brief(repo)


def test_an_old_handoff_is_not_asked_about_afresh_when_newer_ones_have_hidden_it(repo):
    shelve_labels_for_20_days(repo)
    briefs = []
    for _ in range(3):
        briefs += [brief(repo) for _ in range(8)]
        for letter in "abcd":
            repo.cycle(outcome="partial", why=f"Task {letter} is left.")
        work(repo)
    assert sum("mark closed R001" in text for text in briefs) == 2


@pytest.mark.parametrize("deed", ["mark closed", "edit"])
def test_finishing_it_without_journaling_takes_it_up(bimri, deed):
    leave_unfinished(bimri, "Labels half ported.")
    bimri.hook("SessionStart")
    if deed == "edit":
        bimri.hook("PostToolBatch", tool_calls=[{"tool_name": "Edit", "tool_input": {"file_path": "labels.py"}}])
    else:
        at(bimri, "mark", "closed", "R001-E01", session="s1")
    at(bimri, "outcome", "success", session="s1")
    bimri.hook("SessionEnd")
    assert "Labels half ported." not in brief(bimri)


def test_a_recovered_line_fades_once_the_work_has_been_taken_up(bimri):
    bimri.cycle(("log", "About to rename the table.", "-i", 5), outcome="overflow")
    work(bimri)
    assert "About to rename" in brief(bimri)
    for _ in range(3):
        work(bimri)
    assert "About to rename" not in brief(bimri)
    assert bimri.tier(2) == ["R001-E01"]


def test_work_after_its_branch_was_merged_takes_it_up(repo):
    commit_on(repo, "labels")
    leave_unfinished(repo, "Labels half ported.")
    repo.git("checkout", "-q", "main")
    repo.git("merge", "-q", "labels")
    work(repo)
    assert "Labels half ported." not in brief(repo)


def test_a_side_branchs_work_takes_up_the_trunks_once_it_is_merged(repo):
    leave_unfinished(repo, "Labels half ported.")
    commit_on(repo, "labels")
    work(repo)
    repo.git("checkout", "-q", "main")
    assert "Labels half ported." in brief(repo)
    repo.git("merge", "-q", "labels")
    assert "Labels half ported." not in brief(repo)


def test_this_branchs_comes_first_however_many_are_newer(repo):
    leave_unfinished(repo, "Left on main.")
    for branch in ("one", "two", "three"):
        commit_on(repo, branch)
        leave_unfinished(repo, f"Left on {branch}.")
        repo.git("checkout", "-q", "main")
    text = brief(repo)
    assert text.count("(Left on ") == 3
    assert text.index("Left on main.") == text.index("Left on ")


def test_it_outlives_this_machines_caches(bimri):
    leave_unfinished(bimri, "Labels half ported.")
    bimri.cycle(outcome="success")
    (bimri / ".bimri/local/ledger.json").unlink()
    assert "Labels half ported." in brief(bimri)


@pytest.mark.parametrize("source", ["compact", "resume"])
def test_after_compaction_or_a_resume_the_brief_repeats_the_important_and_the_latest_first(bimri, source):
    bimri.hook("SessionStart")
    at(bimri, "log", "Plan: rename the orders table.", "-i", 4, session="s1")
    for step in range(40):
        at(bimri, "log", f"Step {step} of the rename is done, and the tests of that module pass.", session="s1")
    text = bimri.hook("SessionStart", source=source)
    assert "Journaled in this run:\n  R001-E01 Plan: rename the orders table.\n  R001-E41 Step 39 " in text
    assert "more: python3 bimri-engine.py recall R001" in text


def test_a_conversation_that_ended_and_is_resumed_is_told_its_plan_again(bimri):
    bimri.hook("SessionStart")
    at(bimri, "log", "Plan: rename the orders table.", "-i", 4, session="s1")
    bimri.hook("SessionEnd")
    assert "R001-E01 Plan: rename the orders table." in bimri.hook("SessionStart", source="resume")


def test_recovery_adds_three_lines_at_most_and_evicts_no_live_work(bimri):
    bimri.cycle(*(("log", f"Open item {letter} for the customer", "--hot") for letter in "abcdefgh"))
    live = bimri.tier(2)
    for _ in range(8):
        bimri.cycle(*(("log", f"About to run step {step}", "-i", 4) for step in range(6)), outcome="overflow")
        assert set(live) <= set(bimri.tier(2))
    assert sorted(id for id in bimri.tier(2) if id.startswith("R009")) == ["R009-E04", "R009-E05", "R009-E06"]


def test_recovery_waits_for_a_merge_conflict_to_be_resolved(bimri):
    bimri.log("Rule.", "--core", "rule")
    resolved = bimri.hot
    bimri.append("bimri.md", "<<<<<<< HEAD\n=======\n>>>>>>> theirs\n")
    bimri("run", "--", "sh", "-c", f"{B} log 'Half way through the migration.' -i 5; kill -9 $$", status=137)
    bimri.write("bimri.md", resolved)
    assert "(watch) Half way through the migration." in brief(bimri)


@pytest.mark.parametrize("outcome", ["partial", "overflow"])
@pytest.mark.parametrize(
    ("text", "code", "label"),
    [
        ("wrap_colour in term.py must wrap every stream.", "x = 1\n", "wrap_colour is gone"),
        ("RETRY_LIMIT in term.py is 25.", "RETRY_LIMIT = 40\n", "RETRY_LIMIT has changed"),
    ],
)
def test_a_handed_over_entry_has_the_labels_that_recall_gives_it(repo, outcome, text, code, label):
    repo.commit({"term.py": "def wrap_colour(): pass\nRETRY_LIMIT = 25\n"})
    repo.cycle(("log", text), outcome=outcome, why="Half done.")
    repo.commit({"term.py": code})
    assert label in repo.labels("R001-E01")
    (line,) = [line for line in repo("start").split("\n") if text in line]
    assert label in line
