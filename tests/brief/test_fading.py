"""When a line fades from the brief, and what holds it there."""

import pytest
from support import DAY, asks_in, ids, labels_in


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
