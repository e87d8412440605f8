"""What an entry claims of the code is checked, and nothing else is. A false alarm is as bad as a missing label."""

import pytest
from support import Project, ids, labels_in

LIMIT = "RETRY_LIMIT = 25\n"
NOTE = "RETRY_LIMIT is 25: the carrier bans us above that."
CHANGED, GONE = ["RETRY_LIMIT has changed"], ["RETRY_LIMIT is gone"]
BROKEN = "no longer match the code"


@pytest.fixture
def repo(tmp_path):
    return Project(tmp_path / "project", session="agent")


def edit(repo, path, text, **more):
    repo.write(path, text)
    return repo.open(path, tool="Edit", **more)


def told_as_broken(told):
    return ids(told.partition(BROKEN)[2].partition("Correct each")[0])


VALUES = [  # a file, its text, a note, the name, and the value before and after
    ("pool.go", "const IdleSeconds = {}\n", "IdleSeconds in pool.go is 30.", "IdleSeconds", "30", "300"),
    ("a.py", "TAX_RATE = {}\n", "TAX_RATE is 0.19, as the law says.", "TAX_RATE", "0.19", "0.195"),
    ("a.py", "PAGE_SIZE = {}\n", "Keep PAGE_SIZE at 5.", "PAGE_SIZE", "5", "5.5"),
    ("a.py", "MAX_ROWS = {}\n", "MAX_ROWS is 25.", "MAX_ROWS", "25", "25_000"),
    ("a.py", "MAX_ROWS = {}\n", "MAX_ROWS is 25000.", "MAX_ROWS", "25_000", "50_000"),
    ("a.py", "MAX_ROWS = {}\n", "MAX_ROWS is 25,000.", "MAX_ROWS", "25000", "50000"),
    ("a.py", "MAX_ROWS = {}\n", "MAX_ROWS went from 40 to 25.", "MAX_ROWS", "25", "40"),
    ("a.py", "MAX_ROWS = {}\n", "MAX_ROWS is 25.", "MAX_ROWS", "25", "40  # was 25"),
    ("a.py", "USE_CACHE = {}\n", "USE_CACHE is true in production.", "USE_CACHE", "True", "False"),
    ("a.py", "def send(max_tries={}): pass\n", "max_tries=3 is enough.", "max_tries", "3", "5"),
    ("a.py", "TIMEOUT = {}\n", "TIMEOUT in a.py is 30s.", "TIMEOUT", "30", "60"),
    ("a.ts", "const awsRegion = '{}';\n", "awsRegion is `eu-west-1`.", "awsRegion", "eu-west-1", "eu-west-2"),
    ("a.ts", "const awsRegion = '{}';\n", 'awsRegion is "eu-west".', "awsRegion", "eu-west", "eu-west-2"),
    ("a.rs", "const POOL_SIZE: u32 = {};\r\n", "POOL_SIZE is 8.", "POOL_SIZE", "8", "16"),
    ("app.yml", "worker_count: {}\n", "worker_count must stay 4.", "worker_count", "4", "14"),
    ("Dockerfile", "ARG NODE_VERSION={}\n", "NODE_VERSION is 20.11.1.", "NODE_VERSION", "20.11.1", "20.11.10"),
    ("a.py", "MAX_ROWS = {}\n", "MAX_ROWS 是25，不要改。", "MAX_ROWS", "25", "40"),
]


@pytest.mark.parametrize(("path", "source", "note", "name", "old", "new"), VALUES)
def test_a_value_is_labelled_while_it_differs(repo, path, source, note, name, old, new):
    id = repo.under_git({path: source.format(old)}).log(note)
    assert repo.labels(id) == []
    repo.write(path, source.format(new))
    assert repo.labels(id) == [f"{name} has changed"]
    repo.write(path, source.format(old))
    assert repo.labels(id) == []


LATER = {
    "lines come before it": ({"net.py": "import os\n\nOTHER = 1\n" + LIMIT}, []),
    "it gains a type and a comment": ({"net.py": "RETRY_LIMIT: int = 25  # per hour\n"}, []),
    "it becomes a float": ({"net.py": "RETRY_LIMIT = 25.0\n"}, []),
    "it becomes a default": ({"net.py": 'RETRY_LIMIT = int(os.getenv("RETRIES", "25"))\n'}, []),
    "a formatter wraps it": ({"net.py": 'RETRY_LIMIT = setting(\n    "retries",\n    25,\n)\n'}, []),
    "it moves": ({"net.py": "", "limits.py": LIMIT}, []),
    "it moves, and is imported back": ({"net.py": "from limits import RETRY_LIMIT\n", "limits.py": LIMIT}, []),
    "it moves and changes": ({"net.py": "", "limits.py": "RETRY_LIMIT = 40\n"}, CHANGED),
    "it moves, changes and is imported back": (
        {"net.py": "from limits import RETRY_LIMIT\n", "limits.py": "RETRY_LIMIT = 40\n"},
        CHANGED,
    ),
    "a test keeps the old value": ({"net.py": "RETRY_LIMIT = 40\n", "test_net.py": LIMIT}, CHANGED),
    "a longer name has the old value": ({"net.py": "RETRY_LIMIT = 40\nRETRY_LIMIT_OLD = 25\n"}, CHANGED),
    "it is renamed": ({"net.py": "MAX_RETRIES = 25\n"}, GONE),
    "only the docs have it": ({"net.py": "", "docs/limits.md": LIMIT}, GONE),
}


