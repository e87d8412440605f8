"""Tables of what a text names: paths, folders, globs and identifiers."""

import pytest
from support import engine

PATHS = {
    "See rates.py, and then src/api/.": ["rates.py", "src/api/"],
    "a.py is long enough, a.c is not": ["a.py"],
    "Twice: ./a/b.py and a/b.py#L10?": ["a/b.py"],
    "src\\api\\main.ts": ["src/api/main.ts"],
    "The Makefile, a Dockerfile.": ["Makefile", "Dockerfile"],
    "a profile, the file, Title": [],
    "v1.25 costs 10.5ms": [],
    "song.m4a": ["song.m4a"],
    "**rates.py** is bold": ["rates.py"],
    "**/api/** and **/*.ts are globs": ["**/api/**", "**/*.ts"],
    "src/** and **.md are too": ["src/**", "**.md"],
    "app/[id]/page.tsx and *.{ts,tsx}": ["app/[id]/page.tsx"],
    "設定はrates.pyにある": ["設定はrates.pyにある", "rates.py", "設定はrates.py"],
}


@pytest.mark.parametrize("text", PATHS)
def test_the_words_that_could_be_paths(text):
    assert engine.paths_in(text) == PATHS[text]


NAMES = {
    "load_rates retryUpload TAX_YEAR HTTPServer": ["load_rates", "retryUpload", "TAX_YEAR", "HTTPServer"],
    "a_bc aBcd a_b aBc": ["a_bc", "aBcd"],
    "plain Title UPPER __init__ _private": [],
    "cart.addItem(item_id), cart.addItem()": ["addItem", "item_id"],
    "load_rates.py and old_code/main": [],
    "load_rates is in load_rates.py": ["load_rates"],
    "値はloadRatesにある": ["loadRates"],
}


@pytest.mark.parametrize("text", NAMES)
def test_a_name_has_four_characters_with_an_underscore_or_a_hump_and_is_no_part_of_a_path(text):
    assert engine.names_in(text) == NAMES[text]


@pytest.mark.parametrize(
    ("written", "anchors"),
    [
        ("none", []),
        ("a.py@src/a.py LIMIT@a.py@25", [("a.py", "src/a.py", ""), ("LIMIT", "a.py", "25")]),
        ("OWNER@a.py@ann@shop", [("OWNER", "a.py", "ann@shop")]),
    ],
)
def test_the_claims_of_an_entry_as_they_are_written(written, anchors):
    assert [(anchor.token, anchor.path, anchor.value) for anchor in engine.read_anchors(written)] == anchors


@pytest.mark.parametrize(("mark", "path"), [("a.py@1f", "a.py"), ("a.py", "a.py"), ("@shop/a.ts@1f", "@shop/a.ts")])
def test_the_file_of_an_about_mark(mark, path):
    assert engine.about_path(mark) == path
