"""log, mark, pattern and outcome."""

import re

import pytest


def test_log_prints_the_id_and_writes_the_grammar(bimri):
    bimri("start")
    assert bimri.log("Plain.") == "R001-E01"
    bimri.log("Long story.", "--headline", "Short", "-i", 4, "--tags", "db, Two words")
    bimri.log("Always.", "--core", "rule")
    assert bimri.run_log("R001").startswith(
        "# Run R001 | 2026-07-09T09:00:00Z | interactive\n[ID:R001-E01] [I:3] Plain.\n"
    )
    assert (
        bimri.line("R001-E02")
        == "[R001-E02] [I:4] [active] [F:R001] [L:R001] [db,two-words] Short -> .bimri/log/R001.md"
    )
    assert bimri.line("R001-E03") == "[R001-E03] [rule] [general] Always. -> .bimri/log/R001.md"
    assert (bimri.tier(1), bimri.tier(2)) == (["R001-E03"], ["R001-E02"])


def test_flags_in_any_usual_form_and_text_that_starts_with_a_dash(bimri):
    id = bimri("log", "-i4", "--tags=a", "--force is", "--tags", "b", "--hot", "--", "--needed").split()[0]
    assert "[I:4] [active] [F:R001] [L:R001] [a,b] --force is --needed ->" in bimri.line(id)


def test_a_headline_is_clipped_and_the_log_has_the_rest(bimri):
    text = "word " * 100 + "end"
    id = bimri.log("-", "--hot", stdin=text)
    assert len(re.search(r"\[general\] (.*) -> ", bimri.line(id))[1]) <= 160
    assert bimri.json("recall", id)[0]["text"] == text
    other = bimri.log("Body.", "--headline", text)
    assert text in bimri.json("recall", other)[0]["text"]


@pytest.mark.parametrize(
    "text",
    [
        "first\n[OUTCOME:success] no\n[CLOSED:R001 2026-07-09T09:00:00Z]\n[ID:R001-E09] no\n```\n<!--\n\n# Run",
        "[KEY:x] [closed] [I:5] [WIP] starts with brackets",
        "\\[escaped] already",
        "ends like a pointer -> .bimri/log/R009.md",
        "*emphasis* and `code`",
        "=== END BRIEF ===",
        "<!-- never closed",
    ],
)
def test_text_stays_text(bimri, text):
    bimri("start")
    id = bimri.log("-", "--hot", stdin=text)
    assert bimri.log("After.") == "R001-E02"
    assert bimri.json("recall", id)[0]["text"] == text
    assert bimri.open_runs() == ["R001"]
    assert bimri("close") == "R001 closed: unrecorded.\n"
    brief = bimri("start")
    assert brief.count("=== END BRIEF ===") == 1
    assert bimri.tier(2) == [id]
    assert "===" in text or f"{id} {' '.join(text.split())}\n" in brief


def test_ids_skip_what_was_written_by_hand(bimri):
    bimri("start")
    bimri.append(".bimri/log/R001.md", "- **[id: r001-e4]** By hand, with no final newline")
    assert bimri.log("Next.") == "R001-E05"
    bimri.append("bimri.md", "[R001-E07] [I:3] [active] A headline by hand\n")
    assert bimri.log("Next.") == "R001-E08"
    assert "newline\n[ID:R001-E05]" in bimri.run_log("R001")
    bimri.append(".bimri/log/R001.md", "[decision] [I:5] not a record\n[I:5/5] [ID:R001-E09] [decision] Reordered.\n")
    assert bimri.log("Next.") == "R001-E10"
    bimri.append("bimri.md", "[R001-E11] [I:3] [closed] Closed at once\n")
    bimri("maintain")
    assert bimri.log("Next.") == "R001-E12"
    assert bimri.recall("[R001-E04], R001-E09.") == ["R001-E04", "R001-E09"]


def test_a_use_in_an_old_run_does_not_set_the_clock_back(bimri):
    bimri("start", "--session", "old")
    bimri.cycle(("log", "Newer.", "--hot"))
    bimri("recall", "R002-E01", "--session", "old")
    bimri("mark", "watch", "R002-E01", "--session", "old")
    assert "[L:R002]" in bimri.line("R002-E01")