@pytest.mark.parametrize("change", LATER)
def test_only_what_makes_a_note_false_is_labelled(repo, change):
    id = repo.under_git({"net.py": LIMIT}).log(NOTE)
    files, labels = LATER[change]
    repo.commit(files)
    assert repo.labels(id) == labels


@pytest.mark.parametrize(
    "note",
    [
        "RETRY_LIMIT guards against the carrier's ban.",
        "RETRY_LIMIT should become 40.",
        "RETRY_LIMIT was tuned on 2026-06-25.",
        "RETRY_LIMIT was discussed in PR #25.",
        "See RETRY_LIMIT at net.py:25.",
    ],
)
def test_a_note_that_states_no_value_that_holds_has_none_to_lose(repo, note):
    id = repo.under_git({"net.py": LIMIT}).log(note)
    repo.write("net.py", "RETRY_LIMIT = 10\n")
    assert repo.labels(id) == []


def test_a_value_is_followed_from_a_named_file_that_only_imports_it(repo):
    repo.under_git({"net.py": "from limits import RETRY_LIMIT\n", "limits.py": LIMIT})
    id = repo.log("RETRY_LIMIT in net.py is 25.")
    assert repo.labels(id) == []
    repo.write("limits.py", "RETRY_LIMIT = 40\n")
    assert repo.labels(id) == CHANGED


def test_each_name_has_its_own_value(repo):
    id = repo.under_git({"net.py": f"{LIMIT}WAIT_SECONDS = 3\n"}).log("RETRY_LIMIT is 25 and WAIT_SECONDS is 3.")
    repo.edit("net.py", "3", "9")
    assert repo.labels(id) == ["WAIT_SECONDS has changed"]


TARGETS = [
    ("make seed-db", "Makefile", "seed-db: build\n\t./seed\n", "seed-db-all:\n\t./seed # seed-db\n"),
    ("make lint", "Makefile", "check lint:\n\truff\n", ".PHONY: lint\ncheck:\n\truff\n"),
    ("just release", "justfile", "release version:\n  ./tag\n", "ship version:\n  ./tag\n"),
    ("npm run test:e2e", "package.json", '{"scripts": {"test:e2e": "x"}}', '{"scripts": {"test": "x"}}'),
    ("pnpm run build", "package.json", '{"scripts": {"build": "x"}}', '{"scripts": {"dist": "x build"}}'),
]


@pytest.mark.parametrize(("command", "path", "old", "new"), TARGETS)
def test_a_removed_target_is_gone_and_its_remover_is_told(repo, command, path, old, new):
    id = repo.under_git({path: old}).log(f"Always make sure to run `{command}` first.")
    assert told_as_broken(edit(repo, path, old + "\n")) == []
    assert told_as_broken(edit(repo, path, new)) == [id]
    assert repo.labels(id) == [f"{command} is gone"]


def test_a_target_that_moves_to_an_included_file_is_not_gone(repo):
    id = repo.under_git({"Makefile": "seed-db:\n\t./seed\n"}).log("Run make seed-db first.")
    repo.commit({"Makefile": "include db.mk\n", "db.mk": "seed-db:\n\t./seed\n"})
    assert repo.labels(id) == []


def test_what_a_sparse_checkout_leaves_out_is_not_gone(repo):
    repo.under_git({"src/net.py": LIMIT, "lib/util.py": ""})
    notes = [repo.log(text, "--hot") for text in (NOTE, "src/net.py needs TLS.", "All of src/ is generated.")]
    notes.append(repo.log("Parses dates.", "--about", "src/net.py"))
    repo.git("sparse-checkout", "set", "lib")
    assert [repo.labels(id) for id in notes] == [[]] * 4
    assert repo.proposals("--stage", "refine") == []


def test_a_value_is_checked_outside_git_if_the_note_names_its_file(repo):
    repo.write("net.py", LIMIT)
    id = repo.log("RETRY_LIMIT in net.py is 25.")
    repo.write("net.py", "RETRY_LIMIT = 40\n")
    assert repo.labels(id) == CHANGED


