"""The link rule: below .bimri no link is followed out of the project, to read, write, move or delete."""

import os
import shutil

import pytest
from support import Project, copy_with_links

CANARY = "[ID:R001-E09] [I:5] Salary review, zanzibar.\n[R001-E09] [rule] [x] Salary review, zanzibar.\n"
NAMES_INSIDE = ["diary.md", "R001.md", "2026-07.md", "lock", "SKILL.md", "bimri-20200101-000000-0000.md"]
PASSING = [  # what is gone again when a command ends, or is made only on trouble
    ".bimri.md.tmp",
    ".bimri/.state.json.tmp",
    ".bimri/.index.tsv.tmp",
    ".bimri/.gitignore",
    ".bimri/inbox/note.md",
    ".bimri/log/.R002.md.tmp",
    ".bimri/local/.ledger.json.tmp",
    ".bimri/local/hook-errors.log",
    ".bimri/local/run.lock",
    ".bimri/local/safe",
    ".bimri/shared",
    ".bimri/.rules.md.tmp",
    ".bimri/local/catalog.sqlite-journal",
    ".bimri/local/catalog.sqlite-wal",
]


def work(project):
    """Use everything that touches a file, and return all that was said."""
    project.session = "s2"
    said = project.hook("SessionStart")
    for command in (
        ["log", "The Fernhollow depot's zebra printers jam, says canary77.", "--hot", "--session", "none"],
        ["recall", "salary review"],
        ["mark", "closed", "R001-E01"],
        ["maintain", "--dismiss", "all"],
    ):
        said += "".join(project.attempt(*command).stdout)
    said += project.hook("UserPromptSubmit", prompt="Do the Fernhollow depot zebra printers jam?")
    said += project.attempt("redact", stdin="canary77").stdout
    return said + project.hook("SessionEnd")


def contents(folder):
    return {str(path): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def plant(project, name, outside, is_folder):
    """Put a link at `name`, to a file or folder of someone's own. A lock or database is only ever created."""
    shutil.rmtree(outside, ignore_errors=True)
    outside.mkdir()
    for file in NAMES_INSIDE:
        (outside / file).write_text(CANARY)
    link = project / name
    shutil.rmtree(link, ignore_errors=True)
    link.unlink(missing_ok=True)
    link.parent.mkdir(parents=True, exist_ok=True)
    created = name.endswith(("lock", "sqlite"))
    link.symlink_to(outside if is_folder else outside / ("new" if created else "diary.md"))


@pytest.mark.slow_fault
def test_a_link_at_any_path_of_the_store_is_not_followed(tmp_path):
    project, outside = Project(tmp_path / "project", session="s1"), tmp_path / "outside"
    project.git("init", "-q")
    project.log("An earlier plan.", "--hot")
    project.write(".bimri/inbox/note.md", "The demo password: hunter2hunter2")
    saved = copy_with_links(project.root, tmp_path / "saved")
    work(project)
    touched = {str(path.relative_to(project.root)): path.is_dir() for path in (project / ".bimri").rglob("*")}
    assert {".bimri/rules.md", ".bimri/local/sessions", ".bimri/backups/unmasked.md"} <= set(touched)
    for name, is_folder in {**{name: name.endswith(("safe", "shared")) for name in PASSING}, **touched}.items():
        shutil.rmtree(project.root)
        copy_with_links(saved, project.root)
        plant(project, name, outside, is_folder)
        before = contents(outside)
        assert "zanzibar" not in work(project), name
        assert contents(outside) == before, name
        copies = [path for path in project.holding("zanzibar") if not (project / path).is_symlink()]
        assert copies == [], name


@pytest.mark.parametrize(
    "name",
    ["bimri.md", ".bimri", "AGENTS.md", ".gitignore", "bimri-engine.py", ".claude", ".claude/skills",
     ".claude/skills/bimri/SKILL.md", ".claude/settings.local.json", ".bimri/backups/before-init"],
)  # fmt: skip
def test_a_committed_link_takes_neither_init_nor_a_hook_out_of_the_project(tmp_path, name):
    project, outside = Project(tmp_path / "project", session="s1"), tmp_path / "outside"
    project.git("init", "-q")
    project.write("CLAUDE.md", "Our own rules.\n")
    plant(project, name, outside, "." not in os.path.basename(name)[1:] and name != ".gitignore")
    project.commit()
    before = contents(outside)
    said = project.hook("SessionStart") + project.attempt("log", "Zebra.", "--hot").stdout
    said += project.attempt("init", "--shared").stdout + project.attempt("init", "--remove").stdout
    assert "zanzibar" not in said
    assert contents(outside) == before


@pytest.mark.parametrize("name", ["bimri.md", ".bimri"])
def test_the_users_own_link_is_followed_and_hidden_from_git(tmp_path, name):
    project = Project(tmp_path / "project", session="s1").wired()
    project.log("Zebra.", "--hot")
    (project / name).symlink_to(shutil.move(str(project / name), str(project.home)))
    id = project.log("Otter.", "--hot")
    assert (project / name).is_symlink()
    assert project.recall("otter") == [id]
    assert project("doctor") == "All is well.\n"
    assert project.changes() == ""


def test_doctor_names_a_link_that_is_passed_over(tmp_path):
    project = Project(tmp_path / "project", session="s1").wired()
    project.write("docs/n.md", "Otter note")
    (project / ".bimri/inbox").mkdir(exist_ok=True)
    (project / ".bimri/inbox/n.md").symlink_to("../../docs/n.md")
    assert ".bimri/inbox/n.md:1: is a link that is not followed" in project.attempt("doctor").stdout
