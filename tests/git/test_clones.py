"""Shared stores and worktrees."""

import random
import re
import shutil

import pytest
from support import HOUR


def clones(origin, count):
    origin.wired("--shared")
    made = [origin.clone(f"clone{n}") for n in range(count)]
    for clone in made:
        clone("status")
    return made


def in_clones(origin):
    """Gives the ID that an entry from before sharing has in other clones."""
    (suffix,) = {re.match(r"R\d+(p\w{3})\.", path.name)[1] for path in origin.root.glob(".bimri/shared/R*.md")}
    return lambda id: re.sub(r"^[RP]\d+", rf"\g<0>{suffix}", id)


@pytest.mark.parametrize("order", [1, -1])
def test_two_clones_merge_in_either_order(shop, order):
    a, b = clones(shop, 2)
    closed, used, pattern, *evidence = map(in_clones(shop), "R022-E01 R025-E01 P003 R001-E01 R001-E02".split())
    a.cycle(
        ("log", "npm", "--key", "pm"),
        ("mark", "closed", closed),
        ("mark", "used", used),
        ("pattern", pattern, "--evidence", evidence[0]),
    )
    b.cycle(("mark", "used", closed))
    b.cycle(("log", "yarn", "--key", "pm"), ("mark", "used", used), ("pattern", pattern, "--evidence", evidence[1]))
    ours, theirs = [a, b][::order]
    ours.pull(theirs)
    assert "has two values" in ours("start")
    assert closed not in ours.hot
    assert ours.hot.count(f"[{used}]") == 1
    assert "[L:R042" in ours.line(used)
    assert "[obs:4]" in ours.line(pattern)
    assert all(id in ours.line(pattern) for id in evidence)
    assert "run_count" not in ours.read(".bimri/shared/state.json")
    ours("mark", "active", closed)
    theirs.pull(ours)
    theirs("start")
    assert closed in theirs.tier(2)


def test_a_demotion_and_a_failure_survive_the_merge(shop):
    a, b = clones(shop, 2)
    demoted, pattern, promoted, run = map(in_clones(shop), ["R032-E01", "P003", "R039-E01", "R001-E01"])
    a.cycle(("mark", "watch", demoted), ("mark", "failed", pattern), ("mark", "core", promoted))
    b.cycle(("log", "New.", "--core", "fact"), ("log", "New.", "--hot"), ("pattern", pattern, "--evidence", run))
    a.pull(b)
    a("start")
    assert demoted in a.tier(2)
    assert promoted in a.tier(1)
    assert "[obs:2]" in a.line(pattern)
    assert run in a.line(pattern)


def test_a_clone_has_the_lines_of_the_store_that_was_shared(shop):
    (a,) = clones(shop, 1)
    for tier in (1, 2, 3):
        assert sorted(a.tier(tier)) == sorted(map(in_clones(shop), shop.tier(tier)))
    assert a("doctor") == "All is well.\n"


def test_a_teammates_decision_reaches_the_id_that_its_author_knows(shop):
    (a,) = clones(shop, 1)
    a("mark", "closed", in_clones(shop)("R022-E01"))
    successor = a.log("Webhooks come once now.", "--supersedes", in_clones(shop)("R025-E01"))
    shop.pull(a)
    shop.work()
    assert {"R022-E01", "R025-E01"}.isdisjoint(shop.tier(2))
    assert f"superseded by {successor}" in shop("recall", "R025-E01")


def test_another_machines_open_run_is_never_touched(bimri):
    a, b = clones(bimri, 2)
    run = a("start").split()[3]
    assert re.fullmatch(r"R001[a-z][a-z0-9]{3}", run)
    id = a.log("Half way.")
    b.pull(a)
    b.now += 100 * HOUR
    assert "overflow" not in b.work()
    assert b.changes() == ""
    assert not b.log("Herons nest.", "--run", run).startswith(run)
    assert b("close", "--run", run).startswith("No open run")
    assert b.text_of(id) == "Half way."
    assert not (b / f".bimri/log/{run}.md").exists()
    a.pull(b)
    assert a.open_runs() == [run]