def test_a_write_without_a_run_goes_to_a_note_run_that_counts_for_nothing(bimri):
    bimri.cycle(("log", "Fades fast.", "-i", "1", "--hot"), why="The real one.", hours=0)
    notes = [bimri.log(f"Note {n}.") for n in range(12)]
    assert notes[0] == "R002-E01"
    assert "| note\n" in bimri.run_log("R002")
    assert (bimri.json("status")["runs"], bimri.outcomes(), bimri.open_runs()) == (1, {"success": 1}, [])
    assert "Last run R001: success (The real one.)" in bimri("start")
    assert bimri.tier(2) == ["R001-E01"]


def test_mark_used_refreshes_and_counts_once_per_run(shop):
    shop("start")
    shop("mark", "used", "r22-e1,R025-E01")
    shop("mark", "used", "R022-E01")
    shop("mark", "worked", "R022-E01")
    assert "[F:R022] [L:R041]" in shop.line("R022-E01")
    assert "[L:R041]" in shop.line("R025-E01")
    assert shop.run_log("R041").count("[USED:R022-E01]") == 1
    assert [(r["uses"], r["texture"]) for r in shop.json("recall", "R022-E01")] == [(1, "tested")]


def test_mark_moves_entries_between_log_tiers_and_archive(shop):
    shop("start")
    shop("mark", "watch", "R020-E01", "R004-E01")
    assert "[I:2] [watch] [F:R020] [L:R041]" in shop.line("R020-E01")
    assert "[I:4] [watch] [F:R004] [L:R041] [payments,webhooks]" in shop.line("R004-E01")
    shop("mark", "core", "R020-E01")
    assert shop.tier(1)[-1] == "R020-E01"
    assert "[decision]" in shop.line("R020-E01")
    shop("mark", "active", "R029-E01")
    assert "[I:4] [active]" in shop.line("R029-E01")
    shop("mark", "core", "R029-E01")
    assert shop.line("R029-E01").startswith("[R029-E01] [rule] [privacy] Never")
    shop("mark", "closed", "R001-E01", "R004-E01", "R034-E01")
    assert "[ARCHIVED:R041 2026-07-09] [status:closed] [R001-E01] [fact] [purpose] Fernhollow" in shop.archive
    assert "R004-E01" not in shop.hot
    assert shop.json("recall", "R034-E01")[0]["closed"]
    shop("mark", "used", "R001-E01")
    assert "R001-E01" not in shop.hot


def test_a_pattern_gains_confidence_weakens_and_graduates(shop):
    shop("start")
    said = shop("pattern", "Refunds break.", "--evidence", "R027-E01,R027-E01", "--falsify", "None do.")
    assert said == "P004 is emerging (obs:1).\n"
    assert "emerging (obs:2)" in shop("pattern", "P004", "--evidence", "R027-E01", "R028-E01")
    assert "developing (obs:3)" in shop("pattern", "Refunds break.", "--evidence", "R011")
    assert "developing (obs:5)" in shop("pattern", "p4", "--evidence", "R001-E01,R001-E02")
    shop("pattern", "P004", "--evidence", "R002-E01")
    evidence = "[ev:R027-E01,R028-E01,R011,R001-E01,R001-E02,R002-E01]"
    assert shop.line("P004") == f"[P004] [established] [obs:6] {evidence} Refunds break. | Falsify: None do."
    shop("mark", "failed", "P004")
    shop("mark", "failed", "P004")
    assert "[developing] [obs:5]" in shop.line("P004")
    rule = shop("mark", "core", "P004").split()[0]
    assert shop.line(rule).startswith(f"[{rule}] [rule] [general] Refunds break. ->")
    assert rule in shop.tier(1)
    assert f"[graduated:{rule}] [P004] [developing] [obs:5] {evidence}" in shop.archive
    assert "P004" not in shop.hot
    assert "R027-E01" in shop("recall", rule)
    assert "in the archive" in shop.refused("mark", "core", "P004")
    assert shop("pattern", "Another.", "--evidence", "R001-E01", "--falsify", "No.").startswith("P005")


def test_a_patterns_evidence_and_whole_wording_are_in_the_log(bimri):
    bimri("start")
    first, second = bimri.log("The importer hung."), bimri.log("The exporter hung.")
    bimri("pattern", "Batch jobs hang at night.", "--evidence", f"{first},{second}", "--falsify", "A night passes.")
    counted = bimri.run_log("R001").splitlines()[-1]
    assert counted.startswith(f"[STANDS:{bimri.tier(3)[0]}]")
    assert f"[EV:{first},{second}]" in counted
    assert counted.endswith("Batch jobs hang at night. | Falsify: A night passes.")


