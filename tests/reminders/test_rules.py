"""Rules: entries that say when they apply. Their scopes, the brief's list, rules.md, and a full Tier 1."""

import json
import re

import pytest
from support import DAY, engine, ids, labels_in

RULES = ".bimri/rules.md"
VAT = "Round VAT per line: the tax office does."
MIGRATIONS = "Never edit a merged migration; add one."
DEPLOY = "Ask before deploying: it restarts the depots."


def scope_of(project, id):
    return project.json("recall", id)[0]["scope"]


def held(project, command):
    """The rules that a new conversation is shown before a command."""
    project.events += 1
    payload = {"hook_event_name": "PreToolUse", "session_id": f"held-{project.events}", "tool_name": "Bash"}
    said = project("hook", stdin=json.dumps({**payload, "tool_input": {"command": command}}), session="")
    return ids(said.replace("\\n", "\n"))


# ---- Writing one


@pytest.mark.parametrize(
    ("glob", "absent"), [("db/migratons/**", "db/migratons"), ("db/migrations/new.sql", ""), ("**/new/*.sql", "")]
)
def test_log_names_a_folder_that_the_project_lacks(bimri, glob, absent):
    bimri.write("db/migrations/0001.sql", "")
    said = bimri("log", MIGRATIONS, "--in", glob)
    assert "".join(re.findall(r"has no folder (\S+) yet", said)) == absent


@pytest.mark.parametrize(("typed", "meant"), [("migrations/**", "db/migrations/**"), ("src/*.py", "src/*.py")])
def test_a_glob_is_from_the_top_unless_its_folder_is_only_where_it_was_typed(bimri, typed, meant):
    for name in ("db/migrations/0001.sql", "db/src/a.py", "src/a.py"):
        bimri.write(name, "")
    bimri("start")
    assert scope_of(bimri, bimri.log(MIGRATIONS, "--in", typed, cwd=bimri / "db")) == {"in": [meant]}


def test_log_answers_with_the_id_and_what_brings_it_back(bimri):
    said = bimri("log", VAT, "--when", "prices; invoice", "--when", "sum", "--in", "*.py", "--before", "git push")
    assert said.startswith("R001-E01 is a rule.")
    assert [part for part in ("prices", "invoice", "sum", "*.py", "before git push") if part not in said] == []
    assert scope_of(bimri, "R001-E01") == {"when": ["prices", "invoice", "sum"], "in": ["*.py"], "before": ["git push"]}
    assert "before git push" in bimri("recall", "R001-E01")


def test_any_one_scope_is_enough(bimri):
    id = bimri.log(VAT, "--when", "checkout basket", "--in", "*.py", "--in", "tax/", "--before", "git push")
    assert ids(bimri.ask("Rework the checkout basket")) == [id]
    assert ids(bimri.open("src/new.py", tool="Write")) == [id]
    assert ids(bimri.open("tax/rates.csv", tool="Write")) == [id]
    assert held(bimri, "git push") == [id]


@pytest.mark.parametrize(
    "flags",
    [
        ["--when", ""],
        ["--when", " ; ;"],
        ["--when", "word " * 500],
        ["--in", ""],
        ["--in", "/"],
        ["--in", ".."],
        ["--in", "../other/**"],
        ["--in", "src/../../other/*.py"],
        ["--in", "..\\other\\*.py"],
        ["--in", "/etc/*.conf"],
        ["--in", "~/notes/*.md"],
        ["--in", "*.py", "--in", " "],
        ["--in", "{a,b}{c,d}{e,f}{g,h}"],
        ["--before", " "],
        ["--before", "A=1"],
        ["--before", "make test && make deploy"],
    ],
    ids=lambda flags: " ".join(flags)[:40],
)
def test_an_empty_scope_or_a_glob_that_leaves_the_project_is_refused(bimri, flags):
    id = bimri.log(VAT)
    before = bimri.files()
    assert flags[0] in bimri.refused("log", DEPLOY, *flags, status=2)
    assert flags[0] in bimri.refused("mark", "rule", id, *flags, status=2)
    assert bimri.files() == before


