"""How an entry stands, from its records in any order of arrival."""

from itertools import permutations

import pytest
from support import engine

CORE, HOT = "[TIER:1] [STATUS:rule]", ""
LOCKED = f"{CORE} [TAGS:locked]"
CLOSED, SUPERSEDED = "[LEFT:status:closed]", "[LEFT:superseded:R002-E01]"
DECAYED, CAPPED = "[LEFT:decayed:0.1] [AUTO:decay]", "[TIER:4] [AUTO:cap]"
RECOVERED = "[STATUS:watch] [AUTO:recovery]"

# Each case: its decisions as (revision, fields), in the order of their times; then the place, the state, and whether
# it is a question.
CASES = {
    "no decision": ([], "log", "current", False),
    "one decision": ([(1, HOT)], "tier2", "current", False),
    "a later revision": ([(1, HOT), (2, CORE)], "tier1", "current", False),
    "a later revision from a slow clock": ([(2, CLOSED), (1, CORE)], "archive", "closed", False),
    "revisions count as numbers": ([(9, CLOSED), (10, HOT)], "tier2", "current", False),
    "a gap in the revisions": ([(1, HOT), (5, SUPERSEDED)], "archive", "superseded", False),
    "reopened": ([(1, HOT), (2, CLOSED), (3, HOT)], "tier2", "current", False),
    "a lock is lifted by a later revision": ([(1, LOCKED), (2, CLOSED)], "archive", "closed", False),
    "two who agree": ([(1, HOT), (2, CORE), (2, CORE)], "tier1", "current", False),
    "two ways to close agree": ([(2, CLOSED), (2, "[LEFT:removed-by-hand]")], "archive", "closed", False),
    "a tie: a retirement holds": ([(1, HOT), (2, CORE), (2, CLOSED)], "archive", "closed", True),
    "a tie: the higher tier holds": ([(2, HOT), (2, CORE)], "tier1", "current", True),
    "a tie: two wordings": ([(2, f"{CORE} One."), (2, f"{CORE} Other.")], "tier1", "current", True),
    "a tie: two successors": ([(2, SUPERSEDED), (2, "[LEFT:superseded:R003-E01]")], "archive", "superseded", True),
    "a tie: a lock beats a close": ([(2, LOCKED), (2, CLOSED)], "tier1", "current", True),
    "a tie: a lock beats a successor": ([(2, SUPERSEDED), (2, LOCKED), (2, HOT)], "tier1", "current", True),
    "a tie is settled": ([(2, LOCKED), (2, CLOSED), (3, SUPERSEDED)], "archive", "superseded", False),
    "decay retires a line, not its truth": ([(1, HOT), (1, DECAYED)], "archive", "current", False),
    "a decision beats decay that never saw it": ([(1, HOT), (2, CORE), (1, DECAYED)], "tier1", "current", False),
    "a cap moves a line": ([(1, CORE), (1, CAPPED)], "rule", "current", False),
    "a cap revives nothing": ([(1, CORE), (2, CLOSED), (2, CAPPED)], "archive", "closed", False),
    "arithmetic settles no tie": ([(2, HOT), (2, LOCKED), (2, DECAYED)], "tier1", "current", True),
    "a recovery": ([(0, RECOVERED)], "tier2", "current", False),
    "later arithmetic": ([(0, RECOVERED), (0, DECAYED)], "archive", "current", False),
    "a decision beats a recovery": ([(1, CLOSED), (0, RECOVERED)], "archive", "closed", False),
    "a damaged revision counts nothing": ([(1, CORE), ("x", CLOSED)], "tier1", "current", False),
}


def fact_of(lines):
    """From (time, line of a log), in the order of arrival."""
    records = [(0, "[ID:R001-E01] [I:3] Use cents."), *lines]
    rows = [
        engine.Row(engine.read_records(line)[0], number, time, ".bimri/log/R001.md", "R001")
        for number, (time, line) in enumerate(records)
    ]
    return engine.gather("R001-E01", rows)


def lines_of(decisions):
    return list(enumerate((f"[STANDS:R001-E01] [REV:{revision}] {fields}" for revision, fields in decisions), 1))


@pytest.mark.parametrize("case", CASES)
def test_an_entry_stands_the_same_in_any_order_of_arrival(case):
    decisions, *expected = CASES[case]
    facts = [fact_of(lines) for lines in permutations(lines_of(decisions))]
    assert {(fact.place, fact.state, len(engine.contenders(fact.decisions)) > 1) for fact in facts} == {tuple(expected)}
    assert len({(fact.wording, fact.successor) for fact in facts}) == 1


@pytest.mark.parametrize("case", [case for case in CASES if case.startswith("a tie")])
def test_no_clock_decides_a_tie(case):
    facts = [fact_of(lines_of(decisions)) for decisions in permutations(CASES[case][0])]
    assert len({fact.standing.outline for fact in facts}) == 1


@pytest.mark.parametrize("case", CASES)
def test_the_next_decision_beats_all_that_its_writer_has_seen(case):
    lines = lines_of(CASES[case][0])
    decided = fact_of(lines).decide(engine.Entry("R001-E01", 2, "The last word.")).render()
    fact = fact_of([(0, decided), *lines])
    assert (fact.place, fact.wording, len(engine.contenders(fact.decisions))) == ("tier2", "The last word.", 1)


@pytest.mark.parametrize("case", CASES)
def test_no_decision_brings_back_what_was_forgotten(case):
    fact = fact_of([(0, "[REDACTED:R001-E01] <forgotten>"), *lines_of(CASES[case][0])])
    assert (fact.state, fact.hot, fact.text) == ("forgotten", None, "<forgotten>")


def test_arithmetic_takes_no_revision():
    lines = lines_of([(3, HOT)])
    decayed = fact_of(lines).decide(None, "decayed:0.1", "decay").render()
    assert fact_of([*lines, (2, decayed)]).revision == 3
