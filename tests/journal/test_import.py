"""`import` journals other tools' memories. The samples in fixtures/imports are invented, one of each kind."""

import json
import os
import re
import shutil

import pytest
from support import FIXTURES, Project, engine
from support.masking_cases import BODY, PASSWORD

SAMPLES = FIXTURES / "imports"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text(encoding="utf-8"))
EXPORT = SAMPLES / "engram" / "engram-export.json"
NOTES = "- The kettle queue retries five times\n- Labels are printed on A6\n"


@pytest.fixture
def tea_shop(tmp_path):
    """An empty project, named like one of the two in the sample export."""
    return Project(tmp_path / "tea-shop")


def opened(project, id):
    return project.json("recall", id)[0]


def imported(project, name, content):
    """The entries that importing one new file gives."""
    project.write(name, content)
    return [opened(project, id) for id in project.json("import", name)["imported"]]


def texts(entries):
    return [entry["text"] for entry in entries]


def stored(project):
    return b"".join(path.read_bytes() for path in (project / ".bimri").rglob("*") if path.is_file()).lower()


def claude_memory(project, config=None):
    name = re.sub("[^A-Za-z0-9]", "-", str(project.root))
    folder = (config or project.home / ".claude") / "projects" / name / "memory"
    return shutil.copytree(SAMPLES / "claude" / "memory", folder)


@pytest.mark.parametrize("sample", EXPECTED)
def test_each_kind_gives_one_entry_a_fact(tea_shop, sample):
    tea_shop("import", SAMPLES / sample)
    for expected in EXPECTED[sample]:
        entry = opened(tea_shop, tea_shop.recall(expected["query"])[0])
        assert expected["has"] in entry["text"]
        assert expected["lacks"] not in entry["text"]
        if "date" in expected:
            assert entry["date"].startswith(expected["date"])


def test_a_second_import_adds_only_what_changed(bimri):
    imported(bimri, "notes.md", NOTES)
    assert bimri.json("import", "notes.md") == {"imported": [], "unchanged": 2, "skipped": []}
    bimri.edit("notes.md", "A6", "A5")
    again = bimri.json("import", "notes.md")
    assert [opened(bimri, id)["text"] for id in again["imported"]] == ["Labels are printed on A5"]
    assert again["unchanged"] == 1


def test_equal_text_is_imported_once(bimri):
    assert len(bimri.json("import", SAMPLES / "mulch" / "expertise")["imported"]) == 4


def test_neither_the_sources_nor_hot_memory_change(bimri):
    bimri.log("Prices include tax", "--core", "fact")
    bimri.write("notes.md", NOTES)
    hot = bimri.hot
    assert bimri.json("import", "notes.md")["imported"]
    assert bimri.read("notes.md") == NOTES
    assert bimri.hot == hot


def test_an_entry_names_its_source(bimri):
    bimri.write("docs/kitchen.md", NOTES)
    bimri("import", "docs")
    assert b"kitchen.md" in stored(bimri)


@pytest.mark.parametrize(
    "name, content",
    [
        ("notes.md", f"- Deploy with ghp_{BODY}\n- password={PASSWORD}\n"),
        ("notes.md", f"- Deploy on Fridays\n<private>\n- one\n\n## Two\n- {PASSWORD}\n</private>\n"),
        ("notes.jsonl", json.dumps({"content": f"Deploy with password={PASSWORD}", "tags": [f"AIza{BODY}"]})),
    ],
    ids=["credentials", "a private span over several items", "json"],
)
def test_what_is_imported_is_masked(bimri, name, content):
    assert "Deploy" in imported(bimri, name, content)[0]["text"]
    assert BODY.lower().encode() not in stored(bimri)
    assert PASSWORD.lower().encode() not in stored(bimri)


def test_a_file_that_cannot_be_read_is_named_and_the_rest_goes_on(bimri):
    bimri.write("memory/binary.md", b"\x89PNG\0\0\xff\xfe")
    bimri.write("memory/notes.md", NOTES)
    result = bimri.json("import", "missing.md", "memory", status=None)
    assert sorted(os.path.basename(skip["path"]) for skip in result["skipped"]) == ["binary.md", "missing.md"]
    assert all(skip["why"] for skip in result["skipped"])
    assert len(result["imported"]) == 2


def test_a_bad_line_is_named_and_the_rest_goes_on(bimri):
    result = bimri.json("import", SAMPLES / "mcp" / "memory.jsonl")
    assert "line 4" in result["skipped"][0]["why"]
    assert len(result["imported"]) == 7


def test_a_dry_run_writes_nothing(bimri):
    bimri.write("notes.md", NOTES)
    before = bimri.files()
    assert "2" in bimri("import", "notes.md", "--dry-run")
    assert bimri.files() == before


