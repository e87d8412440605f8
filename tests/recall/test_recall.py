"""Search, and the cache under it."""

import shutil
import sqlite3

import pytest
from support import COMMAND, load_runs

CACHE = ".bimri/local/catalog.sqlite"


@pytest.mark.parametrize(
    ("saved", "query"),
    [
        ("We don't deploy now.", "don't"),
        ("We don’t deploy now.", "don't"),
        ("Start it with docker-compose.", "docker-compose"),
        ("Start it with docker-compose.", "compose"),
        ("The ratio a:b is off.", "a:b"),
        ("Filters use AND logic.", "AND"),
        ('A stray " breaks it.', '"'),
        ("The core is C++ now.", "C++"),
        ("Never rm -rf there.", "rm -rf"),
        ("Never rm -rf there.", "-rf"),
        ("As said in R047-E02.", "R047-E02"),
        ("修复了用户身份验证", "用户"),
        ("Lunch at the café.", "cafe"),
        ("Lunch at the cafe.", "CAFÉ"),
        ("Ошибка базы данных", "ошибка"),
        ("डेटाबेस त्रुटि", "त्रुटि"),
        ("See parseHTTPHeader there.", "http header"),
        ("the user id", "userId"),
        ("Edit src/auth/login.py first.", "login.py"),
        ("It retried twice.", "retrying"),
        ("Shipped 🚀", "🚀"),
        ("Is 100% done.", "%"),
        ("p99 doubled.", "P99"),
        ("Use MAX_RETRIES here.", "max_retries"),
    ],
)
def test_any_text_is_a_query_that_finds_what_holds_it(bimri, saved, query):
    texts = ["Written in C for the sandbox.", saved, "Something else, handy."]
    load_runs(bimri.root, [{"date": "2026-07-01T00:00:00Z", "entries": [{"text": text}]} for text in texts])
    assert bimri.recall(query) == ["R002-E01"]


def test_no_match_is_an_empty_result(shop):
    assert shop("recall", "zebra') OR x=x --") == "No match.\n"
    assert shop.recall("zebra") == shop.recall("§") == []


def test_results_are_short_and_say_age_and_place(shop):
    shop.log("-", stdin="filler " * 4000 + "needle " + "filler " * 4000)
    assert len(answer := shop("recall", "needle")) < 400
    assert "filler needle filler" in answer
    assert shop("recall", "idempotency", "-n", 1).startswith("R004-E01 (30d, archive, closed) Payment webhooks")
    assert [(r["place"], r["file"]) for r in shop.json("recall", "Switzerland", "-n", 1)] == [
        ("inbox", ".bimri/inbox/R040-note.md")
    ]
    assert "customs data" in shop("recall", ".bimri/inbox/R040-note.md")
    assert len(shop.recall("owner", "-n", 3)) == 3
    assert len(set(ids := shop.recall("owner"))) == len(ids) == 10


def test_a_long_list_fits_its_budget(bimri):
    load_runs(bimri.root, [{"date": "2026-07-01T00:00:00Z", "entries": [{"text": "common " * 99}] * 400}])
    assert len(answer := bimri("recall", "common", "-n", 500)) < 8100
    assert "more omitted" in answer


def test_an_id_gives_the_whole_record_with_its_history_and_patterns(shop):
    shop("mark", "worked", "R004-E01")
    shop.log("Builds on R004-E01.")
    shown = shop("recall", "r4-e1")
    for part in (
        "insert before any side effect",
        ".bimri/log/R004.md:10",
        "archived by R007: status:closed",
        "worked in R041",
        "R042-E01 Builds",
    ):
        assert part in shown
    assert "P001 Owner wants" in shop("recall", "R004-E02")
    assert "Evidence: R004-E02" in shop("recall", "P001")
    assert "Falsify: owner approves" in shop("recall", "P001")
    assert "Outcome: fail" in shop("recall", "R011")
    assert "R011-E01 Two buyers" in shop("recall", "R011")


def test_neighbours_are_labelled_context(bimri):
    bimri.cycle(("log", "Why is the exporter slow?"), ("log", "It lacks an index."))
    assert [(r["id"], r["context"]) for r in bimri.json("recall", "exporter")] == [
        ("R001-E01", False),
        ("R001-E02", True),
    ]


def test_filters(shop):
    id = shop.log("Rehearse on staging: restore, then time it.", "--type", "procedural", "--tags", "db")
    assert shop.recall("staging", "--type", "procedural") == [id]
    assert shop.recall("staging", "--tag", "db,ops") == ["R035-E01"]
    assert set(shop.recall("staging", "--since", "7d")) == {id, "R035-E01", "R035-E02"}
    assert shop.recall("--since", "2026-07-09", "--tag", "DB") == [id]
    assert shop.recall("anonymiser", "--type", "semantic") == ["R029-E01"]


