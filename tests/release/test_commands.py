"""Scripts that were written against a release get the same answers from this engine."""

import shutil
import sys

import pytest
from support import REPO

from release import PINNED
from release.answers import broken_promises
from release.player import Player

OLD, NEW = PINNED["4.0"], PINNED["4.1"]
STORES = ("private", "shared")


@pytest.mark.parametrize(("release", "script"), [("4.0", "commands.txt"), ("4.1", "scripts/commands.txt")])
def test_commands_and_flags_keep_their_exit_codes_ids_and_json(bimri, release, script):
    answers = Player(bimri).play(PINNED[release] / script)
    assert broken_promises(answers, PINNED[release], "commands", newly_written=True) == []


@pytest.mark.parametrize("store", STORES)
def test_days_of_scripted_work_get_the_answers_of_4_0(bimri, store):
    player = Player(bimri, STORE=store)
    assert broken_promises(player.play(OLD / "story.txt"), OLD, "story", newly_written=True) == []
    assert broken_promises(player.play(OLD / "questions.txt"), OLD, f"questions-{store}", newly_written=True) == []


@pytest.mark.parametrize("store", STORES)
def test_days_of_scripted_work_get_the_answers_of_4_1(bimri, store):
    player = Player(bimri)
    for script in (store, f"{store}-questions"):
        assert broken_promises(player.play(NEW / f"scripts/{script}.txt"), NEW, script, newly_written=True) == []


def test_the_entry_point_is_bimri_main(bimri, tmp_path):
    assert 'bimri = "bimri:main"' in (REPO / "pyproject.toml").read_text()
    (tmp_path / "site/bimri").mkdir(parents=True)
    shutil.copy(REPO / "bimri-engine.py", tmp_path / "site/bimri/__init__.py")
    script = [sys.executable, "-c", "import sys; from bimri import main; sys.exit(main())"]
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    assert bimri.execute([*script, "log", "It is installed."], env=installed).stdout.split()[0] == "R001-E01"
    bimri.execute([*script, "no-such-command"], env=installed, status=2)
