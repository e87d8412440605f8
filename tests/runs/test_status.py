"""status and doctor."""

import os
import pty
import re

import pytest
from support import COMMAND, DAY, HOUR, load_runs


def on_a_terminal(project, *args, **env):
    ours, theirs = pty.openpty()
    process = project.spawn(*COMMAND, *args, env={"TERM": "xterm", **env}, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    process.wait()
    return shown.decode()


def test_status_reads_well(shop):
    shop("start")
    shown = shop()
    for pattern in (
        r"Tier 1 .* 8/12",
        r"about \d{3} tokens",
        r"success +25 +62% +13 +65%",
        r"\+\+\+x!~\+o R041",
        r"R041 \(owner alive\)",
    ):
        assert re.search(pattern, shown)


def test_colour_only_on_a_terminal_and_not_with_no_color(shop):
    assert "\x1b[" in on_a_terminal(shop)
    assert "\x1b" not in on_a_terminal(shop, NO_COLOR="1") + shop(env={"TERM": "xterm"})


def test_a_long_check_shows_progress_only_on_a_terminal(bimri):
    load_runs(bimri.root, [{"date": "2026-07-01T00:00:00Z", "entries": []}] * 1001)
    shown = on_a_terminal(bimri, "doctor")
    assert "\rChecking 200/1001" in shown
    assert re.search(r"1000/\d+\r {20,}\rAll is well", shown)
    assert bimri.execute([*COMMAND, "doctor"]).stderr == ""


def test_check_fails_on_a_streak_or_a_silent_loop(bimri):
    bimri.configure(cadence_class="hourly_cron")
    for status in (0, 0, 1):
        bimri.cycle(outcome="fail")
        bimri("status", "--check", status=status)
    bimri.cycle(hours=2)
    bimri("status", "--check")
    bimri.now += HOUR
    assert "silent" in bimri("status", "--check", status=1)
    assert "silent" in bimri("status")
    bimri.configure(cadence_class="interactive")("status", "--check")


def test_doctor_names_each_fault_with_its_place_and_fix(shop):
    assert shop.json("doctor") == {"ok": True, "problems": []}
    shop("init")
    shop.edit("bimri.md", "[R022-E01] [I:3]", "[R022-E01] [I:9]")
    shop.edit("bimri.md", "[R025-E01]", "[R017-E01]")
    shop.edit("bimri.md", "log/R030.md", "log/R300.md")
    shop.edit("bimri.md", "ev:R006-E01", "ev:R006-E09")
    shop.append(".bimri/log/R003.md", "[ID:R003-E01] Twice.\n[ID:three] What?\n[OUTCOME:great]\n")
    shop.configure(tier2_max=-1)
    shop.write(".gemini/settings.json", '{"hooks": "bimri-engine.py"\n,}')
    shop.edit(".claude/settings.json", "SessionEnd", "Notification")
    (shop / "bimri-engine.py").unlink()
    problems = shop.json("doctor", status=1)["problems"]
    expected = [
        (".bimri/state.json", 13, "tier2_max is -1"),
        ("bimri.md", 25, "cannot be read"),
        ("bimri.md", 26, "duplicate ID R017-E01"),
        ("bimri.md", 27, "dangling pointer"),
        ("bimri.md", 38, "dangling evidence R006-E09"),
        (".bimri/log/R003.md", 13, "duplicate ID"),
        (".bimri/log/R003.md", 14, "ID cannot"),
        (".bimri/log/R003.md", 15, "outcome cannot"),
        (".claude/settings.json", 3, "no SessionEnd"),
        (".claude/settings.json", 3, "does not work"),
        (".gemini/settings.json", 2, "cannot be read"),
    ]
    assert [(p["path"], p["line"]) for p in problems] == [(path, line) for path, line, _ in expected]
    assert all(words in p["problem"] and p["fix"] for p, (_, _, words) in zip(problems, expected))
    assert re.search("bimri.md:26: .*duplicate ID", shop("doctor", status=1))


def test_a_line_that_is_copied_with_its_id_replaces_nothing(bimri):
    id = bimri.log("Store cents.", "--hot")
    bimri.edit("bimri.md", bimri.line(id), f"{bimri.line(id)}\n[{id}] [I:3] [active] Labels are A6.")
    assert f"{id} Store cents." in bimri("start")
    assert "Labels are A6." in bimri.hot
    assert f"duplicate ID {id}" in bimri("doctor", status=1)


@pytest.mark.parametrize("wrong", [0, 1, 2], ids=["first", "between", "last"])
@pytest.mark.parametrize("error", [365 * DAY, -365 * DAY], ids=["ahead", "behind"])
def test_one_run_under_a_wrong_clock_neither_raises_nor_silences_the_alarm(bimri, wrong, error):
    bimri.configure(cadence_class="hourly_cron")
    for number in range(3):
        bimri.now += error * (number == wrong)
        bimri.cycle(hours=0.5)
        bimri.now -= error * (number == wrong)
    assert bimri.json("status")["alarms"] == []
    bimri.now += 30 * HOUR
    assert "The loop is silent" in bimri("status", "--check", status=1)
