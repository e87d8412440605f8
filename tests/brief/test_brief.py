"""The brief: bounded, quiet, and not a nag."""

import re

from support import DAY, engine


def test_with_nothing_to_judge_it_is_quiet(bimri):
    bimri.cycle(("log", "Working on it.", "--hot"))
    assert bimri("start").split("\n")[1:-2] == ["Tier 2, active:", "R001-E01 Working on it.", "Last run R001: success"]


def test_it_stays_under_the_limit_whatever_is_in_the_files(bimri):
    long = "😀 word " * 300
    bimri.seed(
        [f"[R001-E{n + 1:02}] [fact] [t] {long}" for n in range(12)],
        [f"[R002-E{n + 1:02}] [I:3] [active] [t] {long}" for n in range(20)] + [f"- {long}"] * 6,
        [f"[P{n + 1:03}] [obs:1] [ev:R001-E01] {long}" for n in range(8)],
    )
    for n in range(3, 203):
        log = f"# Run R{n:03} | 2026-06-01T00:00:00Z | hourly_cron\n[ID:R{n:03}-E01] [I:2] {long}\n"
        bimri.write(f".bimri/log/R{n:03}.md", log)
    brief = bimri("start")
    assert len(brief.encode("utf-16-le")) // 2 <= 9000
    assert all(f"\nR001-E{n + 1:02} " in brief for n in range(12))
    assert brief.split("\n")[1] == "Tier 1, core:"
    shown = sum(line.startswith(("R00", "P00")) for line in brief.split("\n"))
    assert f"({40 - shown} more omitted" in brief
    assert "197 earlier runs were cut short" in brief
    assert bimri.outcomes() == {"overflow": 200}


def test_an_unanswered_item_stops_nagging_and_makes_room_for_the_next(bimri):
    bimri.cycle(*[("log", f"Matter {n}.", "--hot") for n in range(3)])
    bimri.now += 30 * DAY
    briefs = [bimri.cycle()[0] for _ in range(30)]
    asked = [re.findall(r"(?m)^- (\S+) .* has faded", brief) for brief in briefs]
    assert asked[::7] == [["R001-E01", "R001-E02"]] * 2 + [["R001-E03"]] * 2 + [[]]
    assert sum(map(bool, asked)) == 4
    assert len(bimri.json("status")["judgment"]) == 3


def test_a_streak_of_failures_is_named(bimri):
    briefs = [bimri.cycle(outcome=outcome)[0] for outcome in ("fail", "overflow", "fail", "partial", "fail")]
    assert ["3 runs in a row" in brief for brief in briefs] == [False, False, False, True, False]
    assert "in a row" not in briefs[2]


def test_control_codes_do_not_reach_the_context(bimri):
    bimri.seed(["[R001-E01] [fact] red \x1b[31m bell \x07"])
    assert "R001-E01 red bell\n" in bimri("start")


def test_output_is_utf_8_in_any_locale(bimri):
    bimri.log("用户 café", "--hot")
    assert "用户 café" in bimri("start", env={"PYTHONIOENCODING": "cp1252", "LC_ALL": "C"})


def test_a_subagent_gets_tier_1_and_how_to_journal(shop):
    told = shop.hook("SubagentStart")
    assert "R002-E01 Store all amounts" in told
    assert f"{engine.ENGINE} log" in told
    assert "R017-E01" not in told
    assert shop.open_runs() == []


def test_a_use_renews_the_age_of_a_tier_1_line(bimri):
    id = bimri.log("Store cents.", "--core", "rule")
    bimri.now += 20 * DAY
    assert f"{id} (20d) Store" in bimri.cycle(("mark", "used", id))[0]
    assert f"{id} Store" in bimri("start")
