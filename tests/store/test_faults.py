"""A kill, and a full disk, at every write, sync and rename of every writing command."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from support import ENTRY_ID, FIXTURES, REPO, Project, copy_with_links
from support.inject import Fault

pytestmark = [pytest.mark.slow_fault, pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")]

INJECT = [sys.executable, str(REPO / "tests/support/inject.py")]
END = json.dumps({"hook_event_name": "SessionEnd", "session_id": "s1"})
COMMANDS = {
    "start": ["start"],
    "close": ["close", "--run", "R042"],
    "run": ["run", "--", "true"],
    "hook": ["hook"],
    "log": ["log", "Acknowledged.", "--hot", "--run", "R042"],
    "log-key": ["log", "Acknowledged.", "--key", "k", "--session", "none"],
    "mark": ["mark", "core", "P001", "R004-E01"],
    "mark-rule": ["mark", "rule", "R001-E01", "--when", "shipping"],
    "forget": ["forget", "R003-E01"],
    "pattern": ["pattern", "Idea.", "--evidence", "R001-E01", "--falsify", "No."],
    "outcome": ["outcome", "success", "--run", "R042"],
    "recall": ["recall", "R022-E01", "--run", "R042"],
    "maintain": ["maintain", "--apply", "all"],
    "index": ["index"],
    "redact": ["redact"],
    "init": ["init", "--shared"],
}


def attempt_in_fork(project, fault, command, stdin):
    """A kill needs a process to end. A fork is one that has the engine loaded already."""
    if not (child := os.fork()):
        try:
            with fault:
                project.attempt(*command, stdin=stdin)
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return subprocess.CompletedProcess(command, status, "", "")


def attempt(project, fault, command, stdin):
    """How the command ended, or None if it made too few calls to meet the fault."""
    if command[0] == "run":
        done = project.execute([*INJECT, fault.kind, str(fault.target), *command], status=None)
        met = done.returncode != 0 or int(done.stdout.split()[-1]) >= fault.target
    elif fault.kind == "kill":
        done = attempt_in_fork(project, fault, command, stdin)
        met = done.returncode != 0
    else:
        with fault:
            done = project.attempt(*command, stdin=stdin)
        met = fault.calls >= fault.target
    return done if met else None


def trials(project, kind, command, stdin=""):
    """The project after each faulted attempt, with how the attempt ended."""
    folders = {project.root: project.root.parent / "saved-project", project.home: project.root.parent / "saved-home"}
    for folder, saved in folders.items():
        copy_with_links(folder, saved)
    number = 1
    while done := attempt(project, Fault(kind, number), command, stdin):
        assert kind != "kill" or done.returncode == -9
        yield done
        for folder, saved in folders.items():
            shutil.rmtree(folder)
            copy_with_links(saved, folder)
        number += 1
    assert number > 1


def everything(project):
    truth = (data.decode() for name, data in project.files().items() if "backups" not in name and ".tmp" not in name)
    return "".join(truth)


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize("name", COMMANDS)
def test_the_next_command_works_and_nothing_acknowledged_is_lost(shop, client_process, fault, name):
    shop.hook("SessionStart", env={"CLAUDE_PID": str(client_process.pid)})
    assert "BRIEF R042" in shop("start")
    shop.log("An orphan's plan.", "-i", 5)
    old_value = shop.log("Old value.", "--key", "k")
    shop.edit("bimri.md", "[R036-E01] [I:2] [active]", "[R036-E01] [I:2] [closed]")
    hot_ids = set(re.findall(r"(?m)^\[([RP]\d[\w-]+)", shop.hot))
    core = set(shop.tier(1)) - {"R003-E01", old_value}
    entries = set(re.findall(rf"\[ID:({ENTRY_ID})\]", everything(shop)))
    for done in trials(shop, fault, COMMANDS[name], {"hook": END, "redact": "Fernhollow"}.get(name, "")):
        assert done.returncode in ((-9,) if fault == "kill" else (0,) if name in ("start", "hook", "run") else (0, 1))
        assert done.returncode != 1 or "No space left" in done.stderr
        assert "A write failed" not in shop("start", session="agent")
        added = shop("log", "Afterwards.", "--hot", session="agent").split()[0]
        shop("close", session="agent")
        views = shop.hot + shop.read(".bimri/rules.md")
        shown = set(re.findall(r"(?m)^\[([RP]\d[\w-]+)", views))
        assert core | {added} <= shown
        left = sorted(hot_ids - shown)
        assert [(found["id"], found["place"]) for found in shop.json("recall", *left)] == [
            (id, "archive") for id in left
        ]
        assert "R036-E01" not in views
        assert not re.search(r"removed-by-hand\]", everything(shop))  # as a record or an archived line has it
        assert entries <= set(re.findall(rf"\[ID:({ENTRY_ID})\]", everything(shop)))
        if name.startswith("log") and done.returncode == 0:
            assert "Acknowledged." in shop("recall", done.stdout.split()[0], session="agent")
        json.loads(shop.read(".bimri/state.json"))
        torn_rows = [row for row in shop.read(".bimri/index.tsv").splitlines() if row.count("\t") != 8]
        assert len(torn_rows) <= (fault == "kill")  # until the next rebuild


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize("store", ["v3-store", "v3-folder"])
def test_a_migration_that_is_cut_short_can_be_run_again(tmp_path, fault, store):
    clean = Project(shutil.copytree(FIXTURES / store, tmp_path / "clean/project"))
    clean("migrate")
    tiers = clean.json("status")["tiers"]
    project = Project(shutil.copytree(FIXTURES / store, tmp_path / "project"))
    for _ in trials(project, fault, ["migrate"]):
        project("migrate", session="agent")
        assert json.loads(project("status", "--json", session="agent"))["tiers"] == tiers
        assert project.hot == clean.hot
        assert project.run_log("R000-migrated") == clean.run_log("R000-migrated")


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize("step", ["write", "first copy", "restore", "share"])
def test_no_fault_in_the_safe_lets_git_take_an_entry(tmp_path, fault, step):
    project = Project(tmp_path / "project")
    project.git("init", "-q", "--template=")
    project("init")
    written = {project.log(text, "--hot"): text for text in ("Store cents.", "Print on A6.")}
    if step == "first copy":
        shutil.rmtree(project / ".git/bimri")
    if step == "restore":
        project.git("clean", "-xdfq")
    command = ["init", "--shared"] if step == "share" else ["log", "Acknowledged.", "--hot"]
    for done in trials(project, fault, command):
        acknowledged = {done.stdout.split()[0]: command[1]} if done.returncode == 0 and step != "share" else {}
        later = {project.log("Afterwards."): "Afterwards."}
        project.git("clean", "-xdfq")
        for id, text in {**written, **acknowledged, **later}.items():
            assert project.text_of(id) == text


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize("by_hand", [False, True])
def test_a_line_that_leaves_reaches_the_archive_once(bimri, fault, by_hand):
    id = bimri.log("Port the labels.", "--hot")
    if by_hand:
        bimri.write("bimri.md", re.sub(rf"(?m)^\[{id}\].*\n", "", bimri.hot))
    for _ in trials(bimri, fault, ["start"] if by_hand else ["mark", "closed", id]):
        bimri("start", session="agent")
        assert (bimri.hot + bimri.archive).count("Port the labels.") == 1


def test_an_edit_saved_while_the_engine_writes_is_kept(shop):
    shop("start")
    lost = 0
    for _ in trials(shop, "edit", ["mark", "closed", "R022-E01"]):
        if "Typed just now" not in shop.hot:  # saved between the last check and the rename
            assert "Typed just now" in max((shop / ".bimri/backups").iterdir()).read_text()
            lost += 1
        shop("status")  # a view that was saved meanwhile is left for the next command
        assert shop.archive.count("[R022-E01]") == 1
        assert "R022-E01" not in shop.hot
    assert lost <= 2
