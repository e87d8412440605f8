"""The order of search results, against the formulas in docs/recall.md."""

import math
import random

import pytest
from support import DAY, T0, engine, load_runs


def load(project, *runs):
    """Runs of one moment, so that recency plays no part. A tie goes to the later run."""
    load_runs(project.root, [{"date": engine.iso_time(T0), "entries": [{"text": t} for t in run]} for run in runs])
    return project


def okapi(document, query, documents, k1=1.1, b=0.4):
    average, score = sum(map(len, documents)) / len(documents), 0
    for word in query:
        holders, count = sum(word in other for other in documents), document.count(word)
        rarity = math.log(1 + (len(documents) - holders + 0.5) / (holders + 0.5))
        score += rarity * count * (k1 + 1) / (count + k1 * (1 - b + b * len(document) / average))
    return score


@pytest.mark.parametrize("seed", range(4))
def test_entries_without_neighbours_come_in_the_order_of_textbook_bm25(bimri, seed):
    rng, words = random.Random(seed), [f"k{letter}z" for letter in "abcdefghijkl"]
    documents = [rng.choices(words, range(12, 0, -1), k=rng.randint(1, 14)) for _ in range(40)]
    load(bimri, *([" ".join(document)] for document in documents))
    for query in (rng.sample(words, size) for size in (1, 2, 3, 5)):
        scores = [okapi(document, query, documents) for document in documents]
        found = [scores[int(id[1:4]) - 1] for id in bimri.recall(" ".join(query), "-n", 40)]
        assert found == pytest.approx(sorted(filter(None, scores), reverse=True))


def test_a_word_beats_its_longer_form(bimri):
    assert load(bimri, ["Config moved."], ["Configurator moved."]).recall("config") == ["R001-E01", "R002-E01"]


def test_what_follows_a_match_is_better_context_than_what_came_before(bimri):
    load(bimri, ["Lunch.", "Coffee.", "Exporter hangs.", "Index added.", "Tea.", "Home."])
    assert bimri.recall("exporter")[:2] == ["R001-E03", "R001-E04"]


@pytest.mark.parametrize(("mark", "second"), [("?", "R001-E02"), (".", "R002-E01")])
def test_the_entry_after_a_question_counts_as_its_answer(bimri, mark, second):
    load(bimri, [f"Exporter hangs{mark}", "Index missing.", "Lunch."], ["Exporter " + "filler " * 9])
    assert bimri.recall("exporter")[:2] == ["R001-E01", second]


@pytest.mark.parametrize(("days", "winner"), [(6, "R001-E01"), (8, "R002-E01")])
def test_recency_halves_in_a_half_life_and_use_adds_its_logarithm(bimri, days, winner):
    """One use is worth just what a week costs an episodic entry."""
    bimri.configure(recency_weight=1, use_weight=0.5 / math.log(2))
    bimri.cycle(("log", "Cache: redis host."), ("mark", "used", "R001-E01"), hours=0)
    bimri.now += days * DAY
    bimri.cycle(("log", "Cache: varnish port."), hours=0)
    assert bimri.recall("cache")[0] == winner


def test_an_entry_that_was_used_lately_comes_before_a_newer_one(bimri):
    load(bimri, ["Exporter hangs early."], ["Exporter hangs later."])("mark", "used", "R002-E01")
    bimri.now += 200 * DAY
    assert bimri.recall("exporter hangs") == ["R002-E01", "R001-E01"]
    bimri("mark", "used", "R001-E01")
    assert bimri.recall("exporter hangs") == ["R001-E01", "R002-E01"]
