"""Decay tables and the three caps."""

import re

import pytest
from support import DAY, HOUR, T0, engine, ids, load_runs


def line(number, importance=3, last="R001", status="active"):
    return f"[R001-E{number:02}] [I:{importance}] [{status}] [F:R001] [L:{last}] [t] Entry {number}."


def aged(project, lines, runs=1, days=0, **settings):
    """A store whose next run is `runs` runs and `days` days after R001."""
    load_runs(project.root, [{"date": engine.iso_time(T0), "entries": []}] * runs)
    project.configure(**settings).seed(tier2=lines)
    project.now += days * DAY
    return project


def decay(importance, days=0, runs=0, text="Entry.", **changed):
    settings = engine.Settings(**changed)
    entry = engine.read_entry(f"[R001-E01] [I:{importance}] {text}", 2)
    return engine.Decay(entry, days, runs, settings, "2026-07-09")


def weight(project):
    project("start")
    project("status", "--html", "report.html")
    return float(re.search(r"<td>R001-E01</td><td>([\d.]+)</td>", project.read("report.html"))[1])


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        (1, 5),
        (2, 4),
        (3, 4),
        (4, 2.5),
        (5, 2.5),
        (6, 1.75),
        (10, 1.75),
        (11, 1),
        (15, 1),
        (16, 0.75),
        (20, 0.75),
        (21, 0.5),
    ],
)
def test_weight_by_days(days, expected):
    assert decay(5, days=days).weight == expected


@pytest.mark.parametrize(
    ("cadence", "steps"),
    [("interactive", (1, 3, 5, 10)), ("daily_cron", (2, 6, 12, 24)), ("hourly_cron", (24, 72, 168, 336))],
)
@pytest.mark.parametrize("step", range(4))
@pytest.mark.parametrize("beyond", [0, 1])
def test_weight_by_runs(cadence, steps, step, beyond):
    assert decay(5, runs=steps[step] + beyond, cadence_class=cadence).weight == (5, 4, 2.5, 1.75, 1)[step + beyond]


@pytest.mark.parametrize(("days", "runs", "expected"), [(2, 6, 1.75), (6, 2, 1.75), (21, 1000, 0.5), (0, 1000, 1)])
def test_the_faster_clock_counts(days, runs, expected):
    assert decay(5, days, runs).weight == expected


@pytest.mark.parametrize(
    ("text", "held"),
    [
        ("Entry.", False),
        ("[locked] Entry.", True),
        ("Due on 2026-07-08.", False),
        ("Due on 2026-07-09.", True),
        ("From 2026-01-01 to 2026-12-31.", True),
    ],
)
def test_a_lock_or_a_date_ahead_holds_a_spent_entry(text, held):
    faded = decay(1, days=400, text=text)
    assert (faded.held, faded.flagged, faded.spent) == (held, not held, not held)


@pytest.mark.parametrize(("later", "days"), [(0, 0), (15 * HOUR - 1, 0), (15 * HOUR, 1), (2 * DAY, 2), (-2 * DAY, 0)])
def test_age_is_in_calendar_days(later, days):
    assert engine.days_between(T0, T0 + later) == days


@pytest.mark.parametrize(
    ("cadence", "days", "runs", "expected"),
    [
        ("interactive", 3, 1, 4),
        ("interactive", 4, 1, 2.5),
        ("interactive", 0, 3, 4),
        ("interactive", 0, 4, 2.5),
        ("daily_cron", 0, 24, 1.75),
        ("daily_cron", 0, 25, 1),
        ("hourly_cron", 0, 336, 1.75),
        ("hourly_cron", 0, 337, 1),
    ],
)
def test_the_store_supplies_the_days_the_runs_and_the_cadence(bimri, cadence, days, runs, expected):
    assert weight(aged(bimri, [line(1, 5)], runs, days, cadence_class=cadence)) == expected


@pytest.mark.parametrize(
    ("importance", "days", "fate"),
    [(1, 5, "kept"), (1, 6, "flagged"), (1, 11, "archived"), (2, 20, "flagged"), (2, 21, "archived"), (3, 15, "kept"),
     (3, 16, "flagged"), (3, 400, "flagged"), (4, 20, "kept"), (4, 21, "flagged"), (5, 20, "kept"), (5, 21, "flagged")],
)  # fmt: skip
def test_what_start_does_with_a_fading_entry(bimri, importance, days, fate):
    brief = aged(bimri, [line(1, importance)], days=days)("start")
    assert ('R001-E01 "Entry 1." has faded' in brief) == ("JUDGMENT NEEDED:" in brief) == (fate == "flagged")
    assert (bimri.tier(2) == []) == ("[decayed:0.2] " + line(1, importance) in bimri.archive) == (fate == "archived")


def test_ask_mode_flags_instead_of_moving_but_still_archives_closed(bimri):
    brief = aged(bimri, [line(1, 1), line(2, status="closed")], days=30, maintenance_mode="ask")("start")
    assert "mark used R001-E01" in brief
    assert bimri.tier(2) == ["R001-E01"]


