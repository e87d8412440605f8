"""Which entries a file brings back, how surely and in which order, and what `recall --about` lists."""

import pytest
from support import DAY, ids
from support.reminding import entries, in_full, leads, store_of, word

# ---- The order


def test_a_rule_comes_first_then_the_file_then_its_folder_and_of_equals_the_newest(bimri):
    bimri.write("src/cart.py", "")
    rule = bimri.log("Keep it typed.", "--in", "src/", "-i", 1)
    texts = ["src/cart.py rounds down.", "src/cart.py is old.", "src/ is vendored.", "No *.py has tabs."]
    old, new, folder, glob = map(bimri.log, texts)
    assert in_full(bimri.open("src/cart.py")) == [rule, new, old, glob, folder]


def test_a_note_that_names_the_end_of_a_path_is_as_close_as_one_with_all_of_it(tmp_path):
    project = store_of(tmp_path, "src/cart.py rounds down.", "cart.py is old.", "src/ is vendored.")
    project.write("src/cart.py", "")
    assert in_full(project.open("src/cart.py")) == entries(2, 1, 3)


def test_rarer_names_and_more_of_them_come_first(tmp_path):
    notes = ["load_rates and TAX_YEAR are frozen.", "round_down is exact.", "user_id is text.", "user_id is unique."]
    project = store_of(tmp_path, *notes)
    project.write("a.py", "load_rates TAX_YEAR round_down user_id")
    assert in_full(project.open("a.py")) == entries(1, 2, 4, 3)


def test_the_later_written_comes_first_whatever_its_id(bimri):
    bimri.write("cart.py", "")
    first = bimri.log("cart.py rounds down.")
    bimri.now -= DAY
    second = bimri.log("cart.py is old.")
    assert in_full(bimri.open("cart.py")) == [first, second]


# ---- Surely, or only perhaps


@pytest.mark.parametrize(("holders", "sure", "offered"), [(3, 3, 0), (4, 0, 1)])
def test_a_name_that_more_than_three_entries_have_is_only_a_lead(tmp_path, holders, sure, offered):
    project = store_of(tmp_path, *(f"user_id is {word(n)}." for n in range(holders)))
    project.write("a.py", "user_id = 1")
    told = project.open("a.py")
    assert (len(in_full(told)), len(leads(told))) == (sure, offered)


def test_a_common_name_is_sure_in_the_file_where_it_was_found(repo):
    repo.commit({"a.py": "user_id = 1"})
    notes = [repo.log(f"user_id is {word(n)}.", session="") for n in range(4)]
    assert in_full(repo.open("a.py")) == notes[::-1]


def test_a_note_on_another_file_is_only_a_lead_while_that_file_is_there(repo):
    repo.commit({"rates.py": "def load_rates(): pass", "cart.py": "load_rates()"})
    id = repo.log("load_rates in rates.py caches.")
    assert leads(repo.open("cart.py")) == [id]
    (repo / "rates.py").unlink()
    assert in_full(repo.open("cart.py")) == [id]


def test_a_name_in_a_notes_path_is_not_sought_in_files(tmp_path):
    project = store_of(tmp_path, "old/load_rates.py was slow.")
    project.write("cart.py", "load_rates()")
    assert project.open("cart.py") == ""


@pytest.mark.parametrize(("note", "covers"), [("All in src/api is old.", True), ("All in api/ is old.", False)])
def test_a_folder_starts_at_the_top(tmp_path, note, covers):
    project = store_of(tmp_path, note)
    project.write("src/api/main.py", "")
    assert bool(in_full(project.open("src/api/main.py"))) == covers


# ---- recall --about


def test_a_folder_lists_the_rules_and_notes_below_it_or_over_it_and_not_its_neighbours(repo):
    repo.commit({"src/api/a.py": "def load_rates(): pass", "src/api2/b.py": ""})
    listed = [
        repo.log("One.", "--in", "src/api/*.py"),
        repo.log("Two.", "--in", "src/**"),
        repo.log("load_rates caches."),
        repo.log("Each src/api/*.sql is generated."),
    ]
    repo.log("Three.", "--in", "src/api2/")
    repo.log("src/api2/b.py is empty.")
    repo.log("src/api/never.py was an idea.")
    repo("pattern", "src/api/a.py breaks on Fridays.", "--evidence", listed[0], "--falsify", "a calm Friday")
    assert sorted(repo.recall("--about", "src/api")) == listed


# ---- Above several repositories


def test_a_files_notes_come_from_its_own_repository_and_say_so(bimri):
    for name in ("api", "web"):
        bimri.at(f"project/{name}").under_git({"main.py": ""}).log(f"main.py starts the {name}.")
    bimri.log("There are two repositories here.")
    told = bimri.open("web/main.py")
    assert told.startswith("BIMRI, of web: notes")
    assert (ids(told), "starts the web" in told) == (entries(1), True)
