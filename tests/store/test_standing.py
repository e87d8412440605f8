"""What `recall` and the views make of one ID's records, when they lie in several files or say different things."""

import pytest
from support import DAY, T0, engine

ID = "R001-E01"
ENTRY = f"[ID:{ID}] [I:3] Use cents."
LONG = "Prices are kept in cents " + "because floats drift and " * 8 + "that is that."


def write_log(project, run, *lines, days_ago=0, path=None):
    """A closed run's log, as anyone may write one."""
    when = engine.iso_time(T0 - days_ago * DAY)
    text = "\n".join([f"# Run {run} | {when} | interactive", *lines, f"[CLOSED:{run} {when}]\n"])
    project.write(path or f".bimri/log/{run}.md", text)


def result(project, id=ID):
    return project.json("recall", id)[0]


# ---- Copies


def test_an_id_that_one_log_has_twice_keeps_both_texts_and_a_repeat_adds_nothing(bimri):
    write_log(bimri, "R001", ENTRY, f"[ID:{ID}] [I:3] Never floats.", ENTRY)
    assert (bimri.text_of(ID), result(bimri)["line"]) == ("Use cents.\nNever floats.", 2)


def test_an_entry_is_what_its_own_log_says_though_an_older_one_has_its_id(bimri):
    write_log(bimri, "R001", ENTRY)
    write_log(bimri, "R002", f"[ID:{ID}] [I:3] Use floats.", days_ago=5)
    assert (bimri.text_of(ID), result(bimri)["file"], result(bimri)["age_days"]) == (
        "Use cents.",
        ".bimri/log/R001.md",
        0,
    )


def test_this_machines_copy_counts_before_the_teams(bimri):
    id = "R001abcd-E01"
    write_log(bimri, "R001abcd", f"[ID:{id}] [I:3] Use cents.")
    write_log(bimri, "R001abcd", f"[ID:{id}] [I:3] Use floats.", days_ago=5, path=".bimri/shared/R001abcd.x.md")
    assert (bimri.text_of(id), result(bimri, id)["file"]) == ("Use cents.", ".bimri/log/R001abcd.md")


def test_the_latest_redaction_is_the_text(bimri):
    write_log(bimri, "R001", ENTRY, days_ago=9)
    write_log(bimri, "R002", f"[REDACTED:{ID}] Second.")
    write_log(bimri, "R003", f"[REDACTED:{ID}] First.", days_ago=5)
    assert bimri.text_of(ID) == "Second."


def test_a_use_of_an_unknown_id_makes_no_entry(bimri):
    write_log(bimri, "R002", f"[USED:{ID}]", f"[REDACTED:{ID}] Text.")
    assert f"no entry {ID}" in bimri.refused("mark", "used", ID)


# ---- Wording

WORDINGS = {  # the text as journaled, the wordings of its decisions, and what `recall` gives
    "a line that is cut short": (LONG, [""], LONG),
    "a line that someone cut short": (LONG, ["", "Prices are kept…"], LONG),
    "a line that began as the opening": (LONG, ["Prices are kept"], LONG),
    "a text of several lines": ("Use cents.\n  Always.", [""], "Use cents.\nAlways."),
    "put back as it was journaled": ("Use cents.\n  Always.", ["Pence.", ""], "Use cents.\nAlways."),
    "a headline": ("Use cents.", ["Money is whole."], "Money is whole.\nJournaled as: Use cents."),
    "reworded": ("Use cents.", ["", "Use pence."], "Use pence.\nJournaled as: Use cents."),
    "its end taken off": ("Use cents. Or floats.", ["", "Use cents."], "Use cents.\nJournaled with: Or floats."),
}


@pytest.mark.parametrize("case", WORDINGS)
def test_a_line_replaces_the_record_only_if_someone_reworded_it(bimri, case):
    text, wordings, expected = WORDINGS[case]
    decisions = [f"[STANDS:{ID}] [REV:{revision}] {wording}" for revision, wording in enumerate(wordings, 1)]
    write_log(bimri, "R001", f"[ID:{ID}] [I:3] {text}", *decisions)
    assert bimri.text_of(ID) == expected


def test_its_tags_are_those_of_its_line_and_its_record_without_the_properties(bimri):
    write_log(bimri, "R001", f"[ID:{ID}] [TAGS:money,tax] Cents.", f"[STANDS:{ID}] [REV:1] [TAGS:tax,shop,key:Unit]")
    assert (result(bimri)["tags"], result(bimri)["key"]) == (["tax", "shop", "money"], "unit")


