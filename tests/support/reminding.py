"""Stores for the tests of reminders, and reading what a hook tells."""

from .commands import engine
from .folder import load_runs
from .printed import ids
from .project import Project

SUBJECTS = "invoice export,avatar upload,nightly digest,search ranking,coupon expiry,audit trail,locale picker"
FACTS = "is owned by the growth team,keeps ninety days of history,runs behind a feature flag,was rewritten last spring"
BACKGROUND = [f"The {subject} {fact}." for subject in SUBJECTS.split(",") for fact in FACTS.split(",")]
TAIL = "and the reason is a long story that the team tells at the end of the week to all who care to listen to it."


def word(number):
    """A word that no other number gives. Lines that differ only in digits would make one lead."""
    return "zq" + "".join("bcdfghjklm"[int(digit)] for digit in f"{number:03}") + "x"


def words(first, count):
    return " ".join(map(word, range(first, first + count)))


def entries(*numbers):
    return [f"R001-E{number:02}" for number in numbers]


def store_of(folder, *notes):
    """The notes are R001-E01 and so on, eight days old, among others on other subjects."""
    project = Project(folder / "project")
    runs = [[note if isinstance(note, dict) else {"text": note} for note in run] for run in (notes, BACKGROUND)]
    load_runs(project.root, [{"date": "2026-07-01T00:00:00Z", "entries": written} for written in runs])
    project("index")
    return project


def in_full(told):
    return ids(told.partition(engine.LEADS_HEADING)[0])


def leads(told):
    return ids(told.partition(engine.LEADS_HEADING)[2])


def edit(project, path, text, **more):
    project.write(path, text)
    call = {"tool_name": "Edit", "tool_input": {"file_path": str(project / path), "new_string": text}}
    return project.event("PostToolBatch", tool_calls=[call], **more)
