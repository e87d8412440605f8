"""A store made by another v4 engine opens as it is."""

import json
import re

from support import ENTRY_ID


def ids_in(project):
    return set(re.findall(rf"{ENTRY_ID}|P\d{{3}}", project.hot + project.archive))


def test_start_opens_the_next_run_with_the_memory_in_the_brief(shop):
    brief = shop("start")
    assert brief.startswith("=== BIMRI BRIEF R041 | 2026-07-09 | interactive ===\nTier 1")
    assert brief.endswith("=== END BRIEF ===\n")
    assert re.search(r"R002-E01 \(\d+d\) Store all amounts as integer cents; round once, per order line.\n", brief)
    assert re.search(r"R017-E01 .*Carrier retires its v1 label API in September; port v1 -> v2 before then.\n", brief)
    assert "P001 (established) Owner wants risky changes" in brief
    assert "Last run R040: success (v2 labels work.)" in brief
    assert "[I:" not in brief
    assert ".bimri/log" not in brief
    assert "R037-E01" not in brief


def test_status_reports_its_outcomes_and_moves_only_the_line_that_is_closed(shop):
    before, closed = shop.hot, shop.line("R037-E01")
    status = shop.json("status")
    assert status["outcomes"] == {"success": 25, "partial": 11, "fail": 2, "overflow": 2, "unrecorded": 0}
    assert (status["runs"], status["open_runs"], status["tiers"]) == (40, [], {"1": 8, "2": 8, "3": 3})
    assert shop.hot == before.replace(f"{closed}\n", "")
    assert closed in shop.archive
    files = shop.files()
    assert shop.json("status") == status
    assert shop.files() == files


def test_no_id_is_lost_across_a_run_even_months_later(shop):
    before, logs = ids_in(shop), {name: data for name, data in shop.files().items() if "/log/" in name}
    shop.now += 200 * 86400
    shop("start")
    shop("close")
    assert ids_in(shop) == before
    assert shop.tier(2) == ["R017-E01", "R022-E01", "R025-E01", "R035-E01", "R039-E01"]
    assert logs.items() <= shop.files().items()


def test_state_keeps_unknown_keys_and_does_not_grow(shop):
    shop.configure(mine={"a": 1})
    before = json.loads(shop.read(".bimri/state.json"))
    shop("start")
    shop("close")
    now = "2026-07-09T09:00:00Z"
    counters = {"run_count": 41, "current_run_id": "R041", "last_started_at": now, "last_closed_at": now}
    assert json.loads(shop.read(".bimri/state.json")) == {**before, **counters}


def test_a_run_left_open_by_another_engine_can_be_closed(shop):
    shop.write(".bimri/log/R041.md", "# Run R041 | 2026-07-09T08:00:00Z | interactive\n[OUTCOME:partial] Half.\n")
    assert shop("close") == "R041 closed: partial.\n"


def test_the_index_follows_each_write_and_a_rebuild_lists_every_id(shop):
    shop("start")
    shop.log("A\ttabbed\nentry", "--hot", "--tags", "a,b")
    shop.append(".bimri/log/R041.md", "[ID:R041-E02] [I:2] By hand.\n")
    shop("mark", "closed", "R022-E01")
    shop("close")
    shop.log("A note.")
    rows = [line.split("\t") for line in shop.read(".bimri/index.tsv").splitlines()]
    assert rows[0] == "id loc status imp first last tags file headline".split()
    assert {len(row) for row in rows} == {9}
    assert ["R041-E01", "T2", "active", "3", "R041", "R041", "a,b", "bimri.md", "A tabbed entry"] in rows
    assert {("R022-E01", "arc"), ("R042-E01", "log")} <= {tuple(row[:2]) for row in rows}
    shop("index")
    places = [tuple(line.split("\t")[:2]) for line in shop.read(".bimri/index.tsv").splitlines()]
    assert {("R041-E02", "log"), ("R022-E01", "arc"), ("R041-E01", "T2")} <= set(places)
    assert ("R022-E01", "T2") not in places
    assert ids_in(shop) <= {id for id, _ in places}
    assert len(places) == len(set(places))
