"""Teammates upgrade at different times, so the engine of release 4.0 must work on what this one writes."""

import json

import pytest
from release import COMMIT, STORES, assert_as_released, check_out_release, play
from support import COMMAND


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The command that runs the released engine."""
    command = check_out_release(tmp_path_factory.mktemp("release"))
    if not command:
        pytest.skip(f"this copy has no git history back to {COMMIT}, where the released engine is")
    return command


@pytest.mark.parametrize("store", STORES)
def test_the_release_reads_our_store_as_its_own_and_goes_on_writing(bimri, released, store):
    assert_as_released(play(bimri, "story", COMMAND, store=store), "story")
    commit = bimri.git("rev-parse", "HEAD").strip()
    for new_fact in ("zeppelin", commit, commit[:7]):  # the story's branch and last commit are no text
        found = bimri.execute([*released, "recall", "--json", new_fact]).stdout
        assert json.loads(found) == []
    assert_as_released(play(bimri, "questions", released), f"questions-{store}")


@pytest.mark.parametrize(("first", "store"), [("released", "private"), ("current", "shared")])
def test_the_engines_can_take_turns_within_a_run(bimri, released, store, first):
    engines = (released, COMMAND) if first == "released" else (COMMAND, released)
    assert_as_released(play(bimri, "story", *engines, store=store), "story")
    assert_as_released(play(bimri, "questions", *engines), f"questions-{store}")
