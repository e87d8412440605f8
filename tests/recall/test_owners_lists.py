"""What the owner is shown: lists that say what they left out, and what brings an entry back."""

import pytest
from support import DAY, ids, load_runs


def test_a_list_has_current_entries_first_then_closed_ones_and_then_outcomes(bimri):
    old, closed, new = (bimri.log(f"Printers take {size}.") for size in ("A6", "A5", "A4"))
    bimri("mark", "closed", closed)
    bimri.now += DAY
    for topic in "ant bee cat dog eel fox gnu hen ibis jay koi".split():
        bimri.cycle(why=f"Answered a question on the {topic}.")
    listed = bimri("recall", "--since", "1w")
    assert ids(listed) == [new, old, closed]
    assert len(listed.splitlines()) == 11
    assert " 4 more" in listed.splitlines()[-1]
    assert "more" not in bimri("recall", "--since", "1w", "-n", 14)


@pytest.mark.parametrize(
    "query", [["printer"], ["--since", "30d"], ["--type", "episodic"], ["--about", "print.py"], ["--about", "."]]
)
def test_every_list_counts_what_it_leaves_out(repo, query):
    repo.commit({"print.py": ""})
    runs = [[{"text": f"print.py drives printer {run}x{n}."} for n in range(5)] for run in range(10)]
    load_runs(repo.root, [{"date": "2026-07-01T00:00:00Z", "entries": entries} for entries in runs])
    listed = repo("recall", *query, "-n", 7)
    assert len(ids(listed)) == 7
    assert " 43 more" in listed


@pytest.mark.parametrize(
    ("text", "flags", "occasions"),
    [
        ("Round per line.", ["--when", "computing prices"], ["in the brief", "computing prices"]),
        ("Never edit one.", ["--in", "db/**"], ["db/**"]),
        ("Ask first.", ["--before", "make deploy"], ["before", "make deploy"]),
        ("Store cents.", ["--core", "rule"], ["in the brief"]),
        ("labels.py emits A6.", [], ["with labels.py"]),
        ("render_label is slow.", [], ["with a file that holds render_label"]),
    ],
)
def test_an_entry_says_what_brings_it_back_until_it_is_closed(repo, text, flags, occasions):
    id = repo.log(text, *flags)
    said = repo("recall", id).partition("Comes back: ")[2]
    assert all(occasion in said for occasion in occasions), said
    assert ("in the brief" in said) == ("in the brief" in occasions)
    repo("mark", "closed", id)
    assert "Comes back" not in repo("recall", id)


def test_an_entry_says_when_it_last_came(repo):
    id = repo.log("labels.py emits A6.")
    assert "Last reminded" not in repo("recall", id)
    for _ in range(2):
        repo.now += DAY
        repo.open("labels.py")
    assert "Last reminded: 2026-07-11" in repo("recall", id)


def test_tested_is_said_where_it_is_true_and_only_json_says_absorbed(repo):
    tested, other = repo.log("Restart the spooler."), repo.log("Replace the spooler.")
    repo("mark", "worked", tested)
    assert repo("recall", tested).startswith(f"{tested} (0d, log, tested) ")
    assert repo("recall", other).startswith(f"{other} (0d, log) ")
    assert [repo.json("recall", id)[0]["texture"] for id in (tested, other)] == ["tested", "absorbed"]
