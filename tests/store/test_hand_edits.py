"""bimri.md and the logs, as people and models really type and save them."""

import os
import re
from itertools import cycle

import pytest

CLEAN = "[R012-E01] [I:4] [watch] [F:R012] [L:R013] [db,ops] Moved MySQL -> Postgres -> .bimri/log/R012.md"
HEADINGS = ["### Tier 2", "**TIER 2 – Active**", "Tier II:\n-------"]
SPELLINGS = [
    "⚠️ [R012-E01] [I:4] [watch] [L:R013] [db,ops] Moved MySQL -> Postgres",
    "-[R012-E01] [I:4] [watch] [L:R013] [db,ops] Moved MySQL -> Postgres",
    "- **[R012-E01]** [I: 4] [WATCH] [F: R012] [L: r013] [db, ops] Moved MySQL -> Postgres",
    "1. `[r12-e1]`[watch][I:4][db,ops][L:13] Moved MySQL -> Postgres → .bimri/log/R012.md",
    "[ID:R012-E01] [IMPORTANCE:4] [STATUS:watch] [LAST:R013] [TAGS:#db #ops]: Moved MySQL -> Postgres",
    "  * [ ] [I=4] [R012-E01] [watch] [L:R013] [db,ops] Moved MySQL ->\n    Postgres => `.bimri/log/R012.md`",
    r"\[R012-E01\] \[I:4\] \[watch\] \[L:R013\] \[db,ops\] Moved MySQL -\> Postgres -\> .bimri/log/R012.md",
    "[R012-E01] [I:4] [watch] [L:R013] [db,ops]\nMoved MySQL -> Postgres",
]


@pytest.mark.parametrize(("heading", "line"), list(zip(cycle(HEADINGS), SPELLINGS)))
def test_any_spelling_reads_as_the_clean_line(bimri, heading, line):
    bimri.configure(run_count=13).write("bimri.md", f"{heading}\n{line}\n")
    bimri.write(".bimri/log/R012.md", "# Run R012 | 2026-07-09 | note\n[ID:R012-E01] Moved.\n[CLOSED:R012]\n")
    assert "R012-E01 (watch) Moved MySQL -> Postgres\n" in bimri("start")
    assert bimri.hot == f"{heading}\n{line}\n"
    assert "\t4\tR012\tR013\tdb,ops\t" in bimri.read(".bimri/index.tsv")
    run = bimri.cycle(("mark", "used", "R012-E01"), hours=0)[0].split()[3]
    assert bimri.hot.replace(f"[L:{run}]", "[L:R013]") == f"{heading}\n{CLEAN}\n"


def test_a_store_whose_brackets_a_formatter_escaped_gives_the_same_answers(shop):
    shop.log("Globs such as *.py and [a-z] stay as typed.", "--hot")
    shop.log("A second note run.")

    def answers():
        return shop.json("status"), shop.json("recall", "globs checkout labels", "-n", 50)

    before = answers()
    for path in shop.root.glob("**/*.md"):
        if "local" not in path.parts:
            lines = shop.read(path).split("\n")
            shop.write(path, "\n".join(re.sub(r"([\[*])", r"\\\1", x) if x.startswith("[") else x for x in lines))
    assert "\n\\[R001-E01] \\[fact]" in shop.hot
    assert answers() == before
    assert "archive" in {result["place"] for result in before[1]}
    assert "Globs such as *.py and [a-z]" in shop("start")


def test_a_decorated_closed_entry_is_archived(bimri):
    bimri.write("bimri.md", "### Tier 2\n- **[R012-E01]** [CLOSED] [I: 3] Moved MySQL -> Postgres\n")
    bimri("start")
    assert bimri.hot == "### Tier 2\n"
    assert [(r["text"], r["closed"]) for r in bimri.json("recall", "R012-E01")] == [("Moved MySQL -> Postgres", True)]


