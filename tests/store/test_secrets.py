"""Masking, and `redact`. The credentials are put together here, so that no scanner takes them for real."""

import pytest
from support import Project

BODY = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
FORMS = [
    "sk-ant-api03-%", "ghp_%", "sk_live_%", "xoxb-12-%", "AIza%", "npm_%", "eyJhbGciOiJI.eyJzdWIiOiIx.%",
    "Authorization: Bearer %", "Authorization: Basic %", "Bearer `%`", "postgres://app:%@db/shop", "redis://:a/%@db",
    "API_KEY=%", '"password": "two %"', "**Password:**  %", "'secret' => '%'", "DB_PASS = %", "SECRET_KEY_BASE=%",
    "mysql --password %", "curl -u admin:%", "<private>my\n%</private>",
    "-----BEGIN RSA PRIVATE KEY-----\n%\n-----END RSA PRIVATE KEY-----",
]  # fmt: skip
LEAKS = [form.replace("%", BODY) for form in FORMS]


def everywhere(project):
    return b"".join(path.read_bytes() for path in project.root.rglob("*") if path.is_file()).lower()


@pytest.mark.parametrize("leak", LEAKS, ids=lambda leak: leak[:12])
def test_a_secret_is_masked_on_every_write_path_before_any_cut(bimri, leak):
    text = f"{'word ' * 26}{leak} after"
    bimri.cycle(
        ("log", text, "--hot"),
        ("log", "x", "--headline", text),
        ("log", text, "--key", "k"),
        ("recall", f"zebra {leak} yak emu"),
        ("pattern", text, "--evidence", "R001-E01", "--falsify", text),
        why=text,
    )
    assert BODY[:8].lower().encode() not in everywhere(bimri)
    assert bimri.json("recall", "R001-E01")[0]["text"].endswith(" after")


def test_a_secret_typed_by_hand_reaches_no_brief_result_or_cache(shop):
    shop.edit("bimri.md", "EU only.", f"EU only, ghp_{BODY}.")
    shop.append(".bimri/log/R040.md", f"[ID:R040-E02] [I:4] Fernhollow AKIA{'Q7' * 8} token={BODY}\n")
    shown = shop("start") + shop("recall", "Fernhollow") + shop("recall", "R040-E02") + shop("maintain")
    shop("status", "--html", "r.html")
    shop("mark", "closed", "R001-E01")
    shown += (
        shop.read("r.html") + shop.archive + shop.read(".bimri/index.tsv") + shop.read(".bimri/local/catalog.sqlite")
    )
    assert BODY.lower() not in shown.lower()
    assert "AKIA" not in shown
    assert "EU only, <redacted>" in shown


def test_a_keys_value_and_a_consumed_note_are_masked(bimri):
    assert "masked" in bimri("log", BODY, "--key", "db-password")
    bimri.write(".bimri/inbox/note.md", f"The token is ghp_{BODY}.")
    bimri("maintain", "--apply", "all")
    assert BODY.lower().encode() not in everywhere(bimri)


def test_hashes_ids_and_plain_words_are_left_alone(bimri):
    text = (
        "Commit 9fceb02d0ae598e95dc970b74767f19372d61af8, order 123e4567-e89b-12d3-a456-426614174000, max_tokens=4096, "
        "token=None, max_token=4096, secret: 2026-06-10, http://localhost:3000?email=bob@example.com, "
        "token: expired, TOKEN=$TOKEN, the bearer of news, https://host:8080/a@b, task-runner-for-the-nightly-build."
    )
    assert bimri.json("recall", bimri.log(text))[0]["text"] == text