def test_without_a_path_it_lists_what_it_finds_and_imports_nothing(bimri):
    claude = claude_memory(bimri)
    places = ["memory-bank", ".serena/memories", "docs/decisions"]
    for place in places:
        bimri.write(f"{place}/notes.md", NOTES)
    bimri.write("tasks/lessons.md", NOTES)
    before = bimri.files()
    listed = bimri("import")
    for place in [*places, "tasks/lessons.md", f"{claude.parent.name}/memory"]:
        assert place in listed
    assert bimri.files() == before


def test_claude_codes_memory_is_found_in_a_moved_configuration_folder(bimri, tmp_path):
    claude = claude_memory(bimri, tmp_path / "elsewhere")
    assert str(claude) in bimri("import", env={"CLAUDE_CONFIG_DIR": str(tmp_path / "elsewhere")})


def test_init_mentions_what_it_finds(bimri):
    bimri.write("memory-bank/activeContext.md", NOTES)
    said = bimri("init")
    assert "memory-bank" in said
    assert "import" in said


def test_an_export_of_several_projects_is_skipped_and_they_are_named(bimri):
    result = bimri.json("import", EXPORT, status=None)
    assert result["imported"] == []
    assert "tea-shop" in result["skipped"][0]["why"]
    assert "tea-blog" in result["skipped"][0]["why"]


def test_of_an_export_only_the_project_with_the_folders_name_is_taken(tea_shop):
    assert len(tea_shop.json("import", EXPORT)["imported"]) == 2
    assert b"twenty posts" not in stored(tea_shop)


def test_a_project_that_is_asked_for_beats_the_folders_name(tea_shop):
    ids = tea_shop.json("import", EXPORT, "--project", "tea-blog")["imported"]
    assert [opened(tea_shop, id)["text"] for id in ids] == ["Feed length: The blog's feed holds twenty posts."]


def test_an_imported_entry_comes_back_as_a_reminder(bimri):
    bimri.write("shop/vouchers.py", "")
    imported(bimri, "notes.md", "- A unique index in shop/vouchers.py stops a voucher from being redeemed twice\n")
    bimri.hook("SessionStart", source="startup")
    assert "unique index" in bimri.hook("UserPromptSubmit", prompt="Why is a voucher redeemed twice?")
    read = {"tool_name": "Read", "tool_input": {"file_path": str(bimri / "shop/vouchers.py")}}
    assert "unique index" in bimri.hook("PostToolBatch", "s2", tool_calls=[read])


@pytest.mark.parametrize(
    "heading, date",
    [
        ("23/09/2025", "2025-09-23"),
        ("09/23/2025", "2025-09-23"),
        ("September 3rd, 2025", "2025-09-03"),
        ("Wed Sep  3 12:03:42 UTC 2025 - US-001", "2025-09-03"),
        ("03/09/2025", "2026-02-01"),
        ("Undated", "2026-02-01"),
    ],
)
def test_the_date_is_the_headings_if_that_is_clear_and_else_the_files(bimri, heading, date):
    bimri.write("notes.md", f"## {heading}\n### Labels\n- They are printed on A6\n")
    saved = engine.parse_time("2026-02-01T12:00:00Z")
    os.utime(bimri / "notes.md", (saved, saved))
    (id,) = bimri.json("import", "notes.md")["imported"]
    assert opened(bimri, id)["date"].startswith(date)


