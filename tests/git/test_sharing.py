"""Sharing takes nothing private, and a shared store that arrives costs nobody their own."""

import json

import pytest
from support import Project

PROMPT = "I am off for two weeks after today"


@pytest.fixture
def ann(tmp_path):
    return Project(tmp_path / "ann", session="s1").wired()


def committed(project):
    project.commit()
    return project.git("grep", "-h", "", "HEAD", "--", "bimri.md", ".bimri")


def shares(project):
    project("init", "--shared")
    project.commit()


@pytest.mark.parametrize("in_mid_run", [False, True])
def test_captures_stay_with_their_owner(ann, in_mid_run):
    ann.hook("SessionStart")
    ann.say(PROMPT)
    ann.log("Labels print at 203 dpi.", "--hot")
    ann.hook(*["SessionStart"] if in_mid_run else ["SessionEnd"], source="compact")
    shares(ann)
    ann.log("Sharing is on.")
    ann.say("And two weeks more in May")
    ann.hook("SessionEnd")
    assert "203 dpi" in committed(ann)
    assert "two weeks" not in ann.git("log", "-p", "--", ".bimri")
    ann.git("clean", "-xdfq")
    assert PROMPT in ann("recall", "two weeks")


def test_a_reset_to_the_remote_takes_no_entry(ann):
    shares(ann)
    bob = ann.clone("bob")
    id = bob.log("Committed, and not pushed.")
    bob.commit()
    bob.git("reset", "-q", "--hard", "origin/main")
    assert bob.text_of(id) == "Committed, and not pushed."


@pytest.fixture
def bob(ann):
    """A private store in mid-run, whose IDs collide with those of the shared one that awaits a pull."""
    bob = ann.clone("bob")
    ann.log("Ann's note.", "--core", "fact")
    shares(ann)
    bob.now += 60
    bob("init", "--cadence", "hourly_cron")
    bob.hook("SessionStart")
    bob.say(PROMPT)
    bob.log("Precious heron rule.", "--core", "rule")
    bob.hook("SessionStart", source="compact")
    bob.log("Precious otter finding.", "--session", "none")
    return bob


@pytest.mark.parametrize("in_mid_run", [False, True])
def test_a_private_store_survives_a_pull_and_stays_private(bob, in_mid_run):
    if not in_mid_run:
        bob.hook("SessionEnd")
    bob.git("pull", "-q")
    assert "Precious" not in committed(bob)
    if in_mid_run:
        bob.log("Precious afterthought.")
        bob("outcome", "success")
        bob.hook("SessionEnd")
    brief = bob.hook("SessionStart", "s2")
    assert "Precious heron rule." in brief
    assert "Ann's note." in brief
    assert "hourly_cron" in brief
    assert len(bob.recall("precious")) == 2 + in_mid_run
    assert bob.text_of("R001-E01") == "Precious heron rule."
    assert "overflow" not in bob.outcomes()
    assert "Precious" not in committed(bob)


def test_a_search_right_after_the_pull_finds_both_stores(bob):
    bob.git("pull", "-q")
    assert "Precious heron rule." in bob("recall", "heron")
    assert bob.text_of(bob.recall("note")[0]) == "Ann's note."
    assert bob.changes() == ""


def test_its_owner_can_add_a_private_store_to_the_shared_one(ann, bob):
    bob.hook("SessionEnd")
    bob.git("pull", "-q")
    shares(bob)
    ann.pull(bob)
    brief = ann.hook("SessionStart")
    assert "Precious heron rule." in brief
    assert "interactive" in brief
    assert ann.recall("otter")
    assert ann.text_of("R001-E01") == "Ann's note."
    assert bob.text_of("R001-E01") == "Precious heron rule."
    assert len(ann.tier(1)) == 2
    assert ann.holding(PROMPT) == []
    assert ann("doctor") == "All is well.\n"


def test_a_line_from_before_joining_can_be_closed_without_showing_it(bob):
    bob.hook("SessionEnd")
    bob.git("pull", "-q")
    bob.session = "s2"
    bob.hook("SessionStart")
    bob("mark", "closed", bob.recall("heron")[0])
    assert "Precious heron rule." not in bob.hook("SubagentStart")
    assert "Precious" not in committed(bob)


@pytest.mark.parametrize(
    "command",
    [
        *(f"mark {mark} R001-E01" for mark in ("active", "watch", "used", "worked", "failed")),
        "mark core R002-E01",
        "mark rule R001-E01 --in docs",
        "log Precious_heron_rule. --core rule",
        "forget R001-E01",
        "redact",
    ],
)
def test_no_decision_on_an_entry_from_before_joining_leaks_it(bob, command):
    bob.hook("SessionEnd")
    bob.git("pull", "-q")
    bob.session = "s2"
    bob(*(word.replace("_", " ") for word in command.split()), stdin="heron rule")
    bob("maintain")
    assert "Precious" not in committed(bob)


def test_a_hand_edit_of_an_entry_from_before_joining_does_not_leak_it(bob):
    bob.git("pull", "-q")
    bob.edit("bimri.md", "heron rule", "egret rule")
    bob("maintain")
    assert "Precious" not in committed(bob)


def test_a_successor_of_an_entry_from_before_joining_retires_no_teammates(ann, bob):
    bob.hook("SessionEnd")
    bob.git("pull", "-q")
    bob.session = "s2"
    bob.log("Egrets, not herons.", "--supersedes", "R001-E01")
    assert "Precious" not in committed(bob)
    ann.pull(bob)
    brief = ann.hook("SessionStart")
    assert "Ann's note." in brief
    assert "Egrets, not herons." in brief


