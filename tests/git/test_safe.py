"""The copy under git's own folder: what was acknowledged survives git, and BIMRI stays out of git's way."""

import shutil

import pytest
from support import DAY, Project, engine, ids, load_runs


@pytest.fixture
def private(tmp_path):
    return Project(tmp_path / "project", session="s1").wired()


@pytest.fixture
def shared(tmp_path):
    """A shared store in mid-run, with everything committed."""
    project = Project(tmp_path / "project", session="s1").wired("--shared")
    project.hook("SessionStart")
    project.write("app.py", "1\n")
    project.commit()
    return project


@pytest.mark.parametrize("command", ["clean -xdfq", "stash -aq"])
def test_a_private_store_that_git_took_comes_back(private, command):
    private.configure(tier2_max=7)
    rule = private.log("Store amounts as cents.", "--core", "rule")
    closed = private.log("The retry fix failed.", "--hot")
    private.write(".bimri/inbox/note.md", "Herons nest in March.")
    private("mark", "closed", closed)
    private.git(*command.split())
    assert private.text_of(closed) == "The retry fix failed."
    brief = private.hook("SessionStart")
    if command.startswith("stash"):
        assert "Store amounts as cents." in brief
        private.git("stash", "drop", "-q")
        private.hook("SessionStart", "s2")
    else:
        assert f"To start afresh, also delete {private / '.git/bimri'}" in brief
    assert private.tier(1) == [rule]
    assert closed in private.archive
    assert private.read(".bimri/inbox/note.md") == "Herons nest in March."
    assert private.json("status")["caps"]["2"] == 7
    assert private.changes() == ""


@pytest.mark.parametrize(
    ("setting", "between"), [("capture", "status"), ("capture", "Stop"), ("enabled", "SessionStart")]
)
def test_a_setting_that_an_editor_saved_by_renaming_is_the_one_that_comes_back(private, setting, between):
    private.shell(f"""sed -i 's/^{{/{{"{setting}": false,/' .bimri/state.json""")
    private(between) if between == "status" else private.hook(between)
    private.git("clean", "-xdfq")
    private.log("Afterwards.")
    assert f'"{setting}": false' in private.read(".bimri/state.json")


def test_deleting_the_safe_as_well_starts_afresh(private):
    private.log("Store amounts as cents.", "--core", "rule")
    private.git("clean", "-xdfq")
    shutil.rmtree(private / ".git/bimri")
    assert "cents" not in private.hook("SessionStart")
    assert private.recall("cents") == []


def test_a_clean_in_mid_run_costs_neither_the_run_nor_its_outcome(private):
    private.hook("SessionStart")
    private.log("Before.")
    private.git("clean", "-xdfq")
    assert private.log("After.") == "R001-E02"
    private("outcome", "success")
    private.git("clean", "-xdfq")
    private.hook("SessionEnd")
    assert private.outcomes() == {"success": 1}


@pytest.mark.parametrize("event", ["Stop", "SessionEnd"])
def test_a_hook_keeps_what_a_sandbox_could_not(private, event):
    private.hook("SessionStart")
    logs = private / ".git/bimri/top/.bimri/log"
    logs.rename(private.home / "logs")
    logs.write_text("A file in the folder's place stops even the superuser.")
    id = private.log("Written in a sandbox.", "--session", "other")
    logs.unlink()
    (private.home / "logs").rename(logs)
    private.hook(event)
    private.git("clean", "-xdfq")
    assert private.text_of(id) == "Written in a sandbox."


def test_a_log_that_an_older_engine_wrote_is_kept_from_the_next_write_on(private):
    load_runs(private.root, [{"date": "2026-07-01T09:00:00Z", "entries": [{"text": "From an old branch's engine."}]}])
    private.log("Later.")
    private.git("clean", "-xdfq")
    assert private.text_of("R001-E01") == "From an old branch's engine."


@pytest.mark.parametrize("flags", [[], ["--shared"]])
def test_a_store_that_is_older_than_its_repository_is_kept(tmp_path, flags):
    project = Project(tmp_path / "project", session="s1")
    project("init", *flags)
    before = project.log("Before git.")
    project.git("init", "-q")
    after = project.log("After git.")
    project.git("clean", "-xdfq")
    assert project.text_of(before) == "Before git."
    assert project.text_of(after) == "After git."


