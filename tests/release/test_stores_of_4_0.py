"""The stores that release 4.0.0 wrote open whole."""

import re
import shutil

import pytest
from support import Project

from release import PINNED
from release.answers import broken_promises
from release.player import Player

OLD = PINNED["4.0"]
RECORDS = "ID OUTCOME CLOSED NOTES CAPTURE MISS SETTLED COUNTED USED WORKED FAILED ARCHIVED".split()
FIELDS = "I TAGS AT KEY REV VALID TYPE ABOUT SUPERSEDES BLOCKED IDS AS EV F L".split()
PROPERTIES = "key type about kind restored obs ev".split()

pytestmark = pytest.mark.parametrize("store", ["private", "shared"])


def released_store(store, tmp_path):
    return Project(shutil.copytree(OLD / store, tmp_path / "project"))


def history_of(project):
    """The logs and the archive, but for the log with a capture, which need not stay in the project."""
    files = project.files().items()
    kept = {name: data for name, data in files if name.startswith((".bimri/log", ".bimri/archive"))}
    return {name: data for name, data in kept.items() if b"[CAPTURE:" not in data}


def test_the_released_stores_use_every_record_and_field(store, tmp_path):
    project = released_store(store, tmp_path)
    text = b"".join(project.files().values()).decode()
    assert set(re.findall(r"(?m)(?:^|\] )\[([A-Z]+)(?=:)", text)) == {*RECORDS, *FIELDS}
    assert [name for name in PROPERTIES if f"[{name}:" not in text] == []
    assert (project / ".bimri/local/ledger.json").exists()


def test_a_released_store_opens_whole_and_its_open_run_goes_on(store, tmp_path):
    project = released_store(store, tmp_path)
    before = history_of(project)
    answers = Player(project).knowing(OLD / store).play(OLD / "questions.txt")
    assert broken_promises(answers, OLD, f"questions-{store}", newly_written=False) == []
    after = history_of(project)
    assert [name for name in before if not after[name].startswith(before[name])] == []
