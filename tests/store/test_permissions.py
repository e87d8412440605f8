"""A store that cannot be written, and files that cannot be read."""

import json
import os
import shutil

import pytest
from support import COMMAND, wait_for


@pytest.fixture
def unprivileged(bimri):
    """Runs a command for which file modes count, as they do not for root."""
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.getuid() == 0)
    if prefix and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv for this")
    bimri.cycle(("log", "Deploys need the VPN.", "--core", "rule"))
    yield lambda *command, **more: bimri.execute([*prefix, *COMMAND, *command], **more)
    bimri.shell("chmod -R u+rwX .")


def test_with_a_read_only_store_the_agent_starts_and_questions_are_answered(bimri, unprivileged):
    bimri.shell("chmod -R a-w .")
    brief = unprivileged("start").stdout
    assert "Deploys need the VPN." in brief
    assert "A write failed" in brief
    assert unprivileged("run", "--skip-if-running", "--", "echo", "ran").stdout == "ran\n"
    assert "R001-E01" in unprivileged("recall", "vpn").stdout
    assert "1 run" in unprivileged("status").stdout
    assert "Permission denied" in unprivileged("log", "Not taken.", status=1).stderr


@pytest.mark.parametrize(
    "name", ["inbox/note.txt", "local/ledger.json", "local/catalog.sqlite", "log/R001.md", "rules.md"]
)
def test_one_unreadable_file_costs_only_that_file(bimri, unprivileged, name):
    bimri("recall", "vpn")
    bimri.append(f".bimri/{name}", "\n")
    (bimri / ".bimri" / name).chmod(0)
    assert "Deploys need the VPN." in unprivileged("start").stdout
    assert unprivileged("log", "We use pnpm.", "--key", "packages").stdout.startswith("R002-E01")
    assert "R002-E01" in unprivileged("recall", "pnpm").stdout


def test_a_dead_run_that_cannot_be_closed_holds_up_no_other(bimri, unprivileged):
    def die():
        unprivileged("run", "--", "sh", "-c", "kill -9 $PPID", status=-9)
        wait_for(lambda: "owner alive" not in unprivileged("status").stdout)

    die()
    (bimri / ".bimri/log/R002.md").chmod(0o444)
    die()
    brief = unprivileged("start").stdout
    assert "R003: overflow" in brief
    assert "R002 cannot be closed" in brief


@pytest.mark.parametrize("cache", ["kept", "lost"])
def test_a_read_only_store_answers_with_the_edits_that_it_cannot_record(bimri, unprivileged, cache):
    rule = bimri.log("Round per line.", "--when", "prices")
    bimri.edit("bimri.md", "the VPN", "the tunnel")
    bimri.edit(".bimri/rules.md", "per line", "per order")
    if cache == "lost":
        shutil.rmtree(bimri / ".bimri/local")
    bimri.shell("chmod -R a-w .")
    before = bimri.files()
    brief = unprivileged("start").stdout
    assert "Deploys need the tunnel." in brief
    assert f"{rule} Round per order." in brief
    assert "R001-E01" in unprivileged("recall", "tunnel").stdout
    assert bimri.files() == before


def test_a_view_that_cannot_be_written_costs_no_decision_and_repeats_no_edit(bimri, unprivileged):
    bimri.edit("bimri.md", "the VPN", "the tunnel")
    bimri.root.chmod(0o555)
    unprivileged("mark", "closed", "R001-E01")
    before = bimri.files()
    assert json.loads(unprivileged("recall", "--json", "tunnel").stdout)[0]["closed"]
    assert bimri.files().keys() == before.keys()
    bimri.root.chmod(0o755)
    assert bimri.json("status")["tiers"]["1"] == 0
    assert "tunnel" not in bimri.hot
