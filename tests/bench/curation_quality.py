"""Whether proposals are worth reading. Exits 1 if a kind is wrong more than one time in five.

    python3 tests/bench/curation_quality.py         a planted history: what the finders find, and what they miss
    python3 tests/bench/curation_quality.py PATH    real journals: how much of what they propose is useful

The planted history is replayed through the command line, with every stage run after each tenth run. Nothing is applied.
A proposal is right if two thirds of its entries belong to one planted case of its kind. Missing more than one planted
case in five fails too.

PATH holds journals-dev.json and beads-dev.json, in the form that recall_quality.py describes. Each set becomes a store,
and its proposals are looked up in fixtures/proposal-labels.json by set, kind and sorted entry keys. They are
model-labelled, and the finders were tuned on them. A proposal is useful if:

    contradict  its entries cannot both be true
    merge       its entries state one lasting fact, as against two like events
    pattern     most of its entries repeat one lesson or one specific trouble, so that a rule could be written from them

A proposal with no label is printed to be read, and counts as wrong until it has one.
"""

import json
import shlex
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import DAY, FIXTURES, HOUR, Project, call, engine, load_runs

FLAGS = {"hot": ["--hot"], "core": ["--core", "fact"], "i4": ["-i", "4"], "i5": ["-i", "5"]}
FLAGS["procedural"] = ["--type", "procedural"]
JOURNALS = ("journals-dev.json", "beads-dev.json")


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


def too_many(bad, good):
    """Whether more than one in five is bad."""
    return 4 * bad > good


def report_planted():
    """Print the table, then every false alarm and miss. Returns the kinds that fail."""
    with tempfile.TemporaryDirectory() as folder:
        runs, cases, proposals = replay(Project(Path(folder, "project")))
    print(f"{runs} runs\n\n| Kind | Proposals right | Planted cases found |\n|---|---|---|")
    faults, failing = [], []
    for kind, (right, wrong, found, missed) in score(cases, proposals).items():
        print(f"| `{kind}` | {len(right)} of {len(right + wrong)} | {len(found)} of {len(found + missed)} |")
        faults += [f"wrong {kind}: {text}" for text in wrong]
        faults += [f"missed {kind}: {name}" for name in missed]
        if too_many(len(wrong), len(right)) or too_many(len(missed), len(found)):
            failing.append(kind)
    print("", *faults, sep="\n")
    return failing


def proposed_for(runs):
    """Each proposal for a journal: its kind, and the entries that it cites."""
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"))
        entries = load_runs(project.root, runs)
        project.now = engine.parse_time(runs[-1]["date"])
        for stage in engine.STAGES:
            for proposal in drain(project, stage):
                yield proposal["kind"], [entries[id] for id in proposal["ids"]]


def judge(journal, labels):
    """The kind and the label of each proposal for one set. Those with no label are printed."""
    for kind, entries in proposed_for(journal["runs"]):
        keys = " ".join(sorted(entry["key"] for entry in entries))
        label = labels.get(kind, {}).get(keys, "unlabelled")
        if label == "unlabelled":
            print(f'unlabelled {kind} in {journal["name"]}: "{keys}"')
            for entry in entries:
                print(f"    {entry['text']}")
        yield kind, label


def report_real(folder):
    """Print the proposals that have no label, then the table. Returns the kinds that fail."""
    labels = json.loads((FIXTURES / "proposal-labels.json").read_text(encoding="utf-8"))
    counts = defaultdict(Counter, contradict=Counter(), merge=Counter(), pattern=Counter())
    for name in JOURNALS:
        for journal in json.loads(Path(folder, name).read_text(encoding="utf-8")):
            for kind, label in judge(journal, labels.get(journal["name"], {})):
                counts[kind][label] += 1
    print("| Kind | Useful | Wrong | Unlabelled |\n|---|---|---|---|")
    failing = []
    for kind, count in counts.items():
        print(f"| `{kind}` | {count['useful']} | {count['wrong']} | {count['unlabelled']} |")
        if too_many(count["wrong"] + count["unlabelled"], count["useful"]):
            failing.append(kind)
    return failing


def main(folder=None):
    failing = report_real(folder) if folder else report_planted()
    if failing:
        sys.exit(f"Worse than one in five: {', '.join(failing)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
