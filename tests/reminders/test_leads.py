"""Leads: a few likely entries as short lines, at each moment that has them."""

import pytest
from support import engine, ids
from support.reminding import TAIL, edit, entries, in_full, leads, store_of, word, words


@pytest.fixture
def project(tmp_path):
    return store_of(
        tmp_path,
        f"Refund webhooks from the bank arrive twice, {TAIL}",
        f"Never run git push --force: it wiped a branch, {TAIL}",
        "The push notices name the git revision.",
    )


def test_one_telling_word_brings_a_short_line_with_the_first_prompt_only(project):
    told = project.ask("Look at the webhooks")
    assert leads(told) == ["R001-E01"]
    assert told.split("\n")[1].startswith("R001-E01 (8d) Refund webhooks from the bank arrive twice")
    assert len(told.split("\n")[1]) < 130
    project.ask("Rename the kiosk module", session="s")
    assert project.ask("Look at the webhooks", session="s") == ""
    assert ids(project.ask("Look at the refund webhooks", session="s")) == ["R001-E01"]


def test_a_prompt_with_no_subject_brings_nothing_and_is_not_the_first(project):
    steering = ["hi", "yes, go ahead", "thanks, that looks good", "please try again", "continue"]
    assert [prompt for prompt in steering if project.ask(prompt, session="s")] == []
    assert leads(project.ask("Look at the webhooks", session="s")) == ["R001-E01"]


def test_the_words_of_a_path_or_of_an_edit_bring_a_lead(project):
    project.write("src/refund_webhooks.py", "")
    assert leads(project.open("src/refund_webhooks.py")) == ["R001-E01"]
    assert leads(edit(project, "src/a.py", "def on_refund(bank):\n    return bank.webhooks")) == ["R001-E01"]
    assert edit(project, "src/b.py", "def add(a, b):\n    return a + b") == ""


def test_a_command_brings_the_notes_that_hold_its_first_words_together(project):
    assert ids(project.bash("cd api && git push --force origin main")) == ["R001-E02"]
    assert [line for line in ("git status", "git", "echo git push") if project.bash(line)] == []


def test_a_lead_is_offered_once_and_may_still_come_in_full(project):
    assert leads(project.ask("Look at the webhooks", session="s")) == ["R001-E01"]
    project.write("webhooks/refund.py", "")
    assert project.open("webhooks/refund.py", session="s") == ""
    assert TAIL in project.ask("Why do refund webhooks from the bank arrive twice?", session="s")


def test_a_lead_keeps_its_labels(project):
    for _ in range(2):
        project.work(("mark", "failed", "R001-E01"))
    assert "R001-E01 (8d, failed 2x, worked 0x) Refund" in project.ask("Look at the webhooks")


def test_rules_come_first_and_then_the_important(tmp_path):
    notes = [{"text": f"Kiosks {word(n)}.", "importance": importance} for n, importance in enumerate((5, 2, 4))]
    project = store_of(tmp_path, *notes)
    rule = project.log("Kiosks hum loudly.", "--in", "*.c", "-i", 1)
    assert leads(project.ask("kiosks")) == [rule, "R001-E01", "R001-E03", "R001-E02"]


def test_an_important_note_is_ranked_before_the_list_is_cut(tmp_path):
    important = {"text": "Kiosk firmware is signed offline, always.", "importance": 5}
    project = store_of(tmp_path, important, *(f"Kiosk firmware {word(n)}." for n in range(11)))
    assert "R001-E01" in ids(project.ask("kiosk firmware"))


@pytest.mark.parametrize(("likelier", "is_offered"), [(3, True), (4, False)])
def test_importance_counts_only_among_half_as_many_again_as_are_offered(tmp_path, likelier, is_offered):
    important = {"text": "git push is final.", "importance": 5}
    project = store_of(tmp_path, important, *(f"git push origin {word(n)}." for n in range(likelier)))
    assert ("R001-E01" in leads(project.bash("git push origin"))) == is_offered


def test_of_notes_that_differ_only_in_numbers_the_newest_is_offered(tmp_path):
    project = store_of(tmp_path, "Kiosks took 12 minutes.", "Kiosks took 15 minutes.")
    assert leads(project.ask("kiosks")) == entries(2)


def test_a_lead_that_was_whole_does_not_come_again_in_full(tmp_path):
    project = store_of(tmp_path, "Refund webhooks arrive twice.")
    assert leads(project.ask("webhooks", session="s")) == entries(1)
    assert project.ask("refund webhooks arrive twice", session="s") == ""


def test_a_repeated_prompt_does_not_bring_the_next_best(tmp_path):
    project = store_of(tmp_path, *(f"Kiosks {word(n)} {TAIL}" for n in range(12)))
    assert len(ids(project.ask("kiosks story", session="s"))) == 8
    assert project.ask("kiosks story", session="s") == ""


def test_a_note_that_two_moments_of_one_step_find_is_told_once(tmp_path):
    project = store_of(tmp_path, f"make kiosk needs firmware.c, {TAIL}", f"make kiosk is slow, {TAIL}")
    project.write("firmware.c", "")
    project.write("kiosk_slow.c", "")
    told = project.bash("make kiosk; cat firmware.c kiosk_slow.c")
    assert (in_full(told), leads(told)) == (entries(1), entries(2))


# ---- Which words count


@pytest.mark.parametrize(("prompt", "found"), [("configuration", [1]), ("config", [1]), ("fix the test", [])])
def test_a_word_that_no_entry_holds_counts_in_its_other_forms_and_chatter_never(tmp_path, prompt, found):
    assert ids(store_of(tmp_path, "Fix the test config.").ask(prompt)) == entries(*found)


