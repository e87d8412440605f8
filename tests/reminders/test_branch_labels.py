"""An entry from a branch whose work is not in this checkout says so, and stops once the work arrives."""

import shutil

import pytest
from support import Project, ids, labels_in

NOTE = "The password form is removed."
OPEN, DELETED = ["branch login"], ["deleted branch login, not known to be merged"]


@pytest.fixture
def repo(tmp_path):
    repo = Project(tmp_path / "project", session="agent").under_git({"app.py": "1\n"})
    repo.work(("log", "A first note."))
    return repo


def branch_off(repo, when="before", in_run=True):
    """Two commits on `login`, with a note before, between or after them; then main moves on."""
    repo.git("switch", "-c", "login")
    if in_run:
        repo("start")
    steps = [lambda: repo.commit({"login.py": "1\n"}), lambda: repo.commit({"login.py": "1\n2\n"})]
    steps.insert(["before", "between", "after"].index(when), lambda: repo.log(NOTE, "--hot"))
    for step in steps:
        step()
    if in_run:
        repo("close")
    if repo.git("status", "--porcelain"):
        repo.commit(message="Memory")
    repo.git("switch", "main")
    repo.commit({"app.py": "2\n"})
    return "R002-E01"


ENDINGS = {
    "open": ([], OPEN),
    "abandoned": (["branch -D login"], DELETED),
    "merged": (["merge login"], []),
    "merged and deleted": (["merge login", "branch -d login"], []),
    "squashed": (["merge --squash login", "commit -m Login"], []),
    "squashed and deleted": (["merge --squash login", "commit -m Login", "branch -D login"], []),
    "rebased": (["rebase main login", "switch main"], OPEN),
    "rebased and merged": (["rebase main login", "switch main", "merge login", "branch -d login"], []),
    "picked": (["cherry-pick main..login", "branch -D login"], []),
    "brought up to date": (["switch login", "merge main", "switch main"], OPEN),
    "thrown away by a reset": (["branch -f login main"], OPEN),
    "abandoned, its name used again": (["branch -D login", "branch login"], OPEN),
    "merged, its name used again": (
        ["merge login", "branch -d login", "switch -c login", "commit --allow-empty -m x", "switch main"],
        [],
    ),
    "renamed": (["branch -m login auth"], ["branch auth"]),
    "renamed twice": (["branch -m login auth", "branch -m auth sso"], ["branch sso"]),
    "renamed and checked out": (["branch -m login auth", "switch auth"], []),
    "renamed and merged": (["branch -m login auth", "merge auth"], []),
}


@pytest.mark.parametrize(("when", "in_run"), [("before", False), ("between", True), ("after", False)])
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_label_follows_the_fate_of_the_branch(repo, ending, when, in_run):
    id = branch_off(repo, when, in_run)
    assert repo.labels(id) == OPEN
    commands, labels = ENDINGS[ending]
    for command in commands:
        repo.git(*command.split())
    assert repo.labels(id) == labels


def test_every_view_has_the_label_and_the_branch_itself_has_none(repo):
    id = branch_off(repo)
    assert labels_in(repo.work(), id) == "branch login"
    assert labels_in(repo.ask("Is the password form removed?"), id) == "0d, branch login"
    assert "branch login" in repo("recall", "password")
    assert repo.json("recall", "password")[0]["branch"] == "login"
    repo.git("switch", "-c", "more", "login")
    assert repo.labels(id) == []


def test_a_branch_that_is_renamed_before_its_first_commit_is_not_deleted(repo):
    repo.git("switch", "-c", "tmp")
    id = repo.log(NOTE, "--core", "decision")
    repo.git("branch", "-m", "login")
    repo.commit({"login.py": "1\n"})
    assert labels_in(repo.work(), id) == ""
    repo.git("switch", "main")
    assert repo.labels(id) == OPEN
    repo.git("merge", "login")
    assert labels_in(repo.work(), id) == ""


def test_a_branch_that_only_caught_up_with_main_is_not_merged(repo):
    repo.git("branch", "login")
    repo.commit({"app.py": "2\n"})
    repo.git("switch", "login")
    id = repo.log(NOTE)
    repo.git("merge", "main")
    repo.commit({"login.py": "1\n"})
    repo.git("switch", "main")
    assert repo.labels(id) == OPEN


