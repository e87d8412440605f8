"""The stages behind `maintain`."""

import json
import re
import shutil

import pytest
from support import COMMAND, HOUR, load_runs


def found(project, *args):
    return [(proposal["kind"], proposal["ids"]) for proposal in project.proposals(*args)]


def rules(project):
    return re.findall(r"(?m)^\[(R\d+-E\d+)\]", project.read(".bimri/rules.md"))


def number(project, kind, *args):
    return next(proposal["n"] for proposal in project.proposals(*args) if proposal["kind"] == kind)


def test_numbers_stay_valid_and_settled_proposals_never_return(bimri):
    bimri.cycle(("log", "Backups were never restored.", "-i", "4"), ("log", "The licence ends in May.", "-i", "5"))
    bimri.cycle(("log", "Index build locks the table.", "-i", "4"), outcome="fail")
    first = [(p["n"], p["ids"]) for p in bimri.proposals()]
    assert first == [(1, ["R002-E01"]), (2, ["R001-E02"]), (3, ["R001-E01"])]
    assert "Still open: 3." in bimri("maintain", "--apply", 1, "--dismiss", 2)
    assert [(p["n"], p["ids"]) for p in bimri.proposals()] == first[2:]
    assert rules(bimri) == ["R002-E01"]
    assert "no open proposal 1" in bimri.refused("maintain", "--apply", 3, 1)
    assert rules(bimri) == ["R002-E01"]
    shutil.rmtree(bimri / ".bimri/local")
    assert found(bimri) == [("add", ["R001-E01"])]
    assert bimri.json("status")["runs"] == 2


@pytest.mark.parametrize(("apply", "dismiss", "kept"), [("1", "all", "R001-E01"), ("all", "1", "R001-E02")])
def test_a_number_comes_before_all(bimri, apply, dismiss, kept):
    bimri.cycle(("log", "The licence ends in May.", "-i", "5"), ("log", "Backups fail.", "-i", "4"), ("maintain",))
    bimri("maintain", "--apply", apply, "--dismiss", dismiss)
    assert rules(bimri) == [kept]
    assert found(bimri) == []


def test_a_stage_waits_for_its_interval_and_skips_no_run_that_closes_late(bimri):
    bimri.configure(harvest_hours=2)("start", "--session", "slow")
    bimri.cycle(("log", "Minor."), hours=0)
    assert bimri("maintain") == "Nothing to curate.\n"
    late = bimri.log("Found late.", "-i", 4, "--session", "slow")
    bimri.now += HOUR
    assert found(bimri) == []
    bimri.now += HOUR
    assert found(bimri) == [("add", [late])]
    other = bimri.log("A certificate expires.", "-i", 5)
    assert ("add", [other]) in found(bimri, "--stage", "micro")
    assert found(bimri, "--stage", "merge") == []


def test_the_worklist_is_bounded_and_the_rest_follows(bimri):
    bimri.cycle(*[("log", f"Subject{chr(97 + n) * 3} matters.", "-i", "4") for n in range(15)])
    assert "3 more will follow" in bimri("maintain")
    assert len(found(bimri)) == 12
    bimri("maintain", "--dismiss", "all")
    assert [p["n"] for p in bimri.proposals()] == [13, 14, 15]


@pytest.mark.parametrize("flag", ["--apply", "--dismiss"])
def test_an_inbox_note_is_consumed_into_the_archive(shop, flag):
    note = shop.read(".bimri/inbox/R040-note.md")
    shop("maintain", flag, number(shop, "add"))
    assert list((shop / ".bimri/inbox").iterdir()) == []
    assert [path.read_text() for path in (shop / ".bimri/archive/inbox").iterdir()] == [note]
    assert ("Switzerland" in shop.hot) == (flag == "--apply")
    assert shop.recall("Switzerland")


def test_a_faded_entry_is_removed_or_left(bimri):
    bimri.cycle(("log", "Tax table.", "--hot"), ("log", "Gift notes.", "--hot"), hours=24 * 30)
    assert found(bimri) == [("remove", ["R001-E01"]), ("remove", ["R001-E02"])]
    bimri("maintain", "--apply", 1, "--dismiss", 2)
    assert bimri.tier(2) == ["R001-E02"]
    assert not bimri.json("recall", "R001-E01")[0]["closed"]
    assert found(bimri, "--stage", "harvest") == []


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("The API port is 8080.", "The API port is 9090.", "contradict"),
        ("Installs must use npm here.", "Installs must use pnpm here.", "contradict"),
        ("The cache needs warming.", "The cache doesn't need warming.", "contradict"),
        ("Run the linter before each commit.", "run the linter before each commit", "merge"),
        ("The checkout test is flaky on CI.", "Checkout test is still flaky on CI runners.", "merge"),
        ("Staging database runs on Postgres", "Production database runs on Postgres", None),
        ("Added tests for the cart page.", "Added tests for the login page.", None),
    ],
)
def test_like_wording_is_a_proposal_and_changes_nothing(bimri, first, second, kind):
    bimri.cycle(("log", first, "--hot"), ("log", second, "--hot"))
    assert [kind for kind, _ in found(bimri)] == [kind] * bool(kind)
    assert len(bimri.tier(2)) == 2


