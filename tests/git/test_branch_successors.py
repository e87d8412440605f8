"""While a successor is another branch's, its predecessor still counts here. A close holds everywhere."""

import json

import pytest
from support import Project, ids, labels_in


@pytest.fixture(params=[[], ["--shared"]], ids=["private", "shared"])
def project(request, tmp_path):
    project = Project(tmp_path / "project")
    project.write("rates.py", "def load_rates():\n    pass\n")
    return project.wired(*request.param)


def on_a_branch(project, *commands):
    """Returns the first word that each command printed."""
    project.commit()
    project.git("checkout", "-qb", "try")
    printed = project.cycle(*commands)[1:-2]
    project.commit({"hook.py": "1\n"})
    project.git("checkout", "-q", "main")
    return [text.split()[0] for text in printed]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_what_a_branch_replaced_still_holds_on_main(project, is_deleted):
    project.log("npm", "--key", "pm", "--core", "fact")
    note = project.log("load_rates in rates.py must cache for an hour.")
    rule = project.log("Poll the carrier hourly.", "--in", "rates.py")
    on_a_branch(
        project,
        ("log", "pnpm", "--key", "pm"),
        ("log", "Rates come by webhook.", "--supersedes", note),
        ("log", "Never poll.", "--supersedes", rule),
    )
    if is_deleted:
        project.git("branch", "-qD", "try")
    assert "pm: npm" in project.work()
    assert {note, rule} <= set(ids(project.open("rates.py")))
    assert "superseded" not in " ".join(project.labels(note))


@pytest.mark.parametrize("how", ["merge --no-ff", "merge --squash", "cherry-pick"])
def test_once_the_branch_is_merged_only_the_successor_stands(project, how):
    old = project.log("Use npm.", "--core", "rule")
    (new,) = on_a_branch(project, ("log", "Use pnpm.", "--supersedes", old))
    brief = project.work()
    assert labels_in(brief, old) == ""
    assert "branch try" in labels_in(brief, new)
    project.commit({"other.py": ""})
    project.git(*how.split(), "try")
    project.commit()
    brief = project.work()
    assert ids(brief) == [new]
    assert labels_in(brief, new) == ""


def is_held(project, command):
    payload = {"hook_event_name": "PreToolUse", "session_id": f"on-{project.git('branch', '--show-current').strip()}"}
    payload.update(cwd=str(project.root), tool_name="Bash", tool_input={"command": command})
    return '"deny"' in project("hook", stdin=json.dumps(payload))


def test_a_rule_arrives_by_its_own_scope_until_its_successor_is_here(project):
    before = project.log("Ask before deploying.", "--before", "make deploy")
    inside = project.log("Poll the carrier hourly.", "--in", "rates.py")
    when = project.log("Round VAT per line.", "--when", "computing prices")
    on_a_branch(
        project,
        ("log", "Releases need a tag.", "--supersedes", before, "--before", "make release"),
        ("log", "Use the webhook.", "--supersedes", inside, "--in", "hook.py"),
        ("log", "Round once an invoice.", "--supersedes", when),
    )
    assert is_held(project, "make deploy")
    assert inside in ids(project.open("rates.py"))
    assert when in ids(project.work())
    project.git("checkout", "-q", "try")
    assert not is_held(project, "make deploy")
    assert inside not in ids(project.open("rates.py"))
    assert when not in ids(project.work())


def test_on_its_own_branch_only_the_successor_stands(project):
    old = project.log("Use npm.", "--core", "rule")
    (new,) = on_a_branch(project, ("log", "Use pnpm.", "--supersedes", old))
    project.git("checkout", "-q", "try")
    assert ids(project.work()) == [new]


def test_a_close_on_a_branch_holds_everywhere(project):
    id = project.log("Use npm.", "--core", "rule")
    on_a_branch(project, ("mark", "closed", id))
    assert ids(project.work()) == []


def test_closing_another_branchs_successor_restores_its_predecessor(project):
    old = project.log("Use npm.", "--core", "rule")
    (new,) = on_a_branch(project, ("log", "Use pnpm.", "--supersedes", old))
    project.git("branch", "-qD", "try")
    project("mark", "closed", new)
    assert ids(project.work()) == project.tier(1) == [old]


def test_a_restored_entry_is_not_superseded_again_when_a_cap_pushes_it_out(project):
    project.configure(tier2_max=2, tier2_hard=2)
    old = project.log("Use port 1111.", "--hot", "-i", 1)
    project("mark", "closed", project.log("Use port 2222.", "--supersedes", old))
    project("mark", "active", old)
    project.work(*(("log", text, "--hot", "-i", 4) for text in ("Otters swim.", "Herons nest.", "Zebras graze.")))
    assert old not in project.tier(2)
    assert "superseded" not in " ".join(project.labels(old))