def test_a_plain_init_publishes_nothing_from_before_joining(bob):
    bob.git("pull", "-q")
    bob("init")
    assert "Precious" not in committed(bob)


def test_an_id_that_two_stores_have_is_decided_on_apart(ann, bob):
    bob.hook("SessionEnd")
    bob.git("pull", "-q")
    shares(bob)
    ann.pull(bob)
    ann("forget", "R001-E01")
    bob.pull(ann)
    bob("maintain")
    assert bob.tier(1) == ["R001-E01"]
    assert bob.text_of("R001-E01") == "Precious heron rule."
    assert bob.holding("Ann's note.") == []


def test_searches_made_in_private_stay_private(ann):
    ann.hook("SessionStart")
    ann.recall("salary of bob")
    ann.hook("SessionEnd")
    shares(ann)
    assert "salary" not in committed(ann)


def test_naming_a_subfolder_does_not_share_the_memory_above_it(ann):
    ann.write("api/app.py", "")
    assert "nothing was changed" in ann.attempt("init", "api", "--shared").stderr
    assert not ann.json("status")["shared"]


def test_the_cadence_belongs_to_the_machine(ann):
    ann("init", "--cadence", "hourly_cron")
    shares(ann)
    bob = ann.clone("bob")
    assert bob.json("status")["cadence"] == "interactive"
    bob("init", "--cadence", "daily_cron")
    assert bob.changes() == ""
    ann.git("clean", "-xdfq")
    assert ann.json("status")["cadence"] == "hourly_cron"
    assert bob.json("status")["cadence"] == "daily_cron"


def test_a_branch_from_before_sharing_has_the_memory_and_blocks_no_checkout(ann):
    ann.git("branch", "old")
    ann.log("Store amounts as cents.", "--core", "rule")
    shares(ann)
    ann.git("checkout", "-q", "old")
    assert "cents" in ann.hook("SessionStart")
    id = ann.log("Found on the old branch.")
    ann.say(PROMPT)
    ann.hook("SessionEnd")
    assert ann.changes() == ""
    ann.git("checkout", "-q", "main")
    assert ann.text_of(id) == "Found on the old branch."
    assert ann.holding(PROMPT) == []


@pytest.mark.parametrize("setting", ['"capture": false,', '"capture": "false"', '"capture": 0', '"shared": "true"'])
def test_a_setting_that_cannot_be_read_captures_nothing(tmp_path, setting):
    project = Project(tmp_path / "project", session="s1")
    project.write(".bimri/state.json", f'{{"bimri_version": "4.0", {setting}}}')
    project.converse("s1", PROMPT)
    assert project.run_log("R001")
    assert project.holding(PROMPT) == []


def test_with_capture_off_not_even_a_reminder_keeps_the_prompt(ann):
    ann.configure(capture=False)
    ann.log("The Fernhollow depot's zebra printers take only A6 labels.", "--session", "none")
    ann.recall("zebra")
    ann.hook("SessionStart")
    assert "A6" in ann.hook("UserPromptSubmit", prompt="Ssh: Fernhollow depot zebra printers?")
    assert ann.holding("Ssh: ") == []


def problems(project):
    return project.attempt("doctor").stdout


def test_the_projects_own_ignore_rules_keep_no_shared_log_out(tmp_path):
    project = Project(tmp_path / "project", session="s1")
    project.write(".gitignore", "shared/\n.bimri/\n*.json\n")
    project.wired("--shared").log("Zebra.")
    assert "Zebra." in committed(project)
    project.append(".gitignore", "shared/\n.bimri/\n")
    project.log("Heron.")
    assert "the store is shared, but git ignores .bimri/shared" in problems(project)


def test_doctor_names_a_private_store_that_git_tracks_or_offers(ann):
    ann.write(".gitignore", "!/bimri.md\n")
    assert "git does not ignore bimri.md" in problems(ann)
    ann.commit()
    assert "is the store's own, but git tracks it" in problems(ann)


def test_doctor_names_the_caches_of_a_shared_store_that_git_tracks(ann):
    shares(ann)
    ann.git("add", "-f", ".bimri/index.tsv")
    assert ".bimri/index.tsv:1: is the store's own, but git tracks it" in problems(ann)


def test_doctor_names_conflict_copies_and_they_are_not_read_as_logs(ann):
    id = ann.log("The cache lives in Redis.", "--hot")
    copies = {
        "bimri.md": ["bimri (conflicted copy 2026-06-10).md", "bimri 2.md", "bimri.sync-conflict-20260610-1-A.md"],
        ".bimri/log/R001.md": [".bimri/log/R001 (1).md", ".bimri/log/R001-LAPTOP.md"],
        ".bimri/state.json": [".bimri/state (Ann's conflicted copy).json"],
    }
    for original, names in copies.items():
        for name in names:
            ann.write(name, ann.read(original).replace("Redis", "Valkey"))
    named = [line.partition(":1: looks like a sync")[0] for line in problems(ann).splitlines()]
    assert {name for names in copies.values() for name in names} <= set(named)
    assert ann.text_of(id) == "The cache lives in Redis."
    assert json.loads(ann.read(".bimri/state.json"))["run_count"] == 1


def test_doctor_names_a_file_that_cannot_be_read(ann):
    ann.log("Zebra.")
    (ann / ".bimri/log/R001.md").chmod(0)
    try:
        ann.read(".bimri/log/R001.md")
    except PermissionError:
        assert ".bimri/log/R001.md:1 cannot be read" in problems(ann)
    else:
        pytest.skip("the superuser reads every file")
