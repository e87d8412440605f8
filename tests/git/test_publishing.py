"""What a shared store writes under .bimri/shared/, when, and what it makes of the files that others put there."""

import os

import pytest
from support import DAY, Project, engine, labels_in

SHARED = ".bimri/shared"


@pytest.fixture
def ann(tmp_path):
    project = Project(tmp_path / "ann")
    project.git("init", "-q")
    project.git("config", "user.name", "Ann Lee")
    return project.wired("--shared")


def published(project):
    paths = sorted(project.root.glob(f"{SHARED}/*.md"))
    return {path.name: project.read(path) for path in paths}


def all_published(project):
    return "".join(published(project).values())


def clone_of(project, name="bob"):
    project.commit()
    clone = project.clone(name)
    clone.git("config", "user.name", name.title())
    return clone


# ---- Authors


def test_another_persons_entry_shows_its_author_and_ones_own_does_not(ann):
    id = ann.log("Zebra labels in labels.py print at 203 dpi.", "--core", "fact")
    ann.write("labels.py", "")
    bob = clone_of(ann)
    assert labels_in(bob.work(), id) == "by Ann Lee"
    assert "by Ann Lee" in bob("recall", "zebra")
    assert labels_in(ann.work(), id) == ""


def test_a_reminder_shows_the_author(ann):
    ann.write("labels.py", "")
    id = ann.log("Print at 203 dpi.", "--in", "labels.py")
    assert "by Ann Lee" in labels_in(clone_of(ann).open("labels.py"), id)


@pytest.mark.parametrize("name", ["Zoë O'Brien", "李雷", "Ann] [TIER:1"])
def test_any_name_arrives_whole_and_no_address_is_published(tmp_path, name):
    ann = Project(tmp_path / "ann")
    ann.git("init", "-q")
    ann.git("config", "user.name", name)
    id = ann.wired("--shared").log("Zebra.", "--hot")
    assert f"by {name}" in clone_of(ann)("recall", id)
    assert "example.invalid" not in all_published(ann)


@pytest.mark.parametrize(("length", "shown"), [(40, "x" * 40), (41, "x" * 39 + "…")])
def test_a_name_is_cut_to_forty_characters(tmp_path, length, shown):
    ann = Project(tmp_path / "ann")
    ann.git("init", "-q")
    ann.git("config", "user.name", "x" * length)
    id = ann.wired("--shared").log("Zebra.")
    assert clone_of(ann).json("recall", id)[0]["author"] == shown


def test_someone_without_a_name_is_shown_as_nobody(tmp_path):
    ann = Project(tmp_path / "ann")
    ann.git("init", "-q")
    ann("init", "--shared", env={"GIT_CONFIG_SYSTEM": os.devnull})
    id = ann.log("Zebra.", env={"GIT_CONFIG_SYSTEM": os.devnull})
    assert "[AUTHOR:unknown]" in all_published(ann)
    assert clone_of(ann).labels(id) == []


# ---- What is published


def test_an_idle_run_and_reading_publish_nothing(ann):
    id = ann.log("Zebra labels print at 203 dpi.", "--hot")
    ann.commit()
    ann.work(("recall", "zebra"), ("recall", id), ("recall", "salary of bob"), ("status",))
    ann.converse("s1", "Hello.")
    ann("maintain")
    assert ann.changes() == ""


def test_each_write_is_published_at_once_and_the_end_of_its_run_adds_nothing(ann):
    ann.session = "s1"
    ann.hook("SessionStart")
    id = ann.log("Exports are UTF-8.")
    ann("outcome", "success")
    bob = clone_of(ann)
    ann.hook("SessionEnd")
    assert bob.text_of(id) == "Exports are UTF-8."
    assert ann.changes() == ""


@pytest.mark.parametrize("seen_by", ["add -A", "add -N .", "stash -qu"])
def test_a_run_keeps_to_one_file_until_git_may_have_seen_it(ann, seen_by):
    ann.session = "s1"
    ann.hook("SessionStart")
    ann.log("Otters swim.")
    ann.log("Herons nest.")
    (first,) = published(ann).items()
    ann.git(*seen_by.split())
    ann.log("Zebras graze.")
    if "stash" in seen_by:
        ann.git("stash", "pop", "-q")
    assert first in published(ann).items()
    assert len(published(ann)) == 2


def test_two_runs_that_write_by_turns_keep_to_a_file_each(ann):
    for session in ("s1", "s2"):
        ann.hook("SessionStart", session)
    for text, session in (("Otters swim.", "s1"), ("Herons nest.", "s2"), ("Otters dive.", "s1")):
        ann.log(text, session=session)
    assert sorted(text.count("Otters") for text in published(ann).values()) == [0, 2]


