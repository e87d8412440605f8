"""Whether proposals are worth reading. Exits 1 if a kind is wrong more than one time in five.

    python3 tests/bench/curation_quality.py         a planted history: what the finders find, and what they miss
    python3 tests/bench/curation_quality.py PATH    real journals: how much of what they propose is useful

The planted history is replayed through the command line, with every stage run after each tenth run. Nothing is applied.
A proposal is right if two thirds of its entries belong to one planted case of its kind. Missing more than one planted
case in five fails too, and so does a kind with no planted case.

PATH holds journals-dev.json and beads-dev.json, in the form that recall_quality.py describes. Each set becomes a store,
and so do its first one, two and three quarters, since curation meets a journal as it grows. These have no hot memory,
uses or searches, so only three kinds can arise. Proposals are looked up in fixtures/proposal-labels.json by set, kind
and sorted entry keys. They are model-labelled, and the finders were tuned on the whole journals. One is useful if:

    contradict  its entries cannot both be true
    merge       its entries state one lasting fact, as against two like events
    pattern     most of its entries repeat one lesson or one specific trouble, so that a rule could be written from them

A proposal with no label is printed to be read, and counts as wrong until it has one.
"""

import json
import re
import shlex
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import DAY, ENTRY_ID, FIXTURES, HOUR, Project, engine, load_runs

FLAGS = {
    "hot": ["--hot"],
    "core": ["--core", "fact"],
    "locked": ["--locked"],
    "i4": ["-i", "4"],
    "i5": ["-i", "5"],
    "procedural": ["--type", "procedural"],
}
JOURNALS = ("journals-dev.json", "beads-dev.json")
QUARTERS = (4, 3, 2, 1)  # of a journal; the whole comes first


class Player:
    """Carries out the lines of the planted history. Each returns what a proposal about it would cite."""

    def __init__(self, project):
        self.project, self.run, self.names = project, "", {}

    def play(self, text, marks):
        actions = {
            "$": self.command,
            "?": self.refused,
            "!": self.outcome,
            ">": self.project.shell,
            "~": self.pause,
        }
        if text[0] in actions:
            line = re.sub(r"\{(\w+)\}", lambda name: self.names[name[1]], text[2:])
            cited = actions[text[0]](line)
        else:
            cited = self.entry(text, marks)
        self.names.update({mark[1:]: cited for mark in marks if mark.startswith("=")})
        return cited

    def entry(self, text, marks):
        flags = [flag for mark in marks for flag in FLAGS.get(mark, [])]
        flags += [f"--{mark}" for mark in marks if mark.startswith("about=")]
        return self.project.log(text, *flags)

    def command(self, line):
        words = shlex.split(line)
        printed = self.project(*words)
        return words[1] if words[0] == "recall" else printed.split()[0]

    def refused(self, line):
        """The attempt is journaled, and its ID is the last in the refusal."""
        refusal = self.project.refused(*shlex.split(line), "--run", self.run, session="")
        return re.findall(ENTRY_ID, refusal)[-1]

    def outcome(self, line):
        self.project("outcome", *line.split(" ", 1))
        return self.run

    def pause(self, days):
        self.project.now += int(days) * DAY


def replay(root):
    """The number of runs, the planted cases as {(kind, name): what they cite}, and every distinct proposal."""
    project = Project(root, session="agent").under_git({"README.md": "Parcelway\n"})
    project.configure(cadence_class="hourly_cron", tier1_max=8, tier2_max=70, tier2_hard=70)
    player, cases, proposals = Player(project), defaultdict(set), []
    runs = (FIXTURES / "labelled-history.txt").read_text(encoding="utf-8").split("\n\n")[1:]
    for number, block in enumerate(runs, 1):
        lines = block.splitlines()
        while lines[0].startswith(">"):
            project.shell(lines.pop(0)[2:])
        player.run = project("start").split()[3]
        project("outcome", "success")
        for line in lines:
            text, _, marks = line.partition(" ## ")
            cited = player.play(text, marks.split())
            for kind, name in re.findall(r"(\w+):(\w+)", marks):
                cases[kind, name].add(cited)
        project("close")
        project.now += 2 * HOUR
        if number % 10 == 0 or number == len(runs):
            proposals += drain(project)
    return len(runs), cases, proposals


def drain(project):
    """Everything that the stages propose, each dismissed once it has been seen."""
    for stage in engine.STAGES:
        while proposals := project.json("maintain", "--stage", stage)["proposals"]:
            yield from proposals
            project("maintain", "--dismiss", *(proposal["n"] for proposal in proposals))


def matches(proposal, kind, cited):
    if proposal["kind"] != kind:
        return False
    if not proposal["ids"]:
        return any(words in proposal["text"] for words in cited)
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
        runs, cases, proposals = replay(Path(folder, "project"))
    print(f"{runs} runs\n\n| Kind | Proposals right | Planted cases found |\n|---|---|---|")
    faults, failing = [], []
    for kind, (right, wrong, found, missed) in score(cases, proposals).items():
        print(f"| `{kind}` | {len(right)} of {len(right + wrong)} | {len(found)} of {len(found + missed)} |")
        faults += [f"wrong {kind}: {text}" for text in wrong]
        faults += [f"missed {kind}: {name}" for name in missed]
        if not found or too_many(len(wrong), len(right)) or too_many(len(missed), len(found)):
            failing.append(kind)
    print("", *faults, sep="\n")
    return failing


def proposed_for(runs):
    """Each proposal for a journal: its kind, and the entries that it cites."""
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"), session="agent")
        entries = load_runs(project.root, runs)
        project.now = engine.parse_time(runs[-1]["date"])
        return [(proposal["kind"], [entries[id] for id in proposal["ids"]]) for proposal in drain(project)]


def judge(journal, labels):
    """Each distinct proposal for one set: its kind, its label, and whether it is for the whole journal."""
    runs, seen = journal["runs"], set()
    for quarters in QUARTERS:
        for kind, entries in proposed_for(runs[: len(runs) * quarters // 4]):
            keys = " ".join(sorted(entry["key"] for entry in entries))
            if (kind, keys) in seen:
                continue
            seen.add((kind, keys))
            label = labels.get(kind, {}).get(keys, "unlabelled")
            if label == "unlabelled":
                print(f'unlabelled {kind} in {journal["name"]}: "{keys}"')
                print(*(f"    {entry['text']}" for entry in entries), sep="\n")
            yield kind, label, quarters == 4


def report_real(folder):
    """Print the proposals that have no label, then the table. Returns the kinds that fail."""
    labels = json.loads((FIXTURES / "proposal-labels.json").read_text(encoding="utf-8"))
    made, useful = Counter(), Counter()
    for name in JOURNALS:
        for journal in json.loads(Path(folder, name).read_text(encoding="utf-8")):
            for kind, label, whole in judge(journal, labels.get(journal["name"], {})):
                made[kind, whole] += 1
                useful[kind, whole] += label == "useful"
    print("| Kind | Useful, for the whole journals | Useful, of the others for their beginnings |\n|---|---|---|")
    failing = []
    for kind in sorted({"contradict", "merge", "pattern"} | {kind for kind, _ in made}):
        cells = [f"{useful[kind, whole]} of {made[kind, whole]}" for whole in (True, False)]
        print(f"| `{kind}` | {cells[0]} | {cells[1]} |")
        good = useful[kind, True] + useful[kind, False]
        if too_many(made[kind, True] + made[kind, False] - good, good):
            failing.append(kind)
    return failing


def main(folder=None):
    failing = report_real(folder) if folder else report_planted()
    if failing:
        sys.exit(f"Worse than one in five: {', '.join(failing)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
