"""Whatever is written reads back the same, for seeded random texts."""

import random

import pytest
from support import engine

PIECES = [
    "[", "]", "[I:5]", "[closed]", "[R001-E01]", "[ID:R002-E02]", "[OUTCOME:fail]", "[CLOSED:R001]", "->", "→", "|",
    "\\", "<!--", "-->", "```", "~~~", "**", "`", "_", ":", "(", ")", "- ", "# ", "## Tier 1", " ", " ", "\n", "\n\n",
    "\t", "\u2028", "word", "é", "用户", "😀", ".bimri/log/R001.md", "Falsify:", "(restored:3)", "<<<<<<< ",
    "[STANDS:R001-E01]", "[REV:2]", "[TIER:4]", "[LEFT:x]", "[AUTO:cap]", "[when: a]", "[in:", ";", "%", "%005B", "*",
    "/", "{", "}", ",", "?", "'", '"', "<<", "&&", "sh -c ", "=",
]  # fmt: skip


def noise(rng):
    return "".join(rng.choices(PIECES, k=rng.randint(1, 10))).strip() or "x"


@pytest.mark.parametrize("seed", range(5))
def test_what_is_written_reads_back_the_same(seed):
    rng = random.Random(seed)
    for _ in range(200):
        texts = [noise(rng) for _ in range(3)]
        records = [engine.Record({"id": f"R001-E0{n + 1}", "i": "3"}, text) for n, text in enumerate(texts)]
        log = engine.Log("R001", "".join(record.render() for record in records))
        assert ([record.text for record in log.records], log.closed, log.outcome) == (texts, False, "")
        hot = engine.Hot(engine.HOT_TEMPLATE)
        for tier, text in enumerate(texts[:2], 1):
            hot.add(line := engine.Entry(f"R001-E0{tier}", tier, engine.one_line(text)))
            line.pointer = ".bimri/log/R001.md"
        again = engine.Hot(hot.render())
        assert [(e.tier, e.text) for e in again.entries()] == [(e.tier, e.text) for e in hot.entries()]
        assert not again.fault
        assert not again.strays


@pytest.mark.parametrize("seed", range(5))
def test_any_hot_file_is_rewritten_byte_for_byte_and_takes_new_lines(seed):
    rng = random.Random(seed)
    for _ in range(300):
        text = rng.choice(["\n", "\r\n"]).join(noise(rng) for _ in range(rng.randint(0, 8)))
        hot = engine.Hot(text)
        assert hot.render() == text
        hot.add(engine.Entry("R777-E01", tier := rng.randint(1, 2), "New."))
        assert [(e.tier, e.text) for e in engine.Hot(hot.render()).entries() if e.id == "R777-E01"] == [(tier, "New.")]


def random_line(rng, tier):
    line = engine.Entry("P001" if tier == 3 else "R001-E01", tier, engine.one_line(noise(rng)), "", rng.randint(1, 5))
    if tier == 3:
        line.falsify, line.evidence, line.observations = engine.one_line(noise(rng)), ["R001-E01", "R002"], 4
    else:
        line.tags = rng.sample(["locked", "key:db", "money"], rng.randint(0, 2))
    if tier == engine.RULE:
        names = rng.sample(list(engine.SCOPES), rng.randint(0, 3))
        line.scope = {name: [engine.one_line(noise(rng)) for _ in range(2)] for name in names}
    return line


@pytest.mark.parametrize("tier", [1, 2, 3, engine.RULE])
def test_a_decision_reads_back_the_same_whatever_its_entrys_record_implies(tier):
    rng = random.Random(tier)
    for _ in range(200):
        line = random_line(rng, tier)
        fields = {"id": line.id, "i": str(rng.randint(1, 5)), "tags": rng.choice(["", "money"])}
        body = rng.choice([None, engine.Record(fields, rng.choice([line.text, "Other words."]))]) if tier != 3 else None
        written = engine.Decision(line, rng.choice(["", "superseded:R002-E01"]), rng.randint(1, 12))
        (record,) = engine.read_records(written.record(body).render())
        read = engine.read_decision(record, body)
        assert (read.line.outline, read.left, read.revision) == (line.outline, written.left, written.revision)


def test_a_rule_reads_back_the_same_from_its_view():
    rng = random.Random(0)
    for _ in range(500):
        view, line = engine.Hot(engine.RULES_TEMPLATE, engine.RULES), random_line(rng, engine.RULE)
        line.text += "."  # or else its end might pass for a pointer
        view.add(line)
        assert [again.outline for again in engine.Hot(view.render(), engine.RULES).entries()] == [line.outline]


@pytest.mark.parametrize("here", ["R001", "R1000-E02", "P003", "R002k3f9-E01"])
def test_an_id_returns_from_a_shared_file_as_it_left_and_no_text_is_respelled(here):
    log = f"[STANDS:{here}] [LEFT:superseded:{here}] See R001 and P003.\n"
    published = engine.with_ids_respelled(log, {"": "pabc"})
    assert published.count("pabc") == (0 if engine.suffix_of(here) else 2)
    assert engine.with_ids_respelled(published, {"pabc": ""}) == log
