"""Mutation testing of the fold, publishing, rules and reminders, on copies of the repository.

    tests/run --version                                       sets up the tools
    .tools/venv-3.11/bin/python tests/bench/mutate.py [--seed N] [--sample N] [--workers N] [NAME ...]

It tries a random sample of each area's mutants; or every mutant of the areas, classes or functions that are named.

A mutant has one fault in a function or a class: a comparison or operator changed, a condition negated, a whole number
or truth value changed, or a call left out. One pass under coverage finds which of the areas' tests reach each line in
their own process. A mutant then meets those tests for as long as the patience lasts: first one for each way through the
lines around it, and those of its own area before others. So a survivor may yet fail a test that it did not meet.
Time is the processor's, so that a busy machine makes no mutant seem to hang.
"""

import argparse
import ast
import copy
import json
import os
import queue
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate, zip_longest
from pathlib import Path
from typing import NamedTuple

import coverage

REPO = Path(__file__).resolve().parents[2]
SOURCE = (REPO / "bimri-engine.py").read_text(encoding="utf-8")

# An area's code: functions, classes and methods by name, and chapters and sections by how their headings start.
# What two areas name belongs to the first.
CODE = {
    "fold": """# All that is known of one ID, Decision, headline, read_decision, gather, revise_plain_successions,
        Facts.of, Facts.date, Facts.disputed""",
    "publishing": """# Publishing, SharedFiles, with_suffixes, with_ids_respelled, is_shared_path, fault_in_shared,
        Store.publisher, Store.suffix, Store.record, join_team""",
    "rules": """# Shell lines, is_glob, glob_folder, part_matches, glob_matches, is_listed, read_scope, checked_scope,
        checked_glob, as_rule, into_core, line_for, moved, unscoped_rules, rules_in, rules_before, tool_name,
        rules_against, hold_back, on_command, render_denial, denial_for""",
    "reminders": """# Reminders, # The gate, # What a text names, remind, on_tools, files_of_command,
        render_reminders""",
}
TESTS = {  # under tests/
    "fold": """store/test_fold.py store/test_standing.py store/test_hand_edits.py git/test_merges.py
        git/test_branch_successors.py journal/test_keys.py""",
    "publishing": "git/test_publishing.py git/test_shared_folder.py git/test_sharing.py git/test_upgrading_a_team.py",
    "rules": """reminders/test_rules.py reminders/test_becoming_a_rule.py reminders/test_before.py
        reminders/test_matching.py journal/test_journal.py""",
    "reminders": "reminders curation/test_claims.py curation/test_stepping_back.py languages/test_languages.py",
}

NEARBY = 12  # lines on each side of a mutant
MEMORY = 3 << 30  # bytes for each process: a mutant's endless loop must not fill the machine
LONGEST_WAIT = 900  # seconds on the clock, for a mutant that hangs without using the processor
VERDICTS = ("killed", "survived", "not reached")
SWAPS = {
    ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq,
    ast.In: ast.NotIn, ast.NotIn: ast.In, ast.Is: ast.IsNot, ast.IsNot: ast.Is,
    ast.And: ast.Or, ast.Or: ast.And, ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult,
}  # fmt: skip
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--quick", "--tb=no"]

# Loaded into the first pass: it names the running test to coverage, and notes the time of each that passes.
MEASURING = """
import json, os, coverage
tracing = coverage.Coverage("data", data_suffix=True, include="bimri-engine.py", config_file=False)
tracing.start()
def pytest_runtest_logstart(nodeid):
    global started
    tracing.switch_context(nodeid)
    started = sum(os.times()[:4])
def pytest_runtest_makereport(item, call):
    if call.when == "call" and not call.excinfo:
        with open("durations", "a") as file:
            print(json.dumps([item.nodeid, sum(os.times()[:4]) - started]), file=file)
def pytest_unconfigure():
    tracing.stop()
    tracing.save()
"""
# Loaded into each trial: the system ends a process that has had its time.
LIMITING = """
import resource
resource.setrlimit(resource.RLIMIT_CPU, ({0}, {0}))
"""


class Mutant(NamedTuple):
    area: str
    function: str
    node: ast.AST
    fault: ast.AST

    def __str__(self):
        place = f"{self.area} {self.node.lineno}:{self.node.col_offset} {self.function}"
        return f"{place}: {ast.unparse(self.node)[:90]} => {ast.unparse(self.fault)[:90]}"

    def source(self):
        """The lines keep their numbers."""
        node, lines = self.node, SOURCE.encode().split(b"\n")
        text = "(" + ast.unparse(self.fault) + "\n" * (node.end_lineno - node.lineno) + ")"
        before, after = lines[node.lineno - 1][: node.col_offset], lines[node.end_lineno - 1][node.end_col_offset :]
        return b"\n".join([*lines[: node.lineno - 1], before + text.encode() + after, *lines[node.end_lineno :]])


