"""Damaged files, and failing writes."""

import resource
import shutil

import pytest
from support import COMMAND, DAY, REPO, load_runs

STATE = ".bimri/state.json"


@pytest.mark.parametrize("damage", [lambda text: "", lambda text: text.rstrip()[:-1] + ",}", lambda text: "[]"])
def test_a_damaged_state_is_never_overwritten_and_pauses_decay(shop, damage):
    shop.write(STATE, text := damage(shop.read(STATE)))
    shop.now += 100 * DAY
    brief = shop("start")
    assert "BRIEF R041" in brief
    assert "state.json" in brief
    assert "nothing is archived for decay" in brief
    shop("close")
    assert "BRIEF R042" in shop("start")
    assert shop.read(STATE) == text
    assert "R030-E01" in shop.tier(2)


@pytest.mark.parametrize(
    "change", [lambda path: path.unlink(), lambda path: path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())]
)
def test_a_missing_state_or_a_byte_order_mark_is_no_damage(shop, change):
    change(shop / STATE)
    brief = shop("start")
    assert "BRIEF R041" in brief
    assert "state.json" not in brief
    assert '"run_count": 41' in shop.read(STATE)


@pytest.mark.parametrize(
    ("name", "value"),
    [("cadence_class", "weekly"), ("tier2_max", "2O"), ("tier2_max", 2.5), ("tier1_max", 0), ("tier3_max", True),
     ("flag_threshold", -1), ("tier2_hard", 5),
     ("exclude", "*.md"), ("capture", "yes"), ("maintenance_mode", ["auto"])],
)  # fmt: skip
def test_a_bad_setting_is_named(shop, name, value):
    shop.configure(**{name: value}).now += 100 * DAY
    assert f" {name} is " in shop("start")
    assert len(shop.tier(2)) == 8


def test_a_setting_is_read_as_it_was_plainly_meant(shop):
    shop.configure(cadence_class=" Daily_Cron", tier1_max="10", tier3_max=5.0, flag_threshold="0.4")
    status = shop.json("status")
    assert (status["cadence"], status["caps"], status["notices"]) == ("daily_cron", {"1": 10, "2": 20, "3": 5}, [])


def test_a_run_id_is_never_reused(shop):
    shop.configure(run_count=3)
    assert "BRIEF R041" in shop("start")
    shop.configure(run_count=60)
    assert "BRIEF R061" in shop("start")
    shutil.rmtree(shop / ".bimri")
    assert "BRIEF R041" in shop("start")


@pytest.mark.parametrize("text", ["", "{", "[1]", '{"runs": {"R001": 5}, "count": "x"}'])
def test_a_broken_ledger_is_only_a_cache(shop, text):
    shop("start")
    shop.write(".bimri/local/ledger.json", text)
    assert shop.log("x") == "R041-E01"
    assert shop("close").startswith("R041 closed")


def test_a_write_that_fails_half_way_leaves_everything_whole(shop, monkeypatch):
    monkeypatch.delenv("COVERAGE_PROCESS_START", raising=False)  # the size limit would stop coverage's own file
    shop("start")
    before, backups = shop.hot, {name: data for name, data in shop.files().items() if "backups" in name}

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    def limited(*args, status):
        no_bytecode = {"PYTHONDONTWRITEBYTECODE": "1"}  # Python would save a part of it, for other tests to load
        return shop.execute([*COMMAND, *args], status=status, env=no_bytecode, preexec_fn=limit)

    assert limited("log", "Kept.", "--hot", status=0).stdout.startswith("R041-E01")
    assert "R041.md" in limited("log", "x" * 3000, status=1).stderr
    assert "xxx" not in shop.run_log("R041")
    assert shop.hot == before
    assert backups.items() <= shop.files().items()
    assert not list(shop.root.rglob("*.tmp"))
    assert "Store all amounts" in limited("start", status=0).stdout
    assert "R041-E01 Kept." in shop("start")
    assert "R041-E01" in shop.tier(2)


