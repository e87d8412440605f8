"""`status --html`: every rule and current note, on one page that needs nothing else."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from support import FIXTURES, Project, load_runs, needs

HOSTILE = [
    "<script>document.title='hacked'</script>",
    "<img src=x onerror=\"document.title='hacked'\">",
    "</td></table></div><h1>Forged</h1><!--",
    "&lt;b&gt; & 'quoted' \"twice\" <plaintext>",
    "Wide" * 90,
]
WIDTHS = {"phone": 360, "desktop": 1280}
QUERIES = ["ZEBRA", "deploy  depots", "db/migrations", "has changed", "<script>", "(.*", ""]
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync
    --disable-component-update --window-size=1400,900"""
# Chromium's window cannot be as narrow as a phone, so each width is a frame, which reports on itself.
PROBE = """<script>
const all = selector => [...document.querySelectorAll(selector)];
const visible = () => all("#entries tr:has(td)").filter(row => row.offsetHeight).map(row => row.cells[0].textContent);
const seen = {
  title: document.title, text: document.body.innerText, rows: visible(), found: {},
  width: innerWidth, overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  narrowest: Math.min(...all("#entries td:last-child").map(cell => cell.offsetWidth)),
  elements: ["h1", "img", "script"].map(name => all(name).length),
  bars: all("svg[role=img] rect").filter(bar => bar.getBoundingClientRect().height > 2).length,
};
for (const query of QUERIES) {
  const box = document.querySelector("input[type=search]");
  box.focus();
  box.select();
  document.execCommand(query ? "insertText" : "delete", false, query);
  seen.found[query] = visible();
}
parent.postMessage(seen, "*");
</script>"""
FRAMES = """<pre></pre><script>
onmessage = event => document.querySelector("pre").append(JSON.stringify(event.data) + "\\n")</script>"""


def page_of(project):
    project("status", "--html", "report.html")
    return project.read("report.html")


def row_of(page, id):
    return html.unescape(re.search(rf"<tr><td>{id}</td>.*", page)[0])


@pytest.fixture(scope="module")
def browsed(tmp_path_factory):
    """What Chromium makes of one page at each width, and the IDs of that page's entries."""
    browser = needs(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium is not installed")
    shop = Project(shutil.copytree(FIXTURES / "v4-store", tmp_path_factory.mktemp("page") / "shop"), session="agent")
    shop.write("net.py", "RETRY_LIMIT = 25\n")
    shop("start")
    entries = {
        "long": shop.log("Mind the gap. " * 40 + "But never for a zebra.", "--when", "boarding"),
        "before": shop.log("Ask first: it restarts the depots.", "--before", "make deploy"),
        "in": shop.log("Never edit a merged one.", "--in", "db/migrations/**"),
        "changed": shop.log("RETRY_LIMIT in net.py is 25.", "--hot"),
    }
    for text in HOSTILE:
        for flags in ([], ["--hot"], ["--when", "<h1>When</h1>"]):
            shop.log(f"{text} {len(flags)}", *flags)
    shop("outcome", "fail", HOSTILE[2])
    shop("close")
    shop.write("net.py", "RETRY_LIMIT = 40\n")
    shop.configure(project_id="<b>shop</b>")
    shop.write("probed.html", page_of(shop) + PROBE.replace("QUERIES", json.dumps(QUERIES).replace("<", "\\u003c")))
    frames = [f'<iframe src="probed.html" width="{width}" height="800"></iframe>' for width in WIDTHS.values()]
    shop.write("frames.html", FRAMES + "".join(frames))
    command = [browser, *FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={shop.home}/browser"]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    command += ["--virtual-time-budget=2000", "--dump-dom", (shop / "frames.html").as_uri()]
    done = subprocess.run(command, env=shop.environment(), capture_output=True, text=True, timeout=120, check=True)
    reports = html.unescape(re.search(r"(?s)<pre>(.*?)</pre>", done.stdout)[1]).splitlines()
    return {seen["width"]: seen for seen in map(json.loads, reports)}, entries


@pytest.fixture(params=WIDTHS)
def seen(request, browsed):
    return browsed[0][WIDTHS[request.param]]


def test_it_fits_the_screen_and_draws_its_chart(seen):
    assert seen["overflow"] == 0
    assert seen["narrowest"] >= 280
    assert seen["bars"] > 25
    assert "Evidence: R004-E02" in seen["text"]


def test_stored_text_is_shown_as_text(seen):
    assert seen["title"] == "BIMRI: <b>shop</b>"
    assert seen["elements"] == [1, 0, 2]  # the heading; the filter and the probe
    for text in HOSTILE:
        assert seen["text"].count(text) >= 3


def test_the_filter_finds_words_scopes_and_labels_and_can_be_cleared(seen, browsed):
    entries, found = browsed[1], seen["found"]
    assert found["ZEBRA"] == [entries["long"]]
    assert found["deploy  depots"] == [entries["before"]]
    assert found["db/migrations"] == [entries["in"]]
    assert found["has changed"] == [entries["changed"]]
    assert len(found["<script>"]) == 3
    assert found["(.*"] == []
    assert found[""] == seen["rows"]


def test_it_loads_nothing_and_has_each_current_entry_once(shop):
    closed, rule = shop.log("The heron is fed."), shop.log("Ask first.", "--before", "make deploy")
    shop("mark", "closed", closed)
    page = page_of(shop)
    assert not re.search(r"https?:|<link|src=|url\(|@import", page)
    listed = re.findall(r"<tr><td>(R\d+-E\d+)</td>", page)
    results = shop.json("recall", "--since", "2026-01-01", "-n", 500)
    current = [result["id"] for result in results if "-E" in result["id"] and not result["closed"]]
    assert sorted(listed) == sorted(current)
    assert rule in listed
    assert closed not in listed


def test_a_teammates_entry_shows_its_author_wherever_it_stands(tmp_path):
    origin = Project(tmp_path / "origin").wired("--shared")
    origin.git("config", "user.name", "Ada")
    flags = ([], ["--hot"], ["--core", "fact"], ["--in", "db"])
    written = [origin.log(f"Fact {number}.", *given) for number, given in enumerate(flags)]
    origin.commit()
    page = page_of(origin.clone("clone"))
    assert ["by Ada" in row_of(page, id) for id in written] == [True] * 4


def test_beyond_two_thousand_notes_the_oldest_are_counted(bimri):
    entries = [{"text": f"Note {number}."} for number in range(67)]
    load_runs(bimri.root, [{"date": f"2026-06-{day:02}T00:00:00Z", "entries": entries} for day in range(1, 31)])
    page = page_of(bimri)
    assert "Current notes (2,000)" in page
    assert "10 older entries are left out" in page
    assert page.count("<tr><td>R030-E") == 67
    assert page.count("<tr><td>R001-E") == 57


def test_it_holds_nothing_that_was_typed(repo):
    repo.log("The stockroom door sticks in winter.")
    assert repo.ask("Does the stockroom door stick in winter, heron?")
    repo.converse("later", "Feed the heron.")
    assert "heron" in repo("status")
    assert "heron" not in page_of(repo)


def test_it_overwrites_only_an_earlier_report(bimri):
    bimri.log("x")
    assert page_of(bimri) == page_of(bimri)
    assert "not an earlier report" in bimri.refused("status", "--html", "bimri.md")
    assert "Tier 1" in bimri.hot
