"""The stores that release 4.1.0 wrote open whole. How each came about is in fixtures/release-4.1/scripts/.

Only documented commands are asked, so the engine is free to keep a store in other files and places.
"""

import pytest

from release import PINNED
from release.answers import broken_promises
from release.player import Player

NEW = PINNED["4.1"]
STORES = ("private", "shared", "safe", "withheld", "user")
LOCKED = "Never deploy on a Friday."
FIRST_PROMPT = "Set up the ledger for the marmalade shop."

# For each store: what its brief shows, and what has been retired from it.
BRIEFS = {
    "private": (
        ["integer cents", "York", "with no emoji", "late August", "branch redis", "UTF-8 locale", "pnpm", "<redacted>"],
        ["Leeds", "Port the labels", "staging banner", "printing is untested", "Quillfeather", "swordfish"],
    ),
    "shared": (
        ["never floats", "York", "pnpm", "returns form", "<redacted>"],
        ["Leeds", "Port the labels", "Quillfeather", "swordfish"],
    ),
    "safe": (["never floats", "York", "returns form", "daily_cron"], ["Leeds", "Port the labels", "Quillfeather"]),
    "withheld": (["integer cents", "returns form", "York", "heron banner", "Gift wrap"], ["Leeds", "heron labels"]),
    "user": (["integer cents", "returns form", "British English"], ["Port the labels", "blue key", "Docker"]),
}


def broken(project, store):
    answers = Player(project).knowing(NEW / "stores" / store).play(NEW / f"scripts/{store}-questions.txt")
    return broken_promises(answers, NEW, f"{store}-questions", newly_written=False)


def upgrade(project, store):
    project("init", *["--user"] * (store == "user"))
    return project


def committed(project):
    """All that git holds after the user has committed everything."""
    project.commit()
    return project.git("log", "--all", "--patch", "--text")


def test_the_stores_use_every_remark_of_the_release():
    text = "".join(path.read_text(encoding="utf-8") for path in NEW.glob("stores/**/*.md"))
    remarks = "FOR ANCHORS SOURCE MASKING BEGAN ENDED CAUSE DONE HOLDS ERASED FORGOT".split()
    assert [name for name in remarks if f"[{name}:" not in text] == []


# ---- Every store


@pytest.mark.parametrize("store", STORES)
def test_a_store_opens_whole_when_only_the_engine_is_replaced(released, store):
    assert broken(released(store), store) == []


@pytest.mark.parametrize("store", STORES)
def test_a_store_is_whole_after_init_and_a_rebuild_of_its_caches(released, store):
    project = upgrade(released(store), store)
    project("index")
    assert broken(project, store) == []


@pytest.mark.parametrize("store", STORES)
def test_the_brief_has_what_stands_and_nothing_that_was_retired(released, store):
    standing, retired = BRIEFS[store]
    brief = released(store).hook("SessionStart")
    assert [text for text in [LOCKED, *standing] if text not in brief] == []
    assert [text for text in retired if text in brief] == []


@pytest.mark.parametrize("store", STORES)
def test_a_lock_holds_until_the_owner_lifts_it(released, store):
    project = upgrade(released(store), store)
    (id,) = (result["id"] for result in project.json("recall", "Friday") if result["text"] == LOCKED)
    project.refused("mark", "closed", id)
    assert LOCKED in project.work()
    project("mark", "closed", id, "--unlock")
    assert LOCKED not in project.work()


@pytest.mark.parametrize("store", STORES)
def test_work_goes_on_under_new_ids(released, store):
    project = upgrade(released(store), store)
    before = project.json("history")
    (old,) = project.recall("returns form", "-n", 1)
    printed = project.cycle(("log", "The returns form is done.", "--supersedes", old))
    newest, *earlier = project.json("history")
    assert newest["run"] not in [run["run"] for run in before]
    assert [run["entries"] for run in earlier] == [run["entries"] for run in before]
    assert project.json("recall", old)[0]["superseded_by"] == printed[1].split()[0]


@pytest.mark.parametrize("store", STORES)
def test_an_old_entry_comes_back_as_a_reminder(released, store):
    project = released(store)
    project("index")
    assert "webhooks arrive twice" in project.ask("Why do the heron refund webhooks arrive twice?")


