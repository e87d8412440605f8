"""Whatever is written reads back the same, for seeded random texts."""

import random

import pytest
from support import engine

PIECES = [
    "[", "]", "[I:5]", "[closed]", "[R001-E01]", "[ID:R002-E02]", "[OUTCOME:fail]", "[CLOSED:R001]", "->", "→", "|",
    "\\", "<!--", "-->", "```", "~~~", "**", "`", "_", ":", "(", ")", "- ", "# ", "## Tier 1", " ", " ", "\n", "\n\n",
    "\t", "\u2028", "word", "é", "用户", "😀", ".bimri/log/R001.md", "Falsify:", "(restored:3)", "<<<<<<< ",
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
            hot.add(engine.Entry(f"R001-E0{tier}", tier, engine.one_line(text)))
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
