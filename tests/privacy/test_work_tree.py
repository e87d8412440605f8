"""A user install and the plugin write nothing in a work tree, and a store in a project hides itself."""

import json
import random
import shutil
import sys
import tarfile

import pytest
from support import DAY, needs
from support.user_install import RULE, User, make_repository, work_tree

PACKAGE = {
    "package.json": '{"name": "shop", "version": "1.0.0"}',
    "pyproject.toml": '[project]\nname = "shop"\nversion = "1"\n',
    "src/app.py": "RETRY_LIMIT = 25\n",
    "NOTES.md": "# Notes\n\n- The depot closes at noon on Fridays, so ship before then.\n",
}
MCP_LOG = {"id": 1, "method": "tools/call", "params": {"name": "log", "arguments": {"text": "Through the server."}}}
COMMANDS = [
    ("log", "RETRY_LIMIT in src/app.py is 25."),
    ("log", "Porting the labels.", "--hot"),
    ("log", "Ask before deploying.", "--before", "make deploy", "--in", "src/**"),
    ("log", "Answer in British English.", "--personal", "--core", "pref"),
    ("pattern", "Fridays are slow.", "--evidence", "R001-E01", "--falsify", "A quick Friday."),
    ("mark", "used", "R001-E01"),
    ("outcome", "partial", "Half done."),
    ("recall", "cents"),
    ("import", "NOTES.md"),
    *((name,) for name in "start close status history maintain index doctor migrate".split()),
]


def steps_in(user):
    """One of everything that an agent, a client or a person does."""
    call = {"tool_name": "Bash", "tool_input": {"command": "make deploy"}}
    return [
        *(lambda words=words: user.attempt(*words) for words in COMMANDS),
        *(lambda name=name: user.hook(name) for name in ("SessionStart", "SubagentStart", "Stop", "SessionEnd")),
        lambda: user("hook", "--user", stdin=json.dumps({"hook_event_name": "PreToolUse", "session_id": "s", **call})),
        lambda: user.hook("UserPromptSubmit", prompt="Why is the retry limit 25?"),
        lambda: user.open("src/app.py", tool="Edit", session=user.session),
        lambda: user.bash("make test", "Exit code 2\nKeyError: cents", session=user.session),
        lambda: user.attempt("log", "From a subfolder.", cwd=user / "src"),
        lambda: user.attempt("forget", user.log("A slip.")),
        lambda: user.attempt("redact", stdin="Fridays"),
        lambda: user.attempt("hook", "--user", stdin="not JSON"),
        lambda: user.converse(f"talk-{user.now}", "Patch this for Walrus Ltd."),
        lambda: setattr(user, "now", user.now + 40 * DAY),
    ]


@pytest.mark.parametrize(
    ("wiring", "kind"),
    [("init", "repository"), ("init", "plain"), ("init", "worktree"), ("init", "team's"), ("plugin", "repository")],
)
def test_any_mix_of_commands_and_hooks_leaves_the_work_tree_as_it_was(bimri, wiring, kind):
    for name, text in PACKAGE.items():
        bimri.write(name, text)
    if kind == "team's":
        bimri.wired("--shared").log("A rule of theirs.", "--core", "rule")
        bimri.git("rm", "-rq", ".claude", "bimri-engine.py")
        bimri.commit()
        bimri = bimri.clone("clone")
    elif kind != "plain":
        make_repository(bimri)
    user = User(bimri.worktree("side").root if kind == "worktree" else bimri.root, session="agent")
    before = work_tree(user), work_tree(bimri)
    if wiring == "init":
        user.installed()
    user.hook("SessionStart")
    user.log(RULE, "--core", "rule")
    steps = steps_in(user)
    random.Random(wiring + kind).shuffle(steps)
    for step in steps:
        step()
        assert (work_tree(user), work_tree(bimri)) == before
    assert RULE in user.hook("SessionStart", "last")
    assert len(user.stores) == 1


def test_nor_do_the_wrapper_and_the_server_write_there(bimri):
    user = User(make_repository(bimri).root).installed()
    before, launcher = work_tree(user), [sys.executable, user.data / "bimri.py"]
    user.execute([*launcher, "run", "--", *launcher, "log", "Through the wrapper."])
    user.execute([*launcher, "mcp"], stdin=json.dumps({"jsonrpc": "2.0", **MCP_LOG}) + "\n")
    assert user.notes() == ["Through the server.", "Through the wrapper."]
    assert work_tree(user) == before


def test_a_checkouts_own_engine_also_keeps_out_of_the_work_tree_of_a_user_who_has_installed(repo):
    before = work_tree(repo)
    repo("init", "--user")
    repo.log(RULE)
    assert work_tree(repo) == before
    assert User(repo.root).notes() == [RULE]


def pack_with_npm(project, target):
    npm = needs(shutil.which("npm"), "npm is not installed")
    flags = ["--offline", "--no-update-notifier", "--silent", "--pack-destination", target]
    project.execute([npm, "pack", *flags], env={"PATH": f"{npm.rpartition('/')[0]}:/usr/bin:/bin"})


def pack_with_hatchling(project, target):
    project.execute([sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", target])


@pytest.mark.parametrize(
    ("pack", "flags", "own_list"),
    [
        (pack_with_npm, ["--user"], False),
        (pack_with_npm, [], False),
        (pack_with_npm, [], True),
        (pack_with_npm, ["--shared"], True),
        (pack_with_hatchling, ["--user"], False),
        (pack_with_hatchling, [], False),
    ],
)
def test_a_package_holds_no_note_and_no_prompt(bimri, tmp_path, pack, flags, own_list):
    bimri.under_git({**PACKAGE, **({".npmignore": "*.log\n"} if own_list else {})}, private=False)
    bimri("init", *flags)
    project = User(bimri.root) if "--user" in flags else bimri
    project.log("Otter Inc pays late.", "--core", "fact")
    project.converse("talk", "Patch this for Walrus Ltd.")
    assert project.recall("Walrus")
    (target := tmp_path / "dist").mkdir()
    pack(project, target)
    with tarfile.open(next(target.iterdir())) as package:
        packed = b"".join(package.extractfile(member).read() for member in package if member.isfile())
    assert b"RETRY_LIMIT = 25" in packed
    assert b"Otter Inc" not in packed
    assert b"Walrus Ltd" not in packed


@pytest.mark.parametrize("name", [".npmignore", ".dockerignore"])
def test_init_adds_its_block_only_to_an_ignore_file_that_exists(bimri, name):
    bimri("init")
    assert not (bimri / name).exists()
    bimri.write(name, "*.log\n")
    bimri("init")
    assert {"*.log", "/bimri.md", "/.bimri"} <= set(bimri.read(name).split("\n"))


@pytest.mark.parametrize("folder", [".", "apps/[shop] 1"])
@pytest.mark.parametrize("flags", [[], ["--shared"]])
def test_on_a_branch_from_before_init_git_sees_no_private_file(bimri, folder, flags):
    bimri.under_git({f"{folder}/app.py": ""}, private=False).git("branch", "release")
    bimri("init", folder, *flags)
    bimri.log("Otter Inc pays late.", "--core", "fact", cwd=bimri / folder)
    bimri.commit()
    bimri.git("switch", "-q", "release")
    assert "bimri" not in bimri.changes()
    assert "Otter" in bimri.read(f"{folder}/bimri.md")


def test_a_late_git_init_sees_none_of_a_store_that_was_never_wired(bimri):
    bimri.log("Otter Inc pays late.")
    bimri.git("init", "-q")
    assert ".bimri" not in bimri.changes()
    bimri("start")
    assert bimri.changes() == ""
