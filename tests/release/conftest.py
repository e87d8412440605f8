import shutil

import pytest
from support import engine

from release import PINNED, snapshots


@pytest.fixture
def released(bimri):
    """Gives a project with one of the stores that release 4.1.0 wrote, and this engine in the released one's place."""

    def restore(store):
        snapshots.restore(PINNED["4.1"] / "stores" / store, bimri)
        bimri.now = engine.parse_time("2026-07-04T10:00:00Z")
        shutil.copy(engine.__file__, bimri.home / ".local/share/bimri" if store == "user" else bimri.root)
        return bimri

    return restore
