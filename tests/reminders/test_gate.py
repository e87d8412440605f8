"""Tables for the gate: its bar, what it reads of a prompt or a failure, and the cutting of leads."""

import pytest
from support import engine

# ---- The bar


@pytest.mark.parametrize(
    ("lower", "higher"),
    [((4, 500), (20, 500)), ((4, 500), (4, 5000))],
    ids=["a longer query", "a larger store"],
)
def test_the_bar_rises_with_the_chances_of_a_stray_match(lower, higher):
    assert engine.gate_bar(*lower) < engine.gate_bar(*higher)


def test_a_young_store_has_the_bar_of_a_grown_one():
    assert engine.gate_bar(4, 0) == engine.gate_bar(4, 3) == engine.gate_bar(4, 100) < engine.gate_bar(4, 101)


@pytest.mark.parametrize(("words", "units"), [(1, 1.5), (2, 1.5), (4, 1.76), (25, 4.4)])
def test_the_bar_is_counted_in_words_that_a_single_entry_holds(words, units):
    (unit,) = engine.bm25([(1, 1, 12)], engine.rarity(1, 500), 12).values()
    assert engine.gate_bar(words, 500) == pytest.approx(units * unit)


@pytest.mark.parametrize(
    ("text", "tells"),
    [("invoice", True), ("pgbouncer", True), ("請求", True), ("please", False), ("thanks", False), ("茶", False)],
)
def test_a_telling_word(text, tells):
    assert any(map(engine.is_telling, engine.terms(text))) == tells


@pytest.mark.parametrize(
    ("rankings", "order"),
    [([], ""), (["abc"], "abc"), (["ab", "cb"], "bac"), (["abc", "", "c"], "cab")],
)
def test_what_several_rankings_hold_comes_first(rankings, order):
    assert "".join(engine.fused(rankings)) == order


def test_a_place_in_a_ranking_counts_by_its_reciprocal():
    assert engine.fused(["ab", "b"]) == pytest.approx({"a": 1 / 11, "b": 1 / 12 + 1 / 11})


@pytest.mark.parametrize(
    ("term", "tells"), [("x", True), ("請を", False), ("請ゟ", False), ("請゠", True), ("ラベ", True)]
)
def test_a_pair_with_a_hiragana_is_only_a_fragment(term, tells):
    assert engine.is_telling(term) == tells


# ---- What is read of a prompt


@pytest.mark.parametrize(
    ("prompt", "kept"),
    [
        ("Bitte, weiter!", ""),
        ("die Rechnung drucken", "Rechnung drucken"),
        ("workers die after restarts", "workers die after restarts"),
        ("workers die after restarts at Los Angeles", "workers die after restarts at Los Angeles"),
        (
            "die Rechnung und das Etikett zeigen falsche Summen seit gestern",
            "Rechnung Etikett zeigen falsche Summen seit gestern",
        ),
        ("Проверьте счёт", "счёт"),
        ("Prufe Rechnung", "Prufe Rechnung"),
        ("請求書を確認してください", "請求書を"),
    ],
)
def test_filler_goes_once_it_is_a_third_of_the_words_or_three_different_ones(prompt, kept):
    assert engine.without_filler(prompt).strip(" ,!").split() == kept.split()


@pytest.mark.parametrize(
    ("prompt", "segments"),
    [
        (" \n", []),
        ("one", ["one"]),
        ("one\n\ntwo", ["one\ntwo", "one", "two"]),
        ("one\ntwo\nthree\nfour", ["one\ntwo\nthree\nfour", "one", "four"]),
        ("one\nerror: x\ntwo", ["one\nerror: x\ntwo", "one", "two", "error: x", "error: x two"]),
        ("password: hunter2abc9", ["password: hunter2abc9"]),
    ],
)
def test_a_prompt_is_read_whole_and_by_its_first_last_and_error_lines(prompt, segments):
    assert engine.prompt_segments(prompt) == segments


# ---- What is read of a failure


