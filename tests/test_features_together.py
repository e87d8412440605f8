"""Features that work alone, and must agree when they meet."""

import pytest
from support import COMMAND, load_runs


def test_a_note_whose_name_looks_like_an_id_is_still_a_note(bimri):
    bimri.log("First.")
    bimri.write(".bimri/inbox/API-Endpoints-C01.md", "Use v2.")
    bimri("maintain", "--apply", "all")
    assert "Use v2." in bimri.hot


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


@pytest.mark.parametrize("rest", ["[x] The server is a Dell R740.", "[r500] See [R900] in the manual."])
def test_prose_and_tags_are_no_run_numbers(bimri, rest):
    bimri.seed([f"[R001-E01] [fact] {rest}"])
    assert "BRIEF R002" in bimri("start")


@pytest.mark.parametrize("flags", [["Slow.", "--tags", "p99"], ["See [P50] there."]])
def test_prose_and_tags_are_no_pattern_numbers(bimri, flags):
    id = bimri.log(*flags, "--hot")
    bimri("mark", "closed", id)
    bimri.log(*flags, "--hot")
    assert bimri("pattern", "Idea.", "--evidence", id, "--falsify", "No.").startswith("P001")


@pytest.mark.parametrize("ours", [[], ["--timeout", "60"], ["--"]])
def test_the_agents_flags_are_the_agents(bimri, ours):
    assert bimri("run", *ours, "echo", "-h", "--help", "--root") == "-h --help --root\n"


def test_help_before_the_agent_is_ours(bimri):
    assert "usage:" in bimri("run", "--timeout", "60", "-h", "echo")


@pytest.mark.parametrize(("saved", "query"), [("PRs", "PR"), ("IDs", "id"), ("PR", "PRs"), ("URLs", "URL")])
def test_an_acronym_finds_its_plural(bimri, saved, query):
    assert [bimri.log(f"Check the {saved} first.")] == bimri.recall(query)


def test_an_extension_alone_is_no_match(bimri):
    bimri.log("Keep bar.py small.")
    assert bimri.recall("foo.py") == []


def test_removing_the_wiring_leaves_the_projects_folder(bimri):
    bimri("init")
    for name in ("bimri.md", "bimri-engine.py", ".gitignore"):
        (bimri / name).unlink()
    bimri.execute(["rm", "-r", ".bimri"])
    bimri("init", "--remove")
    assert bimri.root.is_dir()


def test_the_current_value_leads_however_long_its_chain(bimri):
    lines = [f"[ID:R001-E{n:02}] [SUPERSEDES:R001-E{n - 1:02}] queue at w{n}\n" for n in range(2, 1201)]
    bimri.write(".bimri/log/R001.md", "[ID:R001-E01] queue at w1\n" + "".join(lines))
    assert bimri.recall("w5", "-n", 2) == ["R001-E1200", "R001-E05"]


def test_a_chain_that_runs_in_a_circle_ends(bimri):
    lines = "[ID:R001-E01] [SUPERSEDES:R001-E02] Hen.\n[ID:R001-E02] [SUPERSEDES:R001-E01] Egg.\n"
    bimri.write(".bimri/log/R001.md", lines)
    assert "R001-E01" in bimri.recall("hen")


@pytest.mark.parametrize("unit", ["aB3+/", "a.b", "x_", "用", "Ab"])
def test_a_note_of_one_long_word_is_searched_within_a_bound(bimri, unit):
    load_runs(bimri.root, [{"date": "2026-07-01T00:00:00Z", "entries": [{"text": "Deploys need the VPN."}]}])
    bimri.write(".bimri/inbox/design.md", "".join(f"{unit}{n % 997}" for n in range(40_000)))
    bounded = bimri.shell(f"ulimit -t 20; {' '.join(COMMAND)} recall vpn")
    assert bounded.startswith("R001-E01")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        (".bimri/inbox/a.txt", "Zebra note\r\n".encode("utf-16")),
        (".bimri/log/R050.md", b"# Run R050 | 2026-06-10T09:00:00Z | interactive\r[ID:R050-E01] Zebra.\r"),
        (".bimri/archive/2026-01.md", "[ARCHIVED:R001 2026-01-01] [cap] [R001-E09] Zebra.".encode("utf-16")),
    ],
)
def test_a_file_that_cannot_be_searched_is_named(bimri, name, data):
    bimri.log("First.")
    bimri.write(name, data)
    assert f"{name}:1: is not UTF-8" in bimri("doctor", status=1)


def test_a_notes_front_matter_is_no_headline(bimri):
    bimri.log("First.")
    bimri.write(".bimri/inbox/b.md", "---\ndescription: Keep replies short\noriginSessionId: 7\n---\nNo emoji.\n")
    bimri("maintain", "--apply", "all")
    assert "] Keep replies short No emoji. ->" in bimri.hot


def test_a_coloured_word_can_be_found(bimri):
    id = bimri.log("-", stdin="Build says \x1b[1;31merror\x1b[0m")
    assert [(found["id"], found["text"]) for found in bimri.json("recall", "error")] == [(id, "Build says error")]


@pytest.mark.parametrize("header", ["<!-- BIMRI v2.0-cc | Sessions: 3 -->\n", ""])
@pytest.mark.parametrize("first", ["init", "start"])
def test_a_store_without_ids_waits_for_migrate(bimri, header, first):
    bimri.write("bimri.md", f"{header}## Tier 1\n\n[IMPORTANCE:5] [TAGS:purpose] [WEIGHT:5.0]\nIt prints labels.\n")
    assert "migrate" in bimri(first)
    assert bimri("migrate").startswith("Migrated")
    assert bimri.recall("labels")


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
