"""Stores for the benchmarks, written as files in the documented formats: a real journal, or a synthetic history.

The synthetic one has hourly runs of three entries, in words with a natural spread of frequencies.
"""

import itertools
import random
import sys
from datetime import datetime, timezone
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import HOUR, T0, Project, load_runs

SYLLABLES = [a + b for a in "bdfgklmnprstvz" for b in "aiou"]
WORDS = random.Random(0).sample(["".join(parts) for parts in itertools.product(SYLLABLES, repeat=3)], 20_000)
WEIGHTS = list(itertools.accumulate(1 / (rank + 10) for rank in range(len(WORDS))))  # Zipf, without the stopwords


def iso_time(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


def check_hooks(project):
    """A hook that fails says nothing, and only leaves word."""
    for folder in (project / ".bimri", project.home):
        for errors in folder.rglob("hook-errors.log"):
            raise AssertionError(errors.read_text(encoding="utf-8"))


def entries_of(journal):
    return [entry for run in journal["runs"] for entry in run["entries"]]


def runs_with(journal, keys):
    """The runs of a retrieval set, cut down to the entries with these keys."""
    runs = [{**run, "entries": [entry for entry in run["entries"] if entry["key"] in keys]} for run in journal["runs"]]
    return [run for run in runs if run["entries"]]


def project_with(folder, runs):
    """A project that has a log for each run, with the clock at the last. Returns it, and each ID's entry."""
    project = Project(Path(folder, "project"))
    project.now = parse_time(runs[-1]["date"])
    return project, load_runs(project.root, runs)


def sentence(rng, length=16):
    return " ".join(rng.choices(WORDS, cum_weights=WEIGHTS, k=length)).capitalize() + "."


def build(root, runs):
    """A store whose last run was an hour before T0: every tier full, and one archived headline per three runs."""
    rng = random.Random(runs)
    dates = [iso_time(T0 - (runs - n) * HOUR) for n in range(runs)]
    history = (
        {
            "date": date,
            "entries": [{"text": sentence(rng), "importance": rng.choice([2, 2, 3, 3, 3, 4])} for _ in range(3)],
            "outcome": rng.choice(["success"] * 7 + ["partial", "fail", "overflow"]),
            "why": sentence(rng, 4),
        }
        for date in dates
    )
    entries = load_runs(root, history, "hourly_cron")

    def line(number, tier):
        run = f"R{number:03}"
        fields = "[fact]" if tier == 1 else f"[I:3] [active] [F:{run}] [L:{run}]"
        return f"[{run}-E01] {fields} [general] {entries[f'{run}-E01']['text']} -> .bimri/log/{run}.md\n"

    def pattern(number):
        fields = f"[P{number:03}] [emerging] [obs:1] [ev:R{number:03}-E02]"
        return f"{fields} {sentence(rng, 10)} | Falsify: not stated\n"

    (root / ".bimri/archive").mkdir()
    for month, numbers in itertools.groupby(range(13, runs - 20, 3), lambda number: dates[number][:7]):
        lines = (f"[ARCHIVED:R{n:03} {dates[n][:10]}] [cap:tier2] {line(n, 2)}" for n in numbers)
        (root / f".bimri/archive/{month}.md").write_text("".join(lines))
    tiers = {
        "Tier 1: Core Intelligence": [line(number, 1) for number in range(1, 13)],
        "Tier 2: Active Context": [line(number, 2) for number in range(runs - 19, runs + 1)],
        "Tier 3: Pattern Recognition": [pattern(number) for number in range(1, 9)],
    }
    sections = "".join(f"## {heading}\n\n{''.join(lines)}\n" for heading, lines in tiers.items())
    (root / "bimri.md").write_text(f"# BIMRI Memory\n\n{sections}<!-- END BIMRI -->\n")
    (root / ".bimri/state.json").write_text('{"bimri_version": "4.0", "cadence_class": "hourly_cron"}')
