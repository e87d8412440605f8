"""IDs, times and plain text, case by case."""

import pytest
from support import DAY, HOUR, T0, engine


@pytest.mark.parametrize(
    ("typed", "id", "kind"),
    [
        ("R047", "R047", "run"),
        ("r47-e2", "R047-E02", "entry"),
        (" R1000-E100 ", "R1000-E100", "entry"),
        ("R047AB12-E02", "R047ab12-E02", "entry"),
        ("R047-c1", "R047-C01", "capture"),
        ("p3", "P003", "pattern"),
        ("R047-E", "", ""),
        ("R047ab-E02", "", ""),
        ("R1234567890", "", ""),
        ("see R047", "", ""),
    ],
)
def test_an_id_has_one_spelling_and_one_kind(typed, id, kind):
    assert engine.parse_id(typed) == id
    assert engine.kind_of(id) == kind


@pytest.mark.parametrize(
    ("earlier", "later"),
    [("R999", "R1000"), ("R001-E99", "R001-E100"), ("R001-E09", "R002-E01"), ("R001aaaa-E02", "R001bbbb-E01")],
)
def test_ids_sort_by_their_numbers(earlier, later):
    assert engine.id_order(earlier) < engine.id_order(later)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2026-07-09T09:00:00Z", T0),
        ("2026-07-09t09:00:00z", T0),
        ("2026-07-09T09:00:00", T0),
        ("2026-07-09T09:00:00.12345Z", T0),
        ("2026-07-09T19:00:00+10:00", T0),
        ("2026-07-09", T0 - 9 * HOUR),
        ("2026-02-30", None),
        ("1969-12-31", None),
        ("9999-01-01", None),
        ("yesterday", None),
        ("", None),
    ],
)
def test_a_stored_time(text, seconds):
    assert engine.parse_time(text) == seconds


@pytest.mark.parametrize(
    ("typed", "ago"),
    [("12h", 12 * HOUR), ("3 D", 3 * DAY), ("2w", 14 * DAY), ("1y", 365 * DAY), ("2026-07-09T08:00:00Z", HOUR)],
)
def test_a_typed_time(typed, ago):
    assert engine.parse_when(typed, T0) == T0 - ago


@pytest.mark.parametrize("typed", ["3m", "01/02/2026", "20260709", "soon"])
def test_an_unclear_time_is_refused(typed):
    with pytest.raises(engine.Refusal, match="not a clear date"):
        engine.parse_when(typed, T0)


@pytest.mark.parametrize(
    ("text", "dates"),
    [
        ("From 2026-07-09 to 2026-08-01.", ["2026-07-09", "2026-08-01"]),
        ("logs/2026-07-09", []),
        ("v2026-07-09", []),
        ("2026-07-09-1", []),
    ],
)
def test_a_date_in_prose(text, dates):
    assert engine.dates_in(text) == dates


@pytest.mark.parametrize(
    ("text", "limit", "clipped"),
    [
        ("one\n  two", 7, "one two"),
        ("abcdefgh", 8, "abcdefgh"),
        ("abcdefghi", 8, "abcdefg…"),
        ("abcdef ghi", 8, "abcdef…"),
        ("ab cdefghi", 8, "ab cdef…"),
    ],
)
def test_clipping_cuts_between_words_where_that_costs_little(text, limit, clipped):
    assert engine.clip(text, limit) == clipped


@pytest.mark.parametrize(
    ("name", "word"),
    [("src/app.py", "src/app.py"), ("my file", "my%0020file"), ("[id],x", "%005Bid%005D%002Cx"), ("5%20", "5%002520")],
)
def test_a_name_is_quoted_as_one_word_and_back(name, word):
    assert engine.quote(name) == word
    assert engine.unquote(word) == name


def test_every_kind_of_space_is_quoted_and_back():
    spaces = "".join(filter(str.isspace, map(chr, range(0x110000))))
    assert engine.quote(spaces).isascii()
    assert engine.unquote(engine.quote(spaces)) == spaces
