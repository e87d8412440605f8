"""The team's folder, without git: the names and IDs in it, its settings, and what an earlier release left there."""

import json
import os
import re

import pytest
from support import engine, ids

SHARED = ".bimri/shared"
STATE = f"{SHARED}/state.json"
OLD = f"{SHARED}/before-4.2"
HEADER = "# Run R001 | 2026-07-01T09:00:00Z | interactive\n"
FIRST = HEADER + "[ID:R001-E01] [I:3] Otters swim.\n"
CLOSED = "[CLOSED:R001 2026-07-01T10:00:00Z]\n"


def published(project):
    return {path.name: project.read(path) for path in project.root.glob(f"{SHARED}/*.md")}


# ---- Names and IDs


def test_a_file_is_named_for_its_run_and_by_chance(bimri):
    bimri("init", "--shared")
    run = bimri.log("Otters swim.").partition("-")[0]
    (name,) = published(bimri)
    assert re.fullmatch(r"R001[a-z][a-z0-9]{3}", run)
    assert re.fullmatch(rf"{run}\.[a-z0-9]{{8}}\.md", name)


def test_no_run_has_the_letter_that_marks_the_ids_from_before_sharing(bimri, monkeypatch):
    bimri("init", "--shared")
    urandom, letters = os.urandom, ""
    for byte in (0, 14, 15, 24, 25):
        monkeypatch.setattr(os, "urandom", lambda size, byte=byte: bytes([byte]) + urandom(size - 1))
        letters += bimri.log(f"Otter {byte}.")[4]
    assert letters == "aoqza"


def test_a_store_that_has_joined_has_suffixes_even_where_the_teams_folder_is_not(bimri):
    assert re.fullmatch(r"R001[a-z][a-z0-9]{3}-E01", bimri.configure(shared=True).log("Otters swim."))
    assert published(bimri) == {}


def test_an_id_from_before_sharing_has_its_stores_suffix_in_the_teams_files_only(bimri):
    id = bimri.log("Otters swim, as R001-E01 says.", "--hot")
    bimri("init", "--shared")
    ((name, text),) = published(bimri).items()
    run = "R001p" + bimri.read(".bimri/id")[:3]
    assert name.startswith(f"{run}.")
    assert f"[ID:{run}-E01]" in text
    assert "as R001-E01 says" in text
    assert bimri.recall("otters") == bimri.tier(2) == [id]
    bimri("maintain")
    assert published(bimri) == {name: text}


@pytest.mark.parametrize(
    ("text", "respelled"),
    [("R001-E01 P002", "R001pabc-E01 P002pabc"), ("R001team", "R001"), ("R001k3f9 R01 ER001", "R001k3f9 R01 ER001")],
)
def test_only_the_suffixes_of_the_table_are_respelled(text, respelled):
    assert engine.with_suffixes(text, {"": "pabc", "team": ""}) == respelled


# ---- Settings


def test_the_team_gets_the_settings_that_were_changed_but_not_the_machines(bimri):
    bimri.log("Otters swim.")
    bimri.configure(tier1_max=5, python="py -3", cadence_class="daily_cron", project_id="mine", colour="red")
    bimri("init", "--shared")
    assert bimri.read(STATE) == json.dumps({"bimri_version": "4.0", "tier1_max": 5, "python": "py -3"}, indent=2) + "\n"


def test_joining_leaves_the_teams_settings_as_they_are(bimri):
    bimri.write(STATE, '{"tier2_max": 7}')
    bimri.configure(tier1_max=5)("init", "--shared")
    assert bimri.read(STATE) == '{"tier2_max": 7}'


# ---- Which files are read


@pytest.mark.parametrize(("excess", "found"), [(0, ["R001abcd-E01"]), (1, [])])
def test_a_file_over_the_limit_is_not_read_in_part(bimri, monkeypatch, excess, found):
    text = FIRST.replace("R001", "R001abcd")
    monkeypatch.setattr(engine, "MAX_SHARED", len(text) - excess)
    bimri.write(f"{SHARED}/R001abcd.x.md", text)
    bimri.log("Herons nest.")
    assert bimri.recall("otters") == found


@pytest.mark.parametrize(
    ("ours", "found"),
    [
        ("", ["R001-E01"]),
        (FIRST, ["R001-E01"]),
        (FIRST + "[ID:R001-E02] [I:3] Herons nest.\n", ["R001-E01"]),
        (FIRST.replace("Otters", "Herons"), ["R001team-E01"]),
        (HEADER.replace("07-01", "07-02"), ["R001team-E01"]),
    ],
    ids=["no log", "the same", "it went on", "another entry", "another start"],
)
def test_the_teams_old_ids_are_set_apart_if_this_store_began_otherwise(bimri, ours, found):
    bimri.configure(run_count=1).write(f"{OLD}/log/R001.md", FIRST + CLOSED)
    if ours:
        bimri.write(".bimri/log/R001.md", ours + CLOSED)
    assert [result["id"] for result in bimri.json("recall", "otters") if not result["context"]] == found


def test_a_change_of_the_old_views_is_seen_as_after_a_merge(bimri):
    line = "[R001-E01] [rule] [general] Otters swim.\n"
    bimri.configure(run_count=1).write(f"{OLD}/bimri.md", f"## Tier 1\n{line}")
    assert ids(bimri.work()) == ["R001-E01"]
    bimri.append(f"{OLD}/bimri.md", "[R001-E02] [rule] [general] Herons nest.\n")
    assert ids(bimri.work()) == ["R001-E01", "R001-E02"]
    bimri.write(f"{OLD}/archive/2026-07.md", f"[ARCHIVED:R001 2026-07-02] [REASON:status:closed] {line}")
    assert ids(bimri.work()) == ["R001-E02"]