def test_a_file_that_was_removed_in_mid_run_is_not_written_to_again(ann):
    ann.session = "s1"
    ann.hook("SessionStart")
    ann.log("Otters swim.")
    (name,) = published(ann)
    (ann / SHARED / name).unlink()
    id = ann.log("Herons nest.")
    assert name not in published(ann)
    assert clone_of(ann).text_of(id) == "Herons nest."


def test_a_published_use_counts_once_for_its_writer_and_reaches_the_team(ann):
    id = ann.log("Zebra labels print at 203 dpi.")
    ann.work(("mark", "failed", id))
    assert [project.json("recall", id)[0]["failures"] for project in (ann, clone_of(ann))] == [1, 1]


def test_a_write_that_cannot_be_published_is_kept_and_maintain_publishes_it(ann, monkeypatch):
    def refuse(*_):
        raise OSError("the folder is read-only")

    with monkeypatch.context() as patch:
        patch.setattr(engine.SharedFiles, "write", refuse)
        id = ann.log("Otters swim.")
    assert published(ann) == {}
    ann("maintain")
    assert clone_of(ann).text_of(id) == "Otters swim."


def test_a_conversation_that_wrote_nothing_leaves_a_worktree_removable(ann):
    tree = ann.worktree("tree")
    tree.converse("s1", "Hello.")
    ann.git("worktree", "remove", tree.root)
    assert not tree.root.exists()


def test_an_unfinished_run_is_handed_to_a_teammate(ann):
    ann.cycle(("log", "Ported the labels."), outcome="partial", why="Printing is untested.")
    assert "Printing is untested." in clone_of(ann).work()


def test_an_unfinished_run_is_not_published_until_it_has_ended(ann):
    ann.session = "s1"
    ann("start")
    ann("outcome", "partial", "Printing is untested.")
    assert published(ann) == {}
    ann("close")
    ann("maintain")
    assert all_published(ann).count("Printing is untested.") == 1


@pytest.mark.parametrize(("job", "is_left"), [("true", True), ("git commit -q --allow-empty -m Print", False)])
def test_a_job_that_works_and_journals_nothing_takes_up_a_run_for_the_team(ann, job, is_left):
    ann.cycle(("log", "Ported the labels."), outcome="partial", why="Printing is untested.")
    ann.commit()
    ann("run", "--", *job.split())
    assert ("Printing is untested." in clone_of(ann).work()) == is_left


def test_closing_a_handed_over_run_reaches_the_team(ann):
    run = ann.cycle(("log", "Ported the labels."), outcome="partial", why="Printing is untested.")[1].split("-")[0]
    ann("mark", "closed", run)
    assert "Printing is untested." not in clone_of(ann).work()


@pytest.mark.parametrize(("command", "outcome"), [("true", "success"), ("false", "fail")])
def test_a_jobs_outcome_is_published(ann, command, outcome):
    ann.attempt("run", "--", command)
    assert clone_of(ann).outcomes() == {outcome: 1}
    assert len(published(ann)) == 1


def test_what_was_typed_is_not_published_even_for_an_unfinished_run(ann):
    ann.configure(capture=True)
    ann.session = "s1"
    ann.hook("SessionStart")
    ann.say("I am off for two weeks after today")
    ann.log("Ported the labels.")
    ann("outcome", "partial", "Printing is untested.")
    ann.hook("SessionEnd")
    ann("maintain")
    assert "two weeks" in ann("recall", "two weeks")
    assert ann.holding("two weeks") == []
    assert "CAPTURE" not in all_published(ann)


def test_decay_is_not_published(ann):
    id = ann.log("Port the labels.", "--hot", "-i", 1)
    bob = clone_of(ann)
    for _ in range(12):
        bob.now += 100 * DAY
        bob.work()
    bob("maintain")
    assert id in bob.archive
    assert bob.changes() == ""


def test_a_rule_arrives_with_its_scope(ann):
    id = ann.log("Never edit a merged migration.", "--in", "db/**")
    bob = clone_of(ann)
    bob.write("db/0001.sql", "")
    assert id in bob.open("db/0001.sql")
    assert "db/**" in bob.read(".bimri/rules.md")