def test_a_scope_may_have_2000_characters_and_a_glob_three_choices(bimri):
    scope = {"when": ["x" * 2000], "in": ["{a,b}{c,d}{e,f}"]}
    assert scope_of(bimri, bimri.log(VAT, "--when", *scope["when"], "--in", *scope["in"])) == scope


def test_a_personal_rule_cannot_name_an_absolute_path(bimri):
    assert "--in" in bimri.refused("log", VAT, "--personal", "--in", bimri / "*.py", status=2)


def test_a_glob_is_kept_from_the_projects_top(repo):
    repo.commit({"db/migrations/001.sql": ""})
    repo("start")
    typed = {  # from db/
        "migrations": "db/migrations/",
        ".": "db/",
        "..": "**",
        "../labels.py": "labels.py",
        "*.sql": "*.sql",
        "db/migrations": "db/migrations/",
        "db\\migrations\\*.sql": "db/migrations/*.sql",
        str(repo / "db/**/*.sql"): "db/**/*.sql",
    }
    logged = {glob: repo.log(f"Rule {n}.", "--in", glob, cwd=repo / "db") for n, glob in enumerate(typed)}
    assert {glob: scope_of(repo, id)["in"][0] for glob, id in logged.items()} == typed


def test_signs_in_a_scope_survive_the_view_and_a_lost_cache(bimri):
    scope = {"when": ["100% [sic]"], "in": ["app/[id]/*.{ts,tsx}"], "before": ["psql -c 'drop x; commit'"]}
    id = bimri.log(VAT, *(word for name, (item,) in scope.items() for word in (f"--{name}", item)))
    bimri.edit(RULES, "Round VAT", "Always round VAT")
    bimri("start")
    (bimri / engine.CATALOG).unlink()
    assert scope_of(bimri, id) == scope


def test_a_secret_in_a_scope_is_masked(bimri):
    key = "ghp_" + "a1B2" * 9
    bimri.log(DEPLOY, "--when", f"using {key}", "--before", f"gh auth login {key}")
    assert bimri.holding(key) == []


def test_the_same_rule_again_adds_its_scope_and_no_second_rule(bimri):
    id = bimri.log(DEPLOY, "--before", "make deploy")
    for _ in range(4):
        assert bimri.log(DEPLOY, "--before", "make release") == id
    assert scope_of(bimri, id) == {"before": ["make deploy", "make release"]}
    assert held(bimri, "make deploy") == [id]


@pytest.mark.parametrize("flags", [[], ["--hot"], ["--core", "rule"]])
def test_mark_rule_makes_any_entry_one_and_frees_its_place(bimri, flags):
    id = bimri.log(MIGRATIONS, *flags)
    assert "db/**" in bimri("mark", "rule", id, "--in", "db/**")
    assert bimri.tier(1) == bimri.tier(2) == []
    assert ids(bimri.open("db/002.sql", tool="Write")) == [id]


def test_mark_rule_replaces_a_scope_and_without_one_keeps_it(bimri):
    id = bimri.log(MIGRATIONS, "--in", "db/**")
    bimri("mark", "rule", id, "--before", "alembic")
    bimri("mark", "rule", id)
    assert scope_of(bimri, id) == {"before": ["alembic"]}
    assert "mark rule" in bimri.refused("mark", "used", id, "--in", "db/**", status=2)


def test_a_locked_rule_stays_as_it_is(bimri):
    id = bimri.log(DEPLOY, "--before", "make deploy", "--locked")
    bimri.refused("mark", "rule", id, "--when", "never")
    bimri.refused("mark", "closed", id)
    bimri.refused("log", "Deploy at will.", "--supersedes", id)
    assert held(bimri, "make deploy") == [id]


def test_a_rule_never_fades_and_takes_no_place(bimri):
    id = bimri.log(VAT, "--when", "invoice", "-i", 1)
    for _ in range(3):
        bimri.now += 400 * DAY
        brief = bimri.work(("log", "Other work."), ("maintain",))
    assert labels_in(brief, id) == ""
    assert bimri.json("status")["tiers"] == {"1": 0, "2": 0, "3": 0}
    assert bimri.json("status")["rules"] == 1
    assert id not in bimri("maintain")