# ---- Lines and dates


def test_a_line_of_tier_1_or_2_points_to_its_log_and_a_rule_or_a_pattern_does_not(bimri):
    core, hot = bimri.log("Use cents.", "--core", "rule"), bimri.log("Port the labels.", "--hot")
    bimri.log("Ask first.", "--when", "deploying")
    bimri("pattern", "Fridays go wrong.", "--evidence", core, "--falsify", "a calm Friday")
    pointers = [bimri.line(id).partition(" -> ")[2] for id in (core, hot, "P001")]
    assert pointers == [".bimri/log/R001.md", ".bimri/log/R002.md", ""]
    assert ".bimri/log" not in bimri.read(".bimri/rules.md")


def test_a_use_moves_a_lines_last_run_and_evidence_adds_to_a_pattern(bimri):
    pattern = f"[STANDS:P001] [REV:1] [OBS:1] [EV:{ID}] Fridays go wrong. | Falsify: a calm Friday"
    write_log(bimri, "R001", ENTRY, f"[STANDS:{ID}] [REV:1]", pattern)
    write_log(bimri, "R002", f"[USED:{ID}]", f"[COUNTED:P001] [EV:{ID},R002]")
    bimri("start")
    assert "[F:R001] [L:R002]" in bimri.line(ID)
    assert bimri.line("P001") == f"[P001] [emerging] [obs:2] [ev:{ID},R002] Fridays go wrong. | Falsify: a calm Friday"


def test_a_line_that_was_never_journaled_is_as_old_as_its_first_run(bimri):
    write_log(bimri, "R001", days_ago=50)
    write_log(bimri, "R002", f"[STANDS:{ID}] [REV:1] Use cents.")
    assert (result(bimri)["age_days"], result(bimri)["labels"]) == (50, ["50d"])
    assert "[I:3] [active]" in bimri.line(ID)


def test_a_line_last_mattered_in_the_run_that_it_names(bimri):
    write_log(bimri, "R001", ENTRY, days_ago=50)
    write_log(bimri, "R002", days_ago=20)
    write_log(bimri, "R003", f"[STANDS:{ID}] [REV:1] [L:R002]")
    assert (result(bimri)["age_days"], result(bimri)["labels"]) == (50, ["20d"])


def test_an_entry_is_as_old_as_its_record_and_not_as_its_run(bimri):
    write_log(bimri, "R001", f"[ID:{ID}] [AT:2026-07-06T09:00:00Z] Cents.", f"[STANDS:{ID}] [REV:1]", days_ago=50)
    assert (result(bimri)["age_days"], result(bimri)["valid_from"]) == (3, "2026-07-06")


def test_a_note_is_placed_by_its_folder_and_an_entry_by_its_decisions(bimri):
    bimri.write(".bimri/inbox/landlord.md", "Zebra rent is due.\n")
    write_log(bimri, "R001", f"[ID:{ID}] [I:3] Zebra labels.", f"[ID:R001-E02] [SUPERSEDES:{ID}] Zebra stickers.")
    places = {found["text"].strip(): found["place"] for found in bimri.json("recall", "zebra")}
    assert (places["Zebra rent is due."], places["Zebra stickers."]) == ("inbox", "log")


# ---- Questions


@pytest.mark.parametrize(
    ("rivals", "is_asked"),
    [
        (["[REV:1] One.", "[REV:1] Other."], True),
        (["[REV:1] One.", "[REV:1] [LEFT:status:closed]"], True),
        (["[REV:1] One.", "[REV:1] One."], False),
        (["[REV:1] One.", "[REV:2] Other."], False),
        (["[REV:1] One.", "[REV:1] [AUTO:decay] Other."], False),
        (["[REV:1] One.", "[REV:1] Other.", "[REV:2] One."], False),
    ],
)
def test_only_two_different_decisions_at_the_highest_revision_are_asked_about(bimri, rivals, is_asked):
    id = "R001abcd-E01"
    decisions = [f"[STANDS:{id}] {rival}" for rival in rivals]
    write_log(bimri, "R001abcd", f"[ID:{id}] Use cents.", *decisions, path=".bimri/shared/R001abcd.x.md")
    bimri.write(".bimri/shared/state.json", "{}")
    assert [id in question for question in bimri.json("status")["judgment"]] == [True] * is_asked
