"""Scripts written against release 4.0 get the same answers, and its stores open whole."""

import re
import shutil
import sys

import pytest
from release import PINNED, STORES, assert_as_released, play
from support import COMMAND, REPO, Project

RECORDS = "ID OUTCOME CLOSED NOTES CAPTURE MISS SETTLED COUNTED USED WORKED FAILED ARCHIVED".split()
FIELDS = "I TAGS AT KEY REV VALID TYPE ABOUT SUPERSEDES BLOCKED IDS AS EV F L".split()
PROPERTIES = "key type about kind restored obs ev".split()


def released_store(store, tmp_path):
    return Project(shutil.copytree(PINNED / store, tmp_path / "project"))


def history_of(project):
    """The files that are only ever appended to."""
    return {name: data for name, data in project.files().items() if name.startswith((".bimri/log", ".bimri/archive"))}


def test_commands_and_flags_keep_their_exit_codes_ids_and_json(bimri):
    assert_as_released(play(bimri, "commands", COMMAND), "commands")


@pytest.mark.parametrize("store", STORES)
def test_days_of_scripted_work_get_the_released_answers(bimri, store):
    assert_as_released(play(bimri, "story", COMMAND, store=store), "story")
    assert_as_released(play(bimri, "questions", COMMAND), f"questions-{store}")


@pytest.mark.parametrize("store", STORES)
def test_the_released_stores_use_every_record_and_field(store, tmp_path):
    project = released_store(store, tmp_path)
    text = b"".join(project.files().values()).decode()
    assert set(re.findall(r"(?m)(?:^|\] )\[([A-Z]+)(?=:)", text)) == {*RECORDS, *FIELDS}
    assert [name for name in PROPERTIES if f"[{name}:" not in text] == []
    assert (project / ".bimri/local/ledger.json").exists()


@pytest.mark.parametrize("store", STORES)
def test_a_released_store_opens_whole_and_its_open_run_goes_on(store, tmp_path):
    project = released_store(store, tmp_path)
    before = history_of(project)
    assert_as_released(play(project, "questions", COMMAND), f"questions-{store}", newly_written=False)
    after = history_of(project)
    assert [name for name in before if not after[name].startswith(before[name])] == []


def test_the_entry_point_is_bimri_main(bimri, tmp_path):
    assert 'bimri = "bimri:main"' in (REPO / "pyproject.toml").read_text()
    (tmp_path / "site/bimri").mkdir(parents=True)
    shutil.copy(REPO / "bimri-engine.py", tmp_path / "site/bimri/__init__.py")
    script = [sys.executable, "-c", "import sys; from bimri import main; sys.exit(main())"]
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    assert bimri.execute([*script, "log", "It is installed."], env=installed).stdout.split()[0] == "R001-E01"
    bimri.execute([*script, "no-such-command"], env=installed, status=2)
