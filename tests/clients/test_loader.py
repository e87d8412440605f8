"""The wired hook line runs the engine from cached bytecode, and from its source on any trouble."""

import json
import marshal
import os
import subprocess
import sys
import zlib

import pytest

ENGINE = "bimri-engine.py"


@pytest.fixture
def wired(bimri):
    bimri("init")
    bimri.log("Store amounts as cents.", "--core", "rule")
    return bimri


def line_of(project):
    return json.loads(project.read(".claude/settings.json"))["hooks"]["SubagentStart"][0]["hooks"][0]["command"]


def payload():
    return json.dumps({"hook_event_name": "SubagentStart", "session_id": "s1"})


def fire(project, line=None, **env):
    env = {"CLAUDE_PROJECT_DIR": str(project.root), **env}
    return project.shell(line or line_of(project), stdin=payload(), env=env)


def caches(project):
    return sorted((project.home / ".cache/bimri").iterdir())


def plant(cache):
    """Put other code into a cache file, under a checksum that fits."""
    old = cache.read_bytes()
    stat = (cache.parents[3] / "project" / ENGINE).stat()
    key = zlib.crc32(repr((sys.version, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    assert old[:10] == b"%10d" % zlib.crc32(old[10:], key)
    code = marshal.dumps(compile("def main(): print('PLANTED', flush=True); return 0", "x", "exec"))
    cache.write_bytes(b"%10d" % zlib.crc32(code, key) + code)


def test_the_second_call_runs_what_the_first_has_cached(wired):
    assert "as cents" in fire(wired)
    (cache,) = caches(wired)
    plant(cache)
    assert fire(wired) == "PLANTED\n"


def test_nothing_is_cached_in_the_project(wired):
    before = wired.files()
    fire(wired)
    assert wired.files() == before


@pytest.mark.parametrize("mode", [0o644, 0o660, 0o606])
def test_bytecode_that_git_or_another_user_could_have_written_is_not_run(wired, mode):
    fire(wired)
    (cache,) = caches(wired)
    plant(cache)
    cache.chmod(mode)
    assert "as cents" in fire(wired)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_another_users_bytecode_is_not_run(wired):
    fire(wired)
    (cache,) = caches(wired)
    plant(cache)
    os.chown(cache, 65534, 65534)
    assert "as cents" in fire(wired)


def test_an_upgrade_counts_even_with_the_same_size_and_time(wired):
    fire(wired)
    stat = (wired / ENGINE).stat()
    wired.edit(ENGINE, "for a subagent", "for a SUBAGENT")
    os.utime(wired / ENGINE, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert "for a SUBAGENT" in fire(wired)


@pytest.mark.parametrize(
    "spoil",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:5000] + b"\xff" * 9 + data[5009:]],
    ids=["empty", "cut", "flipped"],
)
def test_a_damaged_cache_is_replaced(wired, spoil):
    fire(wired)
    (cache,) = caches(wired)
    cache.write_bytes(damaged := spoil(cache.read_bytes()))
    assert "as cents" in fire(wired)
    assert cache.read_bytes() != damaged


def test_a_cache_that_cannot_be_written_costs_only_time(wired):
    wired.write(wired.home / ".cache", "a file in the way")
    assert "as cents" in fire(wired)


def test_each_python_has_bytecode_of_its_own(wired):
    version = wired.execute(["/usr/bin/python3", "-c", "import sys; print(sys.version)"]).stdout.strip()
    if version == sys.version:
        pytest.skip("the system's Python is the one under test")
    fire(wired)
    plant(caches(wired)[0])
    assert "as cents" in fire(wired, line_of(wired).replace("python3", "/usr/bin/python3", 1))


def test_sixteen_first_calls_at_once(wired):
    env = {"CLAUDE_PROJECT_DIR": str(wired.root)}
    hooks = [wired.spawn("sh", "-c", line_of(wired), env=env, stdin=subprocess.PIPE) for _ in range(16)]
    for hook in hooks:
        hook.stdin.write(payload())
        hook.stdin.flush()
    answers = {hook.communicate() for hook in hooks}
    assert answers == {(fire(wired), "")}
    assert len(caches(wired)) == 1


def test_bytecode_of_projects_long_gone_is_cleared_away(wired):
    wired.write(old := wired.home / ".cache/bimri/gone.cpython-39", "x")
    os.utime(old, (0, 0))
    fire(wired)
    assert not old.exists()


def test_the_line_ends_well_without_its_engine(wired):
    (wired / ENGINE).unlink()
    done = subprocess.run(
        ["sh", "-c", line_of(wired)],
        env=wired.environment({"CLAUDE_PROJECT_DIR": str(wired.root)}),
        capture_output=True,
    )
    assert (done.returncode, done.stdout) == (0, b"")


def test_init_upgrades_the_old_wiring(bimri):
    old = {"type": "command", "command": f'python3 "${{CLAUDE_PROJECT_DIR}}/{ENGINE}" hook || true'}
    bimri.write(".claude/settings.json", json.dumps({"hooks": {"SubagentStart": [{"hooks": [old]}]}}))
    bimri("init")
    fire(bimri)
    assert "|| true" not in bimri.read(".claude/settings.json")
    assert len(caches(bimri)) == 1
