"""Mutation testing of the Policy, Files and Runs chapters, on copies of the repository.

    tests/run --version                                       sets up the tools
    .tools/venv-3.11/bin/python tests/bench/mutate.py [FUNCTION ...]

A mutant has one fault: a comparison or operator changed, a condition negated, a whole number or truth value changed, or
a call left out. One pass under coverage finds the tests that reach each line. A mutant then meets those tests, those on
its own subject first, for up to PATIENCE seconds, as timed in that pass. Survivors are printed as they turn up. Lines
that no test reaches, which are mostly the Windows ones, are counted apart. The real clients' tests take no part.
"""

import ast
import copy
import json
import os
import queue
import re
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

import coverage

REPO = Path(__file__).resolve().parents[2]
SOURCE = (REPO / "bimri-engine.py").read_text(encoding="utf-8")
CHAPTERS = ("Policy", "Files", "Runs")
PATIENCE = float(os.environ.get("PATIENCE", 40))
SUBJECTS = {  # from this function on, these test files come first
    "days_between": "decay keys",
    "is_retired": "git",
    "infer_outcome": "outcomes wrapper",
    "bm25": "ranking recall",
    "overlap": "themes curation proposal_quality",
    "read_bytes": "damage durability hand_edits parallel",
    "probe_proc": "runs outcomes hooks wrapper",
    "upkeep": "outcomes decay runs journal",
    "running_job": "wrapper",
}
SWAPS = {
    ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq,
    ast.In: ast.NotIn, ast.NotIn: ast.In, ast.Is: ast.IsNot, ast.IsNot: ast.Is,
    ast.And: ast.Or, ast.Or: ast.And, ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult,
}  # fmt: skip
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


def line_of(text):
    return SOURCE.count("\n", 0, SOURCE.index(f"\n{text}")) + 2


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
    """Each as (line, description, source). The lines keep their numbers."""
    banners = [(SOURCE.count("\n", 0, m.start()), m[1]) for m in re.finditer(r"(?m)^# =+\n# ([\w-]+): ", SOURCE)]
    lines = SOURCE.encode().split(b"\n")
    for top in ast.parse(SOURCE).body:
        chapter = [name for line, name in banners if line < top.lineno][-1:]
        name = getattr(top, "name", "")
        if name and chapter[0] in CHAPTERS and (not names or name in names):
            quoted = {id(inner) for n in ast.walk(top) if isinstance(n, ast.JoinedStr) for inner in ast.walk(n)}
            for node in (node for node in ast.walk(top) if id(node) not in quoted):
                for fault in faults(node):
                    text = "(" + ast.unparse(fault) + "\n" * (node.end_lineno - node.lineno) + ")"
                    middle = lines[node.lineno - 1][: node.col_offset] + text.encode()
                    middle += lines[node.end_lineno - 1][node.end_col_offset :]
                    source = b"\n".join([*lines[: node.lineno - 1], middle, *lines[node.end_lineno :]])
                    yield node.lineno, f"{name}: {ast.unparse(node)[:90]} => {ast.unparse(fault)[:90]}", source


def checkout(folder):
    shutil.copytree(REPO, folder, ignore=shutil.ignore_patterns(".*_cache", ".git", ".tools", "__pycache__"))
    return folder


def tests_by_line(folder):
    """How long each test takes, and for each line the tests that reach it."""
    (folder / "naming.py").write_text(PLUGIN)
    (folder / "rc").write_text("[run]\nparallel = true\ninclude = */bimri-engine.py\ncontext = ${COVERAGE_TEST-}\n")
    settings = {"COVERAGE_PROCESS_START": str(folder / "rc"), "COVERAGE_FILE": str(folder / "data")}
    command = [*PYTEST, "-n", "auto", "-p", "naming", "-k", "not (test_architecture or test_real_clients or two_weeks)"]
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
    with tempfile.TemporaryDirectory() as scratch:
        seconds, reaching = tests_by_line(checkout(Path(scratch, "first")))
        folders, tally, kills = queue.Queue(), Counter(), defaultdict(Counter)
        for number in range(os.cpu_count()):
            folders.put(checkout(Path(scratch, str(number))))

        def choose(line, function):
            subject = [files for first, files in SUBJECTS.items() if line_of(f"def {first}(") <= line][-1]
            own = tuple(f"tests/test_{name}.py" for name in subject.split())
            ranked = sorted(reaching[line], key=lambda t: (-kills[function][t], not t.startswith(own), seconds[t], t))
            spent = accumulate((seconds[test] for test in ranked), initial=0)
            return [test for test, before in zip(ranked, spent) if before < PATIENCE]

        def judge(mutant):
            line, description, source = mutant
            function, folder = description.partition(":")[0], folders.get()
            tests = choose(line, function)
            try:
                failed = tests and killers(folder, source, tests)
            finally:
                folders.put(folder)
            kills[function].update(failed)
            if tests and not failed:
                print(f"survived {line} {description}", flush=True)
            return "killed" if failed else "survived" if tests else "not reached"

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            tally.update(pool.map(judge, mutants(names)))
    print(dict(tally))


if __name__ == "__main__":
    main(sys.argv[1:])