def test_every_view_has_the_same_label(repo):
    repo.under_git({"net.py": LIMIT})("start")
    plain = repo.log(NOTE)
    others = [
        repo.log(f"{text} while RETRY_LIMIT is 25.", *flags)
        for text, *flags in (("Porting", "--hot"), ("Bill", "--core", "fact"), ("Wait", "--when", "calling out"))
    ]
    repo("outcome", "partial", "Half done.")
    repo("close")
    repo.commit({"net.py": "RETRY_LIMIT = 40\n"})
    for told in (repo.work(), repo.open("net.py"), repo("recall", "RETRY_LIMIT"), repo("recall", "--about", "net.py")):
        assert all(CHANGED[0] in labels_in(told, id) for id in (plain, *others)), told
    assert sorted(repo.json("status")["doubtful"]) == [f"{id}: {CHANGED[0]}" for id in (plain, *others)]


# ---- The word at the edit that breaks a claim


@pytest.mark.parametrize("answer", ["supersede", "close"])
def test_the_editor_is_told_once_and_the_command_settles_it(repo, answer):
    id = repo.under_git({"net.py": LIMIT}).log(NOTE)
    repo.log("net.py needs TLS.")
    assert id in ids(repo.open("net.py", session="editor"))
    told = edit(repo, "net.py", "RETRY_LIMIT = 40\n", session="editor")
    assert (told_as_broken(told), ids(told), labels_in(told, id)) == ([id], [id], f"0d, {CHANGED[0]}")
    assert f"log 'NEW TEXT' --supersedes {id} (or: mark closed {id})" in told
    assert edit(repo, "net.py", "RETRY_LIMIT = 50\n", session="editor") == ""
    assert told_as_broken(edit(repo, "net.py", "RETRY_LIMIT = 50\n\n")) == []
    repo(*{"supersede": ("log", "RETRY_LIMIT is 50.", "--supersedes", id), "close": ("mark", "closed", id)}[answer])
    assert id not in ids(repo.open("net.py"))
    assert repo.json("status")["doubtful"] == []


@pytest.mark.parametrize(
    "command",
    [
        "rm src/net.py",
        "git rm -q src/net.py",
        "git mv src/net.py src/web.py",
        "cd src && sed -i s/25/40/ net.py",
        "echo 'RETRY_LIMIT = 40' > src/net.py",
    ],
)
def test_a_shell_command_breaks_a_claim_too(repo, command):
    id = repo.under_git({"src/net.py": LIMIT}).log("RETRY_LIMIT in src/net.py is 25.")
    repo.shell(command)
    assert told_as_broken(repo.bash(command)) == [id]


def test_an_author_is_told_of_a_note_from_the_same_conversation(repo):
    repo.under_git({"net.py": LIMIT}).hook("SessionStart")
    id = repo.log(NOTE)
    assert told_as_broken(edit(repo, "net.py", "RETRY_LIMIT = 40\n", session="agent")) == [id]


def test_a_reader_and_the_editor_of_another_file_are_not_blamed(repo):
    id = repo.under_git({"net.py": LIMIT, "app.py": ""}).log("app.py assumes that RETRY_LIMIT is 25.")
    repo.write("net.py", "RETRY_LIMIT = 40\n")
    for told in (edit(repo, "app.py", "\n"), repo.open("net.py")):
        assert (ids(told), told_as_broken(told)) == ([id], [])


def test_an_edit_that_breaks_many_notes_counts_those_that_it_does_not_list(repo):
    repo.under_git({"net.py": LIMIT})
    notes = {repo.log(f"RETRY_LIMIT matters to the {word}.") for word in "ant bee cat dog eel fox gnu".split()}
    told = edit(repo, "net.py", "")
    assert set(ids(told)) == notes or f"({len(notes) - len(ids(told))} more" in told


# ---- The word at a write that may replace a note


def test_a_new_value_names_the_note_with_the_old_one(repo):
    old = repo.under_git({"net.py": LIMIT}).log(NOTE)
    repo.write("net.py", "RETRY_LIMIT = 40\n")
    said = repo("log", "Under the new contract RETRY_LIMIT can be 40.")
    assert f'If it replaces {old} "{NOTE}": ' in said
    repo(*said.split()[-3:])
    assert ids(repo.open("net.py")) == [said.split()[0]]


@pytest.mark.parametrize(
    ("new", "named"),
    [
        ("net.py sends mail through Postmark now.", True),
        ("net.py needs Python 3.12.", False),
        ("app.py sends mail through Postmark now.", False),
    ],
)
def test_a_note_is_named_for_the_same_anchor_and_like_words(repo, new, named):
    old = repo.under_git({"net.py": "", "app.py": ""}).log("net.py sends mail through Mailgun.")
    assert (old in repo("log", new)) == named


def test_at_most_two_are_named_and_only_current_ones(repo):
    repo.under_git({"net.py": ""})
    closed, *old = (repo.log(f"net.py sends mail through {name}.") for name in ("Mailgun", "Brevo", "Resend", "Gmail"))
    repo("mark", "closed", closed)
    said = repo("log", "net.py sends mail through Mailgun again.", "--supersedes", old[0])
    assert [f"mark closed {id}" in said for id in (closed, *old)] == [False, False, True, True]
    assert repo("log", "net.py sends mail through Postmark.").count("mark closed") == 2