# ---- Coming back


def test_a_situation_counts_for_more_than_the_same_words_in_a_text(bimri):
    rule = bimri.log("Round per line here.", "--when", "basket totals")
    bimri.log("Round per line there: basket totals.")
    assert bimri.recall("basket totals")[0] == rule


def test_a_file_brings_its_rule_when_it_is_read_edited_or_created(bimri):
    id = bimri.log(MIGRATIONS, "--in", "db/migrations/**")
    for name in ("db/migrations/001.sql", "db/migrations/002.sql", "db/seed.txt"):
        bimri.write(name, "")
    told = [
        bimri.open("db/migrations/001.sql"),
        bimri.open("db/migrations/001.sql", tool="Edit"),
        bimri.open("db/migrations/deep/003.sql", tool="Write"),
        bimri.bash("cd db && cat > migrations/002.sql <<EOF\nselect 1;\nEOF"),
        bimri.bash("touch db/migrations/002.sql"),
        bimri.bash("*** Begin Patch\n*** Add File: db/migrations/002.sql\n+select 1;\n*** End Patch"),
    ]
    assert told == [f"{engine.REMINDER_HEADING}\n{id} (rule) {MIGRATIONS}"] * len(told)
    assert engine.REMINDER_HEADING not in bimri.open("db/seed.txt")


def test_a_rule_comes_first_and_even_to_a_context_that_is_full(bimri):
    bimri.write("notes.md", "".join(f"- cart.py note {n} " + "matters " * 45 + "\n" for n in range(40)))
    bimri.write("cart.py", "")
    bimri.write("tax.sql", "")
    first, late = bimri.log(VAT, "--in", "*.py", "-i", 1), bimri.log(MIGRATIONS, "--in", "*.sql")
    bimri("import", "notes.md")
    told = [bimri.open("cart.py", session="s") for _ in range(12)]
    assert ids(told[0])[0] == first
    assert told[-1] == ""
    assert ids(bimri.open("tax.sql", session="s")) == [late]


def test_a_personal_rule_comes_with_its_files_in_every_project(bimri):
    bimri.log("Indent with tabs.", "--in", "*.go", "--personal")
    bimri.log(VAT)
    assert "my:R001-E01 (rule) Indent with tabs." in bimri.open("main.go", tool="Write", session="s")
    assert bimri.open("other.go", tool="Write", session="s") == ""


@pytest.mark.parametrize(
    ("name", "head"),
    [
        (".claude/rules/infra.md", 'paths:\n  - "infra/**/*.tf"'),
        (".cursor/rules/infra.mdc", "description: Infra\nglobs: docs/*.md, infra/*.tf\nalwaysApply: false"),
        (".github/instructions/infra.instructions.md", 'applyTo: "**/*.{tf,tfvars}"'),
    ],
)
def test_an_imported_rule_keeps_its_files(bimri, name, head):
    bimri.write(name, f"---\n{head}\n---\n\nEvery resource carries a cost centre.\n")
    bimri("import", name)
    assert "(rule) " in bimri.open("infra/dns.tf", tool="Write")
    assert bimri.open("app.go", tool="Write") == ""


# ---- The brief


def test_the_brief_lists_after_tier_1_the_rules_that_nothing_else_brings_and_so_does_a_subagents(bimri):
    minor, major = bimri.log(VAT, "--when", "invoice"), bimri.log("Write dates in UTC.", "--when", "time", "-i", 5)
    bimri.log(MIGRATIONS, "--in", "db/**", "--when", "schema")
    bimri.log(DEPLOY, "--before", "make deploy")
    core, hot = bimri.log("Prices are in cents.", "--core", "rule"), bimri.log("Porting the labels.", "--hot")
    assert ids(bimri.hook("SessionStart", "s", source="startup"))[:4] == [core, major, minor, hot]
    assert ids(bimri.hook("SubagentStart", "s", agent_id="one")) == [core, major, minor]
    assert bimri.ask("Round the VAT of the invoice", session="s") == ""
    assert bimri.ask("Round the VAT of the invoice", session="s", agent_id="one") == ""


