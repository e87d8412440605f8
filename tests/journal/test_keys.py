"""Keyed facts, supersession, two kinds of time, locks, and entries tied to files."""

import pytest
from support import DAY


def values(project, *flags):
    return [result["text"] for result in project.json("recall", "--key", "pm", *flags)]


def test_a_key_has_one_current_value(bimri):
    bimri("start")
    npm = bimri.log("npm", "--key", "PM", "--core", "fact")
    assert bimri("log", "npm", "--key", "pm").startswith(f"{npm} confirmed")
    assert f"[USED:{npm}]" in bimri.run_log("R001")
    pnpm = bimri.log("pnpm", "--key", "pm")
    assert bimri.tier(1) == [pnpm]
    assert f"[superseded:{pnpm}] [{npm}] [fact] [key:pm] npm" in bimri.archive
    assert values(bimri) == ["pnpm", "npm"]
    assert [(r["id"], r["superseded_by"]) for r in bimri.json("recall", "npm")] == [(pnpm, None), (npm, pnpm)]
    assert "current value" in bimri.refused("mark", "active", npm)
    bimri.log("npm", "--key", "pm")
    assert values(bimri) == ["npm", "pnpm", "npm"]
    assert len(bimri.recall("npm", "--key", "pm")) == 2


def test_a_faded_value_is_still_current_and_a_closed_one_is_not(bimri):
    first = bimri.log("npm", "--key", "pm", "-i", 1)
    bimri.now += 30 * DAY
    bimri("start")
    assert bimri.tier(2) == []
    assert bimri.log("npm", "--key", "pm") == first
    assert bimri.tier(2) == [first]
    assert bimri.log("npm", "--key", "pm", "--core", "rule", "--locked") == first
    assert bimri.line(first).startswith(f"[{first}] [rule] [key:pm,locked]")
    bimri("mark", "closed", first, "--unlock")
    assert bimri.log("npm", "--key", "pm") != first


def test_the_brief_sorts_keyed_facts_and_look_alikes_both_stay(bimri):
    bimri.log("Staging port is 5432", "--core", "fact")
    bimri.log("Prod port is 5433", "--core", "fact")
    bimri.log("same", "--key", "zone", "--core", "fact")
    bimri.log("same", "--key", "app", "--core", "fact")
    assert bimri.configure(maintenance_mode="auto").proposals() == []
    lines = [line.partition(" ")[2] for line in bimri("start").split("\n")[2:6]]
    assert lines == ["app: same", "zone: same", "Staging port is 5432", "Prod port is 5433"]


def test_valid_time_and_recorded_time(bimri):
    bimri.log("npm", "--key", "pm", "--valid-from", "2026-01-01")
    bimri.now += 10 * DAY
    current = bimri.log("pnpm", "--key", "pm", "--valid-from", "2026-06-01")
    bimri.now += 10 * DAY
    assert "stays current" in bimri("log", "yarn", "--key", "pm", "--valid-from", "2026-03-01")
    assert values(bimri) == ["pnpm", "yarn", "npm"]
    assert bimri.tier(2) == [current]
    assert values(bimri, "--as-of", "2026-03-01") == ["yarn"]
    assert values(bimri, "--as-of", "2026-06-01") == ["pnpm"]
    assert values(bimri, "--known-at", "2026-07-09") == ["npm"]
    assert values(bimri, "--as-of", "2026-04-01", "--known-at", "2026-07-20") == ["npm"]
    assert values(bimri, "--as-of", "2025-12-31") == []
    bimri.log("bun", "--key", "pm")
    bimri.log("deno", "--key", "pm", "--valid-from", "2026-07-29")
    assert values(bimri)[:2] == ["deno", "bun"]


def test_superseding_without_a_key(shop):
    new = shop.log("Releases may now go out on any weekday.", "--supersedes", "R013-E01")
    quiet = shop.log("The slip font is back.", "--supersedes", "R034-E01")
    assert new in shop.tier(1)
    assert "R013-E01" not in shop.hot
    assert quiet not in shop.hot
    assert shop.recall("Thursday") == [new, "R013-E01"]
    assert shop.recall("umlauts") == [quiet, "R034-E01"]
    assert shop.recall("Thursday", "--as-of", "2026-07-01") == ["R013-E01"]
    assert shop.recall("Thursday", "--as-of", "2026-07-09") == []


def test_superseding_several_entries_keeps_their_key(bimri):
    ids = [bimri.log("npm", "--key", "pm"), bimri.log("We use npm.", "--hot")]
    new = bimri.log("pnpm", "--supersedes", ",".join(ids), "--headline", "Use pnpm")
    assert bimri.tier(2) == [new]
    assert bimri.log("pnpm", "--key", "pm") == new


def test_a_locked_line_stays_and_the_attempt_is_put_to_the_owner(bimri):
    id = bimri.log("npm", "--key", "pm", "--core", "rule", "--locked")
    before = bimri.hot
    for attempt in (
        ["mark", "closed", id],
        ["mark", "watch", id],
        ["log", "x", "--supersedes", id],
        ["log", "yarn", "--key", "pm"],
    ):
        assert "--unlock" in bimri.refused(*attempt)
    assert bimri.hot == before
    assert values(bimri) == ["npm"]
    assert "refused by locked" in bimri("recall", "yarn")
    assert f'Locked {id} "pm: npm" was challenged by R005-E01 "yarn"' in bimri("start")
    bimri("mark", "used", id)
    assert "challenged" not in bimri("start")
    bimri.log("yarn", "--key", "pm", "--unlock")
    assert values(bimri) == ["yarn", "npm"]


