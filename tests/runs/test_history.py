"""`history` says what the runs did."""

import pytest
from support import DAY, Project


@pytest.fixture
def repo(tmp_path):
    """A run that worked, two idle ones a week later, and one that failed."""
    repo = Project(tmp_path / "project", session="agent").under_git({"app.py": ""})
    repo.work(("log", "Chose pnpm."), ("log", "Dropped the CDN."))
    repo.now += 7 * DAY
    repo.work()
    repo.work()
    repo.git("switch", "-c", "labels")
    repo("run", "--", "sh", "-c", "echo 'Login expired.' >&2; exit 1", status=1, session="")
    return repo


def test_it_is_newest_first_with_idle_runs_folded(repo):
    commit = repo.git("rev-parse", "--short=7", "HEAD").strip()
    assert repo("history").splitlines() == [
        f"R004 2026-07-16 12:00 on labels {commit}, fail: the agent exited with status 1: Login expired.",
        "R002 to R003: 2 idle runs",
        f"R001 2026-07-09 09:00 on main {commit}, success",
        "  R001-E01 Chose pnpm.",
        "  R001-E02 Dropped the CDN.",
    ]


def test_json_has_every_run(repo):
    runs = repo.json("history")
    assert [run["run"] for run in runs] == ["R004", "R003", "R002", "R001"]
    assert runs[-1] == {
        "run": "R001",
        "started": "2026-07-09T09:00:00Z",
        "outcome": "success",
        "why": "",
        "branch": "main",
        "commit": repo.git("rev-parse", "--short=12", "HEAD").strip(),
        "entries": ["R001-E01", "R001-E02"],
    }


@pytest.mark.parametrize(("flags", "count"), [(["--since", "3d"], 3), (["-n", "1"], 1), (["--since", "2027-01-01"], 0)])
def test_it_can_be_narrowed(repo, flags, count):
    assert len(repo.json("history", *flags)) == count


def test_an_open_run_is_listed_and_a_note_run_is_not(bimri):
    bimri.log("Typed by hand.")
    assert bimri("history") == "No runs.\n"
    bimri("start")
    assert [(run["run"], run["outcome"], run["branch"]) for run in bimri.json("history")] == [("R002", "open", None)]


def test_a_long_run_is_cut_short(bimri):
    bimri.cycle(*(("log", f"Step {number}.") for number in range(8)))
    assert bimri("history").endswith("  R001-E05 Step 4.\n  (3 more)\n")