@pytest.mark.parametrize(
    "unit", ["<private>", "-----BEGIN ", "://a:", "eyJ", "sk-", "token=", "bearer ", "[", " ", "* ", "a-"]
)
def test_a_hostile_64_kb_entry_goes_through(bimri, unit):
    assert bimri.log("-", "--hot", stdin="x " + unit * (65000 // len(unit)) + "x") == "R001-E01"
    assert bimri.recall("x") == ["R001-E01"]
    assert "R001-E01" in bimri("start")


def test_redact_removes_a_string_from_every_copy_and_no_entry(shop):
    secret = "correct horse\nbattery-staple"
    shop("start")
    ids = [shop.log(f"{pad} {secret} end", "--hot") for pad in ("Login:", "word " * 27)]
    shop("mark", "closed", ids[0])
    shop.write(".bimri/inbox/note.md", secret)
    shop.append(".bimri/log/R040.md", f"[ID:R040-E02] Config:\n  [{secret.replace(chr(10), ' ')}]\n")
    shop("maintain")
    said = shop("redact", stdin=secret + "\n")
    assert "Git history" in said
    assert "horse" not in said
    assert b"horse" not in everywhere(shop)
    assert all("<redacted> end" in shop("recall", id) for id in ids)
    assert shop.recall("redacted leaked string")[0] == "R041-E03"
    assert "not in the store" in shop("redact", stdin=secret)
    assert shop("close").startswith("R041 closed")


@pytest.mark.parametrize("string", ["", "abc", "R001-E01", "OUTCOME", "success", "run_count"])
def test_redact_refuses_to_break_the_store(shop, string):
    shop("index")
    before = shop.files()
    assert shop.refused("redact", stdin=string)
    assert shop.files() == before


@pytest.mark.parametrize("how", ["redact", "forget"])
def test_erasing_reaches_the_safe_and_outlasts_a_clean_a_capture_and_an_import(tmp_path, how):
    text = "The stockroom door opens with canary77."
    project = Project(tmp_path / "project", session="s1").wired()
    project.hook("SessionStart")
    project.say(text)
    project.write(notes := project.home / "notes.md", f"- {text}\n")
    project("import", notes)
    (id,) = project.recall("stockroom")
    project("mark", "active", id)
    project(*["redact"] if how == "redact" else ["forget", id], stdin="canary77")
    assert project.holding("canary77") == []
    project.git("clean", "-xdfq")
    project.hook("SessionEnd")
    assert "[CAPTURE:" in project.run_log("R001")
    project.append(notes, "- Herons nest in March.\n")
    project("import", notes)
    assert project.recall("herons")
    assert project.holding("canary77") == []


def test_what_masking_guessed_at_in_a_persons_note_is_kept_out_of_git(tmp_path):
    project = Project(tmp_path / "project", session="s1").wired("--shared")
    project.write(".bimri/inbox/note.md", "The demo password: hunter2hunter2")
    project("maintain", "--apply", "all")
    assert project.holding("hunter2") == [".bimri/backups/unmasked.md", ".git/bimri/top/.bimri/backups/unmasked.md"]
    assert "backups" not in project.changes()


def test_redact_reaches_the_lower_case_copy_in_a_tag(bimri):
    bimri.log("The pin is Xy7zzyQ-plover.", "--hot", "--tags", "Xy7zzyQ-plover")
    bimri("redact", stdin="Xy7zzyQ-plover")
    files = [path for path in bimri.root.rglob("*") if path.is_file()]
    assert [path.name for path in files if b"xy7zzyq" in path.read_bytes().lower()] == []
    assert bimri.tier(2) == ["R001-E01"]


def test_the_words_of_a_forgotten_entry_stay_in_others_and_can_be_journaled_again(bimri):
    words = "Run migrations on production"
    old = bimri.log(words, "--hot")
    successor = bimri.log(f"{words} only after a backup.", "--core", "rule", "--locked", "--supersedes", old)
    bimri("forget", old)
    again = bimri.log(words, "--key", "migrations")
    assert [bimri.text_of(id) for id in (old, successor, again)] == [
        "<forgotten>",
        f"{words} only after a backup.",
        words,
    ]


@pytest.mark.parametrize("place", [[], ["--hot"], ["--core", "fact"], ["--when", "doors"], ["--key", "door"]])
@pytest.mark.parametrize("how", ["redact", "forget"])
def test_erasing_reaches_a_wording_that_was_typed_by_hand_and_leaves_no_copy(repo, how, place):
    id = repo.log("The door opens with canary77.", *place)
    for view in ("bimri.md", ".bimri/rules.md"):
        repo.write(view, repo.read(view).replace("The door opens", "The gate opens"))
    repo("mark", "used", id)
    repo(*["redact"] if how == "redact" else ["forget", id], stdin="canary77")
    assert repo.holding("canary77") == []
    assert ("<redacted>" if how == "redact" else "<forgotten>") in repo.text_of(id)
