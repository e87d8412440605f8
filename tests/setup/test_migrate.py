"""Older and newer formats."""

import shutil

import pytest
from support import FIXTURES, Project


@pytest.fixture
def old(tmp_path):
    return Project(shutil.copytree(FIXTURES / "v3-store", tmp_path / "project"))


@pytest.mark.parametrize("stateless", [False, True])
def test_an_old_store_is_left_alone_until_it_is_migrated(old, stateless):
    if stateless:
        (old / ".bimri/state.json").unlink()
    before = old.files()
    assert "migrate" in old("start")
    assert "migrate" in old.hook("SessionStart")
    assert "migrate" in old.refused("log", "x")
    assert "No open run" in old("close")
    assert "tiers 4/7/3" in old("migrate", "--dry-run")
    assert old.files() == before
    assert "migrate" in old("init")
    old("migrate")
    assert "BRIEF R024" in old("start")


def test_ids_bodies_evidence_and_archives_carry_over(old):
    original = old.hot
    assert "Things that hold" in old("migrate")
    assert old.json("status")["tiers"] == {"1": 4, "2": 6, "3": 3}
    assert "[R017-E01] [I:3] [closed]" in old.archive
    assert old.json("status")["runs"] == 0
    assert old.read(".bimri/backups/before-v4/bimri.md") == original
    assert "Sample only" in old.read(".bimri/inbox/migrated.md")
    assert old.line("R020-E01").startswith("[R020-E01] [I:3] [active] [F:R020] [L:R021] [email] Back-in-stock mails")
    assert old.line("R020-E01").endswith(" -> .bimri/log/R000-migrated.md")
    assert "[ev:R008-E01,R011-E02,R019-E01] The owner picks" in old.line("P002")
    assert "| Falsify: the owner chooses" in old.line("P002")
    assert "- charge up front for back-orders only\nOwner to choose." in old("recall", "R021-E01")
    assert [old.recall(word)[0] for word in ("double-counted", "clamped", "decimals", "tablets")] == [
        "R006-E01",
        "R009-E02",
        "R015-E01",
        "P003",
    ]
    migrated = old.files()
    assert "Nothing to migrate" in old("migrate")
    assert old.files() == migrated
    assert old("doctor") == "All is well.\n"
    assert '"token_budget_soft": 3000' in old.read(".bimri/state.json")
    assert old("pattern", "New.", "--evidence", "R003-E01", "--falsify", "No.").startswith("P005")
    old("mark", "active", "R009-E02")
    assert old("doctor") == "All is well.\n"


def test_the_folder_edition(tmp_path):
    project = Project(shutil.copytree(FIXTURES / "v3-folder", tmp_path / "project"))
    assert "migrate" in project("start")
    assert "gift vouchers" in project("migrate")
    assert project.json("status")["tiers"] == {"1": 3, "2": 2, "3": 1}
    assert "Opening hours live in one data file, never in a page." in project("start")
    assert project.recall("T2-20260301-01")[0] == "R000-E04"
    assert "[I:4]" in project.line("R000-E04")
    assert project.line("P001").startswith("[P001] [developing] [obs:3]")
    assert project.recall("vouchers")


def test_doubled_ids_and_bad_fields_lose_nothing(old):
    old.edit("bimri.md", "[ID:R022-E02] [I:3] [STATUS:watch]", "[ID:R023-E01] [I:3] [STATUS:blocked]")
    old.edit("bimri.md", "[ID:R019-E01] [I:4]", "[ID:R019-E01] [I:high]")
    old.write("bimri.md", old.hot.replace("\n", "\r\n"))
    old("migrate")
    assert "Supplier price file" in old.line("R000-E01")
    assert "bulky goods" in old.read(".bimri/inbox/migrated.md")


def test_text_without_ids_goes_to_the_inbox(bimri):
    bimri.write("bimri.md", "# Memory\n\n- The owner likes tea.\n")
    bimri("migrate")
    assert bimri.recall("tea") == [".bimri/inbox/migrated.md"]
    assert "cannot be read" not in bimri("start")


def test_a_damaged_old_store_is_not_migrated(old):
    old.append("bimri.md", "<<<<<<< HEAD\n")
    before = old.files()
    assert "conflict" in old.refused("migrate")
    assert old.files() == before


@pytest.mark.parametrize("damage", ["", ","])
def test_a_v5_store_is_refused(shop, damage):
    shop.configure(bimri_version="5.1").append(".bimri/state.json", damage)
    before = shop.files()
    for command in (["start"], ["close"], ["log", "x"], ["migrate"], ["init"], ["index"], ["run", "--", "true"]):
        assert "v5 store" in shop.refused(*command)
    assert shop.hook("SessionStart") == ""
    assert shop.files() == before
    assert not (shop / ".bimri/local").exists()


@pytest.mark.parametrize("header", ["<!-- BIMRI v2.0-cc | Sessions: 3 -->\n", ""])
@pytest.mark.parametrize("first", ["init", "start"])
def test_a_store_without_ids_waits_for_migrate(bimri, header, first):
    bimri.write("bimri.md", f"{header}## Tier 1\n\n[IMPORTANCE:5] [TAGS:purpose] [WEIGHT:5.0]\nIt prints labels.\n")
    assert "migrate" in bimri(first)
    assert bimri("migrate").startswith("Migrated")
    assert bimri.recall("labels")
