"""A kill at any write of the upgrade from 4.1.0 loses nothing, revives nothing and publishes nothing private."""

import re

import pytest
from store.test_faults import trials

from release import PINNED

pytestmark = [pytest.mark.slow_fault, pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")]

KEYS = ("id", "text", "place", "closed", "superseded_by", "tags", "key", "uses")
PRIVATE_WORDS = {"private": "marmalade", "shared": "marmalade", "withheld": "marmalade|heron"}


def ids_of(store):
    paths = (PINNED["4.1"] / "stores" / store).rglob("*.md")
    text = "".join(path.read_text(encoding="utf-8") for path in paths)
    return sorted(set(re.findall(r"\[(?:ID:|CAPTURE:|(?=P\d))([RP]\d[\w-]+)\]", text)))


def answers(project, ids):
    found = [result for at in range(0, len(ids), 10) for result in project.json("recall", *ids[at : at + 10])]
    return [{key: result[key] for key in KEYS} for result in found]


@pytest.mark.parametrize("store", PRIVATE_WORDS)
def test_an_upgrade_that_is_killed_can_be_run_again(released, store):
    project, ids, found = released(store), ids_of(store), []
    for _ in trials(project, "kill", ["init"]):
        project("init")
        found.append(answers(project, ids))
        project.git("add", "-A")
        project.git("grep", "--cached", "-iE", PRIVATE_WORDS[store], status=1)
        assert project.holding("marmalade") == []
    whole = answers(project, ids)  # of the last attempt, which met no fault
    assert [result["id"] for result in whole] == ids
    for killed_at, results in enumerate(found, 1):
        assert results == whole, killed_at
