"""Masking errs neither way: the tables in masking_cases.py, through `log`."""

import pytest
from support.masking_cases import BEGIN, BODY, CERTAIN, END, GUESSED, ORDINARY, PASSWORD, PEM_LINE


def journaled(project, texts, *flags):
    """What the run's log holds for each text."""
    project.cycle(*(("log", *flags, "--", text) for text in texts))
    stored = []
    for line in project.run_log("R001").split("\n"):
        if line.startswith("[ID:"):
            stored.append(line)
        elif line.startswith("  "):
            stored[-1] += "\n" + line[2:]
    assert len(stored) == len(texts)
    return stored


def left_in_clear(project, leaks, *flags):
    stored = journaled(project, [leak.text for leak in leaks], *flags)
    return [entry for leak, entry in zip(leaks, stored) if leak.shows_in(entry)]


def changed(project, notes, *flags):
    stored = journaled(project, notes, *flags)
    return [entry for note, entry in zip(notes, stored) if not entry.endswith(f"] {note}")]


def test_no_credential_reaches_the_log(bimri):
    assert left_in_clear(bimri, CERTAIN + GUESSED) == []


def test_ordinary_notes_stay_as_typed(bimri):
    assert changed(bimri, ORDINARY) == []


def test_verbatim_skips_the_guessing(bimri):
    assert changed(bimri, [leak.text for leak in GUESSED if leak.text.isprintable()], "--verbatim") == []


def test_verbatim_still_masks_known_formats_and_private_spans(bimri):
    assert left_in_clear(bimri, CERTAIN, "--verbatim") == []


@pytest.mark.parametrize(
    "text, expected",
    [
        (f"新的是ghp_{BODY}已配置", "新的是<redacted>已配置"),
        (f"Use ghp_{BODY}.Then retry.", "Use <redacted>.Then retry."),
        (f"Pw (password={PASSWORD}), then retry.", "Pw (password=<redacted>), then retry."),
        (f"Uid=sa;Pwd={PASSWORD};Encrypt=true", "Uid=sa;Pwd=<redacted>;Encrypt=true"),
        (f"Key: {BEGIN}\n{PEM_LINE}\n{END} is old.", "Key: <redacted> is old."),
        (f"Key: {BEGIN}\n{PEM_LINE}\nwas cut short.", "Key: <redacted>\nwas cut short."),
        ("In `<private>` tags: <private>a <private>b</private></private>.", "In `<private>` tags: <redacted>."),
    ],
    ids=["cjk", "sentence", "brackets", "connection string", "pem", "cut pem", "private"],
)
def test_the_words_around_a_secret_stay(bimri, text, expected):
    assert bimri.json("recall", bimri.log(text))[0]["text"] == expected


def test_settling_a_note_that_mentions_a_key_header_keeps_the_rest(bimri):
    note = f"The loader rejects files that open with {BEGIN} (PKCS1).\n\nDecision: the runbook is in the wiki.\n"
    bimri("start")
    bimri.write(".bimri/inbox/meeting.md", note)
    bimri("maintain", "--apply", "all")
    assert not (bimri / ".bimri/inbox/meeting.md").exists()
    assert any(note.encode() in data for data in bimri.files().values())