def test_two_values_for_one_key_are_a_judgment_item(bimri):
    bimri.seed(["[R001-E01] [fact] [key:pm] npm", "[R002-E01] [fact] [key:pm] yarn"])
    assert "has two values" in bimri("start")
    id = bimri.log("yarn", "--key", "pm")
    assert bimri.tier(1) == [id]


def test_an_entry_about_a_file_is_labelled_until_it_is_marked(bimri):
    bimri.write(name := "src/a b,[c]@%41.py", "one\n")
    bimri("start")
    id = bimri.log("Parses dates.", "--about", name[4:], cwd=bimri / "src")
    bimri.write(name, "one\r\n")
    assert "JUDGMENT" not in bimri("start")
    bimri.write(name, "two\n")
    for _ in range(7):
        assert f"{id} ({name} has changed) Parses dates." in bimri.cycle(("recall", id), hours=0)[0]
    bimri("mark", "used", id)
    assert "has changed" not in bimri("start")
    (bimri / name).unlink()
    assert f"{name} is gone" in bimri("start")
    bimri("mark", "closed", id)
    assert "is gone" not in bimri("start")


def test_the_values_of_a_key_are_numbered_in_the_log(bimri):
    ids = [bimri.log(f"Port {port}.", "--key", "port") for port in (80, 443)]
    records = [bimri.run_log(id.partition("-")[0]).partition(f"[ID:{id}]")[2].split("\n")[0] for id in ids]
    assert "[REV:1]" in records[0]
    assert "[REV:2]" in records[1]


def test_marking_a_locked_line_core_challenges_nothing(bimri):
    id = bimri.log("The freeze holds.", "--core", "rule", "--locked")
    bimri("mark", "core", id)
    assert "locked" in bimri.line(id)
    assert "challenged" not in bimri("start")


@pytest.mark.parametrize("glob", ["archive/*", "log/R002.md"])
def test_excluding_a_file_does_not_make_an_old_value_current(bimri, glob):
    old = bimri.log("Use npm", "--key", "pm")
    new = bimri.log("Use pnpm", "--key", "pm")
    bimri.configure(exclude=[glob])
    assert bimri.json("recall", old)[0]["superseded_by"] == new


def test_superseding_an_old_value_meets_the_lock_on_the_current_one(bimri):
    old = bimri.log("npm", "--key", "pm", "--core", "fact")
    current = bimri.log("pnpm", "--key", "pm", "--core", "fact", "--locked")
    assert f"{current} is locked" in bimri.refused("log", "yarn", "--supersedes", old, "--core", "fact")
    assert bimri.tier(1) == [current]


def test_superseding_an_old_value_replaces_the_current_one(bimri):
    old = bimri.log("npm", "--key", "pm")
    bimri.log("pnpm", "--key", "pm")
    assert [bimri.log("yarn", "--supersedes", old)] == bimri.tier(2)


def test_confirming_a_key_keeps_the_flags_that_come_with_it(bimri):
    bimri.write("package.json", "{}")
    id = bimri.log("pnpm", "--key", "pm")
    bimri.log("pnpm", "--key", "pm", "--tags", "tools", "--type", "semantic", "-i", 5, "--about", "package.json")
    assert bimri.recall("pnpm", "--tag", "tools", "--type", "semantic") == [id]
    assert "[I:5]" in bimri.line(id)
    assert "about:package.json@" in bimri.line(id)


def test_the_current_value_leads_however_long_its_chain(bimri):
    lines = [f"[ID:R001-E{n:02}] [SUPERSEDES:R001-E{n - 1:02}] queue at w{n}\n" for n in range(2, 1201)]
    bimri.write(".bimri/log/R001.md", "[ID:R001-E01] queue at w1\n" + "".join(lines))
    assert bimri.recall("w5", "-n", 2) == ["R001-E1200", "R001-E05"]


def test_a_chain_that_runs_in_a_circle_ends(bimri):
    lines = "[ID:R001-E01] [SUPERSEDES:R001-E02] Hen.\n[ID:R001-E02] [SUPERSEDES:R001-E01] Egg.\n"
    bimri.write(".bimri/log/R001.md", lines)
    assert "R001-E01" in bimri.recall("hen")


SYDNEY = {"TZ": "AEST-10", "BIMRI_NOW": "2026-07-09T09:00:00+10:00"}
HONOLULU = {"TZ": "HST10", "BIMRI_NOW": "2026-07-09T20:00:00-10:00"}


@pytest.mark.parametrize("place", [SYDNEY, HONOLULU])
def test_a_bare_date_is_the_persons_own_day(bimri, place):
    id = bimri.log("pnpm", "--key", "pm", "--valid-from", "2026-07-09", env=place)

    def found(*flags):
        return [result["id"] for result in bimri.json("recall", "pnpm", *flags, env=place)]

    assert bimri.json("recall", id, env=place)[0]["valid_from"] == "2026-07-09"
    assert found("--since", "2026-07-09") == [id]
    assert found("--known-at", "2026-07-09") == [id]
    assert found("--as-of", "2026-07-08") == []
    assert "ahead" in bimri.refused("log", "x", "--valid-from", "2026-07-10", env=place, status=2)
    assert "| 2026-07-09 |" in bimri("start", env=place)