def test_only_entries_of_low_importance_are_archived_whatever_the_threshold(bimri):
    aged(bimri, [line(1, 2), line(2, 3)], auto_archive_threshold=4)("maintain")
    assert bimri.tier(2) == ["R001-E02"]


def test_ages_are_the_same_in_every_time_zone(bimri):
    bimri("log", "Late.", "--hot", env={"TZ": "<+14>-14", "BIMRI_NOW": "2026-07-10T13:30:00+14:00"})
    found = bimri.json("recall", "late", env={"TZ": "<-11>11", "BIMRI_NOW": "2026-07-11T13:30:00.5-11:00"})
    assert (found[0]["date"], found[0]["age_days"]) == ("2026-07-09", 3)


@pytest.mark.parametrize("days", [0, -2])
def test_an_entry_of_today_or_from_a_clock_that_ran_ahead_has_no_age(bimri, days):
    bimri.log("Fresh.")
    bimri.now += days * DAY
    assert bimri.json("recall", "fresh")[0]["age_days"] == 0


def test_moving_an_entry_resets_its_clock(bimri):
    aged(bimri, [line(1)], runs=12)("start")
    bimri("mark", "watch", "R001-E01")
    assert "[watch] [F:R001] [L:R013]" in bimri.line("R001-E01")


def test_an_entry_whose_log_is_gone_is_dated_by_the_state(bimri):
    bimri.configure(run_count=1, run_dates={"R001": "2026-06-01"}).seed(tier2=[line(1, 2)])
    bimri("start")
    assert bimri.tier(2) == []


@pytest.mark.parametrize(("size", "left"), [(21, 21), (26, 26), (27, 20)])
def test_tier_2_is_cut_to_the_soft_cap_once_it_is_over_the_hard_one(bimri, size, left):
    brief = aged(bimri, [line(n + 1) for n in range(size)])("start")
    assert len(bimri.tier(2)) == left
    assert "JUDGMENT" not in brief


def test_close_cuts_closed_first_then_the_lightest_and_healthy_important_ones_last(bimri):
    aged(bimri, [], days=11, tier2_max=3, tier2_hard=5)("start")
    lines = [line(1, 4), line(2, 3, "R002"), line(3, 5, "R002", "closed"), line(4, 3), line(5, 2, "R002")]
    bimri.seed([], [*lines, line(6, 3, "R002"), line(7, 5, "R002")], ["[P001] [obs:1] [ev:R001-E01] Idea."])
    assert "Archived 3 lines" in bimri("close")
    order = re.findall(r"\[(cap:tier2|status:closed)\] \[R001-E0(\d)", bimri.archive)
    assert order == [("status:closed", "3"), ("cap:tier2", "4"), ("cap:tier2", "5"), ("cap:tier2", "2")]


def test_a_flagged_important_entry_is_not_spared(bimri):
    aged(bimri, [], days=30, tier2_max=1, tier2_hard=1)("start")
    bimri.seed(tier2=[line(1, 4), line(2, 3, "R002")])
    bimri("close")
    assert bimri.tier(2) == ["R001-E02"]


def test_a_line_that_does_not_fit_tier_1_becomes_a_rule_and_nobody_is_asked(bimri):
    bimri.configure(tier1_max=2)("start")
    first, second = bimri.log("One.", "--core", "fact"), bimri.log("Two.", "--core", "pref")
    assert bimri("log", "Three.", "--core", "rule") == "R001-E03 is a rule. It comes back in the brief.\n"
    locked = bimri.log("Four.", "--core", "rule", "--locked")
    assert (bimri.tier(1), bimri.tier(2)) == ([first, locked], [])
    brief = bimri("start")
    assert set(ids(brief.partition("Rules:")[2])) == {second, "R001-E03"}
    assert "JUDGMENT" not in brief
    bimri("mark", "closed", first)
    bimri("mark", "core", "R001-E03")
    assert bimri.line("R001-E03").startswith("[R001-E03] [rule] [general]")
    assert "is a rule" in bimri("mark", "core", second)
    assert bimri.archive.count("\n") == 1


def test_hand_made_overflow_of_tiers_1_and_3(bimri):
    patterns = [f"[P00{n}] [obs:{obs}] [ev:R001-E01] Idea {n}." for n, obs in ((1, 1), (2, 4), (3, 1), (4, 2))]
    bimri.configure(tier1_max=2, tier3_max=3).seed([f"[R{n}-E01] [fact] F." for n in (1000, 999, 998)], [], patterns)
    bimri("start")
    assert (bimri.tier(2), bimri.tier(3)) == ([], ["P002", "P003", "P004"])
    assert bimri.json("recall", "R1000-E01")[0]["place"] == "rule"
    assert "[cap:tier3] [P001]" in bimri.archive


def test_a_start_counts_the_runs_since_a_line_once(bimri, monkeypatch):
    bimri.cycle(("log", "Port the labels.", "--hot"))
    asked, select = [], engine.Cache.select
    monkeypatch.setattr(engine.Cache, "select", lambda *given: asked.append(given[1:]) or select(*given))
    bimri("start")
    counts = [question for question in asked if "(started, number) >" in question[0]]
    assert 0 < len(counts) == len(set(counts))
