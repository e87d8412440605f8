"""The one queue of proposals: what enters it, and how it is answered."""

import pytest
from support import DAY, asks_in


def kinds(repo, stage):
    return [proposal["kind"] for proposal in repo.json("maintain", "--stage", stage)["proposals"]]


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


def test_a_brief_mentions_curation_twice_and_only_for_what_is_sure_to_wait(repo):
    briefs = [repo.work(("log", f"Supplier {letter} wants faxes.", "-i", 5), hours=24) for letter in "abc"]
    assert not any("Curation is due" in brief for brief in briefs)
    repo.write(".bimri/inbox/customs.md", "Switzerland needs customs data.")
    assert sum("Curation is due" in repo.work() for _ in range(16)) == 2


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
