"""With a real commit as the task, how many of the earlier notes that applied reach the agent?

    python3 tests/bench/commits.py [--misses] PATH

PATH holds journals-dev.json, in the form that recall_quality.py describes, and commits-dev.json: a list of {"journal",
"commit", "notes", "prompt", "edits": [{"path", "words": {word: count}}], "evidence": [key]}. The evidence is
model-labelled and incomplete, so a figure is good to about 10 points and precision is a lower bound.

Each task gets a git repository whose files hold the words of the commit's changed lines, and a store with the first
`notes` entries of its journal, as logs. One conversation then goes through the hooks with Claude Code's payloads: the
start, the prompt, and a read and an edit of each file. An entry has arrived if a line that a hook gave starts with its
ID. Tokens are those of the reminders, without the brief: GPT-2's with `tokenizers` installed, and otherwise estimated.
"""

import argparse
import json
import sys
import tempfile
import textwrap
from importlib.util import find_spec
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))
from bench.history import check_hooks, entries_of, project_with, runs_with
from bench.shop import count_tokens, ids_in, print_table

MOMENTS = ("brief", "prompt", "read", "edit")
CHARACTERS_A_TOKEN = 3.2
HAS_TOKENIZER = bool(find_spec("tokenizers"))


class Result(NamedTuple):
    task: dict
    arrived: dict  # each entry's key, and the moment at which it first came
    tokens: int

    @property
    def right(self):
        return self.arrived.keys() & self.task["evidence"]


def text_of(edit):
    words = [word for word, count in edit["words"].items() for _ in range(count)]
    return textwrap.fill(" ".join(words), 100, break_long_words=False, break_on_hyphens=False) + "\n"


def converse(project, prompt, files):
    """Yield each moment of the conversation, with what its hook told the model."""

    def use_tool(name, given, response):
        call = {"tool_name": name, "tool_input": given, "tool_response": response}
        return project.hook("PostToolBatch", tool_calls=[{**call, "tool_use_id": f"{name}-{given['file_path']}"}])

    yield "brief", project.hook("SessionStart", source="startup")
    yield "prompt", project.hook("UserPromptSubmit", prompt=prompt)
    for name, text in files.items():
        path = str(project / name)
        yield "read", use_tool("Read", {"file_path": path}, text)
        change = {"file_path": path, "old_string": "\n", "new_string": text}
        yield "edit", use_tool("Edit", change, f"The file {path} has been updated successfully.")


def replay(task, journal):
    known = {entry["key"] for entry in entries_of(journal)[: task["notes"]]}
    files = {edit["path"]: text_of(edit) for edit in task["edits"]}
    arrived, reminders = {}, ""
    with tempfile.TemporaryDirectory() as folder:
        project, loaded = project_with(folder, runs_with(journal, known))
        project.under_git(files)
        project("index")  # builds the whole cache, which a hook does only step by step
        for moment, told in converse(project, task["prompt"], files):
            for id in ids_in(told):
                arrived.setdefault(loaded[id]["key"], moment)
            if told and moment != "brief":
                reminders += told + "\n"
        check_hooks(project)
    tokens = count_tokens(reminders) if HAS_TOKENIZER else round(len(reminders) / CHARACTERS_A_TOKEN)
    return Result(task, arrived, tokens)


def percent(part, whole):
    return f"{100 * part / whole:.1f}" if whole else "-"


def figures(results):
    right = [result.arrived[key] for result in results for key in result.right]
    shown = [moment for result in results for moment in result.arrived.values()]
    wanted = sum(len(result.task["evidence"]) for result in results)
    tokens = "Tokens of reminders" if HAS_TOKENIZER else "Estimated tokens of reminders"
    return {
        "Tasks, right notes": f"{len(results)}, {wanted}",
        "Tasks with a right note, %": percent(sum(bool(result.right) for result in results), len(results)),
        "Share of the right notes, %": percent(len(right), wanted),
        "That share, as a mean of the tasks": f"{100 * mean(map(share_found, results)):.1f}",
        f"{tokens}, median": f"{median(result.tokens for result in results):,.0f}",
        "Precision, %": percent(len(right), len(shown)),
        **{f"Right, of those from the {at}": f"{right.count(at)} of {shown.count(at)}" for at in MOMENTS},
    }


def share_found(result):
    return len(result.right) / len(result.task["evidence"])


def print_misses(result, journal):
    task = result.task
    missed = [entry for entry in entries_of(journal) if entry["key"] in set(task["evidence"]) - result.right]
    if missed:
        print(task["commit"], task["prompt"].splitlines()[0])
        print("  files:", *(edit["path"] for edit in task["edits"]))
        print(*(f"  missed: {entry['text']}" for entry in missed), "", sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--misses", action="store_true", help="print the right notes that did not arrive")
    options = parser.parse_args()
    tasks = json.loads((options.path / "commits-dev.json").read_text(encoding="utf-8"))
    journals = json.loads((options.path / "journals-dev.json").read_text(encoding="utf-8"))
    by_journal = {}
    for journal in journals:
        results = [replay(task, journal) for task in tasks if task["journal"] == journal["name"]]
        if results:
            by_journal[journal["name"]] = results
        if options.misses:
            for result in results:
                print_misses(result, journal)
    columns = {"All": [result for results in by_journal.values() for result in results], **by_journal}
    print_table({heading: figures(results) for heading, results in columns.items()})


if __name__ == "__main__":
    main()
