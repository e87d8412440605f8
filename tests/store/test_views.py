"""What is done to bimri.md and rules.md becomes a record: by a person, an agent with no script, or another engine."""

import shutil

import pytest
from release import check_out_release

HOT, RULES = "bimri.md", ".bimri/rules.md"
CORE, WORK, RULE = "R001-E01", "R001-E02", "R001-E03"


@pytest.fixture
def store(bimri):
    bimri.cycle(
        ("log", "Store cents.", "--core", "rule"),
        ("log", "Port the labels.", "--hot"),
        ("log", "Round per line.", "--in", "billing/**"),
    )
    return bimri


def line_in(store, view, id):
    return next(line for line in store.read(view).splitlines(True) if line.startswith(f"[{id}]"))


def standing(store, *ids):
    return [(found["place"], found["text"].split("\n")[0], found["closed"]) for found in store.json("recall", *ids)]


def from_the_logs_alone(store):
    store("status")
    shutil.rmtree(store / ".bimri/local")
    shutil.rmtree(store / ".bimri/archive", ignore_errors=True)
    for view in (HOT, RULES):
        (store / view).unlink()
    return store


def edits(store):
    return "".join(store.read(path) for path in store.root.glob(".bimri/log/edits-*"))


# ---- A person


@pytest.mark.parametrize(
    ("view", "id", "old", "new", "expected"),
    [
        (HOT, CORE, "cents", "pence", ("tier1", "Store pence.", False)),
        (HOT, CORE, "[rule]", "[closed]", ("archive", "Store cents.", True)),
        (
            HOT,
            CORE,
            "[R001-E01] [rule] [general] Store cents. -> .bimri/log/R001.md",
            "",
            ("archive", "Store cents.", True),
        ),
        (HOT, WORK, "[active]", "[done]", ("archive", "Port the labels.", True)),
        (HOT, WORK, "[active]", "[active] [when: shipping]", ("rule", "Port the labels.", False)),
        (RULES, RULE, "per line", "per order", ("rule", "Round per order.", False)),
        (RULES, RULE, "[R001-E03]", "[R001-E03] [closed]", ("archive", "Round per line.", True)),
        (RULES, RULE, "[R001-E03] [I:3] [in: billing/**] Round per line.", "", ("archive", "Round per line.", True)),
    ],
)
def test_an_edit_is_recorded_once_and_outlives_both_views(store, view, id, old, new, expected):
    store.edit(view, old, new)
    assert standing(store, id) == [expected]
    assert standing(from_the_logs_alone(store), id) == [expected]
    assert edits(store).count("[STANDS:") == 1


@pytest.mark.parametrize(
    ("id", "source", "target", "above", "place"),
    [
        (WORK, HOT, HOT, "## Tier 2", "tier1"),
        (CORE, HOT, HOT, "## Tier 3", "tier2"),
        (CORE, HOT, RULES, f"[{RULE}]", "rule"),
    ],
)
def test_a_line_that_is_moved_takes_its_new_place(store, id, source, target, above, place):
    line = line_in(store, source, id)
    store.edit(source, line, "")
    store.edit(target, above, line + above)
    assert standing(from_the_logs_alone(store), id)[0][0] == place
    assert "removed-by-hand" not in edits(store)


def test_a_line_that_is_cut_now_and_pasted_later_comes_back(store):
    line = line_in(store, HOT, CORE)
    store.edit(HOT, line, "")
    assert "Deleted from Tier 1 by hand" in store.work()
    store.append(RULES, line)
    assert standing(store, CORE) == [("rule", "Store cents.", False)]


def test_a_scope_that_is_edited_changes_what_brings_the_rule_back(store):
    store.write("billing/a.py", "")
    store.write("tax/b.py", "")
    store.edit(RULES, "billing/**", "tax/**")
    assert RULE in store.open("tax/b.py")
    assert RULE not in store.open("billing/a.py")


@pytest.mark.parametrize("typed", ["- [in: db/**] Add a migration.", "[in: db/**] [I:4] Add a migration."])
def test_a_rule_typed_without_an_id_gets_one_where_it_stands(store, typed):
    store.edit(RULES, f"[{RULE}]", f"## Database\n{typed}\n\n## Money\n[{RULE}]")
    store.write("db/a.sql", "")
    store.work()
    assert "## Database\n[R002-E01] " in store.read(RULES)
    assert "Add a migration." in store.open("db/a.sql")


@pytest.mark.parametrize(("view", "id"), [(HOT, CORE), (RULES, RULE)])
@pytest.mark.parametrize("slip", ["R001-E0l", "R01O-E01", "R001-E91", "R001E01", ""])
def test_a_slip_in_an_id_retires_nothing(store, view, id, slip):
    before = standing(store, id)
    store.edit(view, f"[{id}]", f"[{slip}]")
    assert "Deleted from" not in store.work()
    assert standing(store, id) == before
    assert store.read(view).count(before[0][1]) == 1


