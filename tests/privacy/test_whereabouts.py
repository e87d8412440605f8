"""A conversation's writes go to its project, and an ID says which store it is in."""

import json

import pytest
from support import Project
from support.user_install import RULE, User, make_repository, work_tree

BRITISH = "Answer in British English."


@pytest.fixture
def user(tmp_path):
    return make_repository(User(tmp_path / "project", session="agent").installed())


@pytest.fixture
def above(tmp_path):
    """A conversation in a folder that holds two repositories, each with a note on its file."""
    above = User(tmp_path / "code", session="agent").installed()
    for name in ("api", "web"):
        make_repository(above.at(f"code/{name}")).log(f"src/app.py of {name} must stay small.", session="")
    above.hook("SessionStart")
    return above


@pytest.mark.parametrize("wiring", ["user", "project"])
@pytest.mark.parametrize("place", ["scratch", "home", "project/vendor/lib", "another repository"])
def test_a_write_after_cd_goes_to_the_conversations_project(tmp_path, wiring, place):
    project = make_repository((User if wiring == "user" else Project)(tmp_path / "project", session="agent"))
    project.installed() if wiring == "user" else project("init")
    there = project.at(place)
    if place not in ("scratch", "home"):
        make_repository(there)
    project.hook("SessionStart")
    there.log(RULE)
    there("outcome", "success")
    project.hook("SessionEnd")
    assert project.text_of("R001-E01") == RULE
    assert project.outcomes() == {"success": 1}
    assert not (there / ".bimri").exists()
    assert len(User(project.root).stores) == (wiring == "user")


def test_so_it_does_from_a_repository_with_a_store_and_after_a_compaction_there(user):
    other = make_repository(user.at("other"))
    other.log("Theirs.", session="")
    user.hook("SessionStart")
    other.hook("SessionStart", source="compact", env={"CLAUDE_PROJECT_DIR": str(user.root)})
    other.log(RULE)
    assert user.notes() == [RULE]
    other.session = ""
    assert other.notes() == ["Theirs."]


def test_root_names_another_project(user):
    other = make_repository(user.at("other"))
    user.hook("SessionStart")
    user.log(RULE, "--root", other.root)
    assert user.notes() == []
    assert User(other.root).notes() == [RULE]


def test_above_several_repositories_each_ones_notes_come_with_its_files(above):
    for name, other in (("api", "web"), ("web", "api")):
        told = above.open(f"{name}/src/app.py", session="agent")
        assert f"of {name} must" in told
        assert f"of {other} must" not in told


def test_above_several_repositories_a_write_says_where_it_went(above):
    before = work_tree(above)
    above.open("web/src/app.py", session="agent")
    assert str(above / "web") in above("log", RULE)
    above("log", "Written inside.", cwd=above / "api/src")
    assert RULE in User(above / "web", above.home).notes()
    assert "Written inside." in User(above / "api", above.home).notes()
    assert work_tree(above) == before


def test_before_any_of_them_is_touched_a_write_says_so_too_and_is_found_from_there(above):
    assert str(above.root) in above("log", RULE, "--core", "rule")
    assert RULE in above.hook("SessionStart", "next")


def test_above_several_repositories_a_command_is_held_for_the_one_that_it_enters(above):
    User(above / "api", above.home).log("Ask before deploying.", "--before", "make deploy")

    def answer(command):
        call = {"tool_name": "Bash", "tool_input": {"command": command}}
        return above("hook", "--user", stdin=json.dumps({"hook_event_name": "PreToolUse", "session_id": "s", **call}))

    assert answer("cd web && make deploy") == ""
    assert "Ask before deploying." in answer("cd api && make deploy")


@pytest.fixture
def both(user):
    """The project and the personal store each have an R001-E01."""
    assert user.log(RULE, "--core", "rule") == "R001-E01"
    assert user.log(BRITISH, "--core", "pref", "--personal") == "my:R001-E01"
    return user


@pytest.mark.parametrize("command", ["start", "recall British --personal", "recall my:R001-E01"])
def test_a_personal_id_says_so_wherever_it_is_printed(both, command):
    told = both(*command.split())
    assert BRITISH in told
    assert told.count("R001-E01") - told.count("my:R001-E01") == (command == "start")
    assert "my:R001-E01" in told


@pytest.mark.parametrize("command", ["forget ID", "mark closed ID", "log Changed. --supersedes ID"])
@pytest.mark.parametrize(("id", "gone", "kept"), [("my:R001-E01", BRITISH, RULE), ("R001-E01", RULE, BRITISH)])
def test_an_id_alone_chooses_the_store(both, command, id, gone, kept):
    both(*command.replace("ID", id).split())
    brief = both("start", session="next")
    assert gone not in brief
    assert kept in brief


def test_ids_of_both_stores_in_one_command_change_neither(both):
    assert "two stores" in both.refused("forget", "R001-E01", "my:R001-E01", status=2)
    assert (both.text_of("R001-E01"), both.text_of("my:R001-E01")) == (RULE, BRITISH)


def test_a_personal_id_in_an_entrys_text_is_only_text(both):
    assert both.text_of(both.log("my:R001-E01 holds here too.")) == "my:R001-E01 holds here too."


def test_a_refusal_names_a_personal_id_as_one(both):
    assert "my:R001-E09" in both.refused("mark", "closed", "my:R001-E09")
