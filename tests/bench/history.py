"""Synthetic stores for the benchmarks: hourly runs of three entries, in words with a natural spread of frequencies."""

import itertools
import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import HOUR, T0, engine, load_runs

SYLLABLES = [a + b for a in "bdfgklmnprstvz" for b in "aiou"]
WORDS = random.Random(0).sample(["".join(parts) for parts in itertools.product(SYLLABLES, repeat=3)], 20_000)
WEIGHTS = list(itertools.accumulate(1 / (rank + 10) for rank in range(len(WORDS))))  # Zipf, without the stopwords


def sentence(rng, length=16):
    return " ".join(rng.choices(WORDS, cum_weights=WEIGHTS, k=length)).capitalize() + "."


def build(root, runs):
    """A store whose last run was an hour before T0: every tier full, and one archived headline per three runs."""
    rng = random.Random(runs)
    dates = [engine.iso_time(T0 - (runs - n) * HOUR) for n in range(runs)]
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

    def entry(number, tier):
        return engine.Entry(id := f"R{number:03}-E01", tier, entries[id]["text"])

    (root / ".bimri/archive").mkdir()
    for month, numbers in itertools.groupby(range(13, runs - 20, 3), lambda number: dates[number][:7]):
        lines = (engine.Archived(entry(n, 2), "cap:tier2", f"R{n:03}", dates[n][:10]).render() for n in numbers)
        (root / f".bimri/archive/{month}.md").write_text("".join(lines))
    hot = engine.Hot(engine.HOT_TEMPLATE)
    for number in range(1, 13):
        hot.add(entry(number, 1))
    for number in range(runs - 19, runs + 1):
        hot.add(entry(number, 2))
    for number in range(1, 9):
        hot.add(pattern := engine.Entry(f"P{number:03}", 3, sentence(rng, 10)))
        engine.add_evidence(pattern, [f"R{number:03}-E02"])
    (root / "bimri.md").write_text(hot.render())
    (root / ".bimri/state.json").write_text('{"bimri_version": "4.0", "cadence_class": "hourly_cron"}')
