"""A merge never undoes a decision in silence, nor brings back what was erased."""

import pytest
from support import DAY, Project

SECRET = "canary77"


@pytest.fixture
def ann(tmp_path):
    project = Project(tmp_path / "ann").wired("--shared")
    return project


def fork(ann):
    ann.commit()
    bob = ann.clone("bob")
    return bob


def merged(ours, theirs):
    ours.now = max(ours.now, theirs.now)
    ours.pull(theirs)
    return ours("start")


@pytest.fixture(params=[1, -1], ids=["ann pulls", "bob pulls"])
def order(request):
    return request.param


@pytest.mark.parametrize("flags", [["--core", "fact"], ["--hot"]])
def test_a_correction_beats_the_line_that_it_corrected(ann, order, flags):
    id = ann.log("Staging listens on port 8080.", *flags)
    bob = fork(ann)
    ann.edit("bimri.md", "8080", "3000")
    bob.log("Never deploy on Fridays.", *flags)
    bob("mark", "used", id)
    brief = merged(*[ann, bob][::order])
    assert "port 3000" in brief
    assert "port 8080" not in brief


def test_a_correction_of_a_pattern_beats_the_old_wording(ann, order):
    seen = ann.log("Seen.")
    id = ann("pattern", "Builds fail on Tuesdays.", "--evidence", seen, "--falsify", "One passes.").split()[0]
    bob = fork(ann)
    ann.edit("bimri.md", "Tuesdays", "Mondays")
    bob("pattern", id, "--evidence", bob.log("Seen again."))
    assert "Mondays" in merged(*[ann, bob][::order])


@pytest.mark.parametrize("lock", [False, True])
def test_a_promotion_or_a_lock_beats_decay(ann, order, lock):
    id = ann.log("Amounts are cents.", "--hot", "-i", 1)
    bob = fork(ann)
    if lock:
        ann.edit("bimri.md", "[general]", "[locked]")
    else:
        ann("mark", "core", id)
    for _ in range(12):
        if id in bob.hot:
            bob.now += 100 * DAY
            bob("start")
            bob("close")
    assert "decayed" in bob.archive
    ours, theirs = [ann, bob][::order]
    merged(ours, theirs)
    assert ours.tier(2 if lock else 1) == [id]


def test_two_corrections_are_asked_about(ann, order):
    ann.log("Staging listens on port 8080.", "--core", "fact")
    bob = fork(ann)
    ann.edit("bimri.md", "8080", "3000")
    bob.edit("bimri.md", "8080", "4000")
    asked = merged(*[ann, bob][::order]).partition("A merge kept")[2]
    assert "port 3000" in asked
    assert "port 4000" in asked


def test_a_correction_of_a_line_that_the_other_side_closed_is_asked_about(ann, order):
    id = ann.log("Staging listens on port 8080.", "--hot")
    bob = fork(ann)
    ann.edit("bimri.md", "8080", "3000")
    bob("mark", "closed", id)
    assert "port 3000" in merged(*[ann, bob][::order]).partition("A merge closed")[2]


def test_two_successors_of_one_line_are_asked_about(ann, order):
    id = ann.log("Use npm.", "--core", "rule")
    bob = fork(ann)
    ann.log("Use pnpm.", "--supersedes", id)
    bob.log("Use yarn.", "--supersedes", id)
    assert f"replace {id}" in merged(*[ann, bob][::order])


def erase(project, how, id):
    project(*["redact"] if how == "redact" else ["forget", id], stdin=SECRET)


@pytest.mark.parametrize("how", ["redact", "forget"])
def test_erased_text_does_not_come_back_by_a_merge(ann, order, how):
    id = ann.log(f"The stockroom door opens with {SECRET}.", "--hot")
    bob = fork(ann)
    erase(ann, how, id)
    bob("mark", "used", id)
    bob.log("A neighbour.", "--hot")
    bob.recall("stockroom")
    ours, theirs = [ann, bob][::order]
    assert SECRET not in merged(ours, theirs)
    assert ours.holding(SECRET) == []


@pytest.mark.parametrize("how", ["redact", "forget"])
def test_erased_text_does_not_come_back_by_a_reset(ann, how):
    id = ann.log(f"The stockroom door opens with {SECRET}.", "--hot")
    ann.commit()
    erase(ann, how, id)
    ann.git("reset", "-q", "--hard")
    ann.git("clean", "-xdfq")
    assert SECRET not in ann("recall", id)
    assert SECRET not in ann("start")
    assert ann.holding(SECRET) == []


def test_erasing_reaches_another_worktree_at_its_next_start(ann):
    ann.log(f"The stockroom door opens with {SECRET}.", "--hot")
    ann.commit()
    tree = ann.worktree("tree")
    tree.converse("s1", "Hello.")
    ann("redact", stdin=SECRET)
    tree.converse("s2", "Hello.")
    assert tree.holding(SECRET) == []
    assert ann.holding(SECRET) == []
