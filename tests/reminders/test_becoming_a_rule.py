"""How a line moves between the tiers and the rules, and what it keeps on the way."""

import re

import pytest

RULES = ".bimri/rules.md"
TEXT = "Round VAT per line."
PLACES = {
    "log": [],
    "hot": ["--hot", "-i", 2],
    "pref": ["--core", "pref"],
    "core rule": ["--core", "rule"],
    "rule": ["--in", "*.py", "-i", 2],
}


def fields_of(project, id):
    """What its line says before its text, in either view, but for its runs. Nothing, if it has no line."""
    views = project.hot + (project.read(RULES) if (project / RULES).exists() else "")
    line = re.search(rf"(?m)^\[{id}\] ((?:\[.*?\] )*)", views)
    return re.sub(r"\[[FL]:\w+\] ", "", line[1]).strip() if line else ""


@pytest.mark.parametrize(
    ("place", "marks", "fields"),
    [
        ("pref", "active", "[I:4] [active] [kind:pref]"),
        ("pref", "rule", "[I:5] [kind:pref]"),
        ("pref", "core", "[pref] [general]"),
        ("pref", "rule core", "[pref] [general]"),
        ("pref", "watch core", "[pref] [general]"),
        ("core rule", "active", "[I:4] [active] [kind:rule]"),
        ("core rule", "rule", "[I:5]"),
        ("core rule", "active core", "[rule] [general]"),
        ("hot", "rule", "[I:2]"),
        ("hot", "core", "[decision] [general]"),
        ("pref", "active rule", "[I:4] [kind:pref]"),
        ("rule", "active", "[I:2] [active] [general]"),
        ("rule", "active rule", "[I:2]"),
        ("rule", "core", "[rule] [general]"),
    ],
)
def test_a_line_that_moves_keeps_its_kind_and_only_a_rule_has_a_scope(bimri, place, marks, fields):
    id = bimri.log(TEXT, *PLACES[place])
    for mark in marks.split():
        bimri("mark", mark, id)
    assert fields_of(bimri, id) == fields
    assert bimri.json("recall", id)[0]["scope"] == {}


@pytest.mark.parametrize(
    ("places", "flags", "fields"),
    [
        (["log"], [], ""),
        (["log"], ["--hot"], "[I:3] [active] [general]"),
        (["log"], ["--when", "tax"], "[I:3] [when: tax]"),
        (["hot"], [], "[I:3] [active] [general]"),
        (["hot"], ["--core", "fact"], "[fact] [general]"),
        (["pref"], [], "[pref] [general]"),
        (["pref"], ["--hot"], "[pref] [general]"),
        (["pref"], ["--core", "fact"], "[fact] [general]"),
        (["rule"], [], "[I:2] [in: *.py]"),
        (["rule"], ["-i", 4], "[I:4] [in: *.py]"),
        (["rule"], ["--when", "tax"], "[I:2] [when: tax]"),
        (["rule"], ["--core", "fact"], "[fact] [general]"),
        (["hot", "pref"], [], "[pref] [general]"),
        (["pref", "rule", "hot"], [], "[I:2] [in: *.py]"),
    ],
)
def test_a_successor_takes_the_highest_place_unless_it_asks_for_a_scope_or_tier_1(bimri, places, flags, fields):
    old = [bimri.log(f"Once it was {place}.", *PLACES[place]) for place in places]
    assert fields_of(bimri, bimri.log(TEXT, "--supersedes", ",".join(old), *flags)) == fields


def test_the_successor_of_a_pattern_takes_no_place(bimri):
    bimri("pattern", "Fridays go wrong.", "--evidence", bimri.log("Broke on Friday."), "--falsify", "a calm Friday")
    assert fields_of(bimri, bimri.log(TEXT, "--supersedes", "P001")) == ""


def test_a_rule_shows_its_headline_and_its_lock(bimri):
    id = bimri.log(TEXT, "--when", "tax", "--headline", "VAT is per line.", "--locked")
    assert f"[{id}] [I:3] [when: tax] [locked] VAT is per line.\n" in bimri.read(RULES)


# ---- A full Tier 1


@pytest.fixture
def full(bimri):
    """Tier 1 has room for R001-E01 alone."""
    bimri.configure(tier1_max=1).log("Prices are in cents.", "--core", "pref")
    return bimri


def test_what_finds_it_full_is_an_important_rule_that_remembers_its_kind(full):
    assert fields_of(full, full.log(TEXT, "--core", "fact")) == "[I:5] [kind:fact]"
    assert full.tier(1) == ["R001-E01"]


def test_a_new_line_never_pushes_out_an_older_one_even_with_a_later_id(bimri):
    early = bimri.configure(tier1_max=1).log(TEXT)
    late = bimri.log("Prices are in cents.", "--core", "pref")
    bimri("mark", "core", early)
    assert bimri.tier(1) == [late]


def test_a_locked_line_gets_in_and_another_makes_way(full):
    id = full.log(TEXT, "--core", "rule", "--locked")
    assert full.tier(1) == [id]
    assert fields_of(full, "R001-E01") == "[I:5] [kind:pref]"


def test_a_line_that_is_there_stays_and_a_successor_takes_its_place(full):
    full("mark", "core", "R001-E01")
    assert full.tier(1) == ["R001-E01"]
    id = full.log(TEXT, "--supersedes", "R001-E01")
    assert full.tier(1) == [id]