@pytest.mark.parametrize(
    "name, content, expected",
    [
        ("a.md", "\ufeff---\r\ndescription: >\r\n  Weigh in\r\n  grams\r\n---\r\n", ["Weigh in grams"]),
        ("a.md", "```sh\nmake\n## Labels\n- Use A6\n", ["```sh\nmake", "Labels: Use A6"]),
        ("a.md", "**Never:**\n  - Round prices\n  - Reuse IDs\n", ["**Never:** Round prices", "**Never:** Reuse IDs"]),
        ("a.md", "- Use A6\n  - **Why:** depots\n- Use grams\n", ["Use A6\n  - **Why:** depots", "Use grams"]),
        ("progress.txt", "# Log\nStarted: Monday\n---\n## Patterns\n- (none yet)\n[Add patterns here]\n", []),
        ("0000-template.md", "# Title\n## Context\nThe forces at play.\n## Decision\nWhat we do.\n", []),
        ("a.json", '[\n{"content": "Use A6"},\n{"content": ["Use grams", 5]}\n]', ["Use A6", "Use grams\n5"]),
        ("a.json", '{\n  "title": "Use A6"\n}\n{\n  "title": "Use grams"\n}\n', ["Use A6", "Use grams"]),
        ("a.json", '{"entities": [{"name": "Labels", "observations": ["Use A6", null]}]}', ["Labels: Use A6"]),
    ],
    ids=[
        "crlf and folded front matter",
        "unclosed fence",
        "bold label",
        "nested reason",
        "unfilled log",
        "template",
        "array",
        "pretty-printed",
        "graph",
    ],
)
def test_untidy_files(bimri, name, content, expected):
    assert texts(imported(bimri, name, content)) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Things we must NOT do:\n\n- Use sqlite\n", ["Things we must NOT do: Use sqlite"]),
        ("Notes from today:\n\n- Use sqlite\n", ["Use sqlite"]),
        ("## Auth\n### State\n- Done\n## Tax\n### State\n- Done\n", ["State (Auth): Done", "State (Tax): Done"]),
        ("[2025-03-02] - One\n[2025-03-03] - Two\n", ["[2025-03-02] - One", "[2025-03-03] - Two"]),
    ],
    ids=["a warning lead-in", "a plain lead-in", "a recurring heading", "stamped lines"],
)
def test_an_item_keeps_what_it_needs_to_be_understood(bimri, content, expected):
    assert texts(imported(bimri, "lessons.md", content)) == expected


def test_a_memory_banks_last_update_dates_its_items(bimri):
    (entry,) = imported(bimri, "progress.md", "# Progress\n**Last Updated:** 2025-06-29\n\n- Labels print\n")
    assert entry["date"] == "2025-06-29"


@pytest.mark.parametrize("status", ["Status: Superseded", "## Status\n~~Accepted~~ Superseded by 2"])
def test_a_retired_decision_is_no_reminder(bimri, status):
    bimri.write("config.py", "")
    imported(bimri, "0001.md", f"# Use Couch\n\n{status}\n\n## Background\nNone.\n## Decision\nCouch in config.py\n")
    assert bimri.hook("PostToolUse", tool_input={"file_path": "config.py"}) == ""


def test_a_decision_that_its_front_matter_retires_is_no_reminder(bimri):
    bimri.write("cli.py", "")
    imported(bimri, "1.md", "---\nstatus: superseded by ADR-3\n---\n## Context\nx\n## Decision\nOracle in cli.py\n")
    assert bimri.hook("PostToolUse", tool_input={"file_path": "cli.py"}) == ""


def test_a_record_opens_with_its_decision(bimri):
    (entry,) = imported(bimri, "1.md", "# Sessions\n## Context\nRedis is fast.\n## Decision\nNo Redis.\n")
    assert entry["text"].split() == "Sessions ## Decision No Redis. ## Context Redis is fast.".split()


def test_a_source_can_go_back_to_its_old_wording(bimri):
    for port in (5432, 5433, 5432):
        imported(bimri, "notes.md", f"- The staging database behind the proxy listens on port {port}\n")
    assert [found["id"] for found in bimri.json("recall", "staging") if not found["closed"]] == ["R003-E01"]


def test_a_forgotten_item_does_not_return_under_another_heading(bimri):
    (entry,) = imported(bimri, "notes.md", "## People\n- Zorblatt is on leave until the spring\n")
    bimri("forget", entry["id"])
    imported(bimri, "notes.md", "## Staff\n- Zorblatt is on leave until the spring\n")
    assert b"zorblatt" not in stored(bimri)


def test_an_item_that_was_redacted_and_then_forgotten_does_not_return(bimri):
    (entry,) = imported(bimri, "notes.md", "- Zorblatt opens the stockroom with heron-statue\n")
    bimri("redact", stdin="heron-statue")
    bimri("forget", entry["id"])
    bimri("import", "notes.md")
    assert b"zorblatt" not in stored(bimri)


def test_an_item_of_control_codes_alone_is_no_entry(bimri):
    entries = imported(bimri, "notes.md", "- \x1b[0m\n- Store amounts as cents\n")
    assert [entry["text"] for entry in entries] == ["Store amounts as cents"]


def test_a_record_comes_back_with_the_files_that_it_lists(bimri):
    bimri.write("src/tax.py", "")
    imported(bimri, "tax.jsonl", '{"content": "Round once.", "files": ["src/tax.py"]}')
    assert "Round once." in bimri.hook("PostToolUse", tool_input={"file_path": "src/tax.py"})


def test_entries_of_many_batches_are_imported_and_found(bimri):
    bimri.write("notes.md", "".join(f"- Blend b{number}x is stocked\n" for number in range(1_000)))
    assert len(set(bimri.json("import", "notes.md")["imported"])) == 1_000
    assert bimri.json("recall", "b987x")[0]["text"] == "Blend b987x is stocked"
