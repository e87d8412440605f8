"""Mutation testing of the engine's core chapters, on copies of the repository.

    tests/run --version                                       sets up the tools
    [SAMPLE=20] [SEED=0] .tools/venv-3.11/bin/python tests/bench/mutate.py [FUNCTION ...]

It tries SAMPLE mutants of each chapter, drawn at random; or every mutant of the functions or classes that are named.

A mutant has one fault: a comparison or operator changed, a condition negated, a whole number or truth value changed, or
a call left out. One pass under coverage finds the tests that reach each line. A mutant then meets those tests for up to
PATIENCE seconds, as timed in that pass: first one for each way through the lines around it, and those on its own
subject before others. So a survivor may yet fail a test that it did not meet. Survivors are printed as they turn up.
Lines that no test reaches, which are mostly the Windows ones, are counted apart. The slowest tests take no part.
"""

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
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import coverage

REPO = Path(__file__).resolve().parents[2]
SOURCE = (REPO / "bimri-engine.py").read_text(encoding="utf-8")
PATIENCE = float(os.environ.get("PATIENCE", 40))
NEARBY = 12  # lines on each side of a mutant
MEMORY = 3 << 30  # bytes for each process: a mutant's endless loop must not fill the machine
SAMPLE, SEED = int(os.environ.get("SAMPLE", 20)), int(os.environ.get("SEED", 0))
CHAPTERS = {  # each with the folders and files of tests that come first
    "Policy": "brief/test_decay journal/test_keys recall/test_ranking curation/ git/test_merges",
    "Files": "store/",
    "Store": "git/test_safe git/test_sharing store/test_hand_edits journal/ runs/test_handoffs",
    "Runs": "runs/",
    "Search": "recall/ journal/test_keys",
    "Labels": "reminders/test_anchors reminders/test_branch_labels",
    "Reminders": "reminders/",
    "Journal": "journal/",
    "Curation": "curation/ brief/",
}
SWAPS = {
    ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq,
    ast.In: ast.NotIn, ast.NotIn: ast.In, ast.Is: ast.IsNot, ast.IsNot: ast.Is,
    ast.And: ast.Or, ast.Or: ast.And, ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult,
}  # fmt: skip
LEFT_OUT = "not (test_architecture or test_real_ or release or test_faults or two_weeks)"
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]

# Loaded into the first pass: it names the running test to coverage, here and in every subprocess, and times it.
PLUGIN = """
import json, os, coverage
def pytest_runtest_logstart(nodeid):
    os.environ["COVERAGE_TEST"] = nodeid
    if coverage.Coverage.current():
        coverage.Coverage.current().switch_context(nodeid)
def pytest_runtest_logreport(report):
    if report.when == "call" and report.passed:
        with open("durations", "a") as file:
            print(json.dumps([report.nodeid, report.duration]), file=file)
"""


class Mutant(NamedTuple):
    chapter: str
    function: str
    node: ast.AST
    fault: ast.AST

    def __str__(self):
        return f"{self.node.lineno} {self.function}: {ast.unparse(self.node)[:90]} => {ast.unparse(self.fault)[:90]}"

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


def mutants(names):
    banners = [(SOURCE.count("\n", 0, m.start()), m[1]) for m in re.finditer(r"(?m)^# =+\n# ([\w-]+): ", SOURCE)]
    by_chapter = defaultdict(list)
    for top in ast.parse(SOURCE).body:
        name = getattr(top, "name", "")
        if not name or names and name not in names:
            continue
        chapter = [chapter for line, chapter in banners if line < top.lineno][-1]
        quoted = {inner for node in ast.walk(top) if isinstance(node, ast.JoinedStr) for inner in ast.walk(node)}
        for node in ast.walk(top):
            if node not in quoted:
                by_chapter[chapter] += [Mutant(chapter, name, node, fault) for fault in faults(node)]
    rng = random.Random(SEED)
    for chapter in CHAPTERS:
        found = by_chapter[chapter]
        yield from found if names else rng.sample(found, min(SAMPLE, len(found)))