@pytest.mark.parametrize("merge", [["merge login"], ["merge --squash login", "commit -m Login"]])
def test_a_worktree_is_labelled_until_its_work_is_merged(repo, merge):
    other = repo.worktree("login")
    other("start")
    id = other.log(NOTE, "--hot")
    assert other.labels(id) == []
    assert repo.labels(id) == OPEN
    other.commit({"login.py": "1\n"})
    other("close")
    assert repo.labels(id) == OPEN
    for command in [*merge, f"worktree remove {other.root}", "branch -D login"]:
        repo.git(*command.split())
    assert repo.labels(id) == []


def test_going_back_before_the_merge_brings_the_label_back(repo):
    id = branch_off(repo)
    repo.git("merge", "login")
    assert repo.labels(id) == []
    repo.git("reset", "--hard", "HEAD~")
    assert repo.labels(id) == OPEN


@pytest.mark.parametrize("action", ["used", "active", "core"])
def test_one_mark_settles_what_git_cannot_tell(repo, action):
    id = branch_off(repo)
    repo.git("branch", "-D", "login")
    repo.commit({"login.py": "The same work, changed in review.\n"})
    assert repo.labels(id) == DELETED
    repo("mark", action, id)
    (repo / ".bimri/local/ledger.json").unlink()
    assert labels_in(repo.work(), id) == ""


def test_closing_settles_it_too(repo):
    id = branch_off(repo)
    repo.git("branch", "-D", "login")
    repo("mark", "closed", id)
    assert id not in ids(repo.work())


def test_using_a_note_of_an_open_branch_does_not_merge_it(repo):
    id = branch_off(repo)
    repo("mark", "used", id)
    assert repo.labels(id) == OPEN


def test_the_same_words_on_main_say_that_it_holds_there(repo):
    id = branch_off(repo)
    assert repo.log(NOTE, "--hot") == id
    assert repo.labels(id) == []


def test_a_note_of_main_is_labelled_only_where_its_commit_is_missing(repo):
    repo.git("branch", "old")
    repo.commit({"new.py": ""})
    id = repo.log("new.py is generated.")
    repo.git("switch", "-c", "younger")
    assert repo.labels(id) == []
    repo.git("switch", "old")
    assert repo.labels(id) == ["branch main"]


def test_what_main_gained_after_a_branch_left_it_is_not_gone_there(repo):
    repo.git("branch", "old")
    repo.write("new.py", "")
    new, old = repo.log("new.py is generated."), repo.log("app.py is generated.")
    repo.commit()
    repo.git("switch", "old")
    repo.git("rm", "app.py")
    assert repo.labels(new) == ["branch main"]
    assert repo.labels(old) == ["app.py is gone"]


@pytest.mark.parametrize("ending", ["open", "abandoned", "merged and deleted", "squashed and deleted"])
def test_in_a_shared_store(tmp_path, ending):
    repo = Project(tmp_path / "project", session="agent").under_git({"app.py": "1\n"}, private=False)
    repo("init", "--shared")
    repo.work(("log", "A first note."))
    repo.commit()
    branch_off(repo)
    commands, labels = ENDINGS[ending]
    for command in commands:
        repo.git(*command.split())
    assert [result["labels"] for result in repo.json("recall", "password")] == [labels]
    if not labels:
        repo.git("clone", "--single-branch", ".", "../clone")
        assert [result["labels"] for result in Project(repo / "../clone").json("recall", "password")] == [["by Test"]]


def test_with_no_git_program_the_rest_works(repo):
    id = branch_off(repo)
    other = repo.log("app.py is generated.", "--hot", env={"PATH": "/nowhere"})
    brief = repo("start", env={"PATH": "/nowhere"})
    assert labels_in(brief, id) == "branch login"
    assert labels_in(brief, other) == ""


def test_git_is_not_asked_again_while_the_checkout_stands_still(repo):
    branch_off(repo)
    repo.work()
    repo.write("../bin/git", f"#!/bin/sh\necho \"$@\" >> '{repo / '../asked'}'\n")
    (repo / "../bin/git").chmod(0o755)
    assert "branch login" in repo("start", env={"PATH": str(repo / "../bin")})
    assert not (repo / "../asked").exists()


def test_a_note_keeps_its_branch_label_after_a_later_run_used_it(repo):
    id = branch_off(repo)
    repo.git("switch", "login")
    repo.work(("mark", "used", id))
    repo.git("switch", "main")
    shutil.rmtree(repo / ".bimri/local")
    assert labels_in(repo("start"), id) == "branch login"
