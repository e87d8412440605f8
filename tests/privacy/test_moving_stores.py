"""A store leaves the project under a user install, and `init` brings it back: whole, and safe against a kill."""

import itertools
import os
import shutil

import pytest
from support import Project, copy_with_links
from support.user_install import RULE, User, make_repository, work_tree

NOTES = ["Ask before deploying.", RULE]
CHANGES = ("write", "link", "replace", "rename", "unlink", "rmdir")


def with_store(project):
    project.work(("log", RULE, "--core", "rule"), ("log", NOTES[0], "--before", "make deploy"))
    return project


@pytest.fixture
def user(tmp_path):
    """A repository with a store in it, whose user has since run `init --user`."""
    return User(with_store(make_repository(Project(tmp_path / "world/project"))).root).installed()


def is_killed(action, step):
    """Carry out `action` in a child process, which dies just before its `step`th change to a file."""
    if child := os.fork():
        status = os.waitpid(child, 0)[1]
        assert os.WEXITSTATUS(status) in (0, 9)
        return bool(status)
    count = itertools.count(1)

    def fatal(real):
        return lambda *args, **more: os._exit(9) if next(count) == step else real(*args, **more)

    try:
        for name in CHANGES:
            setattr(os, name, fatal(getattr(os, name)))
        action()
        os._exit(0)
    finally:
        os._exit(1)


def after_each_kill(project, action):
    """Yield with the files as a kill at each step of `action` leaves them."""
    world = project.root.parent
    saved = copy_with_links(world, world.with_name("saved"))
    for step in itertools.count(1):
        shutil.rmtree(world)
        copy_with_links(saved, world)
        if not is_killed(action, step):
            assert step > 20
            return
        yield step


def test_the_next_conversation_moves_it_out_whole_and_says_so_once(user):
    Project(user.root).converse("earlier", "Patch this for Walrus Ltd.")
    user.append("bimri.md", "<!-- My own remark. -->\n")
    kept = {".bimri/inbox/idea.md": "An idea.\n", ".bimri/inbox/deadlock": "A trace.\n", ".bimri/inbox/.draft": "x"}
    for name, text in kept.items():
        user.write(name, text)
    brief = user.hook("SessionStart")
    assert RULE in brief
    assert f"moved out of the project, to {user.store.root}" in brief
    assert sorted(work_tree(user)) == ["src", "src/app.py"]
    assert user.holding(RULE) == []
    assert "My own remark." in user.store.hot
    assert user.recall("Walrus") == ["R002-C01"]
    assert "moved out" not in user.hook("SessionStart", "next")
    assert {name: user.store.read(name) for name in kept} == kept


@pytest.mark.parametrize("reason", ["bimri-engine.py", "BIMRI-PROTOCOL.md", "tracked"])
def test_it_stays_in_a_project_that_has_chosen_to_have_it(user, reason):
    if reason == "tracked":
        user.git("add", "-f", "bimri.md", ".bimri/log", ".bimri/state.json")
        user.commit()
    else:
        user.write(reason, "")
    assert RULE in user.hook("SessionStart")
    assert RULE in user.hot
    assert "R001-E01" in user.run_log("R001")


def test_the_plugin_moves_it_only_once_its_data_folder_has_outlasted_a_conversation(repo):
    user = User(with_store(repo).root)
    assert RULE in user.hook("SessionStart")
    assert user.stores == []
    user.hook("SessionEnd")
    assert RULE in user.hook("SessionStart", "next")
    assert not (user / ".bimri").exists()


@pytest.mark.parametrize("start", ["side", "project/src"])
def test_it_moves_from_wherever_the_conversation_starts(user, start):
    side = user.worktree("side")
    assert RULE in User(user.root.parent / start, user.home).hook("SessionStart")
    assert not (user / ".bimri").exists()
    assert user.notes() == side.notes() == NOTES


def test_a_conversation_that_is_open_during_the_move_goes_on_in_its_run(user):
    run = user.log("Before.", session="long").partition("-")[0]
    user.hook("SessionStart")
    assert user.log("After.", session="long") == f"{run}-E02"


def test_two_copies_of_one_project_keep_their_own_notes(user):
    copy = User(shutil.copytree(user.root, user.root.parent / "backup/project"), user.home)
    user.log("Only in the first.")
    copy.log("Only in the copy.")
    user.hook("SessionStart")
    copy.hook("SessionStart", "s2")
    assert user.notes() == sorted([*NOTES, "Only in the first."])
    assert copy.notes() == sorted([*NOTES, "Only in the copy."])


def test_init_moves_it_back_and_there_it_stays(user):
    user.converse("talk", "Patch this for Walrus Ltd.")
    assert "move the memory here" in user("init", ".", "--dry-run")
    assert not (user / ".bimri").exists()
    assert "move the memory here" in user("init", ".")
    user.hook("SessionStart", "next")
    assert user.stores == []
    assert RULE in user.hot
    assert user.recall("Walrus") == ["R002-C01"]
    assert user.holding("Walrus Ltd") == []
    assert ".bimri/" not in user.changes()


@pytest.mark.slow_fault
def test_a_kill_at_any_step_of_the_move_out_loses_nothing(user):
    for step in after_each_kill(user, lambda: user.hook("SessionStart")):
        user.log("Written after the kill.")
        assert RULE in user.hook("SessionStart", "next"), step
        assert user.notes() == [*NOTES, "Written after the kill."], step
        assert set(work_tree(user)) - {".bimri"} == {"src", "src/app.py"}, step  # an empty folder may stay


@pytest.mark.slow_fault
def test_a_kill_at_any_step_of_the_move_back_loses_nothing(user):
    user.hook("SessionStart")
    for step in after_each_kill(user, lambda: user("init", ".")):
        user.log("Written after the kill.")
        user("init", ".")
        assert user.notes() == [*NOTES, "Written after the kill."], step
        assert RULE in user.hot, step
