"""How single writes reach the disk: their order, their line ends, and what a failed one leaves."""

import os
import re
import shutil
import sys
import tempfile

import pytest
from support import REPO

INJECT = [sys.executable, REPO / "tests/support/inject.py"]
CACHE = r"\.bimri/(local|\.?index)"


@pytest.mark.skipif(sys.platform != "linux", reason="the trace reads /proc")
@pytest.mark.parametrize("command", ["start", "log Kept. --hot", "mark closed R022-E01", "close"])
def test_truth_is_synced_before_it_is_relied_on_and_caches_never_are(shop, command):
    shop("start")
    shop.now += 40 * 86400  # a new month, so a new archive file
    before = set(shop.files())
    done = shop.execute([*INJECT, "trace", "0", *command.split()])
    unsynced, calls = set(), [line.split() for line in done.stderr.splitlines()]
    assert any(call == "fsync" for call, _ in calls)
    for call, path in calls:
        if call == "fsync":
            unsynced.remove(path)  # which fails for a cache, or for a sync of nothing
        elif call in ("write", "replace") and not re.match(CACHE, path):
            assert call == "write" or not unsynced, f"{path} is replaced while {unsynced} could be lost"
            named = call == "replace" or path not in before and not path.endswith(".tmp")
            before.add(path)
            unsynced |= {path} if call == "write" else set()
            unsynced |= {os.path.dirname(path) or "."} if named else set()
    assert not unsynced


@pytest.mark.parametrize(("end", "gap", "newline"), [("\n", "", "\n"), ("", "\n", "\n"), ("\r\n", "", "\r\n")])
def test_an_append_starts_a_line_of_its_own_and_ends_it_as_the_last_one_ended(bimri, end, gap, newline):
    bimri("start")
    bimri.append(".bimri/log/R001.md", f"By hand.{end}")
    before = bimri.run_log("R001")
    bimri.log("Next.")
    assert bimri.run_log("R001") == f"{before}{gap}[ID:R001-E01] [I:3] Next.{newline}"


def test_half_an_append_is_taken_back(shop):
    shop("start")
    before = shop.files()
    shop.execute([*INJECT, "full", "1", "log", "Too much for the disk."], status=1)
    assert shop.files() == before


def test_half_a_decision_is_none(bimri):
    id = bimri.log("Store cents.", "--core", "rule")
    bimri.append(".bimri/log/R001.md", f"[STANDS:{id}] [REV:2] [LEFT:status:clo")
    bimri("start")
    assert bimri.tier(1) == [id]
    assert bimri.text_of(id) == "Store cents."


@pytest.mark.parametrize(("fault", "status"), [("kill", -9), ("full", 0)])
def test_no_temporary_file_outlives_a_failed_rewrite_or_the_retry_of_a_killed_one(shop, fault, status):
    shop("start")
    shop.execute([*INJECT, fault, "3", "log", "Hot.", "--hot"], status=status)
    assert (shop / ".bimri.md.tmp").exists() == (fault == "kill")
    assert shop.log("Again.", "--hot") in shop.hot
    assert not list(shop.root.rglob("*.tmp"))


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="needs a second file system")
def test_a_hot_file_on_another_file_system_is_backed_up_by_copy(shop):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        (shop / "bimri.md").symlink_to(shutil.move(str(shop / "bimri.md"), elsewhere))
        before = shop.hot
        shop("mark", "closed", "R022-E01")
        assert shop.hot != before == max((shop / ".bimri/backups").iterdir()).read_text()


def test_a_backup_is_a_hard_link_which_needs_no_space(bimri):
    bimri("start")
    inode = (bimri / "bimri.md").stat().st_ino
    bimri.log("Hot.", "--hot")
    assert [path.stat().st_ino for path in (bimri / ".bimri/backups").iterdir()] == [inode]
