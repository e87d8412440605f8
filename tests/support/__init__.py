"""What the tests share. `Project` is the driver."""

from .commands import COMMAND, REPO, engine
from .folder import FIXTURES, copy_with_links, load_runs
from .printed import ENTRY_ID, asks_in, ids, labels_in
from .project import DAY, HOUR, T0, Project
from .tools import needs, wait_for

__all__ = [
    "COMMAND",
    "DAY",
    "ENTRY_ID",
    "FIXTURES",
    "HOUR",
    "REPO",
    "T0",
    "Project",
    "asks_in",
    "copy_with_links",
    "engine",
    "ids",
    "labels_in",
    "load_runs",
    "needs",
    "wait_for",
]