def faults(node):
    """What could stand in a node's place."""
    changed = copy.copy(node)
    if isinstance(node, ast.Compare):
        for at, operator in enumerate(node.ops):
            yield ast.Compare(
                node.left, [*node.ops[:at], SWAPS[type(operator)](), *node.ops[at + 1 :]], node.comparators
            )
    elif isinstance(node, (ast.BoolOp, ast.BinOp)) and type(node.op) in SWAPS:
        changed.op = SWAPS[type(node.op)]()
        yield changed
    elif isinstance(node, ast.UnaryOp):
        yield node.operand
    elif isinstance(node, ast.Constant) and isinstance(node.value, int):
        yield ast.Constant(not node.value if isinstance(node.value, bool) else node.value + 1)
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        yield ast.Constant(None)


def headings_above(line):
    """The headings of the chapter and the section that a line is in."""
    above = "\n".join(SOURCE.split("\n")[:line])
    chapter = above.rpartition("==\n# ")[2]
    sections = re.findall(r"(?m)^# ---- (.*)", chapter)
    return [f"# {title}" for title in (chapter.partition(":")[0], *sections[-1:])]


def definitions():
    """Each function, and each member of a class: its full name, all that it is known by, and its code."""
    for top in ast.parse(SOURCE).body:
        if isinstance(top, ast.FunctionDef):
            yield top.name, [top.name, *headings_above(top.lineno)], top
        elif isinstance(top, ast.ClassDef):
            headings = headings_above(top.lineno)
            for member in top.body:
                name = getattr(member, "name", "fields")
                yield f"{top.name}.{name}", [f"{top.name}.{name}", top.name, name, *headings], member


def is_known_by(name, aliases):
    return any(alias.startswith(name) for alias in aliases) if name.startswith("#") else name in aliases


def all_mutants(asked):
    """Those of the four areas; or of these, only those in the areas, classes and functions that are asked for."""
    names = {area: [name.strip() for name in code.split(",")] for area, code in CODE.items()}
    gone = {name for listed in names.values() for name in listed}
    unknown, found = set(asked), []
    for function, aliases, code in definitions():
        gone -= {name for name in gone if is_known_by(name, aliases)}
        area = next((area for area in names if any(is_known_by(name, aliases) for name in names[area])), None)
        if not area or asked and {area, *aliases}.isdisjoint(asked):
            continue
        unknown -= {area, *aliases}
        quoted = {inner for node in ast.walk(code) if isinstance(node, ast.JoinedStr) for inner in ast.walk(node)}
        nodes = [node for node in ast.walk(code) if node not in quoted]
        found += [Mutant(area, function, node, fault) for node in nodes for fault in faults(node)]
    if gone:
        sys.exit(f"The engine no longer has {', '.join(sorted(gone))}. Mend CODE in {__file__}.")
    if unknown:
        sys.exit(f"No area has {', '.join(sorted(unknown))}.")
    return found


def sample_of(mutants, size, seed):
    """The areas take turns, so that a run that is cut short has some of each."""
    rng = random.Random(seed)
    by_area = ([mutant for mutant in mutants if mutant.area == area] for area in CODE)
    turns = zip_longest(*(rng.sample(found, min(size, len(found))) for found in by_area))
    return [mutant for turn in turns for mutant in turn if mutant]


def paths_of(*areas):
    paths = sorted({f"tests/{name}" for area in areas for name in TESTS[area].split()})
    if gone := [path for path in paths if not (REPO / path).exists()]:
        sys.exit(f"There is no {', '.join(gone)}. Mend TESTS in {__file__}.")
    return [path for path in paths if os.path.dirname(path) not in paths]


def checkout(folder):
    shutil.copytree(REPO, folder, ignore=shutil.ignore_patterns(".*_cache", ".git", ".tools", "__pycache__"))
    return folder


