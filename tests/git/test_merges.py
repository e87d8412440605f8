"""A merge never undoes a decision in silence, nor brings back what was erased."""

import re

import pytest
from support import DAY, Project

SECRET = "canary77"


@pytest.fixture
def ann(tmp_path):
    return Project(tmp_path / "ann").wired("--shared")


def fork(ann):
    ann.commit()
    bob = ann.clone("bob")
    bob("status")
    return bob


def merged(ours, theirs):
    ours.now = max(ours.now, theirs.now)
    theirs("status")  # a hand edit is published by the next command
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


def test_a_dispute_that_one_side_settles_is_settled_for_both(ann):
    id = ann.log("Staging listens on port 8080.", "--core", "fact")
    bob = fork(ann)
    ann.edit("bimri.md", "8080", "3000")
    bob.edit("bimri.md", "8080", "4000")
    assert f"mark used {id}" in merged(ann, bob)
    ann("mark", "used", id)
    assert "A merge" not in merged(bob, ann)
    assert bob.text_of(id) == ann.text_of(id)


def test_a_lock_holds_until_a_dispute_over_it_is_settled(ann, order):
    id = ann.log("Never deploy on Fridays.", "--core", "rule")
    bob = fork(ann)
    ann.edit("bimri.md", "[general]", "[locked]")
    bob("mark", "closed", id)
    ours, theirs = [ann, bob][::order]
    assert "the other side's closing it" in merged(ours, theirs)
    assert "[locked]" in ours.line(id)


def test_the_same_decision_on_both_sides_is_no_dispute(ann):
    closed, promoted = ann.log("Port the labels.", "--hot"), ann.log("Amounts are cents.", "--hot")
    bob = fork(ann)
    for project in (ann, bob):
        project.work(("mark", "closed", closed), ("mark", "core", promoted))
    assert "JUDGMENT" not in merged(ann, bob)
    assert ann.tier(1) + ann.tier(2) == [promoted]


def test_the_higher_revision_wins_whatever_the_clocks_say(ann, order):
    id = ann.log("Amounts are cents.", "--hot")
    bob = fork(ann)
    bob.now += DAY
    bob("mark", "closed", id)
    ann("mark", "closed", id)
    ann("mark", "core", id)
    ours, theirs = [ann, bob][::order]
    merged(ours, theirs)
    assert ours.tier(1) == [id]


def test_two_successors_of_one_line_are_asked_about(ann, order):
    id = ann.log("Use npm.", "--core", "rule")
    bob = fork(ann)
    ann.log("Use pnpm.", "--supersedes", id)
    bob.log("Use yarn.", "--supersedes", id)
    assert f"replace {id}" in merged(*[ann, bob][::order])


@pytest.fixture(params=["a rule", "a plain note", "a key's first value"])
def rivals(request, ann):
    """Two clones that have each other's files, and the entry that each has written for one thing."""
    old = ann.log("Use npm.", *["--before", "npm install"] * (request.param == "a rule"))
    flags = ["--key", "installer"] if "key" in request.param else ["--supersedes", old]
    bob = fork(ann)
    pnpm, yarn = ann.log("Use pnpm.", *flags), bob.log("Use yarn.", *flags)
    merged(ann, bob)
    merged(bob, ann)
    return bob, pnpm, yarn


def test_two_who_choose_different_rivals_are_asked_about_both(ann, order, rivals):
    bob, pnpm, yarn = rivals
    ann("mark", "closed", yarn)
    bob("mark", "closed", pnpm)
    brief = merged(*[ann, bob][::order])
    assert f'A merge closed {pnpm} "Use pnpm."' in brief
    assert f'A merge closed {yarn} "Use yarn."' in brief


def test_two_who_choose_the_same_rival_have_settled_it(ann, rivals):
    bob, pnpm, yarn = rivals
    for project in (ann, bob):
        project("mark", "closed", yarn)
    assert "JUDGMENT" not in merged(ann, bob)
    assert [found["closed"] for found in ann.json("recall", pnpm, yarn)] == [False, True]


def test_both_rivals_can_be_closed_at_once(ann, rivals):
    _, pnpm, yarn = rivals
    ann("mark", "closed", pnpm, yarn)
    assert [found["closed"] for found in ann.json("recall", pnpm, yarn)] == [True, True]


