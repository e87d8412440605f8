"""How often a prompt brings back the right entry, and how often it rightly brings nothing.

    python3 tests/bench/reminder_quality.py [--quick] FILE

FILE is a retrieval set in the format of recall_quality.py. Its questions are of four categories: `task` and `issue`
have evidence, `steering` ("go on") and `unrelated` have none. Each goes through the hooks in a conversation of its own.
Tasks and issues are its first prompt. A steering prompt is a later one, and an unrelated prompt is tried as both.
Before a later prompt comes another unrelated one, so that few entries have been shown already.

Precision is the share of all entries shown that are evidence. For the last row, each task is asked in a store that
lacks its evidence. The second column has an unrelated log pasted under every prompt. The third asks every prompt in
random samples of the journal, and counts right entries only over the prompts with evidence in the sample. --quick
leaves out those two columns and the last row.
"""

import argparse
import json
import random
import sys
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from statistics import mean
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))
from bench.history import check_hooks, entries_of, parse_time, project_with, runs_with
from bench.shop import ids_in, print_table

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
    later: bool  # whether another prompt came before it
    shown: set  # the keys of the entries that the hook gave
    evidence: set  # the keys of the right entries that the store held


def converse(project, prompts):
    """The IDs that the last prompt of a new conversation brings."""
    session = str(uuid.uuid4())
    project.hook("SessionStart", session, source="startup")
    for prompt in prompts:
        told = project.hook("UserPromptSubmit", session, prompt=prompt)
    project.hook("SessionEnd", session, reason="other")
    return ids_in(told)


@contextmanager
def store_of(journal, keys):
    """A store with those entries of the journal, as a function that puts a question to it and yields the trials."""
    openers = [question["query"] for question in journal["questions"] if question["category"] == "unrelated"]
    with tempfile.TemporaryDirectory() as folder:
        project, loaded = project_with(folder, runs_with(journal, keys))
        project.now = parse_time(journal["runs"][-1]["date"])
        project("index")  # builds the whole cache, which a hook does only step by step

        def ask(question, pasted=""):
            category, prompt = question["category"], f"{question['query']}\n\n{pasted}".strip()
            conversations = []
            if category != "steering":
                conversations.append([prompt])
            if category in ("steering", "unrelated"):
                opener = next(opener for opener in openers if opener != question["query"])
                conversations.append([opener, prompt])
            for prompts in conversations:
                shown = {loaded[id]["key"] if id in loaded else id for id in converse(project, prompts)}
                yield Trial(category, len(prompts) > 1, shown, keys & set(question["evidence"]))

        yield ask
        check_hooks(project)


def keys_of(journal):
    return {entry["key"] for entry in entries_of(journal)}


def whole_journal(journal, logs, quick=False):
    """Every question in the whole journal, and every task without its evidence. The logs take turns."""
    keys = keys_of(journal)
    prompts = [(question, logs[n % len(logs)]) for n, question in enumerate(journal["questions"])]
    with store_of(journal, keys) as ask:
        for question, log in prompts:
            yield from ask(question, log)
    for question, log in prompts:
        if question["category"] == "task" and not quick:
            with store_of(journal, keys - set(question["evidence"])) as ask:
                yield from (trial._replace(category="removed") for trial in ask(question, log))


def small_stores(journal):
    """Every question in samples of the journal. A task whose evidence a sample lacks counts as one with it removed."""
    keys = sorted(keys_of(journal))
    for seed in range(SAMPLES):
        sample = random.Random(seed).sample(keys, min(SMALL_STORE, len(keys)))
        with store_of(journal, set(sample)) as ask:
            for question in journal["questions"]:
                yield from ask(question)


def percent(values):
    return f"{100 * mean(values):.1f}" if values else "-"


def figures(trials_by_journal):
    trials = [trial for trials in trials_by_journal for trial in trials]
    answerable = [trial for trial in trials if trial.evidence]
    natural = [trial for trial in trials if trial.category != "removed"]

    def right(category):
        return percent([bool(trial.shown & trial.evidence) for trial in answerable if trial.category == category])

    def silent(*categories, later=False):
        asked = [trial for trial in trials if trial.category in categories and trial.later == later]
        return percent([not trial.shown for trial in asked if not trial.evidence])

    return {
        "First prompt, a right entry: task, issue": f"{right('task')}, {right('issue')}",
        "Precision": percent([key in trial.evidence for trial in natural for key in trial.shown]),
        "Entries shown, mean": f"{mean(len(trial.shown) for trial in answerable):.1f}",
        "Silent on a later steering prompt": silent("steering", later=True),
        "Silent on an unrelated prompt: first, later": f"{silent('unrelated')}, {silent('unrelated', later=True)}",
        "Silent on a task without its evidence": silent("task", "removed"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--quick", action="store_true", help="only the prompts as typed, in the whole journals")
    options = parser.parse_args()
    journals = json.loads(options.file.read_text(encoding="utf-8"))
    columns = {"Prompts as typed": figures(whole_journal(journal, [""], options.quick) for journal in journals)}
    if not options.quick:
        columns["With a pasted log"] = figures(whole_journal(journal, LOGS) for journal in journals)
        columns[f"Stores of {SMALL_STORE} entries"] = figures(map(small_stores, journals))
    print_table(columns)


if __name__ == "__main__":
    main()
