"""status, its page, and doctor."""

import os
import pty
import re
import shutil
import subprocess

import pytest
from support import COMMAND, DAY, HOUR, load_runs, needs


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


def test_a_long_rebuild_shows_progress_only_on_a_terminal(bimri):
    load_runs(bimri.root, [{"date": "2026-07-01T00:00:00Z", "entries": []}] * 1001)
    shown = on_a_terminal(bimri, "index")
    assert "\rIndexing 200/1001" in shown
    assert re.search(r"1000/\d+\r {20,}\rRebuilt", shown)
    assert bimri.execute([*COMMAND, "index"]).stderr == ""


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


def test_the_page_overwrites_only_an_earlier_report(bimri):
    bimri.log("x")
    for _ in range(2):
        bimri("status", "--html", "report.html")
    assert "not an earlier report" in bimri.refused("status", "--html", "bimri.md")
    assert "Tier 1" in bimri.hot


def test_the_page_in_a_browser(shop):
    browser = needs(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium is not installed")
    shop.cycle(("log", "<script>document.title='hacked'</script> <img src=x>", "--hot"), why="</table><b>bold")
    shop("status", "--html", "report.html")
    assert not re.search(r"https?:|<link|<script|<img|url\(", shop.read("report.html"))
    probe = (
        "[...document.querySelectorAll('svg[role=img] rect')].filter(r => r.getBoundingClientRect().height > 5).length"
    )
    shop.append(
        "report.html",
        f"<script>document.body.append('BARS ' + {probe}"
        " + ' TABLES ' + document.querySelectorAll('table').length)</script>",
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync"
    command = [
        browser,
        *flags.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    command += [f"--user-data-dir={shop.home}/browser", "--dump-dom", (shop / "report.html").as_uri()]
    page = subprocess.run(
        command, env=shop.environment(), capture_output=True, text=True, timeout=120, check=True
    ).stdout
    assert int(re.search(r"BARS (\d+) TABLES 4", page)[1]) > 25
    assert "<title>BIMRI: fernhollow-shop</title>" in page
    assert "&lt;script&gt;" in page
    assert "Evidence: R004-E02" in page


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
        ("bimri.md", 25, "cannot be read"),
        ("bimri.md", 26, "duplicate ID R017-E01"),
        ("bimri.md", 27, "dangling pointer"),
        ("bimri.md", 39, "dangling evidence R006-E09"),
        (".bimri/state.json", 13, "tier2_max is -1"),
        (".bimri/log/R003.md", 13, "duplicate ID"),
        (".bimri/log/R003.md", 14, "ID cannot"),
        (".bimri/log/R003.md", 15, "outcome cannot"),
        (".claude/settings.json", 3, "no SessionEnd"),
        (".claude/settings.json", 3, "does not work"),
        (".gemini/settings.json", 2, "cannot be read"),
    ]
    assert [(p["path"], p["line"]) for p in problems] == [(path, line) for path, line, _ in expected]
    assert all(words in p["problem"] and p["fix"] for p, (_, _, words) in zip(problems, expected))
    assert "bimri.md:26: duplicate ID" in shop("doctor", status=1)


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
