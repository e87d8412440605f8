"""Precision and recall of each kind of proposal, on the model-labelled history.

    python3 tests/bench/curation_quality.py             the table, then every miss and false alarm
    python3 tests/bench/curation_quality.py SET.json    every proposal on a retrieval set loaded as runs, to be read

The history is replayed through the command line, with every stage run after each tenth run. Nothing is applied. A
proposal is right if two thirds of its entries belong to one planted case of its kind.
"""

import json
import shlex
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import DAY, FIXTURES, HOUR, Project, call, engine, load_runs

FLAGS = {"hot": ["--hot"], "core": ["--core", "fact"], "i4": ["-i", "4"], "i5": ["-i", "5"]}
FLAGS["procedural"] = ["--type", "procedural"]


def run(project, *args):
    return call(project.root, *args, now=engine.iso_time(project.now))


def play(project, text, marks, names, run_id):
    """Carry out one line, and return what a proposal about it would cite."""
    if text.startswith("$ wait"):
        project.now += int(text.split()[2]) * DAY
    elif text.startswith("$"):
        command = shlex.split(text[2:].format(**names))
        printed = run(project, *command)
        return command[1] if command[0] == "recall" else printed.split()[0]
    elif text.startswith(">"):
        project.append(text[2:], "changed\n")
    elif text.startswith("!"):
        run(project, "outcome", *text[2:].split(" ", 1))
        return run_id
    else:
        flags = [flag for mark in marks for flag in FLAGS.get(mark, [])]
        for name in (mark[6:] for mark in marks if mark.startswith("about=")):
            project.write(name, "code\n")
            flags += ["--about", project / name]
        return run(project, "log", text, *flags).split()[0]
    return ""


def replay(project):
    """The planted cases as {(kind, name): what they cite}, and every distinct proposal."""
    project.configure(cadence_class="hourly_cron", tier2_max=60, tier2_hard=60)
    cases, names, proposals = defaultdict(set), {}, {}
    runs = (FIXTURES / "labelled-history.txt").read_text(encoding="utf-8").split("\n\n")[1:]
    for number, lines in enumerate(runs, 1):
        run_id = run(project, "start").split()[3]
        run(project, "outcome", "success")
        for line in lines.splitlines():
            text, _, marks = line.partition(" ## ")
            cited = play(project, text, marks.split(), names, run_id)
            names.update({mark[1:]: cited for mark in marks.split() if mark.startswith("=")})
            for label in (mark for mark in marks.split() if ":" in mark):
                cases[tuple(label.split(":"))].add(cited)
        run(project, "close")
        project.now += 2 * HOUR
        for stage in engine.STAGES if number % 10 == 0 or number == len(runs) else ():
            for proposal in drain(project, stage):
                proposals[proposal["n"]] = proposal
    return len(runs), cases, list(proposals.values())


def drain(project, stage):
    """Everything that a stage proposes, each dismissed once it has been seen."""
    while proposals := json.loads(run(project, "maintain", "--json", "--stage", stage))["proposals"]:
        yield from proposals
        run(project, "maintain", "--dismiss", *(proposal["n"] for proposal in proposals))


def matches(proposal, kind, cited):
    if proposal["kind"] != kind:
        return False
    if kind == "gap":
        return any(query in proposal["text"] for query in cited)
    return 3 * len(cited.intersection(proposal["ids"])) >= 2 * len(proposal["ids"])


def score(cases, proposals):
    """Per kind: the right proposals, the wrong ones, the cases found, and the cases missed."""
    table = {kind: ([], [], [], []) for kind in engine.PROPOSALS}
    for proposal in proposals:
        right = any(matches(proposal, kind, cited) for (kind, _), cited in cases.items())
        table[proposal["kind"]][0 if right else 1].append(proposal["text"])
    for (kind, name), cited in cases.items():
        table[kind][2 if any(matches(proposal, kind, cited) for proposal in proposals) else 3].append(name)
    return table


def main(path=None):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"))
        if path:
            runs = json.loads(Path(path).read_text(encoding="utf-8"))[0]["runs"]
            load_runs(project.root, runs)
            project.now = engine.parse_time(runs[-1]["date"])
            for stage in engine.STAGES:
                for proposal in drain(project, stage):
                    print(f"{proposal['kind']}: {proposal['text']}")
            return
        runs, cases, proposals = replay(project)
    table = score(cases, proposals)
    print(f"{runs} runs\n\n| Kind | Proposals right | Planted cases found |\n|---|---|---|")
    for kind, (right, wrong, found, missed) in table.items():
        print(f"| `{kind}` | {len(right)} of {len(right + wrong)} | {len(found)} of {len(found + missed)} |")
    for kind, (_, wrong, _, missed) in table.items():
        for line in [f"wrong {kind}: {text}" for text in wrong] + [f"missed {kind}: {name}" for name in missed]:
            print(line)


if __name__ == "__main__":
    main(*sys.argv[1:])
