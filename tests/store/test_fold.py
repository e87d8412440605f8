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


# ---- A decision as a record

ID = "R001-E01"
RECORDS = [  # each is written again as it was read, and so says nothing that the entry's own record implies
    "[REV:1]",
    "[REV:2] [LEFT:status:closed] [STATUS:closed]",
    "[REV:1] [LEFT:decayed:0.1] [AUTO:decay]",
    "[REV:1] [TIER:1] [STATUS:pref]",
    "[REV:1] [TAGS:money,locked] [STATUS:watch] [I:5] [F:R002] [L:R007]",
    "[REV:1] [TIER:4] [WHEN:prices; tax] [IN:*.py] [BEFORE:git push]",
    "[REV:1] Use whole cents.",
]


@pytest.mark.parametrize("fields", RECORDS)
def test_a_decision_is_recorded_as_what_it_changes(fields):
    line = f"[STANDS:{ID}] {fields}"
    fact = fact_of([(1, line)])
    assert fact.standing.record(fact.record).render().strip() == line


@pytest.mark.parametrize(("fields", "masking"), [("[TAGS:masking:verbatim] Pence.", "verbatim"), ("Pence.", "")])
def test_a_new_wording_says_whether_it_may_be_masked(fields, masking):
    assert fact_of(lines_of([(1, fields)])).decide().get("masking") == masking


@pytest.mark.parametrize(("revisions", "expected"), [([], "1"), ([1], "2"), ([7, 3], "8")])
def test_a_decision_takes_the_next_revision(revisions, expected):
    assert fact_of(lines_of((revision, HOT) for revision in revisions)).decide().get("rev") == expected


# ---- A successor that was only journaled, and so has no revision

PLAIN = (0, SUPERSEDED)
SUCCESSIONS = {  # the decisions in the order of their times; then the state, and the revision of the next decision
    "alone": ([PLAIN], "superseded", "1"),
    "it overrules what came before": ([(1, HOT), (2, CORE), PLAIN], "superseded", "4"),
    "what comes after overrules it": ([PLAIN, (1, HOT)], "current", "2"),
    "a later decision that had seen it": ([(1, HOT), PLAIN, (3, CORE)], "current", "4"),
    "a lock holds against it": ([(1, LOCKED), PLAIN], "current", "2"),
    "a copy of one that has a revision": ([(1, SUPERSEDED), (2, HOT), PLAIN], "current", "3"),
    "after another successor": ([(1, "[LEFT:superseded:R003-E01]"), (2, HOT), PLAIN], "superseded", "4"),
}


@pytest.mark.parametrize("case", SUCCESSIONS)
def test_a_successor_without_a_revision_is_placed_by_its_time(case):
    decisions, *expected = SUCCESSIONS[case]
    fact = fact_of(lines_of(decisions))
    assert [fact.state, fact.decide().get("rev")] == expected


@pytest.mark.parametrize("time", [0, 5], ids=["undated", "at the same moment"])
def test_such_a_successor_overrules_nothing_that_is_not_known_to_be_earlier(time):
    lines = [(time, f"[STANDS:{ID}] [REV:1]"), (5, f"[STANDS:{ID}] {SUPERSEDED}")]
    assert fact_of(lines).state == "current"


# ---- What else its records say


@pytest.mark.parametrize(
    ("fields", "importance", "kind", "weight"),
    [
        (None, 3, "episodic", 3),
        ("[I:5]", 5, "episodic", 5),
        (f"[I:5] {CLOSED}", 3, "episodic", 3),
        (f"{CORE} [I:5]", 3, "semantic", 3),
        ("[TIER:4] [I:1]", 1, "semantic", 6),
        ("[TIER:4] [TAGS:type:procedural]", 3, "procedural", 8),
        ("[TAGS:type:odd]", 3, "episodic", 3),
    ],
)
def test_its_importance_type_and_weight_follow_its_place(fields, importance, kind, weight):
    fact = fact_of(lines_of([] if fields is None else [(1, fields)]))
    assert (fact.importance, fact.type, fact.weight) == (importance, kind, weight)


@pytest.mark.parametrize(
    ("events", "last_used", "vouched"),
    [
        ([], 0, 0),
        (["[USED:{}]", "[WORKED:{}]"], 2, 2),
        (["[USED:{}]", "[FAILED:{}]"], 2, 1),
        (["[WORKED:{}]", "[USED:{}] [AS:read]"], 2, 1),
        (["[HOLDS:{}]"], 0, 0),
    ],
)
def test_reading_and_failing_are_uses_that_vouch_for_nothing(events, last_used, vouched):
    fact = fact_of(enumerate((event.format(ID) for event in events), 1))
    assert (fact.last_used, fact.vouched) == (last_used, vouched)


def test_its_claims_are_those_last_vouched_for():
    fact = fact_of([(time, f"[USED:{ID}] [ABOUT:{name}]") for time, name in ((3, "c"), (1, "a"), (2, "b"))])
    assert fact.claim("about") == "c"


@pytest.mark.parametrize(
    ("lines", "is_recovered"),
    [
        ([], False),
        (["[STANDS:{}] [REV:1]"], False),
        ([f"[STANDS:{{}}] {RECOVERED}"], True),
        ([f"[STANDS:{{}}] {RECOVERED}", "[USED:{}]"], False),
    ],
)
def test_a_line_is_only_recovered_until_someone_uses_it(lines, is_recovered):
    assert fact_of(enumerate((line.format(ID) for line in lines), 1)).is_recovered == is_recovered


def test_of_two_steps_of_arithmetic_at_one_moment_the_last_written_holds():
    assert fact_of([(1, f"[STANDS:{ID}] {fields}") for fields in (RECOVERED, DECAYED)]).place == "archive"


def test_before_its_successor_an_entry_stands_as_it_did():
    earlier = fact_of(lines_of([(1, CORE), (2, SUPERSEDED)])).before_successor()
    assert (earlier.place, earlier.text, earlier.decide().get("rev")) == ("tier1", "Use cents.", "3")