def test_what_the_engine_does_not_change_survives_byte_for_byte(shop):
    shop.edit("bimri.md", "[R037-E01] [I:3] [closed]", "[R037-E01] [I:3] [active]")
    odd = shop.hot.replace(
        "## Tier 3", "My  own\u2028 notes\t\n\n```\n[R001-E09] [fact] sample\n```\n## Tier 3"
    ).rstrip()
    before = b"\xef\xbb\xbf" + odd.replace("\n", "\r\n").encode().replace(b"own", b"caf\xe9")
    real = shop.home / "real.md"
    real.write_bytes(before)
    real.chmod(0o640)
    (shop / "bimri.md").unlink()
    (shop / "bimri.md").symlink_to(real)
    id = shop.log("New.", "--hot")
    line = f"[{id}] [I:3] [active] [F:R041] [L:R041] [general] New. -> .bimri/log/R041.md\r\n".encode()
    assert real.read_bytes().replace(line, b"") == before != real.read_bytes()
    assert (shop / "bimri.md").is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    assert max((shop / ".bimri/backups").iterdir()).read_bytes() == before
    assert shop.json("status")["tiers"] == {"1": 8, "2": 10, "3": 3}


def test_an_unreadable_line_is_reported_kept_and_counted(shop):
    shop("status")
    shop.edit("bimri.md", "[R022-E01] [I:3]", "[I:3] Remember the milk\n[R022-E01] [I:high]")
    brief = shop("start")
    assert 'bimri.md:25 cannot be read, as it has no ID such as [R012-E01]: "[I:3] Remember the milk"' in brief
    assert "bimri.md:26 cannot be read, as its importance is not 1 to 5" in brief
    assert shop.json("status")["tiers"]["2"] == 8
    assert "[I:high]" in shop.hot


def test_a_line_appended_without_an_id_is_reported_and_the_users_own_section_is_searchable(shop):
    shop.append("bimri.md", "- Always use pnpm.\n\n## Notes\n- Zebras are striped.\n")
    brief = shop("start")
    assert '"- Always use pnpm."' in brief
    assert "Zebras" not in brief
    assert shop.recall("zebras") == ["bimri.md"]


def test_a_file_rewritten_from_scratch_is_archived_and_the_brief_says_so(shop):
    shop("start")
    shop.write("bimri.md", "# Memory\n\n- Use pnpm\n")
    brief = shop("start")
    assert "Deleted from Tier 1 by hand, so archived: R001-E01 R001-E02" in brief
    assert "Use pnpm" in brief
    shop("mark", "core", "R029-E01")
    assert "[R029-E01] [rule]" in shop.hot


def test_a_lock_or_key_in_a_bracket_of_its_own_counts(bimri):
    bimri.seed(["[R001-E01] [rule] [git] [locked] [key: db] mysql"])
    assert "is locked" in bimri.refused("log", "postgres", "--key", "db")


def test_a_correction_made_after_a_typo_is_archived_too(shop):
    shop("start")
    for old, new in (("[R022-E01] [I:3]", "[R022-E01] [I:33]"), ("[I:33]", "[I:3]"), ("Monthly", "Zebra"), (None, "")):
        shop.edit("bimri.md", old or shop.line("R022-E01"), new)
        shop.log("A write.")
    assert "Zebra tea box" in shop.archive


def test_entries_without_headings_are_placed_by_their_shape(bimri):
    bimri.write("bimri.md", "[R001-E01] [rule] Core.\n[R001-E02] [I:3] Active.\n[P001] [ev:R001-E01] Idea.")
    assert bimri.json("status")["tiers"] == {"1": 1, "2": 1, "3": 1}
    id = bimri.log("More.", "--core", "fact")
    assert f"Idea.\n\n## Tier 1: Core Intelligence\n\n[{id}]" in bimri.hot


def test_a_new_line_never_closes_a_stray_comment_over_the_memory(bimri):
    bimri.write("bimri.md", text := "<!-- to tidy\n## Tier 2\n[R001-E01] [I:3] Old.\n")
    id = bimri.log("Flow is cart --> pay.", "--hot")
    assert bimri.hot.startswith(text)
    assert f"[{id}]" in bimri.hot
    bimri.append("bimri.md", "\n")
    assert bimri.json("status")["tiers"]["2"] == 2