@pytest.mark.parametrize("view", [HOT, RULES])
@pytest.mark.parametrize(
    "save",
    [lambda text: "", lambda text: text.replace("\n", "\r\n"), lambda text: "\ufeff" + text.replace("] [", "]  [")],
    ids=["emptied", "crlf", "spaced"],
)
def test_a_save_that_decides_nothing_records_nothing(store, view, save):
    store.write(view, save(store.read(view)))
    assert [place for place, _, _ in standing(store, CORE, WORK, RULE)] == ["tier1", "tier2", "rule"]
    assert edits(store) == ""


def test_headings_and_comments_in_the_rules_stay(store):
    store.edit(RULES, f"[{RULE}]", f"## Money\n<!-- Ask Ann. -->\n[{RULE}]")
    before = store.read(RULES)
    id = store.log("Ask first.", "--before", "make deploy")
    assert store.read(RULES) == before + line_in(store, RULES, id)


def test_a_copy_from_before_a_decision_revives_nothing_once_the_last_copy_is_lost(store):
    before = store.hot
    store("mark", "closed", CORE)
    shutil.rmtree(store / ".bimri/local")
    store.write(HOT, before)
    assert standing(store, CORE) == [("archive", "Store cents.", True)]
    assert CORE not in store.hot


def test_a_forgotten_line_that_is_pasted_back_stays_forgotten(store):
    before = store.hot
    store("forget", CORE)
    store.write(HOT, before)
    assert "cents" not in store.work()
    assert "cents" not in store.hot


# ---- An agent with no script, and another engine


def test_a_run_by_an_agent_with_no_script_is_taken_in(store):
    store.write(
        ".bimri/log/R002.md",
        "# Run R002 | 2026-07-09T09:30:00Z | interactive\n"
        "[ID:R002-E01] [I:4] The printer takes A6.\n"
        f"[ID:R002-E02] [I:4] [SUPERSEDES:{CORE}] Store pence.\n"
        "[OUTCOME:partial] Printing is untested.\n[CLOSED:R002 2026-07-09T09:40:00Z]\n",
    )
    done = line_in(store, HOT, WORK)
    store.edit(HOT, done, "[R002-E01] [I:4] [active] [F:R002] [L:R002] [general] A6 labels. -> .bimri/log/R002.md\n")
    store.edit(HOT, line_in(store, HOT, CORE), "[R002-E02] [rule] [general] Store pence.\n")
    store.append(".bimri/archive/2026-07.md", f"[ARCHIVED:R002 2026-07-09] [status:closed] {done}")
    brief = store.work()
    assert [text for text in ("BRIEF R003", "A6 labels.", "Store pence.", "untested") if text not in brief] == []
    assert store.archive.count(f"[{WORK}]") == 1
    old, finished = from_the_logs_alone(store).json("recall", CORE, WORK)
    assert finished["history"] == ["2026-07-09 archived by R002: status:closed"]
    assert old["superseded_by"] == "R002-E02"


def test_a_successor_that_was_only_journaled_by_hand_retires_its_predecessor(store):
    store("start", session="agent")
    store.append(".bimri/log/R002.md", f"[ID:R002-E01] [I:4] [SUPERSEDES:{WORK}] The labels are ported.\n")
    assert store.json("recall", WORK)[0]["superseded_by"] == "R002-E01"
    assert WORK not in store.hot


def test_a_successor_that_was_only_journaled_by_hand_lifts_no_lock(store):
    id = store.log("Never deploy on a Friday.", "--core", "rule", "--locked")
    store.now += 60
    store("start", session="agent")
    store.append(".bimri/log/R003.md", f"[ID:R003-E01] [I:4] [SUPERSEDES:{id}] Deploy on any day.\n")
    assert standing(store, id) == [("tier1", "Never deploy on a Friday.", False)]


@pytest.mark.parametrize(("reason", "closed"), [("decayed:0.3", False), ("cap:tier2", False), ("status:closed", True)])
def test_a_line_that_another_engine_archives_leaves_for_its_reason(store, reason, closed):
    line = line_in(store, HOT, WORK)
    store.edit(HOT, line, "")
    store.append(".bimri/archive/2026-07.md", f"[ARCHIVED:R002 2026-07-09] [{reason}] {line}")
    assert standing(from_the_logs_alone(store), WORK) == [("archive", "Port the labels.", closed)]


def test_the_engine_of_release_4_0_can_take_a_turn(store):
    if not (old_engine := check_out_release(store.at("release").root, "4.0")):
        pytest.skip("git lacks the release")
    for words in (
        ["start"],
        ["log", "Store pence.", "--supersedes", CORE],
        ["mark", "closed", WORK],
        ["log", "Print on A6.", "--hot"],
        ["close"],
    ):
        store.execute([*old_engine, *words], env={"CODEX_THREAD_ID": "old"})
    found = from_the_logs_alone(store).json("recall", CORE, WORK, RULE, "R002-E01", "R002-E02")
    assert [result["place"] for result in found] == ["archive", "archive", "rule", "tier1", "tier2"]
    assert (found[0]["superseded_by"], found[1]["closed"]) == ("R002-E01", True)
