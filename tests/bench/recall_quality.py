"""Recall@k on retrieval sets, beside grep and plain BM25.

    python3 tests/bench/recall_quality.py PATH

PATH holds *.json files, each a list of {"runs": [{"date", "entries": [{"key", "text"}]}], "questions": [{"query",
"evidence"}]}. Every item becomes a store with one log per run, and is asked through the command line's `main`.
"""

import json
import math
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import mean

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import call, engine, load_runs


def words(text):
    return [word for word in re.findall(r"\w+", text.lower()) if word not in engine.STOPWORDS]


def grep(texts):
    """Entries by how many of the query's words they contain, newest first."""
    lowered = {id: text.lower() for id, text in reversed(texts.items())}

    def ask(query):
        wanted = set(words(query))
        return sorted(lowered, key=lambda id: -sum(word in lowered[id] for word in wanted))

    return ask


def plain_bm25(texts):
    """Okapi BM25 (k1 1.2, b 0.75) over stemmed words."""
    documents = {id: Counter(map(engine.stem, words(text))) for id, text in texts.items()}
    lengths = {id: sum(counts.values()) for id, counts in documents.items()}
    average = mean(lengths.values())

    def ask(query):
        scores = Counter()
        for word in dict.fromkeys(map(engine.stem, words(query))):
            holders = {id: counts[word] for id, counts in documents.items() if word in counts}
            rarity = math.log(1 + (len(documents) - len(holders) + 0.5) / (len(holders) + 0.5))
            for id, count in holders.items():
                scores[id] += rarity * count * 2.2 / (count + 1.2 * (0.25 + 0.75 * lengths[id] / average))
        return [id for id, _ in scores.most_common(10)]

    return ask


def score_item(item, scores):
    with tempfile.TemporaryDirectory() as root:
        loaded = load_runs(Path(root), item["runs"])
        texts = {id: entry["text"] for id, entry in loaded.items()}

        def product(query):
            answer = call(root, "recall", "--json", "-n", "10", "--", query, now=item["runs"][-1]["date"])
            return [result["id"] for result in json.loads(answer)]

        for name, ask in (("grep", grep(texts)), ("plain BM25", plain_bm25(texts)), ("recall", product)):
            for question in item["questions"]:
                keys = [loaded[id]["key"] if id in loaded else id for id in ask(question["query"])[:10]]
                evidence = set(question["evidence"])
                scores.setdefault(name, []).append([len(evidence & set(keys[:k])) / len(evidence) for k in (5, 10)])


def main(folder):
    print("| Set | Method | recall@5 | recall@10 |\n|---|---|---|---|")
    for path in sorted(Path(folder).glob("*.json")):
        scores = {}
        for item in json.loads(path.read_text(encoding="utf-8")):
            score_item(item, scores)
        for name, rows in scores.items():
            print(f"| {path.stem} | {name} | " + " | ".join(f"{100 * mean(k):.1f}" for k in zip(*rows)) + " |")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
