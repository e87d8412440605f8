"""What the brief spends tokens on, and what `log` catches so that it need not."""

import pytest
from support import DAY, Project, asks_in, ids, labels_in


@pytest.fixture
def repo(tmp_path):
    return Project(tmp_path / "project", session="agent").under_git({"labels.py": ""})


def kinds(repo, stage):
    return [proposal["kind"] for proposal in repo.json("maintain", "--stage", stage)["proposals"]]


# ---- Fading


def test_a_faded_line_stays_for_three_working_runs_and_is_then_counted(repo):
    id = repo.log("Porting labels.py; printing is left.", "--hot")
    repo.now += 30 * DAY
    for _ in range(5):
        assert id in ids(repo.work())
    for number in range(3):
        assert id in ids(repo.work(("log", f"Other work {number}.")))
    brief = repo.work()
    assert id not in ids(brief)
    assert "(1 faded line left out" in brief
    assert repo.tier(2) == [id]
    assert ids(repo.open("labels.py")) == [id]


def test_a_date_ahead_holds_a_line_through_its_day_and_is_then_a_label(repo):
    id = repo.log("The certificate expires on 2026-09-07.", "--hot", "-i", 2)
    repo.now += 60 * DAY
    assert asks_in(repo.work()) == []
    assert repo.tier(2) == [id]
    repo.now += DAY
    assert "2026-09-07 has passed" in repo.labels(id)
    repo.work()
    assert repo.tier(2) == []


@pytest.mark.parametrize("date", ["2026-07-08", "2026-07-09"])
def test_a_date_that_was_not_ahead_is_no_deadline(repo, date):
    id = repo.log(f"The certificate was renewed on {date}.")
    repo.now += 5 * DAY
    assert repo.labels(id) == []


def test_in_a_long_conversation_an_entry_ages_from_its_own_day(repo):
    repo("start")
    repo.now += 21 * DAY
    repo("outcome", "partial")  # so that the run is not taken for dead
    id = repo.log("Small fix pending.", "--hot", "-i", 2)
    assert [found["id"] for found in repo.json("recall", "fix", "--since", "3d")] == [id]
    assert labels_in(repo("start"), id) == ""


# ---- One queue


def test_what_is_dismissed_in_maintain_is_no_longer_asked_or_listed(repo):
    repo.log("Porting labels.", "--hot")
    repo.now += 30 * DAY
    assert len(repo.json("status")["judgment"]) == 1
    repo("maintain", "--dismiss", "all")
    assert repo.json("status")["judgment"] == []
    assert asks_in(repo.work()) == []


def test_what_is_answered_in_a_brief_leaves_the_worklist(repo):
    id = repo.log("Porting labels.", "--hot")
    repo.now += 30 * DAY
    assert kinds(repo, "harvest") == ["remove"]
    assert len(asks_in(repo.work(("mark", "used", id)))) == 1
    assert kinds(repo, "harvest") == []


def test_curation_is_mentioned_at_most_weekly(repo):
    briefs = [
        repo.work(("log", f"Supplier {letter} wants faxes.", "-i", 5), hours=8) for letter in "abcdefghijklmnopqrst"
    ]
    assert sum("Curation is due" in brief for brief in briefs) == 1


# ---- At the write


@pytest.mark.parametrize("flags", [["--hot"], ["--core", "rule"]])
def test_identical_text_refreshes_the_line_that_is_there(repo, flags):
    id = repo.log("The queue is still blocked.", *flags)
    repo.now += 20 * DAY
    assert repo("log", "The queue is  still blocked.", *flags).startswith(f"{id} says that already")
    assert repo.tier(1) + repo.tier(2) == [id]
    assert labels_in(repo.work(), id) == ""


def test_a_like_line_is_named_with_the_command_that_retires_it(repo):
    id = repo.log("Porting labels to API v2; printing is left.", "--hot")
    assert repo("log", "Porting labels to API v2; tests are left.", "--hot").endswith(f" mark closed {id}\n")
    assert "mark closed" not in repo("log", "The carrier wants a new contract.", "--hot")


def test_a_clipped_headline_and_a_full_tier_1_are_mentioned(repo):
    repo.configure(tier1_max=2)
    assert repo("log", "Store cents.", "--core", "rule") == "R001-E01 is in Tier 1.\n"
    assert "needs no flag" in repo("log", "Never deploy on Fridays.", "--core", "rule")
    assert "clipped" in repo("log", "word " * 40, "--hot")


@pytest.mark.parametrize("bullet", ["- ", "* ", "1. ", "- [ ] "])
@pytest.mark.parametrize("tier", [1, 2])
def test_a_plain_bullet_becomes_an_entry_where_it_stands(repo, tier, bullet):
    first = repo.log("First.", *(["--core", "rule"] if tier == 1 else ["--hot"]))
    repo.edit("bimri.md", repo.line(first), f"{bullet}Use uv, never pip.\n{repo.line(first)}")
    assert "\nR002-E01 Use uv, never pip.\n" in repo.work()
    assert repo.tier(tier) == ["R002-E01", first]
    repo.work()
    assert repo.tier(tier) == ["R002-E01", first]


# ---- What is not proposed


@pytest.mark.parametrize(
    ("text", "proposed"),
    [
        ("Amounts are integer cents.", True),
        ("The migration is half done.", False),
        ("The audit is due by Friday.", False),
        ("The contract runs out on 2027-01-31.", False),
        ("labels.py emits A6.", False),
    ],
)
def test_only_what_bears_on_the_whole_project_is_promoted(repo, text, proposed):
    id = repo.log(text)
    repo.work(("mark", "worked", id))
    assert ("promote" in kinds(repo, "refine")) == proposed


@pytest.mark.parametrize(
    ("query", "proposed"), [("customs tariff", True), ("previous decisions", False), ("cents rounding", False)]
)
def test_only_a_real_search_in_vain_becomes_a_gap(repo, query, proposed):
    repo.log("Amounts are integer cents.")
    for _ in range(3):
        repo.work(("recall", query))
    assert ("gap" in kinds(repo, "refine")) == proposed


@pytest.mark.parametrize(
    ("text", "proposed"),
    [
        ("old.py needs bash.", True),
        ("Removed old.py; do not recreate it.", False),
        ("read_all in old.py is slow.", False),
    ],
)
def test_a_note_that_outlives_its_file_is_not_stale(repo, text, proposed):
    repo.commit({"old.py": "def read_all():\n    pass\n"})
    repo.log(text, "--hot")
    repo.git("mv", "old.py", "new.py")
    assert ("stale" in kinds(repo, "refine")) == proposed
