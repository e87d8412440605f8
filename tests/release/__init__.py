"""What releases 4.0.0 and 4.1.0 wrote, wired and answered, which every later engine must keep working.

The fixtures are in fixtures/release-*/, where make.py remakes them with the released engine. Change an expected answer
only together with an upgrade step in CHANGELOG.md.
"""

import subprocess
import sys

from support import FIXTURES, REPO

COMMITS = {"4.0": "9a7df82", "4.1": "7a334d8"}
PINNED = {release: FIXTURES / f"release-{release}" for release in COMMITS}
BASE = "@BASE@"  # in a fixture, the folder that holds the project and the home
CLIENT_SETTINGS = {"claude": ".claude/settings.json", "codex": ".codex/hooks.json", "gemini": ".gemini/settings.json"}


def check_out_release(folder, release):
    """Unpack a release into `folder`. Returns the command that runs its engine, or None if git lacks it."""
    archive = subprocess.run(["git", "archive", COMMITS[release]], cwd=REPO, capture_output=True)
    if archive.returncode:
        return None
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return [sys.executable, str(folder / "tests" / "launch.py")]