def test_a_contradiction_needs_words(bimri):
    bimri.cycle(("log", "The API port is 8080.", "--hot"), ("log", "The API port is 9090.", "--hot"))
    command = bimri.proposals()[0]["command"]
    assert command in bimri.refused("maintain", "--apply", 1)
    assert command in bimri("maintain")
    bimri("maintain", "--apply", "all")
    bimri(*command.split()[2:])
    assert bimri.tier(2) == ["R001-E02"]
    assert found(bimri) == []


def test_merging_keeps_the_best_placed_copy_and_spares_locked_lines(bimri):
    text = "Run the linter before each commit."
    bimri.seed(
        [f"[R001-E01] [rule] [locked] {text}", f"[R001-E02] [rule] [locked] {text}"],
        [f"[R001-E03] [I:3] [active] [ci] {text}", f"[R001-E04] [I:3] [active] {text}"],
    )
    assert found(bimri) == [("merge", ["R001-E02", "R001-E04", "R001-E03"])]
    bimri("maintain", "--apply", 1)
    assert (bimri.tier(1), bimri.tier(2)) == (["R001-E01", "R001-E02"], [])
    assert "[locked,ci]" in bimri.line("R001-E02")
    assert bimri.json("recall", "R001-E04")[0]["superseded_by"] == "R001-E02"


def test_auto_mode_applies_only_exact_duplicates_and_graduations(shop):
    shop.log("Linting is slow on big files.")
    shop.log("Linting is slow on big files.", "--hot")
    shop.log("Cart test is flaky on CI.", "--hot")
    shop.log("Cart test is very flaky on CI runners.", "--hot")
    result = shop.configure(maintenance_mode="auto").json("maintain")
    assert "[superseded:R042-E01] [R041-E01]" in shop.archive
    assert "[graduated:" in shop.archive
    assert [p["ids"] for p in result["proposals"] if p["kind"] in ("merge", "graduate")] == [["R044-E01", "R043-E01"]]


def test_tested_and_often_used_entries_are_promoted(bimri):
    bimri.cycle(*[("log", text) for text in ("Tested trick.", "Popular fact.", "Rare remark.", "Mixed record.")])
    bimri.cycle(
        ("mark", "worked", "R001-E01", "R001-E04"), ("mark", "failed", "R001-E04"), ("mark", "used", "R001-E02")
    )
    for _ in range(4):
        bimri.cycle(("mark", "used", "R001-E02", "R001-E03"))
    assert found(bimri) == [("promote", ["R001-E02"]), ("promote", ["R001-E01"])]
    bimri("maintain", "--apply", "all")
    assert sorted(bimri.tier(1)) == ["R001-E01", "R001-E02"]


def test_a_deleted_file_makes_its_entry_stale_and_a_changed_one_does_not(bimri):
    bimri.write("a.py", "1")
    bimri.cycle(("log", "Parses dates.", "--about", bimri / "a.py"))
    bimri.write("a.py", "2")
    assert found(bimri, "--stage", "daily") == []
    (bimri / "a.py").unlink()
    bimri("maintain", "--apply", number(bimri, "stale", "--stage", "daily"))
    assert bimri.tier(2) == []


def test_a_search_that_fails_in_two_runs_is_a_gap_until_it_is_answered(bimri):
    bimri.cycle(
        ("recall", "vpn password policy"), ("recall", "vpn password policy"), ("log", "The refund policy is simple.")
    )
    assert found(bimri, "--stage", "refine") == []
    bimri.cycle(("recall", "the policy for vpn passwords"))
    assert found(bimri, "--stage", "refine") == [("gap", [])]
    bimri.log("The VPN password policy is on the wiki.")
    assert found(bimri) == []


def test_from_a_recurring_failure_to_a_rule_in_the_brief(bimri):
    for why in (
        "Importer ran out of memory on the catalogue.",
        "Out of memory in the importer again.",
        "The importer was killed: memory exhausted.",
    ):
        bimri.cycle(outcome="fail", why=why)
    (proposal,) = bimri.proposals("--stage", "weekly")
    assert proposal["ids"] == ["R001", "R002", "R003"]
    assert "--evidence R001,R002,R003" in proposal["command"]
    bimri(
        "pattern",
        "Stream the importer's input: it runs out of memory.",
        "--evidence",
        "R001,R002,R003",
        "--falsify",
        "It dies anyway.",
    )
    assert found(bimri) == []
    for what in ("prices", "images", "stock"):
        bimri.cycle(("log", f"Importer crashed for lack of memory on {what}."))
    command = bimri.proposals("--stage", "consolidate")[0]["command"].split()
    assert command[2:4] == ["pattern", "P001"]
    assert "established" in bimri(*command[2:])
    for _ in range(9):
        bimri.cycle()
    assert found(bimri, "--stage", "distil") == []
    bimri.cycle()
    bimri("maintain", "--apply", number(bimri, "graduate", "--stage", "monthly"))
    assert "Tier 1, core:\nR019-E01 Stream the importer's input" in bimri("start")
    bimri("close")
    for what in ("labels", "reviews", "coupons"):
        bimri.cycle(("log", f"Importer crashed for lack of memory on {what}."))
    assert found(bimri, "--stage", "consolidate") == []
    bimri("mark", "closed", "R019-E01")  # with the rule gone, the trouble is news again
    command = bimri.proposals("--stage", "consolidate")[0]["command"].split()
    assert bimri(*command[2:]) == "P001 is established (obs:9).\n"
    assert found(bimri, "--stage", "distil") == [("graduate", ["P001"])]