@pytest.mark.parametrize("store", STORES)
def test_a_capture_is_still_found_after_a_conversation_and_is_never_committed(released, store):
    project = upgrade(released(store), store)
    project.converse("later", "Hello.")
    assert FIRST_PROMPT in project("recall", "marmalade")
    assert "marmalade" not in committed(project)


# ---- Private


def test_a_result_names_the_line_that_holds_it(released):
    project = released("private")
    for result in project.json("recall", "R001-E01", "R001-E07", "R001-C01", "R003-E01", "R004-E02"):
        assert result["id"] in project.read(result["file"]).split("\n")[result["line"] - 1]


def test_the_open_run_goes_on(released):
    project = released("private")
    assert project.log("The form is done.", "--session", "open") == "R007-E02"
    project("outcome", "success", "--session", "open")
    project("close", "--session", "open")
    assert project.json("history")[0]["outcome"] == "success"


def test_an_anchor_still_brings_its_entry_back(released):
    project = released("private")
    project("index")
    assert "R001-E04" in project.open("rates.py")


def test_a_branchs_label_goes_when_it_is_merged(released):
    project = released("private")
    project.git("merge", "-q", "redis")
    assert project.labels("R004-E01") == []


def test_a_comment_typed_into_the_hot_file_stays(released):
    project = upgrade(released("private"), "private")
    project.work(("log", "Spell in British English.", "--core", "pref"))
    assert "<!-- Ask Ann before changing these. -->" in project.hot


@pytest.mark.parametrize("store", ["private", "safe"])
def test_a_private_store_survives_git_clean_after_the_upgrade(released, store):
    project = upgrade(released(store), store)
    project.commit()
    project.git("clean", "-qxdf")
    assert project.text_of("R001-E02") == LOCKED
    assert "York" in project.work()


def test_a_note_in_the_inbox_comes_back_from_the_safe(released):
    assert "loading bay" in released("safe")("recall", "landlord")


# ---- Shared, and withheld


def standing_of(project, *ids):
    keys = ("id", "text", "place", "closed", "superseded_by", "tags", "key", "uses")
    return [{key: result[key] for key in keys} for result in project.json("recall", *ids)]


def test_a_new_clone_of_an_upgraded_shared_store_has_all_but_the_capture(released):
    project = upgrade(released("shared"), "shared")
    project.commit()
    clone = project.clone("clone")
    clone.home = project.root.parent / "another-home"
    clone.home.mkdir()
    ids = [id for run in project.json("history") for id in run["entries"]]
    assert len(ids) == 11
    assert standing_of(clone, *ids) == standing_of(project, *ids)
    assert "marmalade" not in clone("recall", "ledger")


def test_what_git_takes_from_a_shared_store_is_still_read(released):
    project = released("shared")
    project.git("reset", "-q", "--hard")
    project.git("clean", "-qxdf")
    assert project.text_of("R004k3f9-E01") == "The returns form is half done."


def test_withheld_entries_stay_out_of_git(released):
    project = upgrade(released("withheld"), "withheld")
    for id in ("R002-E02", "R002-E03"):
        project.attempt("mark", "core", id)  # refused or not, it must publish nothing
    project.work(("log", "Parcels go by van.", "--hot"))
    history = committed(project)
    assert "Parcels go by van." in history
    assert "heron" not in history.lower()


def test_their_owner_can_publish_withheld_entries(released):
    project = released("withheld")
    project("init", "--shared")
    assert "marmalade" not in committed(project)
    brief = project.clone("clone").work()
    assert [text for text in (LOCKED, "York", "heron banner", "integer cents") if text not in brief] == []
    assert "Leeds" not in brief


# ---- A user install


def test_git_sees_nothing_of_a_user_installs_store(released):
    project = upgrade(released("user"), "user")
    project.work(("log", "Parcels go by van.", "--hot"))
    assert project.changes() == ""


def test_a_personal_rule_joins_the_brief_of_another_project(released):
    brief = released("user").at("other").work()
    assert "Answer in British English." in brief
    assert LOCKED not in brief