def test_prose_below_a_line_that_has_no_pointer_stays_prose(bimri):
    id = bimri.log("First.", "--hot")
    bimri.edit("bimri.md", bimri.line(id), f"[R001-E09] [I:3] By hand.\n{bimri.line(id)}\nAsk Ann about these.")
    bimri("mark", "closed", id)
    bimri("mark", "watch", "R001-E09")
    assert "\nAsk Ann about these.\n" in bimri.hot
    assert bimri.text_of("R001-E09") == "By hand."


def test_a_whole_file_pasted_in_a_fence_still_counts(shop):
    shop.write("bimri.md", f"```markdown\n{shop.hot}```\n")
    assert shop.json("status")["tiers"] == {"1": 8, "2": 8, "3": 3}


def test_an_edit_saved_by_rename_between_commands_stays(shop):
    shop("start")
    shop.write("new", shop.hot.replace("EU only", "EU and Norway"))
    os.replace(shop / "new", shop / "bimri.md")
    shop.log("New.", "--hot")
    assert "EU and Norway" in shop.hot
    assert shop.recall("Norway")[0] == "R001-E01"


def test_a_line_deleted_by_hand_is_archived_once(shop):
    shop("start")
    gone, moved = shop.line("R022-E01"), shop.line("R025-E01")
    shop.write("bimri.md", shop.hot.replace(gone + "\n", "").replace(moved + "\n", ""))
    shop.append(".bimri/archive/2026-07.md", f"[ARCHIVED:R041 2026-07-09] [by hand] {moved}\n")
    shop("close")
    shop("start")
    assert shop.archive.count(f"[removed-by-hand] {gone}\n") == 1
    assert shop.archive.count(moved) == 1


@pytest.mark.parametrize("accident", [os.unlink, lambda path: path.write_text("\n")])
def test_a_missing_or_emptied_file_is_restored_and_the_brief_says_so(shop, accident):
    shop("start")
    before = shop.hot
    accident(shop / "bimri.md")
    shop("close")
    assert "has been restored" in shop("start")
    assert shop.hot == before
    assert "restored" not in shop("start")


def test_backups_rotate_and_spare_other_files(shop):
    shop.cycle(*[("log", f"Entry {n}.", "--hot") for n in range(55)])
    names = sorted(path.name for path in (shop / ".bimri/backups").iterdir())
    assert len(names) == 51
    assert names[0] == "bimri-20260706-140000.md"


def test_an_unclosed_fence_or_comment_in_a_log_swallows_nothing(bimri):
    bimri("start")
    bimri.append(".bimri/log/R001.md", "<!-- oops\n```python\nprint(1)\n")
    id = bimri.log("Still here.")
    bimri.log("A --> B")
    bimri.append(".bimri/log/R001.md", "```\nmore code\n```\n<!-- fine -->\n[Closed: issue 12] A remark on zebras.\n")
    assert bimri.open_runs() == ["R001"]
    assert bimri.recall("still")[0] == id
    assert bimri.recall("zebras") == ["R001"]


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


@pytest.mark.parametrize("bullet", ["- ", "* ", "1. ", "- [ ] "])
@pytest.mark.parametrize("tier", [1, 2])
def test_a_plain_bullet_becomes_an_entry_where_it_stands(repo, tier, bullet):
    first = repo.log("First.", *(["--core", "rule"] if tier == 1 else ["--hot"]))
    repo.edit("bimri.md", repo.line(first), f"{bullet}Use uv, never pip.\n{repo.line(first)}")
    assert "\nR002-E01 Use uv, never pip.\n" in repo.work()
    assert repo.tier(tier) == ["R002-E01", first]
    repo.work()
    assert repo.tier(tier) == ["R002-E01", first]
