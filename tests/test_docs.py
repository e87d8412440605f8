"""Every command and example line in the docs and the agent's files works as shown."""

import json
import re

import pytest
from support import COMMAND, REPO, Project, engine

PAGES = [*REPO.glob("*.md"), *REPO.glob("docs/*.md"), REPO / "templates/bimri/SKILL.md"]


def blocks(language):
    found = [(page, re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"))) for page in PAGES]
    return [pytest.param("".join(texts), id=page.name) for page, texts in sorted(found) if texts]


@pytest.fixture
def home_shop(tmp_path):
    project = Project(tmp_path / "home/shop")
    project.home = tmp_path / "home"
    return project.with_engine()


@pytest.mark.parametrize("script", blocks("sh"))
def test_every_command_runs(home_shop, script):
    home_shop.write("README.md", "Flags.")
    home_shop.write("leaked.txt", "a leaked string")
    home_shop("start")
    for line in script.splitlines():
        if not line.startswith("tests/run"):
            assert line.startswith("python3 bimri-engine.py ")
            home_shop.shell(line.replace("bimri-engine.py init", f"{engine.__file__} init"), "bash")


@pytest.mark.parametrize("lines", blocks("cron"))
def test_every_cron_line_runs(home_shop, lines):
    home_shop.write("bin/claude", "#!/bin/sh\necho ran\n")
    (home_shop / "bin/claude").chmod(0o755)
    home_shop.log("Something to curate.", "-i", 5)
    for line in lines.splitlines():
        printed = home_shop.shell(
            line.split(" ", 5)[5], env={"PATH": f"{home_shop / 'bin'}:{home_shop.environment()['PATH']}"}
        )
        assert ("ran\n" in printed) == ("claude" in line)
        assert home_shop.open_runs() == []


@pytest.mark.parametrize("text", blocks("bimri-hot"))
def test_hot_examples_parse(bimri, text):
    bimri.write("bimri.md", text)
    assert sum(bimri.json("status")["tiers"].values()) == text.count("\n[")
    assert bimri.json("status")["notices"] == []


@pytest.mark.parametrize("text", blocks("bimri-log"))
def test_log_examples_parse(bimri, text):
    bimri.write(".bimri/log/R047.md", text)
    assert bimri.outcomes() == {"partial": 1}
    assert "\nlike this one." in bimri("recall", "R047-E01")


@pytest.mark.parametrize("text", blocks("bimri-archive"))
def test_archive_examples_parse(bimri, text):
    bimri.write(".bimri/archive/2026-07.md", text)
    assert "archived by R053: status:closed" in bimri("recall", "R047-E02")


@pytest.mark.parametrize("shown", blocks("bimri-brief"))
def test_the_readmes_brief_is_real(bimri, shown):
    bimri("start")
    bimri.log("Store all amounts as integer cents: floats lost a cent on 3% of invoices.", "--core", "decision")
    bimri.log("Porting labels to the carrier's API v2; printing is left.", "-i", 4)
    bimri.log("Labels print too small; trying A6 at 203 dpi.")
    assert bimri("start") == shown


@pytest.mark.parametrize("name", engine.COMMANDS)
def test_every_help_has_an_example_that_is_valid(shop, name):
    example = re.search(r"example:\n  python3 bimri-engine.py (.*)", shop(name, "--help"))[1]
    for file in ("payload.json", "leaked.txt"):
        shop.write(file, "a leaked string")
    done = shop.execute(["sh", "-c", f"{' '.join(COMMAND)} {example}"], status=None)
    assert example.startswith(name)
    assert done.returncode != 2


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_every_setting_and_json_key_is_documented(shop):
    manual = (REPO / "docs/commands.md").read_text(encoding="utf-8")
    keys = [*shop.json("status"), *shop.json("recall", "P001")[0], *shop.json("maintain"), *shop.proposals()[0]]
    settings = set(engine.DEFAULTS) - {"bimri_version", "project_id", "prune_policy"}
    assert [name for name in (*keys, *settings) if f"`{name}`" not in manual] == []


def test_agents_md_is_short_and_claude_md_imports_it():
    guide = (REPO / "AGENTS.md").read_text(encoding="utf-8")
    assert len(guide) <= 2400
    assert guide.startswith("If no BIMRI BRIEF is in your context, run `python3 bimri-engine.py start`")
    assert (REPO / "CLAUDE.md").read_text() == "@AGENTS.md\n"


def test_a_lone_engine_makes_the_store_that_the_templates_show(bimri):
    bimri.with_engine().shell("python3 bimri-engine.py log x")
    assert bimri.hot == (REPO / "templates/BIMRI-MEMORY.template.md").read_text()
    template = json.loads((REPO / "templates/BIMRI-STATE.template.json").read_text())
    assert json.loads(bimri.read(".bimri/state.json")) == {**template, "project_id": "project", "run_count": 1}
