"""`import` keeps together what belongs together: bug logs, learnings, tables, decision records and rule folders."""

import os

import pytest
from support import FIXTURES, engine, ids

SAMPLES = FIXTURES / "imports"


def texts(project, content, name="notes.md"):
    project.write(name, content)
    return [engine.one_line(project.text_of(id)) for id in project.json("import", name)["imported"]]


def creating(project, path):
    project.write(path, "")
    return project.open(path, tool="Write")


LABELS = {
    "en": ("Issue", "Root Cause", "Solution"),
    "en, terse": ("Symptom", "Cause", "Fix"),
    "zh": ("问题", "原因", "解决方案"),
    "ja": ("症状", "原因", "対処"),
    "ko": ("증상", "원인", "해결"),
    "ru": ("Проблема", "Причина", "Решение"),
    "de": ("Fehler", "Ursache", "Lösung"),
    "fr": ("Problème", "Cause", "Solution"),
    "es": ("Problema", "Causa", "Solución"),
    "pt": ("Problema", "Causa", "Solução"),
}
LAYOUTS = {
    "bold items": "## Bug {n}\n- **{0}**: symptom{n}\n- **{1}**: cause{n}\n- **{2}**: cure{n}\n",
    "plain items": "## Bug {n}\n- {0}: symptom{n}\n- {1}: cause{n}\n- {2}: cure{n}\n",
    "paragraphs": "## Bug {n}\n\n**{0}:** symptom{n}\n\n**{1}:** cause{n}\n\n**{2}:**\n- cure{n}\n",
    "wide colons": "## Bug {n}\n- {0}：symptom{n}\n- {1}：cause{n}\n- {2}：cure{n}\n",
    "spaced colons": "- **{0}** : symptom{n}\n- **{1}** : cause{n}\n- **{2}** : cure{n}\n",
    "no headings": "{0}: symptom{n}\n{1}: cause{n}\n{2}: cure{n}\n",
    "subheadings": "## Bug {n}\n### {0}\nsymptom{n}\n### {1}\ncause{n}\n### {2}\ncure{n}\n",
    "top headings": "# Bug {n}\n## {0}\nsymptom{n}\n## {1}\ncause{n}\n## {2}\ncure{n}\n",
    "nested": "- Bug {n}\n  - {0}: symptom{n}\n  - {1}: cause{n}\n  - {2}: cure{n}\n",
    "a table each": "## Bug {n}\n| {0} | {1} | {2} |\n|---|---|---|\n| symptom{n} | cause{n} | cure{n} |\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_bug_stays_with_its_cause_and_its_fix(layout):
    for language, labels in LABELS.items():
        log = "\n".join(LAYOUTS[layout].format(*labels, n=n) for n in (1, 2))
        entries = engine.read_markdown(log, "bugs.md", ())
        parts = [[word for word in entry.text.split() if word[-1] in "12;" and len(word) > 4] for entry in entries]
        held = [[part.rpartition("：")[2].rstrip(";") for part in found] for found in parts]
        assert held == [[f"symptom{n}", f"cause{n}", f"cure{n}"] for n in (1, 2)], language


@pytest.mark.parametrize("space", ["\u00a0", "\u3000"])
def test_any_space_may_follow_a_mark(bimri, space):
    assert texts(bimri, "## Tins\n- Rust\n- Dent\n".replace(" ", space)) == ["Tins: Rust", "Tins: Dent"]


def test_a_list_of_fixes_is_cut_like_any_other(bimri):
    assert texts(bimri, "- Fix: tins rust\n- Fix: lids stick\n") == ["Fix: tins rust", "Fix: lids stick"]


@pytest.mark.parametrize("sample", ["bugs/bugs.md", "bugs/known-errors.md", "learnings/ERRORS.md"])
def test_an_error_brings_back_its_fix(bimri, sample):
    bimri("import", SAMPLES / sample, SAMPLES / "cline")
    told = bimri.bash("make labels", "Exit code 1\nerror: spooler socket refused the thermal job")
    assert "restart cupsd" in told


@pytest.mark.parametrize(
    "content, expected",
    [
        (
            "| Host | Port |\n|:--|--:|\n| db | 5432 |\n| mq | 5672 |\n",
            ["Host: db; Port: 5432", "Host: mq; Port: 5672"],
        ),
        ("Host | Port\n--- | ---\ndb | 5432\n", ["Host: db; Port: 5432"]),
        ("| A | B |\n|---|---|\n| `x \\| y` | |\n", ["A: `x | y`"]),
        ("| A | B |\n|---|---|\n|| two |\n", ["B: two"]),
        ("| A |\n|---|\n| one | extra |\n", ["A: one; extra"]),
        ("| A | B |\n|---|---|\n| | |\n", []),
        ("| A |\n|---|\n| one |\n\nPipe a | b\n", ["A: one", "Pipe a | b"]),
        ("```\n| A |\n|---|\n| one |\n```\n", ["``` | A | |---| | one | ```"]),
    ],
    ids=["aligned", "no borders", "a pipe", "an empty first cell", "too long", "unfilled", "text after it", "fenced"],
)
def test_a_row_is_an_entry_with_its_columns_names(bimri, content, expected):
    assert texts(bimri, content) == expected


@pytest.mark.parametrize(
    "content, expected",
    [
        ("Tins\n====\nThey rust.\n\nLids\n----\nThey stick.\n", ["Tins: They rust.", "Lids: They stick."]),
        ("Tins\r\n====\r\n\r\n- They rust.\r\n", ["Tins: They rust."]),
        ("Tins\n====\nA\n\n`lid.py`\n--------\nB\n", ["Tins: A", "`lid.py`: B"]),
        ("- Tins rust.\n---\n- Lids stick.\n", ["Tins rust.", "Lids stick."]),
        ("Tins rust.\n\n---\n\n## Lids\nThey stick.\n", ["Tins rust.", "Lids: They stick."]),
        ("Tins rust.\n---\n\nLids stick.\n---\n", ["Tins rust.", "Lids stick."]),
    ],
    ids=["both levels", "crlf", "code", "a rule after an item", "a rule alone", "a rule after a sentence"],
)
def test_an_underlined_heading_cuts_and_a_rule_loses_nothing(bimri, content, expected):
    assert " ".join(texts(bimri, content)) == " ".join(expected)


RECORDS = {  # the headings, a status that holds, and some that do not
    "en": ("Status", "Context", "Decision", "Accepted. Supersedes 2", "Withdrawn", "Replaced by 9"),
    "zh": ("状态", "背景", "决策", "已接受，取代 ADR-2", "已废弃", "已被 ADR-9 取代"),
    "ja": ("ステータス", "コンテキスト", "決定事項", "承認済み（2 を置き換え）", "廃止", "却下"),
    "ko": ("상태", "배경", "결정", "승인됨 (2 대체)", "폐기됨", "ADR-9로 대체됨"),
    "ru": ("Статус", "Контекст", "Решение", "Принято, заменяет 2", "Отменено", "Заменено на 9"),
    "de": ("Status", "Kontext", "Entscheidung", "Akzeptiert, ersetzt 2", "Verworfen", "Abgelöst durch 9"),
    "fr": ("Statut", "Contexte", "Décision", "Acceptée, remplace 2", "Rejetée", "Remplacée par 9"),
    "es": ("Estado", "Contexto", "Decisión", "Aceptada, reemplaza a 2", "Obsoleta", "Sustituida por 9"),
    "pt": ("Status", "Contexto", "Decisão", "Aceita, substitui 2", "Rejeitada", "Substituída por 9"),
}
RECORD_LAYOUTS = (
    "# Queue {n}\n\n## {0}\n\n{status}\n\n## {1}\n\n- No broker.\n\n## {2}\n\n- A table, in queue.py.\n",
    "# Queue {n}\n\n- **{0}**: {status}\n\n## 1. {1}\nNo broker.\n## 2. {2}\nA table, in queue.py.\n",
    "Queue {n}\n=====\n\n{0}\n---\n{status}\n\n{1}\n---\nNo broker.\n\n{2}\n---\nA table, in queue.py.\n",
    "# Queue {n}\n\n| {0} | Owner |\n|---|---|\n| {status} | Ann |\n\n## {1}\nNone.\n## {2}\nA table, in queue.py.\n",
    "# Queue {n}\n\n| | |\n|---|---|\n| {0} | {status} |\n\n## {1}\nNone.\n## {2}\nA table, in queue.py.\n",
    "# Queue {n}\n\n| Owner | {0} |\n|---|---|\n| Ann | {status} |\n\n## {1}\nNone.\n## {2}\nA table, in queue.py.\n",
    "# Queue {n}\n\n| Key | Value |\n|---|---|\n| {0} | {status} |\n\n## {1}\nNone.\n## {2}\nA table, in queue.py.\n",
    "---\nstatus: {status}\n---\n# Queue {n}\n## {1}\nNo broker.\n## {2}\nA table, in queue.py.\n",
)


def import_records(project, language, statuses):
    project.write("queue.py", "")
    pairs = [(layout, status) for layout in RECORD_LAYOUTS for status in statuses]
    for n, (layout, status) in enumerate(pairs):
        project.write(f"adr/{n:02}.md", layout.format(*RECORDS[language][:3], status=status, n=n))
    imported = project.json("import", "adr")["imported"]
    assert len(imported) == len(pairs)
    return imported


@pytest.mark.parametrize("language", RECORDS)
def test_a_withdrawn_decision_is_found_but_is_no_reminder(bimri, language):
    imported = import_records(bimri, language, RECORDS[language][4:])
    assert bimri.open("queue.py") == ""
    assert bimri.ask("Move the queue from its table to a broker") == ""
    assert set(bimri.recall("queue", "-n", 30)) == set(imported)


@pytest.mark.parametrize("language", RECORDS)
def test_a_decision_that_replaces_another_is_a_reminder(bimri, language):
    imported = import_records(bimri, language, RECORDS[language][3:4])
    assert set(ids(bimri.open("queue.py"))) & set(imported)
    assert [id for id in imported if "deprecated" in bimri.json("recall", id)[0]["tags"]] == []


def test_a_decision_that_is_withdrawn_after_its_import_stops_reminding(bimri):
    bimri.write("queue.py", "")
    for status in ("Accepted", "Superseded by 9"):
        texts(bimri, RECORD_LAYOUTS[0].format(*RECORDS["en"][:3], status=status, n=1))
    assert bimri.open("queue.py") == ""


@pytest.mark.parametrize(
    "log",
    [
        "## ADR-1 Couch\n**Status:** Superseded\n**Context:** None\n**Decision:** Couch in db.py\n\n"
        "## ADR-2 SQLite\n**Status:** Accepted\n**Context:** None\n**Decision:** SQLite in db.py\n",
        "## One\n### Status\nRejected\n### Context\nNone\n### Decision\nCouch in db.py\n"
        "## Two\n### Status\nAccepted\n### Context\nNone\n### Decision\nSQLite in db.py\n",
        "## One\n- Status: Rejected\n- Decision: Couch in db.py\n"
        "## Two\n- Status: Accepted\n- Decision: SQLite in db.py\n",
        "| Decision | Status |\n|---|---|\n| Couch in db.py | Withdrawn |\n| SQLite in db.py | Accepted |\n",
    ],
    ids=["labels", "subheadings", "items", "a table"],
)
def test_in_a_log_of_decisions_each_keeps_its_status(bimri, log):
    bimri.write("db.py", "")
    texts(bimri, log)
    told = bimri.open("db.py")
    assert "SQLite" in told
    assert "Couch" not in told


@pytest.mark.parametrize(
    "name, front",
    [
        (".claude/rules/deep/money.md", 'paths:\n  - "billing/**/*.cs"\n  - "web/*.{ts,tsx}"'),
        (".claude/rules/money.md", 'paths: ["billing/**/*.cs", "web/*.{ts,tsx}"]'),
        (".claude/rules/money.md", "paths:\n- billing/ # the service\n- web/*.tsx"),
        (".cursor/rules/money.mdc", "description: Money\nglobs: billing/**/*.cs,web/*.tsx\nalwaysApply: false"),
        (".cursor/rules/money.mdc", "description:\nglobs: *.cs, *.tsx\nalwaysApply: false"),
        (".github/instructions/money.instructions.md", "applyTo: '**/*.cs,**/*.tsx'"),
    ],
)
def test_a_rule_folder_is_found_and_its_rules_keep_their_scope(bimri, name, front):
    bimri.write(name, f"---\n{front}\n---\n- Use decimal for amounts.\n")
    folder = "/".join(name.split("/")[:2])
    assert folder in bimri("import")
    (id,) = bimri.json("import", folder)["imported"]
    assert ids(creating(bimri, "billing/tax/New.cs")) == [id]
    assert ids(creating(bimri, "web/Cart.tsx")) == [id]
    assert creating(bimri, "service/main.go") == ""


def test_a_record_keeps_its_folders(bimri):
    texts(bimri, '{"content": "Round once.", "dir_anchors": ["billing"]}', "tax.jsonl")
    assert "Round once." in creating(bimri, "billing/new.py")


def test_a_rule_for_two_places_comes_back_at_both(bimri):
    for place in ("billing", "web"):
        bimri.write(f"rules/{place}.md", f"---\npaths: {place}/**\n---\n- Use decimal for amounts.\n")
    bimri("import", "rules")
    assert "decimal" in creating(bimri, "billing/a.cs")
    assert "decimal" in creating(bimri, "web/a.ts")


def test_every_file_that_gives_nothing_is_named(bimri):
    files = {
        "chart.png": b"\x89PNG\0",
        "notes.rst": "Tins rust.",
        "empty.md": "",
        "headings.md": "# Tins\n## Lids\n",
        "template.md": "# Title\nSay what.\n",
        "ansi.md": "- Café\n".encode("cp1252"),
        "wide.md": "- Tea\n".encode("utf-16"),
        "deep/settings.json": '{"theme": "dark"}',
        ".hidden.md": "- Lids stick.\n",
    }
    for name, content in {**files, "good.md": "- Tins rust.\n"}.items():
        bimri.write(f"memory/{name}", content)
    (bimri / "memory/link.md").symlink_to("good.md")
    (bimri / "memory/loop").symlink_to(".")
    os.mkfifo(bimri / "memory/pipe.md")
    done = bimri.attempt("import", "memory")
    names = [*files, "link.md", "loop", "pipe.md"]
    assert [name for name in names if name not in done.stdout + done.stderr] == []
    assert bimri.recall("tins") == ["R001-E01"]


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.md", "---\ntags: tea\n---\n" + "".join(f"## Day {n}\n- Tin {n}\n- Lid {n}\n" for n in range(20))),
        ("a.md", "".join(f"## Bug {n}\n- Issue: tin {n}\n- Cause: damp\n- Fix: dry {n}\n" for n in range(20))),
        ("a.md", "| Tin | Lid |\n|---|---|\n" + "".join(f"| tin {n} | lid {n} |\n" for n in range(20))),
        ("a.md", "".join(f"- Tin {n}\n  ```\n# no heading\n- no item\n  ```\n" for n in range(20))),
        ("a.jsonl", "".join(f'{{"content": "Tin {n}"}}\n' for n in range(20))),
        ("a.json", "[\n" + ",\n".join(f'{{"content": "Tin {n}"}}' for n in range(20)) + "\n]\n"),
        (
            "a.json",
            '{"version": 1, "prompts": [{"content": "Typed"}], "observations": ['
            + ", ".join(f'{{"title": "Lid {{{n}}}", "content": "Tin {n}"}}' for n in range(20))
            + "]}",
        ),
    ],
    ids=["items", "bugs", "a table", "fences", "lines", "an array", "an export"],
)
def test_a_file_that_is_read_in_pieces_gives_the_same_entries(bimri, monkeypatch, name, content):
    bimri.write(name, content)
    whole = bimri.json("import", name, "--dry-run")
    monkeypatch.setattr(engine, "IMPORT_PIECE", 100)
    assert bimri.json("import", name, "--dry-run") == whole