def test_the_list_has_an_end_and_the_rest_are_counted_and_still_come(bimri):
    last = bimri.log(VAT, "--when", "checkout basket", "-i", 1)
    bimri.append(RULES, "".join(f"- Rule {n} says that {'all is well and ' * 5}so on.\n" for n in range(60)))
    brief = bimri.hook("SessionStart", "s", source="startup")
    listed = re.findall(r"(?m)^R\S+ Rule .*\n", brief)
    assert [line.split()[2] for line in listed] == [str(n) for n in range(len(listed))]
    assert 2200 < len("".join(listed)) <= 2400
    assert f"({61 - len(listed)} more rules" in brief
    assert ids(bimri.ask("Rework the checkout basket", session="s")) == [last]


def test_what_finds_tier_1_full_becomes_a_rule_and_nobody_is_asked(bimri):
    bimri.configure(tier1_max=2)
    core = [bimri.log(text, "--core", "rule") for text in (MIGRATIONS, DEPLOY)]
    said = bimri("log", VAT, "--core", "rule")
    marked = bimri.log("Write dates in UTC.")
    assert "is a rule" in said
    assert "is a rule" in bimri("mark", "core", marked)
    brief = bimri("start")
    assert bimri.tier(1) == core
    assert sorted(ids(brief)) == [*core, said.split()[0], marked]
    assert "JUDGMENT" not in brief
    assert bimri.proposals() == []


def test_what_curation_adds_becomes_a_rule_and_is_never_proposed_for_removal(bimri):
    bimri.work(("log", "No Signed-off-by trailers in commit messages: the maintainers reject them.", "-i", 4))
    assert "1. add: R001-E01" in bimri("maintain")
    bimri("maintain", "--apply", 1)
    bimri.now += 90 * DAY
    assert "R001-E01" in ids(bimri.work(("log", "Other work.")))
    assert "R001-E01" in bimri.read(RULES)
    assert "R001-E01" not in bimri("maintain")


# ---- rules.md


def test_the_view_has_a_line_for_each_rule_with_its_scope(bimri):
    id = bimri.log(DEPLOY, "--when", "release; ship", "--in", "ops/**", "--before", "make deploy")
    assert f"[{id}] [I:3] [when: release; ship] [in: ops/**] [before: make deploy] {DEPLOY}\n" in bimri.read(RULES)
    assert id not in bimri.hot
    bimri("mark", "closed", id)
    assert id not in bimri.read(RULES)


def test_an_edited_scope_or_wording_holds_at_once_and_a_persons_headings_stay(bimri):
    id = bimri.log(DEPLOY, "--before", "make deploy")
    bimri.edit(RULES, f"[{id}]", f"## Releases\n<!-- Ana's -->\n[{id}]")
    bimri.edit(RULES, "[before: make deploy] Ask", "[before: make ship] [in: ops/] Always ask")
    assert held(bimri, "make deploy") == []
    assert held(bimri, "make ship") == [id]
    assert "Always ask" in bimri.open("ops/new.sh", tool="Write")
    bimri.log(VAT, "--when", "invoice")
    assert f"## Releases\n<!-- Ana's -->\n[{id}]" in bimri.read(RULES)


def test_a_deleted_line_ends_its_rule_but_a_deleted_file_comes_back(bimri):
    gone, kept = bimri.log(DEPLOY, "--before", "make"), bimri.log(VAT, "--before", "make")
    bimri.write(RULES, re.sub(rf"(?m)^\[{gone}\].*\n", "", bimri.read(RULES)))
    assert held(bimri, "make") == [kept]
    (bimri / RULES).unlink()
    bimri("start")
    assert VAT in bimri.read(RULES)
    assert held(bimri, "make") == [kept]


def test_a_bullet_with_a_scope_becomes_a_rule_at_the_next_start(bimri):
    bimri.log(VAT, "--when", "invoice")
    bimri.append(RULES, f"- [before: make deploy] {DEPLOY}\n")
    bimri("start")
    (id,) = held(bimri, "make deploy")
    assert bimri.text_of(id) == DEPLOY
    assert bimri.read(RULES).count(DEPLOY) == 1
