"""Lines of the hot file and of logs, case by case."""

import pytest
from support import engine


@pytest.mark.parametrize(
    ("line", "tier"),
    [
        ("## Tier 1", 1),
        ("### TIER II: Active", 2),
        ("**Tier three**", 3),
        ("Tier 2: Active", 2),
        ("## 1. Tier_1", 1),
        ("Tier 2 is full", 0),
        ("## Tier 4", 0),
        ("## Frontier 1", 0),
    ],
)
def test_a_tier_heading(line, tier):
    assert engine.tier_heading(line) == tier


@pytest.mark.parametrize(
    "line",
    [
        "[R012-E01] [I:4] [watch] [db] Use cents.",
        "[R012-E01] [db] [watch] [I:4] Use cents.",
        "[r12-e1][importance=4][WATCH][#db] Use cents.",
        "- **[R012-E01]** [I: 4] `[watch]` [tags: db] Use cents.",
        "1. [ID:R012-E01] [imp:4] [watch] [db]: Use\n  cents.",
        r"\[R012-E01\] \[I:4\] \[watch\] \[db\] Use cents.",
        "[R012-E01] [I:4] [watch] [F:R012] [L:R012] [db] Use cents. -> .bimri/log/R012.md",
    ],
)
def test_every_spelling_of_a_line_is_the_same_entry(line):
    rendered = engine.read_entry(line, 2).render().removesuffix(" -> .bimri/log/R012.md")
    assert rendered == "[R012-E01] [I:4] [watch] [F:R012] [L:R012] [db] Use cents."


@pytest.mark.parametrize(
    ("line", "heading", "tier", "status"),
    [
        ("[R001-E01] [rule] Text.", 0, 1, "rule"),
        ("[R001-E01] [preference] Text.", 0, 1, "pref"),
        ("[R001-E01] [I:3] [rule] Text.", 0, 2, "active"),
        ("[R001-E01] Text.", 0, 2, "active"),
        ("[R001-E01] Text.", 1, 1, "fact"),
        ("[R001-E01] [watch] Text.", 1, 1, "fact"),
        ("[R001-E01] [done] Text.", 1, 1, "closed"),
        ("[R001-E01] [resolved] Text.", 2, 2, "closed"),
        ("[P001] [obs:1] Text.", 1, 3, "active"),
    ],
)
def test_the_heading_or_else_the_shape_tells_tier_and_status(line, heading, tier, status):
    entry = engine.read_entry(line, heading)
    assert (entry.tier, entry.status) == (tier, status)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("[I:3] Text.", "no ID"),
        ("[R001-C01] Text.", "no ID"),
        ("[R001-E01] [I:6] Text.", "importance"),
        ("[R001-E01] [kind:odd] Text.", "status"),
        ("[P001] [obs:many] Text.", "obs"),
        ("[R001-E01] [I:3]", "no text"),
    ],
)
def test_a_line_that_cannot_be_read_says_why(line, cause):
    with pytest.raises(engine.Refusal, match=cause):
        engine.read_entry(line, 2)


@pytest.mark.parametrize(
    ("observations", "confidence"), [(1, "emerging"), (2, "emerging"), (3, "developing"), (99, "established")]
)
def test_a_patterns_confidence_follows_its_count(observations, confidence):
    assert engine.read_entry(f"[P001] [emerging] [obs:{observations}] Idea.").confidence == confidence


@pytest.mark.parametrize(
    ("log", "texts"),
    [
        ("[ID:R001-E01] One.\n[ID:R001-E02] Two.", ["One.", "Two."]),
        ("[ID:R001-E01] One.\r\n  More.\r\n", ["One.\nMore."]),
        ("[ID:R001-E01] One.\n  [ID:R001-E02] Quoted.", ["One.\n[ID:R001-E02] Quoted."]),
        ("[ID:R001-E01] One.\n[Closed: issue 12]", ["One.\n[Closed: issue 12]"]),
        ("[ID:R001-E01] One.\n# Heading\nProse.", ["One."]),
        ("<!--\n[ID:R001-E01] Hidden.\n-->", []),
        ("```\n[ID:R001-E01] Hidden.\n```", []),
        ("```\n[ID:R001-E01] After an open fence.", ["After an open fence."]),
    ],
)
def test_the_entries_of_a_log(log, texts):
    assert [entry.text for entry in engine.Log("R001", log).entries] == texts


@pytest.mark.parametrize(
    ("log", "outcome"),
    [
        ("", ""),
        ("[CLOSED:R001]", "unrecorded"),
        ("[OUTCOME:FAILED] No disk.", "fail"),
        ("[OUTCOME:great]", ""),
        ("[OUTCOME:partial]\n[OUTCOME:success]", "success"),
        ("[OUTCOME:success]\n[OUTCOME:overflow] stamped by R002", "success"),
        ("[OUTCOME:overflow] stamped by R002\n[OUTCOME:success]", "success"),
    ],
)
def test_the_outcome_of_a_log(log, outcome):
    assert engine.Log("R001", log).outcome == outcome


@pytest.mark.parametrize(
    ("line", "scope"),
    [
        ("[R001-E01] Text.", {}),
        ("[R001-E01] [when: prices; tax, sum] Text.", {"when": ["prices", "tax, sum"]}),
        ("- [r1-e1] [IN:db/**] [Before: make deploy] Text.", {"in": ["db/**"], "before": ["make deploy"]}),
        ("[R001-E01] [in: **/*.py; ;] Text.", {"in": ["**/*.py"]}),
        ("[R001-E01] [in: app/%005Bid%005D/*] Text.", {"in": ["app/[id]/*"]}),
        ("[R001-E01] [in: My%20Docs/caf%C3%A9/%D8A7] Text.", {"in": ["My%20Docs/caf%C3%A9/%D8A7"]}),
        (r"\[R001-E01\] \[in: db/\*\*\] Text.", {"in": ["db/**"]}),
    ],
)
def test_the_scope_of_a_line_in_the_rules(line, scope):
    (rule,) = engine.Hot(line, engine.RULES).entries()
    assert (rule.id, rule.tier, rule.text, rule.scope) == ("R001-E01", engine.RULE, "Text.", scope)
