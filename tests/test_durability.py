"""What a power cut would find: the order of writes and syncs."""

import os
import re
import sys

import pytest
from support import REPO

CACHE = r"\.bimri/(local|\.?index)"


@pytest.mark.skipif(sys.platform != "linux", reason="the trace reads /proc")
@pytest.mark.parametrize("command", ["start", "log Kept. --hot", "mark closed R022-E01", "close"])
def test_truth_is_synced_before_it_is_relied_on_and_caches_never_are(shop, command):
    shop("start")
    shop.now += 40 * 86400  # a new month, so a new archive file
    before = set(shop.files())
    done = shop.execute([sys.executable, REPO / "tests/inject.py", "trace", "0", *command.split()])
    unsynced, calls = set(), [line.split() for line in done.stderr.splitlines()]
    assert any(call == "fsync" for call, _ in calls)
    for call, path in calls:
        if call == "fsync":
            unsynced.remove(path)  # which fails for a cache, or for a sync of nothing
        elif call in ("write", "replace") and not re.match(CACHE, path):
            assert call == "write" or not unsynced, f"{path} is replaced while {unsynced} could be lost"
            named = call == "replace" or path not in before and not path.endswith(".tmp")
            unsynced |= {path} if call == "write" else set()
            unsynced |= {os.path.dirname(path) or "."} if named else set()
    assert not unsynced
