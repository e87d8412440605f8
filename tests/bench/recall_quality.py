"""Recall@k on retrieval sets, beside grep and plain BM25.

    python3 tests/bench/recall_quality.py PATH

PATH holds *.json files, each a list of {"runs": [{"date", "entries": [{"key", "text"}]}], "questions": [{"query",
"evidence", "category"}]}. Every item becomes a store with one log per run, and is asked through the command line's
`main`. Questions without evidence are left out. A set that mixes tasks with issues is reported by category.
"""

import json
import math
import re
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from statistics import mean

sys.path.insert(0, str(Path(__file__).parents[1]))
from bench.history import project_with

REPORTED_APART = ("task", "issue")

# The baselines have stopwords and a stemmer of their own, so that they stay put when the engine changes.
STOPWORDS = frozenset(
    """a about after all also am an and any are as at be because been before being both but by can could d did do does
    doing done for from had has have having he her here hers him his how i if in into is it its just ll m may me might
    more most much must my no nor not of on or other our out over re s shall she should so some such t than that the
    their them then there these they this those through to too until up us ve very was we were what when where which
    while who whom whose why will with would you your""".split()
)


def stem(word):
    """Strip English endings, so that `retries`, `retried` and `retrying` meet."""
    if len(word) < 4 or not word.isalpha():
        return word
    word = re.sub(r"(?<=..)ie[sd]$", "y", word)
    word = re.sub(r"(?<![su])s$", "", word)
    word = re.sub(r"(?<=...)(?:ing|(?<!e)ed)$|(?<=....)(?:ly|ment|(?<=[st])ion|er|or|al|ful|nes)$", "", word)
    word = re.sub(r"(?<=....)ate?$|(?<=...)e$", "", word)
    doubled = len(word) > 3 and word[-1] == word[-2]
    return word[:-1] if doubled else word


def words(text):
    return [word for word in re.findall(r"\w+", text.lower()) if word not in STOPWORDS]


def grep(texts):
    """Entries by how many of the query's words they contain, newest first."""
    lowered = {id: text.lower() for id, text in reversed(texts.items())}

    def ask(query):
        wanted = set(words(query))
        return sorted(lowered, key=lambda id: -sum(word in lowered[id] for word in wanted))

    return ask


def plain_bm25(texts):
    """Okapi BM25 (k1 1.2, b 0.75) over stemmed words."""
    documents = {id: Counter(map(stem, words(text))) for id, text in texts.items()}
    lengths = {id: sum(counts.values()) for id, counts in documents.items()}
    average = mean(lengths.values())

    def ask(query):
        scores = Counter()
        for word in dict.fromkeys(map(stem, words(query))):
            holders = {id: counts[word] for id, counts in documents.items() if word in counts}
            rarity = math.log(1 + (len(documents) - len(holders) + 0.5) / (len(holders) + 0.5))
            for id, count in holders.items():
                scores[id] += rarity * count * 2.2 / (count + 1.2 * (0.25 + 0.75 * lengths[id] / average))
        return [id for id, _ in scores.most_common(10)]

    return ask


def recall_at(k, keys, evidence):
    return len(set(keys[:k]) & set(evidence)) / len(set(evidence))


def score_item(item):
    """Yield (category, method, recall@5, recall@10) for each question that has evidence."""
    questions = [question for question in item["questions"] if question["evidence"]]
    with tempfile.TemporaryDirectory() as folder:
        project, loaded = project_with(folder, item["runs"])
        project.session = "agent"
        texts = {id: entry["text"] for id, entry in loaded.items()}

        def product(query):
            answer = project("recall", "--json", "-n", "10", "--", query)
            return [result["id"] for result in json.loads(answer)]

        methods = {"grep": grep(texts), "plain BM25": plain_bm25(texts), "recall": product}
        for question in questions:
            evidence = question["evidence"]
            for method, ask in methods.items():
                keys = [loaded[id]["key"] if id in loaded else id for id in ask(question["query"])[:10]]
                yield question.get("category"), method, recall_at(5, keys, evidence), recall_at(10, keys, evidence)


def main(folder):
    print("| Set | Questions | Method | recall@5 | recall@10 |\n|---|---|---|---|---|")
    for path in sorted(Path(folder).glob("*.json")):
        scores = defaultdict(list)
        items = json.loads(path.read_text(encoding="utf-8"))
        for item in (item for item in items if "questions" in item):  # the tasks of commits.py have none
            for category, method, *recalls in score_item(item):
                name = f"{path.stem}: {category}" if category in REPORTED_APART else path.stem
                scores[name, method].append(recalls)
        for (name, method), rows in scores.items():
            at_5, at_10 = (100 * mean(column) for column in zip(*rows))
            print(f"| {name} | {len(rows)} | {method} | {at_5:.1f} | {at_10:.1f} |")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
