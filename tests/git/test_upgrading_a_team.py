"""A team upgrades, each at their own pace, a store that the engine of release 4.0.0 or 4.1.0 shared."""

from contextlib import suppress
from unittest import mock

import pytest
from release import check_out_release
from support import Project, copy_with_links, engine, ids

STANDING = ["Store amounts as cents.", "Never deploy on Fridays.", "The warehouse is in York.", "Port the labels."]
RETIRED = ["The warehouse is in Leeds.", "Fix the staging banner."]


class Old:
    """A released engine."""

    def __init__(self, command):
        self.command = command

    def __call__(self, project, *words):
        return project.execute([*self.command, *words]).stdout

    def log(self, project, *words):
        return self(project, "log", *words).split()[0]


@pytest.fixture(scope="module", params=["4.0", "4.1"])
def original(request, tmp_path_factory):
    command = check_out_release(tmp_path_factory.mktemp("release"), request.param)
    if not command:
        pytest.skip("this checkout lacks the release's commit")
    old, ann = Old(command), Project(tmp_path_factory.mktemp("team") / "ann")
    ann.git("init", "-q")
    ann.commit()
    ann.git("tag", "first")
    old(ann, "init")
    old(ann, "start")
    old.log(ann, STANDING[0], "--core", "rule")
    old.log(ann, STANDING[1], "--core", "rule", "--locked")
    old.log(ann, RETIRED[0], "--core", "fact")
    old(ann, "close")
    old(ann, "init", "--shared")
    old(ann, "start")
    old.log(ann, STANDING[2], "--supersedes", "R001-E03")
    old.log(ann, STANDING[3], "--hot")
    old(ann, "mark", "closed", old.log(ann, RETIRED[1], "--hot"))
    old(ann, "close")
    ann.commit()
    return old, ann


@pytest.fixture
def old(original):
    return original[0]


@pytest.fixture
def ann(original, tmp_path):
    return Project(copy_with_links(original[1].root, tmp_path / "ann"))


def upgrade(project):
    told = project("init")
    project.commit()
    return told


def id_of(project, text):
    return next(found["id"] for found in project.json("recall", text) if found["text"] == text)


def assert_brief(project, standing=STANDING, retired=RETIRED):
    brief = project.work()
    assert [text for text in standing if brief.count(text) != 1] == [], brief
    assert [text for text in retired if text in brief] == [], brief
    return brief


def work_on_an_old_branch(old, project):
    """Returns what then stands, and what is retired."""
    old(project, "start")
    old.log(project, "Refunds take five days.", "--core", "fact")
    old(project, "mark", "closed", "R001-E01")
    project.edit("bimri.md", "Port the labels.", "Port the A6 labels.")
    old(project, "outcome", "success")
    old(project, "close")
    project.commit()
    standing = [*STANDING[1:3], "Refunds take five days.", "Port the A6 labels."]
    return standing, [*RETIRED, STANDING[0], STANDING[3]]


def test_before_init_it_is_read_in_place_and_no_tracked_file_changes(ann):
    assert_brief(ann)
    ann.work(("log", "Refunds take five days.", "--hot"), ("mark", "closed", "R001-E01"))
    assert ann.git("diff", "HEAD") == ""
    assert_brief(ann, [*STANDING[1:], "Refunds take five days."], [*RETIRED, STANDING[0]])
    assert "run `init`, and commit" in ann.attempt("doctor").stdout


def test_before_init_an_edit_of_the_tracked_hot_file_counts(old, ann):
    standing, retired = work_on_an_old_branch(old, ann)
    ann.edit("bimri.md", "Refunds take five days.", "Refunds take six days.")
    ann.commit()
    standing[2] = "Refunds take six days."
    assert_brief(ann, standing, [*retired, "five days"])


def test_init_says_what_to_commit_and_a_new_clone_has_everything(ann):
    assert "git add -A && git commit" in upgrade(ann)
    tracked = ann.git("ls-files", "bimri.md", ".bimri").split()
    assert [name for name in tracked if not name.startswith(".bimri/shared/") and not name.endswith(".keep")] == []
    bob = ann.clone("bob")
    assert ids(assert_brief(ann)) == ids(assert_brief(bob))
    assert ann.changes() == bob.changes() == ""
    assert "locked" in bob.refused("mark", "closed", "R001-E02")
    assert ann("doctor") == "All is well.\n"


def test_every_clone_converts_to_the_same_files(ann):
    bob = ann.clone("bob")
    bob.now += 86400
    upgrade(ann)
    upgrade(bob)
    assert ann.git("ls-tree", "-r", "HEAD") == bob.git("ls-tree", "-r", "HEAD")


def test_a_teammate_who_only_pulls_the_upgrade_loses_nothing(old, ann):
    bob = ann.clone("bob")
    old(bob, "start")
    old.log(bob, "Refunds take five days.", "--core", "fact")
    old(bob, "close")
    upgrade(ann)
    bob.pull(ann)
    assert_brief(bob, [*STANDING, "Refunds take five days."])
    upgrade(bob)
    ann.pull(bob)
    assert_brief(ann, [*STANDING, "Refunds take five days."])