def test_a_date_in_the_query_prefers_that_time(bimri):
    runs = [("2026-03-04", "Deploy broke the cart."), ("2026-06-20", "Deploy broke the search.")]
    load_runs(bimri.root, [{"date": f"{date}T09:00:00Z", "entries": [{"text": text}]} for date, text in runs])
    assert bimri.recall("deploy broke")[0] == "R002-E01"
    assert bimri.recall("deploy broke in March")[0] == bimri.recall("deploy 2026-03-04")[0] == "R001-E01"


def test_use_strengthens_but_being_listed_does_not(bimri):
    bimri.cycle(("log", "Cache: redis host.", "--hot"), hours=24)
    bimri.cycle(("log", "Cache: varnish port."), hours=24)
    bimri("start")
    assert bimri.recall("cache") == bimri.recall("cache") == ["R002-E01", "R001-E01"]
    assert "USED" not in bimri.run_log("R003")
    bimri("recall", "R001-E01")
    assert bimri.recall("cache") == ["R001-E01", "R002-E01"]
    assert "[L:R003]" in bimri.line("R001-E01")
    bimri("close")
    before = bimri.files()
    bimri("recall", "R002-E01")
    assert bimri.files() == before


@pytest.mark.parametrize(("kind", "winner"), [("episodic", "R002-E01"), ("semantic", "R001-E01")])
def test_recency_follows_the_half_life(bimri, kind, winner):
    bimri.cycle(("log", "Cache: redis host.", "--type", kind), hours=24 * 10)
    bimri.cycle(("log", "Cache: varnish port."), hours=24 * 10)
    assert bimri.recall("cache")[0] == winner


def test_the_cache_follows_hand_edits_and_is_disposable(shop):
    shop.recall("x")
    shop.append(".bimri/log/R003.md", "[ID:R003-E02] Zebra crossing.\n")
    shop.edit(".bimri/log/R020.md", "Basket", "Zebras")
    (shop / ".bimri/log/R034.md").unlink()
    assert set(shop.recall("zebra")) >= {"R003-E02", "R020-E01"}
    assert shop.recall("umlauts") == []
    answers = [shop.json("recall", query) for query in ("owner staging", "zebra", "P001")]
    size = (shop / CACHE).stat().st_size
    for spoil in (
        lambda: shutil.rmtree(shop / ".bimri/local"),
        lambda: shop.write(CACHE, "not a database" * 99),
        lambda: shop.write(CACHE, (shop / CACHE).read_bytes()[: size // 2]),
        lambda: sqlite3.connect(shop / CACHE).executescript("DROP TABLE postings").connection.close(),
        lambda: (shop / CACHE).unlink() or (shop / CACHE).mkdir(),
    ):
        spoil()
        assert [shop.json("recall", query) for query in ("owner staging", "zebra", "P001")] == answers


def test_the_cache_needs_no_sqlite_extension(shop):
    shop.recall("x")
    database = sqlite3.connect(shop / CACHE)
    schema = [sql for (sql,) in database.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL")]
    database.close()
    assert schema
    assert not any("VIRTUAL" in sql.upper() for sql in schema)


def test_hidden_files_and_links_in_the_inbox_are_not_notes(shop):
    for name in (".swap.md", "a.md", "../../outside.md"):
        shop.write(f".bimri/inbox/{name}", "Zebra.")
    (shop / ".bimri/inbox/link.md").symlink_to(shop / "outside.md")
    assert shop.recall("zebra") == [".bimri/inbox/a.md"]


def test_excluded_files_and_links_are_not_searched(shop):
    shop.write(shop.home / "private.md", "Zebra.")
    (shop / ".bimri/inbox/link.md").symlink_to(shop.home / "private.md")
    shop.write(".bimri/inbox/.hidden", "Zebra.")
    assert shop.recall("zebra") == []
    excluded = {".bimri/inbox/R040-note.md", "R034-E01"}
    assert excluded <= set(shop.recall("customs umlauts"))
    shop.configure(exclude=["inbox/*", ".bimri/log/R034.md"])
    assert excluded.isdisjoint(shop.recall("customs umlauts"))
    assert shop.json("status")["runs"] == 40


@pytest.mark.parametrize(("saved", "query"), [("URLs", "URL"), ("API", "APIs")])
def test_an_acronym_finds_its_plural(bimri, saved, query):
    assert [bimri.log(f"Check the {saved} first.")] == bimri.recall(query)


@pytest.mark.parametrize("unit", ["aB3+/", "a.b", "x_", "用", "Ab"])
def test_a_note_of_one_long_word_is_searched_within_a_bound(bimri, unit):
    load_runs(bimri.root, [{"date": "2026-07-01T00:00:00Z", "entries": [{"text": "Deploys need the VPN."}]}])
    bimri.write(".bimri/inbox/design.md", "".join(f"{unit}{n % 997}" for n in range(40_000)))
    bounded = bimri.shell(f"ulimit -t 20; {' '.join(COMMAND)} recall vpn")
    assert bounded.startswith("R001-E01")


def test_a_coloured_word_can_be_found(bimri):
    id = bimri.log("-", stdin="Build says \x1b[1;31merror\x1b[0m")
    assert [(found["id"], found["text"]) for found in bimri.json("recall", "error")] == [(id, "Build says error")]