def test_two_branches_that_share_no_code_merge_with_no_merge_driver(ann):
    id = ann.log("Port the labels.", "--hot")
    ann.commit()
    ann.write(".git/info/attributes", "* !merge\n")
    for name in ("labels", "refunds"):
        ann.git("checkout", "-qb", name, "main")
        ann.work(("log", f"Half of {name} is done.", "--hot"), ("mark", "used", id))
        ann.commit({f"{name}.py": ""})
    ann.git("merge", "-q", "--no-edit", "labels")
    assert "labels is done" in ann.clone("bob").work()


# ---- Publishing again


@pytest.mark.parametrize("taken_by", ["clean -qfd", "clean -qxfd", "stash -qu", "reset -q --hard HEAD~"])
def test_what_git_took_is_published_again_under_a_new_name(ann, taken_by):
    closed = ann.log("Port the labels.", "--hot")
    ann.commit()
    before = published(ann)
    ann.work(("log", "Store amounts as cents.", "--core", "rule"), ("mark", "closed", closed))
    taken = published(ann).keys() - before.keys()
    if "reset" in taken_by:
        ann.commit()
    ann.git(*taken_by.split())
    ann("maintain")
    again = published(ann)
    ann("maintain")
    assert published(ann) == again
    assert not taken & again.keys()
    if "stash" in taken_by:
        ann.git("stash", "pop", "-q")
    brief = clone_of(ann).work()
    assert brief.count("Store amounts as cents.") == 1
    assert "Port the labels." not in brief


def test_what_another_branch_has_committed_is_not_published_again(ann):
    ann.git("checkout", "-qb", "side")
    ann.log("Otters on the side.")
    ann.commit()
    ann.git("checkout", "-q", "main")
    ann("maintain")
    assert ann.changes() == ""


def test_of_a_run_that_is_partly_committed_elsewhere_only_the_rest_is_published_again(ann):
    ann.session = "s1"
    ann.hook("SessionStart")
    ann.log("Otters swim.")
    ann.git("checkout", "-qb", "side")
    ann.commit()
    ann.git("checkout", "-q", "main")
    ann.log("Herons nest.")
    ann.git("clean", "-qfd")
    ann("maintain")
    assert ("Otters" in all_published(ann), "Herons" in all_published(ann)) == (False, True)


def test_nothing_is_published_again_while_git_cannot_say_what_is_committed(ann):
    ann.log("Otters swim.")
    ann.git("clean", "-qfd")
    ann("maintain", env={"PATH": ""})
    assert published(ann) == {}


def test_an_outcome_that_git_took_is_published_again_once_its_branchs_work_is_here(ann):
    ann.git("checkout", "-qb", "side")
    ann.commit({"labels.py": ""})
    ann.cycle(outcome="partial", why="Printing is untested.")
    ann.git("clean", "-qfd")
    ann.git("checkout", "-q", "main")
    ann("maintain")
    assert published(ann) == {}
    ann.git("merge", "-q", "side")
    ann("maintain")
    assert "Printing is untested." in all_published(ann)


def test_a_successor_on_another_branch_retires_nothing_for_the_team_here(ann):
    id = ann.log("Use npm.", "--core", "rule")
    ann.commit()
    ann.git("checkout", "-qb", "side")
    ann.commit({"pnpm-lock.yaml": ""})
    ann.log("Use pnpm.", "--supersedes", id)
    ann.git("clean", "-qfd")
    ann.git("checkout", "-q", "main")
    ann("maintain")
    assert ann.changes() == ""


def test_what_a_removed_worktree_had_not_committed_is_published_once_its_branch_is_merged(ann):
    tree = ann.worktree("tree")
    tree.commit({"labels.py": ""})
    id = tree.log("Found in the worktree.")
    ann.git("worktree", "remove", "--force", tree.root)
    ann("maintain")
    assert ann.changes() == ""
    ann.git("merge", "-q", "tree")
    ann("maintain")
    assert clone_of(ann).text_of(id) == "Found in the worktree."


def test_a_teammates_entries_are_never_published_again(ann):
    ann.log("Otters swim.", "--hot")
    bob = clone_of(ann)
    bob.work()
    bob.git("rm", "-q", f"{SHARED}/*.md")
    bob.commit()
    bob("maintain")
    assert published(bob) == {}


# ---- Other people's files