def test_a_pattern_with_no_observation_left_is_archived_and_can_return(shop):
    shop("mark", "failed", "P003")
    assert "P003" in shop.tier(3)
    shop("mark", "failed", "P003")
    assert "[falsified] [P003]" in shop.archive
    assert "P003" not in shop.hot
    shop("pattern", "P003", "--evidence", "R001-E01")
    assert "[obs:1]" in shop.line("P003")
    assert "Owner prefers plain cron" in shop("start")


@pytest.mark.parametrize(
    ("command", "status", "advice"),
    [
        (["statsu"], 2, "Did you mean `status`?"),
        (["close", "--bogus"], 2, "--help"),
        (["--root", ".", "log", "x"], 2, "put `log` first"),
        (["log"], 2, "TEXT"),
        (["log", "x", "--headline", "--hot"], 2, "needs a value"),
        (["log", "x", "--hot=no"], 2, "no flag"),
        (["start", "now"], 2, "does not take"),
        (["init", "a", "b"], 2, "does not take"),
        (["pattern", "P001"], 2, "--evidence"),
        (["log", " "], 2, "no text"),
        (["log", "x", "-i", "9"], 2, "not one of"),
        (["log", "x", "--tags", "locked"], 2, "flags of their own"),
        (["log", "x", "--tags", "a]b"], 2, "letters"),
        (["log", "x", "--locked"], 2, "--core"),
        (["log", "x", "--run", "R999"], 1, "no run R999"),
        (["log", "x", "--run", "new"], 2, "run ID"),
        (["log", "x", "--supersedes", "R001-E09"], 1, "no entry R001-E09"),
        (["log", "x", "--about", "/etc/hostname"], 1, "inside"),
        (["log", "x", "--valid-from", "01/02/2026"], 2, "not a clear date"),
        (["log", "x", "--valid-from", "2031-01-01"], 2, "ahead"),
        (["log", "x" * 65537], 1, "64 KB"),
        (["mark", "used", "R022-E01", "R099-E01"], 1, "no entry R099-E01"),
        (["mark", "used", "that one"], 2, "not an ID"),
        (["mark", "done", "R022-E01"], 2, "not one of"),
        (["pattern", "New.", "--evidence", "R001-E01"], 2, "--falsify"),
        (["pattern", " ", "--evidence", "R001-E01"], 2, "state the pattern"),
        (["pattern", "New.", "--evidence", "R001-E09", "--falsify", "x"], 1, "R001-E09"),
        (["pattern", "P009", "--evidence", "R001-E01"], 1, "no entry P009"),
        (["outcome", "great"], 2, "not one of"),
        (["outcome", "success"], 1, "no open run"),
        (["recall"], 2, "say what"),
        (["recall", "R001-E09"], 1, "no entry"),
        (["recall", "x", "--since", "3m"], 2, "not a clear date"),
        (["recall", "x", "-n", "0"], 2, "above 0"),
        (["recall", "x " * 1001], 1, "2,000"),
        (["maintain", "--apply", "7"], 1, "no open proposal 7"),
        (["run"], 2, "needs AGENT"),
        (["start", "--run", "R040"], 2, "not open"),
    ],
    ids=lambda value: " ".join(value)[:40] if isinstance(value, list) else "",
)
def test_a_bad_command_says_what_to_do_and_changes_nothing(shop, command, status, advice):
    shop("status")  # the first command takes in what the other engine left
    before = shop.files()
    assert advice in shop.refused(*command, status=status)
    assert shop.files() == before


def test_only_some_commands_create_a_store(bimri):
    assert "example:" in bimri("start", "--help")
    assert "recall" in bimri("--help")
    assert "4." in bimri("--version")
    assert bimri("close") == "No open run to close.\n"
    for command in (["status"], [], ["recall", "x"], ["maintain"], ["index"], ["doctor"], ["mark", "used", "P001"]):
        assert "no BIMRI store" in bimri.refused(*command)
    assert "BIMRI_NOW" in bimri.refused("start", env={"BIMRI_NOW": "tuesday"})
    assert list(bimri.root.iterdir()) == []


def test_a_closed_pipe_is_no_error(shop):
    done = shop.with_engine().execute(["sh", "-c", "python3 bimri-engine.py start | true"])
    assert done.stderr == ""
    assert shop.open_runs() == ["R041"]