def test_a_successor_of_what_the_other_side_closed_is_the_one_asked_about(ann, order):
    old = ann.log("Use npm.", "--core", "rule")
    bob = fork(ann)
    ann("mark", "closed", old)
    new = bob.log("Use yarn.", "--supersedes", old)
    ours, theirs = [ann, bob][::order]
    assert f"If it is wrong, close it: python3 bimri-engine.py mark closed {new}\n" in merged(ours, theirs)
    ours("mark", "closed", new)
    assert ours.json("status")["judgment"] == []


def test_a_fresh_clone_is_not_asked_to_erase_what_it_never_had(ann):
    ann("forget", ann.log(f"The door code is {SECRET}."))
    assert "Curation is due" not in fork(ann)("start")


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
    assert SECRET not in ours("recall", id) + ours.hot
    ours("maintain")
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
    ann("maintain")
    assert ann.holding(SECRET) == []
    assert fork(ann).holding(SECRET) == []


@pytest.mark.parametrize("how", ["redact", "forget"])
def test_another_worktree_shows_no_erased_text_and_maintain_cleans_its_files(ann, how):
    id = ann.log(f"The stockroom door opens with {SECRET}.", "--hot")
    ann.commit()
    tree = ann.worktree("tree")
    tree.converse("s1", "Hello.")
    erase(ann, how, id)
    assert SECRET not in tree.hook("SessionStart", "s2") + tree("recall", id)
    assert tree.changes() == ""
    tree("maintain")
    assert tree.holding(SECRET) == []
    assert ann.holding(SECRET) == []


@pytest.mark.parametrize("how", ["redact", "forget"])
def test_a_teammate_erases_it_from_its_authors_own_logs(ann, how):
    id = ann.log(f"The stockroom door opens with {SECRET}.", "--hot")
    bob = fork(ann)
    erase(bob, how, id)
    brief = merged(ann, bob)
    assert SECRET not in brief
    assert "Curation is due" in brief
    ann("maintain")
    assert ann.holding(SECRET) == []


@pytest.mark.parametrize("how", ["redact", "forget"])
def test_erasing_leaves_nothing_of_the_time_that_a_stash_held_the_store(ann, how):
    ann.log("Before.")
    ann.git("stash", "-q", "--all")
    id = ann.log(f"The stockroom door opens with {SECRET}.", "--hot")
    ann.git("stash", "pop", "-q")
    erase(ann, how, id)
    assert ann.holding(SECRET) == []


@pytest.mark.parametrize("how", ["redact", "forget"])
def test_an_erasure_publishes_only_ids_and_the_new_wording(ann, how):
    id = ann.log(f"The stockroom door opens with {SECRET}.")
    erase(ann, how, id)
    ann.commit()
    shared = ann.git("grep", "-h", "", "HEAD", "--", ".bimri")
    assert SECRET not in shared
    assert not re.search(r"[0-9a-f]{16}|ERASED|FORGOT:", shared)


def test_forgetting_touches_no_other_entry_and_the_words_can_be_journaled_again(ann):
    id = ann.log("Run migrations on production")
    rule = ann.log("Run migrations on production only after a backup.", "--core", "rule", "--supersedes", id)
    bob = fork(ann)
    bob("forget", id)
    again = bob.log("Run migrations on production")
    merged(ann, bob)
    ann("maintain")
    for project in (ann, bob):
        assert project.text_of(rule) == "Run migrations on production only after a backup."
        assert project.text_of(again) == "Run migrations on production"
        assert project.text_of(id) == "<forgotten>"


def test_two_clones_forget_neighbours_in_one_file_and_merge(ann, order):
    ann.session = "s1"
    ann("start")
    first, second = ann.log(f"Otters know {SECRET}.", "--hot"), ann.log(f"Herons guessed {SECRET} too.", "--hot")
    ann("close")
    bob = fork(ann)
    ann("forget", first)
    bob("forget", second)
    ours, theirs = [ann, bob][::order]
    assert SECRET not in merged(ours, theirs)
    ours("maintain")
    assert ours.holding(SECRET) == []
