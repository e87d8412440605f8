"""Shared stores and worktrees."""

import json
import random
import re
import shutil

import pytest
from support import HOUR, Project


def commit(project):
    project.git("add", "-A")
    project.git("commit", "-qm", "work", "--allow-empty")


def pull(project, other, how="--no-rebase"):
    commit(project)
    commit(other)
    project.git("pull", "-q", how, "--no-edit", other.root, "main")


def clones(origin, count):
    origin.git("init", "-q")
    origin("init", "--shared")
    commit(origin)
    for n in range(count):
        origin.git("clone", "-q", ".", origin.root.parent / f"clone{n}")
    return [Project(origin.root.parent / f"clone{n}") for n in range(count)]


@pytest.mark.parametrize("order", [1, -1])
def test_two_clones_merge_in_either_order(shop, order):
    a, b = clones(shop, 2)
    a.cycle(
        ("log", "npm", "--key", "pm"),
        ("mark", "closed", "R022-E01"),
        ("mark", "used", "R025-E01"),
        ("pattern", "P003", "--evidence", "R001-E01"),
    )
    b.cycle(("mark", "used", "R022-E01"))
    b.cycle(("log", "yarn", "--key", "pm"), ("mark", "used", "R025-E01"), ("pattern", "P003", "--evidence", "R001-E02"))
    ours, theirs = [a, b][::order]
    pull(ours, theirs)
    assert "has two values" in ours("start")
    assert "R022-E01" not in ours.hot
    assert ours.hot.count("[R025-E01]") == 1
    assert "[L:R042" in ours.line("R025-E01")
    assert "[obs:4] [ev:R001-E01,R001-E02,R006-E01,R035-E02]" in ours.line("P003")
    assert ours.json("status")["runs"] == 44
    assert "run_count" not in json.loads(ours.read(".bimri/state.json"))
    ours("mark", "active", "R022-E01")
    pull(theirs, ours)
    theirs("start")
    assert "R022-E01" in theirs.tier(2)


def test_a_demotion_and_a_failure_survive_the_merge(shop):
    a, b = clones(shop, 2)
    a.cycle(("mark", "watch", "R032-E01"), ("mark", "failed", "P003"), ("mark", "core", "R039-E01"))
    b.cycle(("log", "New.", "--core", "fact"), ("log", "New.", "--hot"), ("pattern", "P003", "--evidence", "R001"))
    pull(a, b)
    a("start")
    assert "R032-E01" in a.tier(2)
    assert "R039-E01" in a.tier(1)
    assert "[obs:2] [ev:R001,R006" in a.line("P003")


def test_another_machines_open_log_is_never_touched(shop):
    a, b = clones(shop, 2)
    run = a("start").split()[3]
    assert re.fullmatch(r"R041[a-z][a-z0-9]{3}", run)
    pull(b, a)
    b.now += 100 * HOUR
    b.cycle()
    assert not b.log("x", "--run", run).startswith(run)
    assert b("close", "--run", run).startswith("No open run")
    assert b.run_log(run) == a.run_log(run)
    assert b.open_runs() == [run]


def test_a_branch_switch_is_no_hand_edit_and_reuses_no_id(shop):
    (a,) = clones(shop, 1)
    a("start")
    commit(a)
    a.git("checkout", "-qb", "side")
    first = a.log("On the side.", "--hot")
    commit(a)
    a.git("checkout", "-q", "main")
    second = a.log("On main.", "--hot")
    commit(a)
    a.git("merge", "-q", "--no-edit", "side")
    assert first != second
    assert {first, second} <= set(a.tier(2))
    assert "removed-by-hand" not in a.archive


def test_an_open_run_is_still_ours_when_its_log_comes_back_from_another_branch(shop):
    log = shop.configure(shared=True) / f".bimri/log/{shop('start').split()[3]}.md"
    away = log.rename(shop.home / "away")
    shop.log("Meanwhile.")
    away.rename(log)
    assert shop("close").startswith(f"{log.stem} closed")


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
    assert "R004-E01" in a.tier(2)
    assert "local" not in a.git("ls-files")
    assert "index.tsv" not in a.git("ls-files")


def random_run(project, rng, written, retired):
    def run(*args):
        return project(*args, session="agent")

    run("start")
    for _ in range(rng.randint(1, 4)):
        hot, roll = project.tier(1) + project.tier(2) + project.tier(3), rng.random()
        if roll < 0.45 or not hot:
            written.append(
                run("log", f"fact{rng.random()}", *rng.choice([["--hot"], ["--hot"], ["--core", "fact"]])).split()[0]
            )
        elif roll < 0.6:
            subject = rng.choice([f"idea{rng.random()}", *project.tier(3)])
            evidence = run("log", "Seen.").split()[0]
            written.append(run("pattern", subject, "--evidence", evidence, "--falsify", "No.").split()[0])
        elif roll < 0.75:
            run("mark", "closed", id := rng.choice(hot))
            retired.add(id)
        elif roll < 0.9:
            id = rng.choice(hot)
            run("mark", rng.choice(["used", "watch", "core"]) if "-" in id else "used", id)
        else:
            line = project.line(rng.choice(hot))
            project.edit("bimri.md", line, re.sub(r"\] (fact|idea)", rf"] \g<1>{rng.randrange(99)}", line))
    run("close")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow_fault
def test_three_clones_converge(bimri, seed):
    rng, written, retired = random.Random(seed), [], set()
    team = clones(bimri.configure(tier1_max=4, tier2_max=6, tier2_hard=8, tier3_max=3), 3)
    for _ in range(45):
        project = rng.choice(team)
        if rng.random() < 0.4:
            commit(project)
            project.git("pull", "-q", rng.choice(["--rebase", "--no-rebase"]), "--no-edit", bimri.root, "main")
            bimri.git("pull", "-q", "--ff-only", project.root, "main")
        random_run(project, rng, written, retired)
        commit(project)
    for project in team * 2:
        project.git("pull", "-q", "--no-rebase", "--no-edit", bimri.root, "main")
        project("maintain")
        commit(project)
        bimri.git("pull", "-q", "--ff-only", project.root, "main")
    ids = bimri.tier(1) + bimri.tier(2) + bimri.tier(3)
    assert all(project.hot == bimri.hot for project in team)
    assert bimri("doctor") == "All is well.\n"
    assert len(ids) == len(set(ids))
    assert not retired & set(ids)
    assert all(f"[{id}]" in bimri.hot + bimri.archive for id in written)
    assert all("[I:" not in bimri.line(id) for id in bimri.tier(1))
    assert all("[I:" in bimri.line(id) for id in bimri.tier(2))


@pytest.mark.parametrize("existing", [True, False])
def test_a_linked_worktree_shares_the_private_memory(bimri, existing):
    bimri.git("init", "-q")
    bimri("init")
    commit(bimri)
    if not existing:
        shutil.rmtree(bimri / ".bimri")
        (bimri / "bimri.md").unlink()
    bimri.git("worktree", "add", "-q", tree := bimri.root.parent / "tree")
    bimri("start", cwd=tree)
    id = bimri.log("From the worktree.", cwd=tree)
    bimri.git("worktree", "remove", tree)
    assert bimri.recall("worktree") == [id]