def test_the_word_itself_counts_for_more_than_another_form_of_one(tmp_path):
    project = store_of(tmp_path, "Mind the kiosk.", "Mind the config.")
    assert ids(project.ask("kiosk configuration")) == entries(1, 2)


@pytest.mark.parametrize(("length", "found"), [(39, [1]), (40, [])])
def test_a_prompt_of_forty_words_is_matched_by_its_own_forms_only(tmp_path, length, found):
    project = store_of(tmp_path, " ".join(f"{word(n)}ville" for n in range(8)))
    assert ids(project.ask(words(0, length))) == entries(*found)


def test_a_rare_word_counts_for_more_and_of_equals_the_newest_comes_first(tmp_path):
    project = store_of(tmp_path, "Kiosks hum.", "Depots hum.", "Depots leak.")
    assert leads(project.ask("kiosks depots")) == entries(1, 3, 2)


def test_a_word_that_very_many_hold_only_adds_to_what_rarer_ones_found(tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "GATE_ROWS", 5)
    project = store_of(tmp_path, "Kiosk depot.", "Kiosk hums.", *(f"Depot {word(n)}." for n in range(6)))
    assert ids(project.ask("depot kiosk")) == entries(1, 2)
    assert project.ask("depot") == ""


@pytest.mark.parametrize(("holders", "offered"), [(3, 3), (4, 0)])
def test_the_postings_of_a_prompt_are_read_up_to_a_limit_for_all_its_words(tmp_path, monkeypatch, holders, offered):
    monkeypatch.setattr(engine, "GATE_ROWS", 5)
    project = store_of(tmp_path, "Kiosk.", "Kiosk hums.", *(f"Depot {word(n)}." for n in range(holders)))
    assert leads(project.ask("depot kiosk"))[2:] == entries(*range(2 + offered, 2, -1))


def test_each_entry_counts_by_the_line_of_a_prompt_that_fits_it_best(tmp_path):
    project = store_of(tmp_path, "Refund webhooks arrive twice.")
    assert in_full(project.ask(f"refund webhooks arrive twice\n{words(0, 30)}\nrefund")) == entries(1)


# ---- Files and edits


def test_a_file_brings_no_lead_by_the_request_alone(tmp_path):
    project = store_of(tmp_path, "Kiosks hum.")
    project.write("main.py", "")
    project.ask("depots", session="s")
    assert project.ask("kiosks", session="s") == ""
    assert project.open("main.py", session="s") == ""


def test_the_latest_request_ranks_a_files_leads(tmp_path):
    project = store_of(tmp_path, *(f"Firmware loader {name}." for name in ("kiosks", "depots", "hums", "leaks")))
    project.write("firmware/loader.c", "")
    assert leads(project.open("firmware/loader.c")) == entries(4)
    for prompt in ("zebras", "depots", "kiosks"):
        assert project.ask(prompt, session="s") == ""
    assert leads(project.open("firmware/loader.c", session="s")) == entries(1, 4)


def test_a_files_extension_is_none_of_its_words(tmp_path):
    project = store_of(tmp_path, "We left Kotlin.")
    project.write("main.kotlin", "")
    assert project.open("main.kotlin") == ""


def test_an_edit_needs_two_words_of_a_note(tmp_path):
    project = store_of(tmp_path, "Kiosk firmware.")
    assert edit(project, "a.c", "kiosk") == ""
    assert leads(edit(project, "a.c", "kiosk.firmware")) == entries(1)


@pytest.mark.parametrize(("holders", "uses"), [(2, 1), (1, 2)], ids=["the rarest", "the most used"])
def test_a_long_edit_counts_by_its_best_words(tmp_path, holders, uses):
    others = [f"{word(n)} {word(n + 100 * copy)}" for n in range(10, 60) for copy in range(1, holders + 1)]
    project = store_of(tmp_path, words(0, 5), *others)
    assert leads(edit(project, "a.c", words(10, 50) + f" {words(0, 5)}" * uses)) == entries(1)


# ---- Commands


def test_the_notes_that_hold_more_of_a_command_come_first(tmp_path):
    notes = ["git push origin --force wipes.", "git push is slow.", "git push origin is safe.", "Push in git."]
    assert leads(store_of(tmp_path, *notes).bash("git push origin --force")) == entries(1, 3, 2)


@pytest.mark.parametrize(("between", "first"), [(7, 2), (8, 1)])
def test_a_command_counts_by_its_first_ten_words(tmp_path, between, first):
    project = store_of(tmp_path, "git push is slow.", "git push origin is safe.")
    assert leads(project.bash(f"git push {words(0, between)} origin"))[0] == entries(first)[0]


def test_of_many_notes_on_a_command_the_newest_thirty_are_looked_at(tmp_path):
    notes = [{"text": f"git push {word(n)}.", "importance": 5 if n < 2 else 3} for n in range(31)]
    told = leads(store_of(tmp_path, *notes).bash("git push"))
    assert (told[0], "R001-E01" in told) == ("R001-E02", False)


@pytest.mark.parametrize(("earlier", "found"), [(4, [1]), (5, [])])
def test_a_step_counts_by_its_first_five_commands_that_say_anything(tmp_path, earlier, found):
    line = "ls -l; true; " + "make other; " * earlier + "git push"
    assert leads(store_of(tmp_path, "git push is slow.").bash(line)) == entries(*found)


def test_a_program_that_only_reads_brings_no_note_on_itself(tmp_path):
    assert store_of(tmp_path, "grep kiosk finds it.").bash("grep kiosk") == ""
