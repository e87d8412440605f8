"""How often a prompt brings back the right entry, and how often it rightly brings nothing.

    python3 tests/bench/reminder_quality.py FILE

FILE is a retrieval set in the format of recall_quality.py. Its questions are of four categories: `task` and `issue`
have evidence, `steering` ("go on") and `unrelated` have none. Each is sent to `hook` as the prompt of a new session.

Precision is the share of all entries shown that are evidence. For the last column, each task is asked in a store that
lacks its evidence. The second row has an unrelated log pasted under every prompt. The third asks every prompt in
random samples of the journal, and counts right entries only over the prompts with evidence in the sample.
"""

import json
import random
import re
import sys
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from statistics import mean
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import ENTRY_ID, Project, engine, load_runs

SMALL_STORE = 30  # entries
SAMPLES = 5  # small stores from each journal

TRACEBACK = """\
Traceback (most recent call last):
  File "/usr/lib/python3.11/runpy.py", line 198, in _run_module_as_main
    return _run_code(code, main_globals, None,
  File "/home/dev/app/worker/pool.py", line 41, in submit
    future = self.executor.submit(job, *args)
  File "/usr/lib/python3.11/concurrent/futures/thread.py", line 167, in submit
    raise RuntimeError('cannot schedule new futures after shutdown')
RuntimeError: cannot schedule new futures after shutdown"""
SERVER_LINES = """\
2026-03-04T10:00:11Z INFO  server listening on port 8080
2026-03-04T10:01:11Z INFO  loaded config from environment
2026-03-04T10:02:11Z INFO  GET /health status 200 request_id=3dde duration=26ms
2026-03-04T10:03:11Z INFO  connection pool opened size 10
2026-03-04T10:04:11Z INFO  cache warm complete
2026-03-04T10:05:11Z INFO  worker started job queue default
2026-03-04T10:06:11Z INFO  POST /upload status 201 request_id=b99a duration=78ms
2026-03-04T10:07:11Z INFO  session refreshed for user
"""
SERVER_LOG = SERVER_LINES * 20 + "2026-03-04T10:41:00Z ERROR upstream closed the connection unexpectedly"
BUILD_LOG = """\
npm warn deprecated inflight@1.0.6: This module is not supported, and leaks memory.
npm warn deprecated glob@7.2.3: Glob versions prior to v9 are no longer supported
added 412 packages, and audited 413 packages in 9s
> app@1.0.0 build
> webpack --mode production
asset main.js 1.2 MiB [emitted] [minimized] [big] (name: main)
WARNING in asset size limit: The following asset(s) exceed the recommended size limit (244 KiB).
ERROR in ./styles/theme.scss 4:0
Module build failed: Undefined mixin.
webpack 5.91.0 compiled with 1 error and 1 warning in 8123 ms"""
TEST_LOG = """\
============================= test session starts ==============================
platform linux -- Python 3.11.7, pytest-8.1.1, pluggy-1.4.0
collected 48 items
tests/test_basket.py ........F...
tests/test_invoice.py ....................
=================================== FAILURES ===================================
    def test_discount_rounds_down():
>       assert basket.total() == 1999
E       AssertionError: assert 2000 == 1999
FAILED tests/test_basket.py::test_discount_rounds_down - AssertionError
========================= 1 failed, 47 passed in 2.31s ========================="""
LOGS = [TRACEBACK, SERVER_LOG, BUILD_LOG, TEST_LOG]


class Trial(NamedTuple):
    category: str
    shown: set  # the keys of the entries that the hook gave
    evidence: set  # the keys of the right entries that the store held


def submit(project, prompt):
    """The IDs that `hook` gives for the first prompt of a session."""
    context = project.hook("UserPromptSubmit", str(uuid.uuid4()), prompt=prompt)
    return re.findall(rf"(?m)^{ENTRY_ID}", context)


@contextmanager
def store_of(journal, keys):
    """A store with those entries of the journal, as a function that puts a question to it."""
    runs = [{**run, "entries": [entry for entry in run["entries"] if entry["key"] in keys]} for run in journal["runs"]]
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder) / "project")
        project.now = engine.parse_time(runs[-1]["date"])
        loaded = load_runs(project.root, [run for run in runs if run["entries"]])
        project.recall("anything")  # builds the whole cache, which a hook does only step by step

        def ask(question, pasted=""):
            ids = submit(project, f"{question['query']}\n\n{pasted}".strip())
            return Trial(question["category"], {loaded[id]["key"] for id in ids}, keys & set(question["evidence"]))

        yield ask


def keys_of(journal):
    return {entry["key"] for run in journal["runs"] for entry in run["entries"]}


def whole_journal(journal, logs):
    """Every question in the whole journal, and every task without its evidence. The logs take turns."""
    keys = keys_of(journal)
    prompts = [(question, logs[n % len(logs)]) for n, question in enumerate(journal["questions"])]
    with store_of(journal, keys) as ask:
        trials = [ask(question, log) for question, log in prompts]
    for question, log in prompts:
        if question["category"] == "task":
            with store_of(journal, keys - set(question["evidence"])) as ask:
                trials.append(ask(question, log)._replace(category="removed"))
    return trials


def small_stores(journal):
    """Every question in samples of the journal. A task whose evidence a sample lacks counts as one with it removed."""
    keys = sorted(keys_of(journal))
    trials = []
    for seed in range(SAMPLES):
        sample = random.Random(seed).sample(keys, min(SMALL_STORE, len(keys)))
        with store_of(journal, set(sample)) as ask:
            trials += map(ask, journal["questions"])
    return trials


def percent(values):
    return f"{100 * mean(values):.1f}" if values else "-"


def right_entry_shown(trials, category):
    answerable = [trial for trial in trials if trial.category == category and trial.evidence]
    return percent([bool(trial.shown & trial.evidence) for trial in answerable])


def precision(trials):
    return percent([key in trial.evidence for trial in trials if trial.category != "removed" for key in trial.shown])


def silent(trials, *categories):
    return percent([not trial.shown for trial in trials if trial.category in categories and not trial.evidence])


def print_row(name, trials):
    right = ", ".join(right_entry_shown(trials, category) for category in ("task", "issue"))
    quiet = ", ".join(silent(trials, category) for category in ("steering", "unrelated"))
    print(f"| {name} | {right} | {precision(trials)} | {quiet} | {silent(trials, 'removed', 'task')} |", flush=True)


def main(path):
    journals = json.loads(Path(path).read_text(encoding="utf-8"))
    print("| % | Right entry: task, issue | Precision | Silent: steering, unrelated | Silent: task without evidence |")
    print("|---|---|---|---|---|")
    print_row("Prompts as typed", [trial for journal in journals for trial in whole_journal(journal, [""])])
    print_row("With a pasted log", [trial for journal in journals for trial in whole_journal(journal, LOGS)])
    print_row(f"Stores of {SMALL_STORE} entries", [trial for journal in journals for trial in small_stores(journal)])


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