def tests_by_line(folder, paths, workers):
    """How long each test takes, and for each line the tests that reach it. All reach what runs as the engine loads."""
    (folder / "measuring.py").write_text(MEASURING)
    command = [*PYTEST, "-n", str(workers if workers > 1 else 0), "-p", "measuring", *paths]
    first = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    if first.returncode not in (0, 1):
        sys.exit(first.stdout)
    for failure in re.findall(r"(?m)^(?:FAILED|ERROR) (.*)", first.stdout):
        print("Left out, since it fails with no mutant:", failure, flush=True)
    seconds, reaching = dict(map(json.loads, (folder / "durations").read_text().splitlines())), defaultdict(set)
    for path in folder.glob("data.*"):
        (data := coverage.CoverageData(str(path))).read()
        for file in data.measured_files():
            for line, tests in data.contexts_by_lineno(file).items():
                reaching[line].update(seconds if "" in tests else seconds.keys() & tests)
    return seconds, reaching


def killer(folder, source, tests):
    """The first of these tests that fails on a mutant, or nothing."""
    (folder / "bimri-engine.py").write_bytes(source)
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)
    command = [*PYTEST, "-x", "-p", "limiting", *tests]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True, start_new_session=True) as run:
        try:
            said = run.communicate(timeout=LONGEST_WAIT)[0]
        except subprocess.TimeoutExpired:
            return "a hang"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)
    if run.returncode < 0:
        return "a hang"
    failed = [test for test in tests if re.search(rf"(?m)^(FAILED|ERROR) {re.escape(test)}( |$)", said)]
    assert run.returncode == bool(failed), said
    return failed[0] if failed else ""


class Trials:
    """Gives mutants their verdicts, each in a copy of the repository that no other worker has."""

    def __init__(self, scratch, options):
        self.patience, self.folders = options.patience, queue.Queue()
        for number in range(options.workers):
            folder = checkout(scratch / str(number))
            (folder / "limiting.py").write_text(LIMITING.format(2 * self.patience + 15))
            self.folders.put(folder)
        self.seconds, self.reaching = tests_by_line(folder, options.tests or paths_of(*TESTS), options.workers)
        self.kills = defaultdict(Counter)
        print(f"{len(self.seconds)} tests took {sum(self.seconds.values()):.0f} s under coverage.", flush=True)

    def tests_for(self, mutant):
        own, line = tuple(paths_of(mutant.area)), mutant.node.lineno
        ranked = sorted(self.reaching[line], key=lambda test: (not test.startswith(own), self.seconds[test], test))
        ways, cases, repeats = Counter(), Counter(), {}
        for test in ranked:
            way = tuple(test in self.reaching.get(near, ()) for near in range(line - NEARBY, line + NEARBY))
            case = test.partition("[")[0]
            repeats[test] = (ways[way] > 0, not test.startswith(own), cases[case] * self.seconds[test] > 1)
            ways[way] += 1
            cases[case] += 1
        ranked.sort(key=lambda test: (-self.kills[mutant.function][test], repeats[test]))
        spent = accumulate((self.seconds[test] for test in ranked), initial=0)
        return [test for test, before in zip(ranked, spent) if before < self.patience]

    def judge(self, mutant):
        tests, folder = self.tests_for(mutant), self.folders.get()
        try:
            failed = tests and killer(folder, mutant.source(), tests)
        finally:
            self.folders.put(folder)
        if failed:
            self.kills[mutant.function][failed] += 1
            print("killed", mutant, "| by", failed[:120], flush=True)
            return mutant.area, "killed"
        verdict = "survived" if tests else "not reached"
        print(verdict, mutant, f"| met {len(tests)} of {len(self.reaching[mutant.node.lineno])} tests", flush=True)
        return mutant.area, verdict


def read_options():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="an area, a class or a function, to try in full")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sample", type=int, default=25, help="mutants of each area; 0 only checks the lists")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--patience", type=int, default=40, help="seconds of tests, as under coverage, for one mutant")
    parser.add_argument("--tests", nargs="+", metavar="PATH", help="in place of the areas' own")
    return parser.parse_args()


def main():
    options = read_options()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # so that each copy compiles its tests once
    mutants = all_mutants(options.names)
    chosen = mutants if options.names else sample_of(mutants, options.sample, options.seed)
    paths_of(*TESTS)
    tally = Counter()
    if chosen:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.workers) as pool:
            tally.update(pool.map(Trials(Path(scratch), options).judge, chosen))
    print("| Area | Mutants | Killed | Survived | Not reached |\n|---|---|---|---|---|")
    for area, count in Counter(mutant.area for mutant in mutants).items():
        print(f"| {area} | {count} | {' | '.join(str(tally[area, verdict]) for verdict in VERDICTS)} |")


if __name__ == "__main__":
    main()
