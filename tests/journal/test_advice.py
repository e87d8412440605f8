"""What `log` catches at the write, so that the brief need not."""

import pytest
from support import DAY, labels_in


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
    repo.configure(tier1_max=1)
    assert repo("log", "Store cents.", "--core", "rule") == "R001-E01 is in Tier 1.\n"
    assert "is a rule" in repo("log", "Never deploy on Fridays.", "--core", "rule")
    assert "clipped" in repo("log", "word " * 40, "--hot")