def test_dismissing_one_theme_does_not_hide_why_its_runs_failed(bimri):
    for what in ("prices", "images", "stock"):
        bimri.cycle(("log", f"Carrier webhook crashed on {what}."), outcome="fail", why="Disk quota exceeded.")
    entries = next(p for p in bimri.proposals("--stage", "weekly") if p["ids"][0] == "R001-E01")
    bimri("maintain", "--dismiss", entries["n"])
    assert found(bimri, "--stage", "weekly") == [("pattern", ["R001", "R002", "R003"])]


def test_a_failure_restarts_the_wait_for_graduation(shop):
    shop("pattern", "P001", "--evidence", "R040-E01")
    assert "graduate" in dict(found(shop))
    shop("mark", "failed", "P001")
    assert "established" in shop.line("P001")
    assert "graduate" not in dict(found(shop, "--stage", "distil"))


@pytest.mark.parametrize(("results", "proposed"), [("ww", False), ("www", True), ("wwwf", True), ("wwwff", False)])
def test_a_procedure_that_keeps_working_becomes_a_skill(bimri, results, proposed):
    bimri.cycle(("log", 'Release: "tag" it, <then> publish.\n1. git tag\n2. make publish', "--type", "procedural"))
    for result in results:
        bimri.cycle(("mark", {"w": "worked", "f": "failed"}[result], "R001-E01"))
    assert found(bimri, "--stage", "distil") == [("skill", ["R001-E01"])] * proposed
    if proposed:
        bimri.write(mine := ".claude/skills/release-tag-publish-1/SKILL.md", "Mine.")
        bimri("maintain", "--apply", 1)
        _, head, body = bimri.read(".claude/skills/release-tag-publish-1-r001-e01/SKILL.md").split("---\n")
        fields = dict(line.split(": ", 1) for line in head.splitlines())
        assert fields["name"] == "release-tag-publish-1-r001-e01"
        assert json.loads(fields["description"]).startswith('Release: "tag"')
        assert "\n2. make publish\n" in body
        assert bimri.read(mine) == "Mine."


def test_one_entry_is_not_both_promoted_and_removed(bimri):
    bimri.cycle(("log", "Tested trick.", "--hot"), ("mark", "worked", "R001-E01"), hours=30 * 24)
    assert "remove: skipped" in bimri("maintain", "--apply", "all")
    assert bimri.tier(1) == ["R001-E01"]


@pytest.mark.parametrize("entries", [[], [{"text": "Checked the queue: nothing to do."}]])
def test_a_thousand_idle_runs_propose_nothing(bimri, entries):
    load_runs(bimri.root, [{"date": "2026-07-01T00:00:00Z", "entries": entries, "why": "Nothing to do."}] * 1000)
    assert found(bimri) == []
    assert len(list((bimri / ".bimri/log").iterdir())) == 1000


def test_dreaming_starts_no_agent_for_nothing_and_hides_no_failing_loop(bimri):
    assert bimri("run", "--curate", "--", "echo", "dreamt") == ""
    for _ in range(3):
        bimri.cycle(outcome="fail")
    assert bimri("run", "--curate", "--", "echo", "dreamt") == ""
    bimri.cycle(("log", "Important.", "-i", "5"), outcome="fail")
    assert "1 add" in bimri("run", "--curate", "--", *COMMAND, "maintain", "--apply", 1)
    assert "[SETTLED:" in bimri.run_log("R005")
    assert bimri.outcomes() == {"fail": 4}
    assert "4 runs in a row" in bimri("status", "--check", status=1)


def test_a_lesson_journaled_twice_is_offered_once(bimri):
    bimri.cycle(("log", "The nightly backups were never restored.", "-i", "4"))
    bimri.cycle(("log", "Nightly backups were never once restored.", "-i", "4"))
    assert [ids for kind, ids in found(bimri) if kind == "add"] == [["R002-E01"]]


def test_a_note_whose_name_looks_like_an_id_is_still_a_note(bimri):
    bimri.log("First.")
    bimri.write(".bimri/inbox/API-Endpoints-C01.md", "Use v2.")
    bimri("maintain", "--apply", "all")
    assert "Use v2." in bimri.hot


def test_a_notes_front_matter_is_no_headline(bimri):
    bimri.log("First.")
    bimri.write(".bimri/inbox/b.md", "---\ndescription: Keep replies short\noriginSessionId: 7\n---\nNo emoji.\n")
    bimri("maintain", "--apply", "all")
    assert "] Keep replies short No emoji. ->" in bimri.hot