@pytest.mark.parametrize("how", ["--no-rebase", "--rebase"])
def test_two_teammates_upgrade_apart_and_merge(old, ann, how):
    bob = ann.clone("bob")
    standing, retired = work_on_an_old_branch(old, bob)
    old.log(ann, "Gift wrap costs two pounds.", "--core", "fact")
    ann.commit()
    for project, text in ((ann, "Ann ships on Mondays."), (bob, "Bob reviews on Tuesdays.")):
        upgrade(project)
        project.log(text, "--core", "fact")
        project.commit()
        standing.append(text)
    bob.git("pull", "-q", how, "--no-edit", ann.root, "main")
    ann.pull(bob)
    for project in (ann, bob):
        assert_brief(project, [*standing, "Gift wrap costs two pounds."], retired)
        assert project("doctor") == "All is well.\n"


def test_a_branch_from_before_has_todays_memory_and_undoes_nothing(ann):
    ann.git("branch", "old")
    upgrade(ann)
    ann.work(("log", "Refunds take five days.", "--core", "fact"), ("mark", "closed", "R001-E01"))
    ann.commit()
    standing, retired = [*STANDING[1:], "Refunds take five days."], [*RETIRED, STANDING[0]]
    ann.git("checkout", "-q", "old")
    assert_brief(ann, standing, retired)
    ann.log("Found on the old branch.", "--hot")
    assert ann.git("diff", "HEAD") == ""
    ann.git("checkout", "-q", "main")
    assert_brief(ann, [*standing, "Found on the old branch."], retired)
    assert ann.tier(2)[-1] == id_of(ann, "Found on the old branch.")


@pytest.mark.parametrize(("how", "where"), [("merge", "this clone"), ("rebase", "another clone")])
def test_a_branch_that_the_old_engine_went_on_with_is_merged_afterwards(old, ann, how, where):
    other = ann.clone("bob") if where == "another clone" else ann
    ann.git("branch", "start")
    upgrade(ann)
    ann.log("Gift wrap costs two pounds.", "--core", "fact")
    ann.commit()
    other.git("checkout", "-qb", "old", "start" if other is ann else "main")
    standing, retired = work_on_an_old_branch(old, other)
    if other is not ann:
        ann.git("fetch", "-q", other.root, "old:old")
    if how == "rebase":
        ann.git("rebase", "-q", "main", "old")
    ann.git("checkout", "-q", "main")
    ann.git("merge", "-q", "--no-edit", "old")
    standing.append("Gift wrap costs two pounds.")
    assert_brief(ann, standing, retired)
    upgrade(ann)
    assert ann("doctor") == "All is well.\n"
    assert_brief(ann, standing, retired)
    assert_brief(ann.clone("newcomer"), standing, retired)


def test_a_decision_on_an_entry_from_before_reaches_everyone(ann):
    upgrade(ann)
    bob = ann.clone("bob")
    ann("mark", "closed", "R001-E01")
    bob.log("Fridays are fine now.", "--supersedes", "R001-E02", "--unlock")
    bob.pull(ann)
    ann.pull(bob)
    for project in (ann, bob):
        assert_brief(project, [*STANDING[2:], "Fridays are fine now."], [*RETIRED, *STANDING[:2]])


def test_an_entry_from_before_can_be_forgotten_for_everyone(ann):
    bob = ann.clone("bob")
    upgrade(ann)
    ann("forget", "R001-E01")
    bob.pull(ann)
    assert_brief(bob, STANDING[1:], STANDING[:1])
    bob("maintain")
    assert ann.holding(STANDING[0]) == bob.holding(STANDING[0]) == []


@pytest.mark.parametrize("is_converted", [False, True])
def test_a_private_store_with_the_same_ids_as_the_teams_keeps_its_own(ann, is_converted):
    bob = ann.clone("bob")
    bob.git("reset", "-q", "--hard", "first")
    bob.now += 60
    bob.work(("log", "Precious heron rule.", "--core", "rule"))
    if is_converted:
        upgrade(ann)
    bob.git("pull", "-q", ann.root, "main")
    assert_brief(bob, [*STANDING, "Precious heron rule."])
    assert bob.text_of("R001-E01") == "Precious heron rule."
    bob("mark", "closed", id_of(bob, STANDING[0]))
    bob("mark", "watch", "R001-E01")
    upgrade(bob)
    ann.pull(bob)
    assert_brief(ann, STANDING[1:], [STANDING[0], "Precious"])
    assert "Precious" not in bob.git("log", "-p")


@pytest.mark.slow_fault
def test_a_conversion_that_is_cut_short_at_any_file_is_simply_run_again(ann, tmp_path):
    """An interrupt stands for the kill: the conversion itself cleans nothing up."""
    ann.work()
    whole = Project(copy_with_links(ann.root, tmp_path / "whole"))
    upgrade(whole)
    remove = engine.Folder.remove
    for number, name in enumerate(ann.git("ls-files", "bimri.md", ".bimri").split()):
        project = Project(copy_with_links(ann.root, tmp_path / f"cut{number}"))

        def remove_until(files, removed, name=name):
            if removed == name:
                raise SystemExit
            remove(files, removed)

        with mock.patch.object(engine.Folder, "remove", remove_until), suppress(SystemExit):
            project.attempt("init")
        assert (project / name).exists()
        assert_brief(project)
        upgrade(project)
        assert project.git("ls-tree", "-r", "HEAD", ".bimri") == whole.git("ls-tree", "-r", "HEAD", ".bimri")