def test_the_first_copy_is_made_in_bounded_steps(tmp_path, monkeypatch):
    project = Project(tmp_path / "project", session="s1")
    load_runs(project.root, [{"date": "2026-07-01T09:00:00Z", "entries": [{"text": f"Old {n}."}]} for n in range(12)])
    project("init")
    project.git("init", "-q")
    monkeypatch.setattr(engine, "STEP", -1)  # so that each step has time for one file

    def kept():
        return len(list(project.root.glob(".git/bimri/top/.bimri/log/*.md")))

    project.hook("Stop")
    assert kept() == 1
    project.hook("Stop")
    assert kept() == 2
    monkeypatch.undo()
    project("index")
    assert kept() == 12


@pytest.mark.parametrize("command", ["reset -q --hard", "checkout -q .", "stash -q", "checkout -qf HEAD~"])
def test_git_takes_no_entry_from_an_open_run(shared, command):
    first = shared.log("Dead end: the retry fix cannot work.")
    shared.git(*command.split())
    second = shared.log("Next idea.")
    shared.hook("SessionEnd")
    assert shared.text_of(first) == "Dead end: the retry fix cannot work."
    assert shared.text_of(second) == "Next idea."
    assert shared.outcomes() == {"unrecorded": 1}


@pytest.mark.parametrize("command", [["recall", "was this test flaky before"], ["log", "It fails without it too."]])
def test_a_stash_pops_after_a_command_in_between(shared, command):
    shared.log("Trying the fix.")
    shared.write("app.py", "2\n")
    shared.git("stash", "-q")
    shared(*command)
    shared.git("stash", "pop", "-q")
    shared.hook("SessionEnd")
    shared.commit()
    assert shared.read("app.py") == "2\n"
    published = shared.git("grep", "-h", "", "HEAD", "--", ".bimri/shared")
    assert "Trying the fix." in published
    assert (command[1] in published) == (command[0] == "log")


@pytest.mark.parametrize("flags", [[], ["--shared"]])
@pytest.mark.parametrize("ending", ["pop", "apply", "drop"])
def test_what_is_decided_while_a_stash_holds_the_store_outlasts_the_stash(tmp_path, flags, ending):
    project = Project(tmp_path / "project", session="s1").wired(*flags)
    kept, closed = project.log("Store amounts as cents.", "--core", "rule"), project.log("Port the labels.", "--hot")
    project.git("stash", "-q", "--all")
    assert project.recall("cents") == [kept]
    project("mark", "closed", closed)
    new = project.log("Never deploy on Fridays.", "--core", "rule")
    project.git("stash", ending, "-q")
    project.hook("SessionStart")
    assert project.tier(1) + project.tier(2) == [kept, new]
    assert "removed-by-hand" not in project.archive


@pytest.mark.parametrize("command", ["reset -q --hard", "checkout -q .", "stash -qu", "reset -q --hard HEAD~"])
def test_git_undoes_no_decision(shared, command):
    closed, replaced = shared.log("Deploy on Fridays.", "--core", "rule"), shared.log("Port 5432.", "--core", "fact")
    shared.commit()
    shared("mark", "closed", closed)
    standing = [shared.log("Port 6543.", "--supersedes", replaced), shared.log("Use cents.", "--core", "rule")]
    shared.git(*command.split())
    shared.git("clean", "-fdq")
    assert ids(shared.hook("SessionStart", "s2")) == standing


def test_a_run_can_be_closed_after_git_cleaned_the_ledger_away(shared):
    (run,) = shared.open_runs()
    shared.git("clean", "-xdfq")
    shared.now += 90 * DAY
    shared("outcome", "success", "--run", run)
    shared("close", "--run", run)
    assert shared.outcomes() == {"success": 1}


def test_a_closed_log_of_another_branch_is_read_but_blocks_no_checkout(shared):
    shared.hook("SessionEnd")
    shared.commit()
    shared.git("checkout", "-qb", "side")
    id = shared.log("Otters on the side.", "--session", "none")
    shared.commit()
    shared.git("checkout", "-q", "main")
    assert shared.recall("otters") == [id]
    shared.converse("s2", "Hello.")
    shared.git("checkout", "-q", "side")


def test_a_judged_inbox_note_survives_git_clean(private):
    private.write(".bimri/inbox/note.md", "Herons nest in March.")
    private("maintain")
    private("maintain", "--dismiss", "all")
    private.git("clean", "-xdfq")
    private("start")
    assert [path.read_text() for path in private.root.glob(".bimri/archive/*/*note.md")] == ["Herons nest in March."]
    assert not (private / ".bimri/inbox/note.md").exists()
