"""Which recurring words make a theme, and which journal lines are alike enough to mention."""

import pytest
from support import T0, engine, load_runs


def load_apart(project, texts):
    load_runs(project.root, [{"date": engine.iso_time(T0), "entries": [{"text": text}]} for text in texts])


def proposed(project, kind, texts):
    """The runs in each proposal, when every text has a run of its own."""
    load_apart(project, texts)
    return [[int(id[1:4]) for id in p["ids"]] for p in project.proposals() if p["kind"] == kind]


def padded(shared, *extras):
    """Texts that have some words in common, each followed by so many words of its own."""
    letters = "abcdefghijklmnop"
    own = ([f"q{letters[n]}{letter}z" for letter in letters[:extra]] for n, extra in enumerate(extras))
    return [" ".join([shared, *words]) for words in own]


WORK, TROUBLE = "Basket coupon banner layout", "Importer deadlock"
THEMES = {
    "trouble in three runs": (padded(TROUBLE, 2, 2, 2), [[1, 2, 3]]),
    "trouble in two runs": (padded(TROUBLE, 2, 2), []),
    "trouble among much else": (padded(TROUBLE, 5, 5, 5), []),
    "work that shares four words": (padded(WORK, 2, 2, 2), [[1, 2, 3]]),
    "work that shares three words": (padded("Basket coupon banner", 1, 1, 1), []),
    "work among much else": (padded(WORK, 3, 3, 3), []),
    "trouble in two of three": (["Basket coupon broke", "Basket coupon hung", "Basket coupon redrawn"], [[1, 2, 3]]),
    "trouble in one of three": (["Basket coupon broke", "Basket coupon moved", "Basket coupon redrawn"], []),
    "a word that three of four share counts": ([*padded(WORK, 1, 1, 1), "Basket coupon banner font"], [[1, 2, 3, 4]]),
    "a theme is told once": (
        ["Importer deadlock " + rest for rest in ("red cat", "red dog", "red owl", "blue fox")],
        [[1, 2, 3, 4]],
    ),
    "an entry serves only its closest theme": (
        [*padded("Importer deadlock carrier outage", 1, 1, 1), "Importer deadlock cat", "Importer deadlock dog",
         "Carrier outage broke"],
        [[1, 2, 3, 6]],
    ),
    "two themes": (
        [*padded(TROUBLE, 1, 1, 1), "Carrier crash cat", "Carrier crash dog", "Carrier crash owl"],
        [[1, 2, 3], [4, 5, 6]],
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", THEMES)
def test_themes(bimri, case):
    texts, expected = THEMES[case]
    assert sorted(proposed(bimri, "pattern", texts)) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("The export queue holds jobs in order.", "The export queue holds nightly jobs in order.", [[2, 1]]),
        ("Fixed what is slow in the export queue.", "Fixed what is slow in the nightly export queue.", []),
        ("Export queue jobs in order.", "Export queue nightly jobs in order.", []),
    ],
)
def test_near_copies_in_the_journal_matter_only_if_they_say_how_things_are(bimri, first, second, expected):
    assert proposed(bimri, "merge", [first, second]) == expected


def test_a_theme_is_named_by_the_words_that_recur(bimri):
    load_apart(bimri, padded(TROUBLE, 2, 2, 2))
    assert '"importer deadlock" recurs in 3 runs' in bimri("maintain")