def checkout(folder):
    shutil.copytree(REPO, folder, ignore=shutil.ignore_patterns(".*_cache", ".git", ".tools", "__pycache__"))
    return folder


def tests_by_line(folder):
    """How long each test takes, and for each line the tests that reach it."""
    (folder / "naming.py").write_text(PLUGIN)
    (folder / "rc").write_text("[run]\nparallel = true\ninclude = */bimri-engine.py\ncontext = ${COVERAGE_TEST-}\n")
    settings = {"COVERAGE_PROCESS_START": str(folder / "rc"), "COVERAGE_FILE": str(folder / "data")}
    command = [*PYTEST, "-n", "auto", "-p", "naming", "-k", LEFT_OUT]
    subprocess.run(command, cwd=folder, env={**os.environ, **settings}, check=True, stdout=subprocess.DEVNULL)
    seconds, reaching = dict(map(json.loads, (folder / "durations").read_text().splitlines())), defaultdict(set)
    for path in folder.glob("data.*"):
        (data := coverage.CoverageData(str(path))).read()
        for file in data.measured_files():
            for line, tests in data.contexts_by_lineno(file).items():
                reaching[line].update(seconds.keys() & tests)
    return seconds, reaching


def killers(folder, source, tests):
    """The tests that fail on this mutant."""
    (folder / "bimri-engine.py").write_bytes(source)
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)
    command = [*PYTEST, "-x", "--basetemp", str(folder / "scratch"), *tests]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True, start_new_session=True) as run:
        try:
            said = run.communicate(timeout=2 * PATIENCE + 15)[0]
            assert run.returncode in (0, 1), said
            return [test for test in tests if re.search(rf"(?m)^(FAILED|ERROR) {re.escape(test)}( |$)", said)]
        except subprocess.TimeoutExpired:
            return ["a hang"]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)


def main(names):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    with tempfile.TemporaryDirectory() as scratch:
        seconds, reaching = tests_by_line(checkout(Path(scratch, "first")))
        folders, kills = queue.Queue(), defaultdict(Counter)
        for number in range(os.cpu_count()):
            folders.put(checkout(Path(scratch, str(number))))

        def choose(mutant):
            own = tuple(f"tests/{name}" for name in CHAPTERS[mutant.chapter].split())
            line = mutant.node.lineno
            ranked = sorted(reaching[line], key=lambda test: (not test.startswith(own), seconds[test], test))
            ways, cases, repeats = Counter(), Counter(), {}
            for test in ranked:
                way = tuple(test in reaching.get(near, ()) for near in range(line - NEARBY, line + NEARBY))
                case = test.partition("[")[0]
                repeats[test] = (ways[way] > 0, not test.startswith(own), cases[case])
                ways[way] += 1
                cases[case] += 1
            ranked.sort(key=lambda test: (-kills[mutant.function][test], repeats[test]))
            spent = accumulate((seconds[test] for test in ranked), initial=0)
            return [test for test, before in zip(ranked, spent) if before < PATIENCE]

        def judge(mutant):
            tests, folder = choose(mutant), folders.get()
            try:
                failed = tests and killers(folder, mutant.source(), tests)
            finally:
                folders.put(folder)
            kills[mutant.function].update(failed)
            verdict = "killed" if failed else "survived" if tests else "not reached"
            if not failed:
                print(verdict, mutant, flush=True)
            return mutant.chapter, verdict

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            tally = Counter(pool.map(judge, mutants(names)))
    print("| Chapter | Killed | Survived | Not reached |\n|---|---|---|---|")
    for chapter in CHAPTERS:
        counts = (str(tally[chapter, verdict]) for verdict in ("killed", "survived", "not reached"))
        print(f"| {chapter} | {' | '.join(counts)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
