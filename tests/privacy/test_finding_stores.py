"""A store in the data folder follows its repository, and no other."""

import errno
import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from unittest import mock

import pytest
from support import COMMAND, engine
from support.user_install import RULE, User, make_repository, work_tree

URL = "https://example.com/acme/shop.git"


@pytest.fixture
def user(tmp_path):
    return User(tmp_path / "project").installed()


@contextmanager
def read_only(folder):
    """As in a sandbox. Permissions would not stop root."""

    def guarded(real):
        def call(path, *args, **more):
            if str(path).startswith(str(folder)):
                raise OSError(errno.EROFS, os.strerror(errno.EROFS))
            return real(path, *args, **more)

        return call

    def access(path, mode, real=os.access):
        return real(path, mode) and not (mode & os.W_OK and str(path).startswith(str(folder)))

    with mock.patch.multiple(os, makedirs=guarded(os.makedirs), unlink=guarded(os.unlink), access=access):
        yield


def moved(project, name):
    project.root.rename(project.root.parent / name)
    return project.at(name)


def emptied(project):
    shutil.rmtree(project.root)
    return project.at(project.root.name)


def test_status_says_where_the_store_is(user):
    user.log(RULE)
    assert str(user.store.root) in user("status").replace("~", str(user.home))


def test_after_a_move_and_not_by_what_takes_its_place(user):
    make_repository(user).log(RULE)
    there = moved(user, "elsewhere")
    newcomer = user.at("project")
    assert newcomer.notes() == []
    make_repository(newcomer).log("Another project.")
    assert newcomer.notes() == ["Another project."]
    assert there.notes() == [RULE]


@pytest.mark.parametrize("files", [[], ["plan.txt"]])
def test_a_plain_folder_after_a_move_and_not_by_what_takes_its_place(user, files):
    for name in files:
        user.write(name, "Paint the shed.")
    user.log(RULE)
    there = moved(user, "elsewhere")
    newcomer = user.at("project")
    newcomer.write("plan.txt", "Another plan altogether.")
    assert newcomer.notes() == []
    newcomer.log("Another project.")
    assert there.notes() == [RULE]
    assert newcomer.notes() == ["Another project."]


def test_a_plain_folder_whose_files_have_all_changed(user):
    user.write("plan.txt", "Paint the shed.")
    user.log(RULE)
    (user / "plan.txt").rename(user / "done.txt")
    assert user.notes() == [RULE]


def test_a_plain_folder_that_is_restored_from_a_backup_but_not_the_backup(user):
    user.write("plan.txt", "Paint the shed.")
    user.log(RULE)
    shutil.copytree(user.root, user.root.parent / "backup")
    assert user.at("backup").notes() == []
    shutil.rmtree(user.root)
    assert moved(user.at("backup"), "project").notes() == [RULE]


def test_after_git_init_and_then_a_move(user):
    user.log(RULE)
    make_repository(user).hook("SessionStart")
    assert moved(user, "elsewhere").notes() == [RULE]
    assert make_repository(user.at("project")).notes() == []


@pytest.mark.parametrize("first", ["main", "side"])
def test_from_every_worktree_and_after_one_is_removed(user, first):
    trees = {"main": make_repository(user), "side": user.worktree("side")}
    trees[first].log(RULE)
    assert [tree.notes() for tree in trees.values()] == [[RULE], [RULE]]
    user.git("worktree", "remove", trees["side"].root)
    assert user.notes() == [RULE]


def test_from_the_worktrees_of_a_bare_clone(user):
    make_repository(user).git("clone", "-q", "--bare", ".", "../bare.git")
    one, two = (user.at("bare.git").worktree(name) for name in ("one", "two"))
    one.log(RULE)
    assert two.notes() == [RULE]


@pytest.mark.parametrize(
    ("url", "found"),
    [
        (URL, True),
        ("git@example.com:acme/shop.git", True),
        ("ssh://git@example.com/acme/shop", True),
        ("https://ann:fake-token@example.com/acme/shop/", True),
        ("https://example.com/acme/shop-2.git", False),
        ("https://example.com/other/shop.git", False),
        ("https://example.org/acme/shop.git", False),
    ],
)
def test_in_a_fresh_clone_by_any_spelling_of_its_origin(user, url, found):
    make_repository(user).git("remote", "add", "origin", URL)
    user.log(RULE)
    again = make_repository(emptied(user))
    again.git("remote", "add", "origin", url)
    assert again.notes() == [RULE] * found
    again.log("More.")
    assert user.at("home/.local").holding("fake-token") == []


