"""Leads: a few likely entries as short lines, at each moment that has them, and their budgets."""

import pytest
from support import Project, engine, ids, load_runs

SUBJECTS = "invoice export,avatar upload,nightly digest,search ranking,coupon expiry,audit trail,locale picker"
FACTS = "is owned by the growth team,keeps ninety days of history,runs behind a feature flag,was rewritten last spring"
BACKGROUND = [f"The {subject} {fact}." for subject in SUBJECTS.split(",") for fact in FACTS.split(",")]
TAIL = "and the reason is a long story that the team tells at the end of the week to all who care to listen to it."


def word(number):
    return "zq" + "".join("bcdfghjklm"[int(digit)] for digit in f"{number:03}") + "x"


def store_of(folder, *notes):
    """The notes are R001-E01 and so on, among others on other subjects."""
    project = Project(folder / "project")
    runs = [[note if isinstance(note, dict) else {"text": note} for note in run] for run in (notes, BACKGROUND)]
    load_runs(project.root, [{"date": "2026-07-01T00:00:00Z", "entries": entries} for entries in runs])
    project("index")
    return project


def leads(told):
    return ids(told.partition(engine.LEADS_HEADING)[2])


def edit(project, path, text, **more):
    project.write(path, text)
    call = {"tool_name": "Edit", "tool_input": {"file_path": str(project / path), "new_string": text}}
    return project.event("PostToolBatch", tool_calls=[call], **more)


@pytest.fixture
def project(tmp_path):
    return store_of(
        tmp_path,
        f"Refund webhooks from the bank arrive twice, {TAIL}",
        f"Never run git push --force: it wiped a branch, {TAIL}",
        "The push notices name the git revision.",
    )


def test_one_telling_word_brings_a_short_line_with_the_first_prompt_only(project):
    told = project.ask("Look at the webhooks")
    assert leads(told) == ["R001-E01"]
    assert told.split("\n")[1].startswith("R001-E01 (8d) Refund webhooks from the bank arrive twice")
    assert len(told.split("\n")[1]) < 130
    project.ask("Rename the kiosk module", session="s")
    assert project.ask("Look at the webhooks", session="s") == ""
    assert ids(project.ask("Look at the refund webhooks", session="s")) == ["R001-E01"]


def test_a_prompt_with_no_subject_brings_nothing_and_is_not_the_first(project):
    steering = ["hi", "yes, go ahead", "thanks, that looks good", "please try again", "continue"]
    assert [prompt for prompt in steering if project.ask(prompt, session="s")] == []
    assert leads(project.ask("Look at the webhooks", session="s")) == ["R001-E01"]


def test_the_words_of_a_path_or_of_an_edit_bring_a_lead(project):
    project.write("src/refund_webhooks.py", "")
    assert leads(project.open("src/refund_webhooks.py")) == ["R001-E01"]
    assert leads(edit(project, "src/a.py", "def on_refund(bank):\n    return bank.webhooks")) == ["R001-E01"]
    assert edit(project, "src/b.py", "def add(a, b):\n    return a + b") == ""


def test_a_command_brings_the_notes_that_hold_its_first_words_together(project):
    assert ids(project.bash("cd api && git push --force origin main")) == ["R001-E02"]
    assert [line for line in ("git status", "git", "echo git push") if project.bash(line)] == []


def test_a_lead_is_offered_once_and_may_still_come_in_full(project):
    assert leads(project.ask("Look at the webhooks", session="s")) == ["R001-E01"]
    project.write("webhooks/refund.py", "")
    assert project.open("webhooks/refund.py", session="s") == ""
    assert TAIL in project.ask("Why do refund webhooks from the bank arrive twice?", session="s")


def test_a_lead_keeps_its_labels(project):
    for _ in range(2):
        project.work(("mark", "failed", "R001-E01"))
    assert "R001-E01 (8d, failed 2x, worked 0x) Refund" in project.ask("Look at the webhooks")


def test_rules_come_first_and_then_the_important(tmp_path):
    notes = [{"text": f"Kiosks {word(n)}.", "importance": importance} for n, importance in enumerate((5, 2, 4))]
    project = store_of(tmp_path, *notes)
    rule = project.log("Kiosks hum loudly.", "--in", "*.c", "-i", 1)
    assert leads(project.ask("kiosks")) == [rule, "R001-E01", "R001-E03", "R001-E02"]


def test_an_important_note_is_ranked_before_the_list_is_cut(tmp_path):
    important = {"text": "Kiosk firmware is signed offline, always.", "importance": 5}
    project = store_of(tmp_path, important, *(f"Kiosk firmware {word(n)}." for n in range(11)))
    assert "R001-E01" in ids(project.ask("kiosk firmware"))


# ---- Budgets


@pytest.fixture
def crowded(tmp_path):
    """Ten notes on each of twenty subjects, which have two words and a tool each."""
    notes = [f"The {subject(n % 20)} {word(n + 100)} is so, {TAIL}" for n in range(200)]
    return store_of(tmp_path, *notes)


def subject(number):
    return f"{word(number)} {word(number + 20)}"


def test_each_moment_has_its_most(crowded):
    crowded.write(f"{subject(1)}.py", "")
    assert 3 < len(leads(crowded.ask(subject(0)))) <= 8
    assert 0 < len(leads(crowded.open(f"{subject(1)}.py"))) <= 3
    assert 0 < len(leads(crowded.bash(subject(2)))) <= 3
    assert 0 < len(ids(crowded.bash("make", f"Exit code 1\nerror: {subject(3)}"))) <= 3


def test_a_request_has_24_leads_and_a_context_5000_characters_of_them_and_a_rule_still_comes(crowded):
    rule = crowded.log("Never edit a merged migration.", "--in", "*.sql")
    requests = []
    for first in range(3):
        told = [crowded.ask(f"Rework the kiosk, step {first}", session="s")]
        requests.append(told + [crowded.bash(subject(n), session="s") for n in range(20)])
    counts = [sum(len(leads(told)) for told in request) for request in requests]
    assert 12 < counts[0] <= 24
    assert 0 < counts[1] <= 24
    assert counts[2] == 0
    assert 4000 < sum(len(told) for request in requests for told in request) <= 5000
    assert ids(crowded.open("001.sql", tool="Write", session="s")) == [rule]


def test_a_step_of_many_calls_has_three_leads_too(crowded):
    calls = [{"tool_name": "Bash", "tool_input": {"command": subject(n)}} for n in range(2, 8)]
    assert len(leads(crowded.event("PostToolBatch", tool_calls=calls))) <= 3