@pytest.mark.parametrize(
    ("output", "segments"),
    [
        ("", []),
        ("one\ntwo\nthree", ["three"]),
        ("error: a\nwhy\nmore", ["error: a", "error: a why"]),
        ("3 passed, 0 failed\ndone", ["done"]),
        ("KeyError in src/a.py now", ["KeyError in src/a.py now", " in  now"]),
    ],
)
def test_a_failure_is_read_by_its_error_lines_or_else_its_last(output, segments):
    assert engine.failure_segments(output) == segments


def test_only_the_first_three_different_errors_are_read():
    output = "".join(f"error: {name}\nwhy\n" for name in "aabcd")
    assert engine.error_segments(output)[::2] == ["error: a", "error: b", "error: c"]


@pytest.mark.parametrize(
    ("note", "is_other"),
    [
        ("No module named asgiref: add the extra.", True),
        ("No module named yaml: add the extra.", False),
        ("yaml comes with the extra.", False),
        ("A missing module comes with the extra.", False),
    ],
)
def test_a_note_has_another_subject_if_it_quotes_the_error_with_another_name(note, is_other):
    assert engine.names_other_subject(note, ["No module named 'yaml'"]) == is_other


# ---- Cutting a lead

OPENING = "The nightly export of the depots can be run against the production database from a laptop on the office VPN"


@pytest.mark.parametrize("text", ["", "Short.", "Is it safe? No.", "x" * 100])
def test_a_short_text_is_whole(text):
    assert engine.point_of(text) == text


@pytest.mark.parametrize(
    "text",
    [
        f"{OPENING} and it takes about an hour. The result is mailed.",
        f"Round VAT per line.\n{OPENING} and it takes about an hour.",
        f"Never do this: {OPENING} and it takes about an hour.",
    ],
)
def test_a_long_text_is_cut_to_its_opening_and_says_so(text):
    lead = engine.point_of(text)
    assert 60 < len(lead) <= 120
    assert lead.endswith("…")
    assert " ".join(text.split()).startswith(lead.rstrip(" …"))


@pytest.mark.parametrize(
    ("text", "turn"),
    [
        (f"{OPENING}, but never during opening hours.", "never during opening hours"),
        (f"{OPENING} only with the owner's word.", "only with the owner's word"),
        (f"{OPENING} unless a stocktake is open.", "unless a stocktake is open"),
        (f"{OPENING}, the wiki says, which is wrong.", "which is wrong"),
        (f"{OPENING}, the wiki says; it can't.", "it can't"),
        (f"{OPENING}. Never do that. It locks the tables.", "Never do that"),
        (f"{OPENING}. But it locks the tables.", "locks the tables"),
        (f"{OPENING}. Don't: it locks the tables.", "Don't"),
        (f"{OPENING}. Do not do that.", "Do not do that"),
        (f"{OPENING}. That is no longer true.", "no longer true"),
        ("Den nächtlichen Export aller Lager von einem Laptop im Büro gegen die Produktionsdatenbank laufen lassen "
         "darf man nicht.", "nicht"),
        ("本番データベースに対して" * 9 + "実行してはいけない。", "いけない"),
    ],
)  # fmt: skip
def test_a_cut_never_reverses_the_text(text, turn):
    assert turn in engine.point_of(text)


FULL = "The " + "x" * 93  # all but three characters of a lead


@pytest.mark.parametrize(
    ("text", "lead"),
    [
        (f"{OPENING}. One two three never. More.", f"{OPENING}. One two three never. …"),
        (f"{OPENING}. One two three four never. More.", f"{OPENING[:96]}…"),
        (f"{OPENING} only. It takes an hour. More.", f"{OPENING} only. …"),
        (f"{OPENING} only.", f"{OPENING} only."),
        (f"{FULL}. One two three four five never.", f"{FULL}.…"),
        (f"{FULL[:-5]} never again do this.", f"{FULL[:-5]} never…"),
        (f"{FULL[:-3]} not again at all.", f"{FULL[:-3]} not…"),
        (f"{FULL[:-2]} no. Again and again.", f"{FULL[:-2]} no.…"),
        (f"Fixed {'x' * 90} yesterday morning", f"Fixed {'x' * 90}…"),
    ],
)
def test_a_lead_goes_on_only_as_far_as_the_sentence_that_turns_it(text, lead):
    assert engine.point_of(text) == lead
