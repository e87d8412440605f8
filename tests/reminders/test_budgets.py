"""How much a step, a request and a context are told, at the edge of each limit."""

import pytest
from support import engine, ids
from support.reminding import TAIL, entries, in_full, leads, store_of, word

HEADING = 60  # characters that are allowed for one


def note(opening, length, label="8d"):
    """A text whose line takes `length` characters, with its ID, its label and its line break."""
    return f"{opening} and ".ljust(length - len(f"R001-E01 ({label}) \n"), "o")


def with_files(project, *paths):
    for path in paths:
        project.write(path, "")
    return project


# ---- In full


@pytest.mark.parametrize(("excess", "shown"), [(0, 3), (1, 2)])
def test_a_step_has_1200_characters_of_notes(tmp_path, excess, shown):
    notes = [note(f"cart.py {word(n)}", (1200 - HEADING) // 3 + excess * (n == 0)) for n in range(3)]
    assert len(in_full(with_files(store_of(tmp_path, *notes), "cart.py").open("cart.py"))) == shown


@pytest.mark.parametrize(("excess", "notes"), [(0, 3), (1, 1)])
def test_a_step_has_4000_characters_of_rules_and_further_ones_take_the_room_of_notes(tmp_path, excess, notes):
    project = with_files(store_of(tmp_path, *(note(f"cart.py {word(n)}", 380) for n in range(3))), "cart.py")
    rules = [project.log(note(word(n), 400 + excess * (n == 0), "rule"), "--in", "*.py") for n in range(10)]
    told = in_full(project.open("cart.py"))
    assert (sorted(told[:10]), len(told[10:])) == (rules, notes)


@pytest.mark.parametrize(("short", "shown"), [(0, 1), (1, 0)])
def test_files_leave_1500_characters_of_a_context_to_prompts(tmp_path, monkeypatch, short, shown):
    project = with_files(store_of(tmp_path, note("a.py kiosks", 300), note("b.py depots leak", 300)), "a.py", "b.py")
    monkeypatch.setattr(engine, "CONTEXT_BUDGET", 1500 + 2 * (HEADING + 300) - short)
    assert in_full(project.open("a.py", session="s")) == entries(1)
    assert len(in_full(project.open("b.py", session="s"))) == shown
    assert len(in_full(project.ask("depots leak", session="s"))) == 1 - shown


@pytest.mark.parametrize(("short", "shown"), [(0, 1), (1, 0)])
def test_the_line_that_counts_the_rest_is_paid_for(tmp_path, monkeypatch, short, shown):
    notes = [note(f"a.py {word(n)}", 380) for n in range(4)]
    project = with_files(store_of(tmp_path, note("b.py", 100), *notes), "a.py", "b.py")
    monkeypatch.setattr(engine, "LEADS_BUDGET", 0)
    monkeypatch.setattr(engine, "CONTEXT_BUDGET", 1500 + 1200 + HEADING + HEADING + 100 - short)
    assert "(1 more" in project.open("a.py", session="s")
    assert len(in_full(project.open("b.py", session="s"))) == shown


def test_the_rest_are_counted_for_the_folder_that_their_files_share(tmp_path):
    notes = [note(f"src/{name}.py {word(n)}", 380) for n in range(5) for name in "ab"]
    told = with_files(store_of(tmp_path, *notes), "src/a.py", "src/b.py", "c.py").open("src/a.py", "src/b.py", "c.py")
    assert told.endswith(f"({10 - len(ids(told))} more: python3 bimri-engine.py recall --about src)")


def test_a_file_that_is_opened_again_and_again_gives_up_all_its_notes(tmp_path):
    project = with_files(store_of(tmp_path, *(f"a.py {word(n)}." for n in range(50))), "a.py")
    told = [id for _ in range(3) for id in ids(project.open("a.py", session="s"))]
    assert sorted(told) == entries(*range(1, 51))


def test_one_wording_comes_once_by_its_most_important_entry(tmp_path):
    notes = [{"text": "a.py polls hourly.", "importance": importance} for importance in (3, 5, 3)]
    project = with_files(store_of(tmp_path, *notes), "a.py")
    assert ids(project.open("a.py", session="s")) == entries(2)
    assert project.open("a.py", session="s") == ""
    assert ids(project.ask("a.py polls hourly")) == entries(2)


# ---- Leads


@pytest.fixture
def crowded(tmp_path):
    """Ten notes on each of twenty subjects, which have two words and a tool each."""
    notes = [f"The {subject(n % 20)} {word(n + 100)} is so, {TAIL}" for n in range(200)]
    return store_of(tmp_path, *notes)


def subject(number):
    return f"{word(number)} {word(number + 20)}"


def test_each_moment_has_its_most(crowded):
    crowded.write(f"{subject(1)}.py", "")
    assert 3 < len(leads(crowded.ask(subject(0)))) <= 8
    assert 0 < len(leads(crowded.open(f"{subject(1)}.py"))) <= 3
    assert 0 < len(leads(crowded.bash(subject(2)))) <= 3
    assert 0 < len(ids(crowded.bash("make", f"Exit code 1\nerror: {subject(3)}"))) <= 3


def test_a_request_has_24_leads_and_a_context_5000_characters_of_them_and_a_rule_still_comes(crowded):
    rule = crowded.log("Never edit a merged migration.", "--in", "*.sql")
    requests = []
    for first in range(3):
        told = [crowded.ask(f"Rework the kiosk, step {first}", session="s")]
        requests.append(told + [crowded.bash(subject(n), session="s") for n in range(20)])
    counts = [sum(len(leads(told)) for told in request) for request in requests]
    assert 12 < counts[0] <= 24
    assert 0 < counts[1] <= 24
    assert counts[2] == 0
    assert 4000 < sum(len(told) for request in requests for told in request) <= 5000
    assert ids(crowded.open("001.sql", tool="Write", session="s")) == [rule]


def test_a_step_of_many_calls_has_three_leads_too(crowded):
    calls = [{"tool_name": "Bash", "tool_input": {"command": subject(n)}} for n in range(2, 8)]
    assert len(leads(crowded.event("PostToolBatch", tool_calls=calls))) <= 3


def test_a_request_has_just_24_leads_and_the_next_has_its_own(tmp_path):
    project = store_of(tmp_path, *(f"make {word(n % 14)} {word(n + 100)}." for n in range(28)))
    project.bash("make " + word(0), session="s")
    project.ask("Rework the kiosk", session="s")
    counts = [len(leads(project.bash(f"make {word(n)}", session="s"))) for n in range(1, 14)]
    assert counts == [2] * 12 + [0]
    project.ask("Rework the depot", session="s")
    assert len(leads(project.bash(f"make {word(13)}", session="s"))) == 2


@pytest.mark.parametrize("budget", ["LEADS_BUDGET", "CONTEXT_BUDGET"])
@pytest.mark.parametrize(("short", "offered"), [(0, 2), (1, 1)])
def test_leads_fill_either_budget_to_the_character(tmp_path, monkeypatch, budget, short, offered):
    project = store_of(tmp_path, *(note(opening, 100) for opening in ("git push", "git tag a", "git tag b")))
    monkeypatch.setattr(engine, budget, 2 * HEADING + 300 - short)
    assert leads(project.bash("git push", session="s")) == entries(1)
    assert len(leads(project.bash("git tag", session="s"))) == offered


# ---- What is read of one step


@pytest.mark.parametrize(("earlier", "found"), [(49, [1]), (50, [])])
def test_fifty_calls(tmp_path, earlier, found):
    calls = [None] * earlier + [{"tool_name": "Bash", "tool_input": {"command": "git push"}}]
    assert ids(store_of(tmp_path, "git push is slow.").event("PostToolBatch", tool_calls=calls)) == entries(*found)


@pytest.mark.parametrize(("earlier", "found"), [(19, [1]), (20, [])])
def test_twenty_files(tmp_path, earlier, found):
    paths = [f"{n}.c" for n in range(earlier)] + ["cart.py"]
    assert ids(with_files(store_of(tmp_path, "cart.py rounds down."), *paths).open(*paths)) == entries(*found)
