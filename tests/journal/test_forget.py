"""`forget` erases an entry's text from every copy, and leaves its ID."""

import pytest
from support import Project

TEXT = "The stockroom door is propped open with a heron statue."


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project", session="s1").wired()


@pytest.mark.parametrize("flags", [[], ["--hot"], ["--core", "fact"], ["--key", "door"]])
def test_the_text_is_in_no_file_and_the_rest_stays(project, flags):
    id, other = project.log(TEXT, *flags), project.log("Store cents.", "--hot")
    project("mark", "used", other)
    project.hook("UserPromptSubmit", prompt="Why is the stockroom door propped open?")
    project("forget", id)
    assert project.holding("heron") == []
    assert project.text_of(id) == "<forgotten>"
    assert project.recall("heron") == []
    assert project.tier(2) == [other]
    assert project("doctor") == "All is well.\n"


def test_an_archived_entry_and_a_long_one_with_a_clipped_headline(project):
    archived = project.log(TEXT, "--hot")
    project("mark", "closed", archived)
    long = project.log("Egrets " + "and more words " * 30 + "\nSecond line on egrets.", "--hot")
    project("forget", archived, long)
    assert project.holding("heron") == []
    assert project.holding("grets") == []


def test_its_id_is_never_used_again_and_cannot_be_revived(project):
    project.hook("SessionStart")
    id = project.log(TEXT, "--hot")
    project("forget", id)
    assert project.log("Next.") == "R001-E02"
    assert "is forgotten" in project.attempt("mark", "active", id).stderr


def test_a_capture_and_a_pattern_can_be_forgotten(project):
    project.converse("s1", TEXT)
    project("pattern", "Egrets nest in the loading bay.", "--evidence", "R001", "--falsify", "None do.")
    project("forget", "R001-C01", "P001")
    assert project.holding("heron") == []
    assert project.holding("Egrets") == []
    assert project("pattern", "Another.", "--evidence", "R001", "--falsify", "No.").startswith("P002")


@pytest.mark.parametrize("unknown", ["R009-E01", "R001", "P001"])
def test_one_unknown_id_fails_and_changes_nothing(project, unknown):
    id = project.log(TEXT)
    done = project.attempt("forget", id, unknown)
    assert done.returncode == 1
    assert unknown in done.stderr
    assert project.text_of(id) == TEXT


def test_the_capture_of_the_same_conversation_is_pointed_out(project):
    project.hook("SessionStart")
    id = project.log(TEXT)
    project.say("Note that a heron props the door open.")
    project.hook("SessionEnd")
    assert "R001-C01" in project("forget", id)


def test_a_short_text_takes_no_other_entry_with_it(project):
    id, other = project.log("pnpm"), project.log("We chose pnpm for workspaces.")
    project("forget", id)
    assert project.text_of(id) == "<forgotten>"
    assert "] pnpm" not in project.run_log("R001")
    assert project.text_of(other) == "We chose pnpm for workspaces."
    assert project.text_of(project.log("Upgrade pnpm soon.")) == "Upgrade pnpm soon."


def test_a_hot_file_in_conflict_keeps_no_forgotten_text(project):
    id = project.log(TEXT, "--hot")
    project.append("bimri.md", conflict := "<<<<<<< ours\n=======\n>>>>>>> theirs\n")
    project("forget", id)
    assert project.holding("heron") == []
    assert conflict in project.hot