def test_a_branch_switch_is_no_hand_edit_and_reuses_no_id(bimri):
    (a,) = clones(bimri, 1)
    a("start")
    a.commit()
    a.git("checkout", "-qb", "side")
    first = a.log("On the side.", "--hot")
    a.commit()
    a.git("checkout", "-q", "main")
    second = a.log("On main.", "--hot")
    a.commit()
    a.git("merge", "-q", "--no-edit", "side")
    a("status")
    assert first != second
    assert {first, second} <= set(a.tier(2))
    assert "removed-by-hand" not in a.archive


def test_a_line_put_back_by_hand_stays_in_a_private_store(shop):
    line = shop.line("R022-E01")
    shop("mark", "closed", "R022-E01")
    shop.edit("bimri.md", shop.line("R035-E01"), f"{line}\n{shop.line('R035-E01')}")
    (shop / ".bimri/local/ledger.json").unlink()
    shop("start")
    assert "R022-E01" in shop.tier(2)


def test_a_line_put_back_by_hand_survives_becoming_shared(shop):
    shop.edit("bimri.md", "[R009-E01]", "[R004-E01] [I:4] [active] [L:R040] Webhooks again.\n[R009-E01]")
    (a,) = clones(shop, 1)
    a("start")
    assert in_clones(shop)("R004-E01") in a.tier(2)
    assert "local" not in a.git("ls-files")
    assert "index.tsv" not in a.git("ls-files")


def random_run(project, rng, written):
    def run(*args):
        return project(*args, session="agent")

    run("start")
    for _ in range(rng.randint(1, 4)):
        hot, roll = project.tier(1) + project.tier(2) + project.tier(3), rng.random()
        if roll < 0.35 or not hot:
            flags = rng.choice([["--hot"], ["--hot"], ["--core", "fact"]])
            written.append(run("log", f"fact{rng.random()}", *flags).split()[0])
        elif roll < 0.5:
            subject = rng.choice([f"idea{rng.random()}", *project.tier(3)])
            evidence = run("log", "Seen.").split()[0]
            written.append(run("pattern", subject, "--evidence", evidence, "--falsify", "No.").split()[0])
        elif roll < 0.65:
            run("mark", "closed", rng.choice(hot))
        elif roll < 0.85:
            id = rng.choice(hot)
            run("mark", rng.choice(["used", "watch", "core"]) if "-" in id else "used", id)
        else:
            line = project.line(rng.choice(hot))
            project.edit("bimri.md", line, re.sub(r"\] (fact|idea)", rf"] \g<1>{rng.randrange(99)}", line))
    run("close")


@pytest.mark.slow_fault
def test_three_clones_that_decide_on_the_same_entries_converge(bimri):
    """Caps are each machine's own arithmetic, so these are out of reach."""
    rng, written = random.Random(0), []
    team = clones(bimri.configure(tier1_max=40, tier2_max=40, tier2_hard=40, tier3_max=40), 3)

    def exchange(project):
        project.commit()
        project.git("pull", "-q", rng.choice(["--rebase", "--no-rebase"]), "--no-edit", bimri.root, "main")
        bimri.git("pull", "-q", "--ff-only", project.root, "main")

    def lines(project):
        project("status")
        return [sorted(project.line(id).partition(" -> ")[0] for id in project.tier(tier)) for tier in (1, 2, 3)]

    for _ in range(24):
        project = rng.choice(team)
        if rng.random() < 0.6:
            exchange(project)
        random_run(project, rng, written)
    for project in team * 2:
        exchange(project)
    assert [lines(project) for project in team] == [lines(bimri)] * 3
    assert bimri("doctor") == "All is well.\n"
    assert [id for id in written if not bimri.text_of(id)] == []
    assert all("[I:" not in bimri.line(id) for id in bimri.tier(1))
    assert all("[I:" in bimri.line(id) for id in bimri.tier(2))


@pytest.mark.parametrize("existing", [True, False])
def test_a_linked_worktree_shares_the_private_memory(bimri, existing):
    bimri.git("init", "-q")
    bimri("init")
    bimri.commit()
    if not existing:
        shutil.rmtree(bimri / ".bimri")
        (bimri / "bimri.md").unlink()
    bimri.git("worktree", "add", "-q", tree := bimri.root.parent / "tree")
    bimri("start", cwd=tree)
    id = bimri.log("From the worktree.", cwd=tree)
    bimri.git("worktree", "remove", tree)
    assert bimri.recall("worktree") == [id]