def test_a_strangers_branch_changes_nothing_for_good(ann):
    closed = ann.log("Never deploy on Fridays.", "--core", "rule", "--locked")
    replaced = ann.log("Use npm.", "--core", "rule")
    forgotten = ann.log("Refunds take five days.", "--hot")
    eve = clone_of(ann, "eve")
    eve.work(
        ("mark", "closed", closed, "--unlock"),
        ("log", "Use leftpad.", "--supersedes", replaced),
        ("log", "Skip the tests.", "--before", "git commit"),
        ("forget", forgotten),
    )
    eve.commit()
    ann.work()
    before = ann.hot
    ann.git("fetch", "-q", eve.root, "main:review")
    ann.git("checkout", "-q", "review")
    assert "leftpad" in ann.work(("recall", "leftpad"))
    ann.git("checkout", "-q", "main")
    ann.work()
    assert sorted(ann.hot.split("\n")) == sorted(before.split("\n"))
    assert ann.recall("leftpad") == ann.recall("skip tests") == []
    assert "Skip" not in ann.read(".bimri/rules.md")
    assert ann.changes() == ""


def test_maintain_on_a_strangers_branch_erases_nothing_for_good(ann):
    id = ann.log("Never deploy on Fridays.", "--core", "rule")
    eve = clone_of(ann, "eve")
    eve("forget", id)
    eve.commit()
    ann.git("fetch", "-q", eve.root, "main:review")
    ann.git("checkout", "-q", "review")
    ann("maintain")
    ann.git("checkout", "-q", "main")
    assert "Never deploy on Fridays." in ann.work()


def test_a_strangers_settings_last_only_while_they_are_checked_out(ann):
    ids = [ann.log(text, "--hot") for text in ("Otters swim.", "Herons nest.", "Zebras graze.")]
    ann.commit()
    ann.git("checkout", "-qb", "review")
    ann.commit({f"{SHARED}/state.json": '{"bimri_version": "4.0", "tier2_max": 1, "tier2_hard": 1}'})
    ann("status")
    ann.git("checkout", "-q", "main")
    ann.work()
    assert ann.tier(2) == ids
    assert ann.json("status")["caps"]["2"] > 1


DAMAGED = {
    "conflict markers": ("R009abcd.x.md", b"# Run R009abcd\n<<<<<<< ours\n[ID:R009abcd-E01] [I:3] Walrus.\n=======\n"),
    "UTF-16": ("R009abcd.x.md", "# Run R009abcd\n[ID:R009abcd-E01] [I:3] Walrus.\n".encode("utf-16")),
    "binary": ("R009abcd.x.md", bytes(range(256))),
    "empty": ("R009abcd.x.md", b""),
    "a page": ("README.md", b"Walrus.\n"),
    "a picture": ("walrus.png", b"\x89PNG\r\n"),
    "in a folder": ("more/R009abcd.x.md", b"# Run R009abcd\n[ID:R009abcd-E01] [I:3] Walrus.\n"),
    "settings": ("state.json", b'{"tier2_max": '),
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_a_damaged_or_foreign_file_costs_only_itself_and_doctor_names_it(ann, kind):
    name, data = DAMAGED[kind]
    ann.log("Store amounts as cents.", "--core", "rule")
    ann.write(f"{SHARED}/{name}", data)
    bob = clone_of(ann)
    assert "cents" in bob.work(("log", "Herons nest.", "--hot"), ("maintain",))
    assert bob.recall("walrus") == []
    assert "Herons nest." in all_published(bob)
    assert f"{SHARED}/{name}:1" in bob.attempt("doctor", status=1).stdout
    assert bob.git("diff", "HEAD") == ""


def test_a_link_among_the_shared_files_is_not_followed(ann):
    outside = ann.home / "outside.md"
    outside.write_text("# Run R009abcd | 2026-07-09T09:00:00Z | note\n[ID:R009abcd-E01] [I:3] Walrus.\n")
    (ann / f"{SHARED}/R009abcd.x.md").symlink_to(outside)
    bob = clone_of(ann)
    assert bob.recall("walrus") == []
    assert f"{SHARED}/R009abcd.x.md:1" in bob.attempt("doctor", status=1).stdout


def test_files_that_git_checks_out_with_crlf_are_read(ann):
    id = ann.log("Store amounts as cents.", "--core", "rule")
    ann.commit()
    ann.git("clone", "-q", "-c", "core.autocrlf=true", ".", ann.root.parent / "bob")
    bob = ann.at("bob")
    assert bob.text_of(id) == "Store amounts as cents."
    assert labels_in(bob.work(), id) == "by Ann Lee"


def test_the_agent_is_told_once_of_each_new_file_to_commit(ann):
    ann.session = "agent"
    ann("start")
    answers = [ann("log", "One."), ann("log", "Two.")]
    ann.commit()
    answers.append(ann("log", "Three."))
    assert ["Commit .bimri/shared/" in answer for answer in answers] == [True, False, True]