def test_an_origin_that_is_added_later_counts_too(user):
    make_repository(user).log(RULE)
    user.git("clone", "-q", "--bare", ".", "../hub.git")
    user.git("remote", "add", "origin", user.root.parent / "hub.git")
    user.hook("SessionStart")
    emptied(user).git("clone", "-q", user.root.parent / "hub.git", ".")
    assert user.notes() == [RULE]


def test_a_second_project_from_one_template_does_not_get_the_firsts_memory(user):
    template = make_repository(user.at("template"))
    first = template.clone("first")
    first.log(RULE)
    first.git("remote", "set-url", "origin", URL)
    first.hook("SessionStart")
    assert template.clone("second").notes() == []
    assert first.notes() == [RULE]


def test_a_clone_does_not_inherit_from_the_plain_folder_that_was_there(user):
    user.log(RULE)
    emptied(user).git("clone", "-q", make_repository(user.at("theirs")).root, ".")
    assert user.notes() == []
    user.log("Theirs.")
    assert user.notes() == ["Theirs."]


def test_a_repository_below_a_folder_with_a_store_has_its_own(user):
    user.log(RULE)
    assert user.at("project/notes").notes() == [RULE]
    assert make_repository(user.at("project/lib")).notes() == []


@pytest.mark.parametrize("kind", ["made here", "clone", "clone with no origin"])
def test_what_a_sandboxed_agent_writes_first_is_found_though_gits_folder_is_read_only(user, kind):
    project = make_repository(user) if kind == "made here" else make_repository(user).clone("clone")
    if kind == "clone with no origin":
        project.git("remote", "remove", "origin")
    with read_only(project / ".git"):
        project.log("One.")
        keys = sorted(user.data.glob("stores/keys/*"))
        project.log("Two.")
        assert project.notes() == ["One.", "Two."]
        assert sorted(user.data.glob("stores/keys/*")) == keys
    project.hook("SessionStart")
    assert moved(project, "elsewhere").notes() == ["One.", "Two."]


@pytest.mark.parametrize("has_store", [False, True])
def test_an_unwritable_data_folder_is_an_error_that_names_the_remedy(user, has_store):
    before = work_tree(make_repository(user))
    if has_store:
        user.log(RULE, "--core", "rule")
    with read_only(user.data):
        done = user.attempt("log", "Not kept.", status=1)
        assert user.notes() == [RULE] * has_store
    assert done.stdout == ""
    assert str(user.data) in done.stderr
    assert "`init .`" in done.stderr
    assert work_tree(user) == before


def test_a_write_is_not_acknowledged_if_the_project_could_not_find_it_again(user):
    user.write(user.data / "stores/keys", "")
    assert user.attempt("log", RULE).returncode == 1


def test_a_plugin_that_cannot_write_the_data_folder_says_so(bimri):
    user = User(make_repository(bimri).root)
    before = work_tree(user)
    with read_only(user.data):
        told = user.hook("SessionStart")
    assert str(user.data) in told
    assert work_tree(user) == before


@pytest.mark.parametrize("other", ["project", "side"])
def test_a_second_writer_that_comes_while_the_store_is_being_made_gets_the_same_one(user, other):
    make_repository(user).worktree("side")
    places, replace = [], engine.replace

    def look_first(*args, **more):
        places.append(engine.find_site(str(user.root.parent / other)).root)
        return replace(*args, **more)

    with mock.patch.object(engine, "replace", look_first):
        user.log(RULE)
    assert set(places) == {str(user.store.root)}


@pytest.mark.parametrize("wiring", ["plugin", "init"])
def test_conversations_that_start_together_on_first_use_all_get_their_brief(repo, wiring):
    """The plugin's hooks race to copy the engine, and those of `init --user` to move the store."""
    repo.work(("log", RULE, "--core", "rule"))
    user = User(repo.root).installed() if wiring == "init" else User(repo.root)
    hooks = [user.spawn(*COMMAND, "hook", "--user", stdin=subprocess.PIPE) for _ in range(4)]
    for number, hook in enumerate(hooks):
        payload = {"hook_event_name": "SessionStart", "session_id": f"s{number}", "source": "startup"}
        print(json.dumps(payload), file=hook.stdin, flush=True)
    assert [RULE in hook.communicate()[0] for hook in hooks] == [True] * 4
    assert len(user.open_runs()) == 4
    assert (user / ".bimri").exists() == (wiring == "plugin")