def test_a_stray_byte_in_a_log_is_kept_and_harms_nothing(shop):
    shop.append(".bimri/log/R003.md", b"[ID:R003-E02] [I:3] caf\xe9 supplier\n")
    shop("start")
    shop("mark", "active", "R003-E02")
    shop("index")
    assert shop.recall("supplier")[0] == "R003-E02"
    assert "supplier" in shop("start")
    assert b"caf\xe9 " in (shop / ".bimri/log/R003.md").read_bytes()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            lambda text: text.replace("[R022", "<<<<<<< HEAD\n=======\n>>>>>>> theirs\n[R022").encode(),
            "bimri.md:25 has merge conflict",
        ),
        (lambda text: text.encode("utf-16"), "not UTF-8"),
        (lambda text: text.replace("\n", "\r").encode(), "line ends"),
        (lambda text: text.encode() + b"x" * (4 << 20), "over 4 MB"),
    ],
)
def test_a_hot_file_that_cannot_be_trusted_is_left_alone(shop, spoil, cause):
    shop.cycle()
    sound = shop.hot
    shop.write("bimri.md", data := spoil(sound))
    brief = shop("start")
    assert cause in brief
    assert "Store all amounts" in brief
    id = shop.log("Kept.", "--hot", "-i", 5)
    shop("mark", "closed", "R001-E01")
    shop("maintain")
    shop("close")
    assert (shop / "bimri.md").read_bytes() == data
    assert "removed-by-hand" not in shop.archive
    assert cause.split()[-1] in shop("doctor", status=1)
    shop.write("bimri.md", sound)
    shop("status")
    assert id in shop.tier(2)
    assert "R001-E01" not in shop.tier(1)


def test_runs_sort_as_numbers(bimri):
    bimri.configure(run_count=997)
    briefs = [bimri.cycle(("log", "Same.", "--hot"), hours=0)[0] for _ in range(5)]
    runs = ["R998", "R999", "R1000", "R1001", "R1002"]
    assert "Last run R1001" in briefs[-1]
    assert [run["id"] for run in bimri.json("status")["latest"]] == runs
    shutil.rmtree(bimri / ".bimri/local")
    (bimri / STATE).unlink()
    assert "BRIEF R1003" in bimri("start")
    assert [row.split("-")[0] for row in bimri.read(".bimri/index.tsv").split("\n") if "\tlog\t" in row] == runs


def test_start_log_and_close_read_few_logs(bimri):
    load_runs(bimri.root, [{"date": "2026-07-01T00:00:00Z", "entries": [{"text": "Old."}]}] * 300)
    bimri.cycle()
    watch = (
        "import sys, launch; sys.addaudithook(lambda event, args: event in ('open', 'os.scandir')"
        " and print(event, args[0], file=sys.stderr)); launch.engine.main()"
    )
    for command in (["start"], ["log", "x", "--hot"], ["close"]):
        seen = bimri.execute(["python3", "-c", watch, *command], env={"PYTHONPATH": str(REPO / "tests/support")}).stderr
        assert 0 < seen.count("/log/R") < 30
        assert ".bimri/log\n" not in seen.replace("open " + str(bimri / ".bimri/log") + "\n", "")
    assert "R302-E01\tlog" in bimri.read(".bimri/index.tsv")
    bimri("maintain")
    assert "R001-E01\tlog" in bimri.read(".bimri/index.tsv")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        (".bimri/inbox/a.txt", "Zebra note\r\n".encode("utf-16")),
        (".bimri/log/R050.md", b"# Run R050 | 2026-06-10T09:00:00Z | interactive\r[ID:R050-E01] Zebra.\r"),
        (".bimri/archive/2026-01.md", "[ARCHIVED:R001 2026-01-01] [cap] [R001-E09] Zebra.".encode("utf-16")),
    ],
)
def test_a_file_that_cannot_be_searched_is_named(bimri, name, data):
    bimri.log("First.")
    bimri.write(name, data)
    assert f"{name}:1: is not UTF-8" in bimri("doctor", status=1)


def test_a_line_outlives_its_deleted_log(bimri):
    bimri.work(("log", "Never deploy on a Friday.", "--core", "rule", "--locked"), ("log", "Port labels.", "--hot"))
    bimri.work()
    (bimri / ".bimri/log/R001.md").unlink()
    assert "Never deploy on a Friday." in bimri.work()
    assert (bimri.tier(1), bimri.tier(2)) == (["R001-E01"], ["R001-E02"])
    assert "is locked" in bimri.refused("mark", "closed", "R001-E01")
