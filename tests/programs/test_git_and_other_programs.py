"""Git is asked in one way, whatever its user has set up, and no program is taken from the project."""

import os
import shutil

import pytest
from support import Project, ids

FILES = {"src/étiquettes.py": "def render_label(): pass\n", "lib/util.py": "LIMIT = 1\n", "lib/other.py": ""}
SETTINGS = {
    "colours": "color.ui=always color.grep=always color.diff=always color.status=always color.branch=always",
    "grep": "grep.fullName=true grep.lineNumber=true grep.column=true grep.patternType=perl submodule.recurse=true",
    "diff": "diff.noprefix=true diff.mnemonicPrefix=true diff.relative=true diff.renames=copies diff.context=9",
    "log": "log.showSignature=true log.follow=true log.decorate=full format.pretty=oneline log.date=relative",
    "paths": "core.quotePath=true core.abbrev=4 status.showUntrackedFiles=no column.ui=always core.pager=false",
}
VARIABLES = [
    {"GIT_DIR": "/nowhere", "GIT_WORK_TREE": "/nowhere", "GIT_INDEX_FILE": "/nowhere/index"},
    {"GIT_LITERAL_PATHSPECS": "1"},
    {"GIT_GLOB_PATHSPECS": "1"},
    {"GIT_NOGLOB_PATHSPECS": "1"},
    {"GIT_ICASE_PATHSPECS": "1"},
]


def agent_in(folder):
    return Project(folder, session="agent")


def configure(project, settings):
    for setting in settings.split():
        project.git("config", "--global", *setting.split("="))


def spy(project, path, then="exit 1"):
    """A program that leaves a mark. Returns its path, and the mark's."""
    mark = project.home / "ran"
    project.write(path, f'#!/bin/sh\necho "$0 $*" >>"{mark}"\n{then}\n')
    (project / path).chmod(0o755)
    return project / path, mark


def follow_a_function(project, git, env=None):
    id = project.log("render_label in étiquettes.py must emit A6.", env=env)
    assert ids(project.open("src/étiquettes.py", env=env)) == [id]
    (project / "src/étiquettes.py").rename(project / "lib/étiquettes.py")
    git.commit()
    assert project.json("recall", id, env=env)[0]["labels"] == []
    assert ids(project.open("lib/étiquettes.py", env=env)) == [id]
    project.write("lib/étiquettes.py", "")
    git.commit()
    assert project.json("recall", id, env=env)[0]["labels"] == ["render_label is gone"]


@pytest.mark.parametrize("settings", SETTINGS)
def test_claims_are_followed_under_any_settings_with_the_store_in_a_subfolder(tmp_path, settings):
    top = agent_in(tmp_path / "top").under_git({f"app/{name}": text for name, text in FILES.items()})
    configure(top, SETTINGS[settings])
    app = top.at("top/app")
    app("init", ".")
    follow_a_function(app, top)


@pytest.mark.parametrize("env", VARIABLES, ids=lambda env: next(iter(env)))
def test_claims_are_followed_under_gits_variables(repo, env):
    repo.commit(FILES)
    follow_a_function(repo, repo, env)


def note_on_a_branch(project):
    project.git("checkout", "-qb", "feature")
    project.commit({"lib/util.py": "LIMIT = 2\n"})
    id = project.log("LIMIT in lib/util.py is 2 now.", "--hot")
    project.git("checkout", "-q", "main")
    return id


def test_a_squashed_branch_is_recognised_under_all_those_settings(repo):
    repo.commit(FILES)
    configure(repo, " ".join(SETTINGS.values()))
    id = note_on_a_branch(repo)
    assert "feature" in " ".join(repo.labels(id))
    repo.git("merge", "--squash", "feature")
    repo.commit()
    assert repo.labels(id) == []


def test_no_program_that_gits_settings_name_is_run(repo):
    repo.commit({**FILES, ".gitattributes": "*.py diff=spy\n"})
    id = note_on_a_branch(repo)
    repo.commit({"lib/util.py": "LIMIT = 3\n"})
    program, mark = spy(repo, "../spy")
    names = "core.fsmonitor core.pager diff.external diff.spy.textconv diff.spy.command gpg.program"
    configure(repo, " ".join(f"{name}={program}" for name in names.split()))
    repo.log("render_label must emit A6.")
    assert id in repo.hook("SessionStart", source="startup")
    repo("maintain")
    repo.attempt("doctor")
    assert not mark.exists(), mark.read_text()


@pytest.mark.parametrize("leaving_out", ["blob:none", "tree:0"])
def test_a_partial_clone_never_fetches(tmp_path, leaving_out):
    origin = agent_in(tmp_path / "origin").under_git(FILES)
    origin.git("config", "uploadpack.allowFilter", "true")
    origin.git("clone", "-q", f"--filter={leaving_out}", f"file://{origin.root}", tmp_path / "clone")
    clone = origin.at("clone")
    id = note_on_a_branch(clone)
    for limit in (3, 4, 5):
        origin.commit({"lib/util.py": f"LIMIT = {limit}\n"})
    clone.git("pull", "-q")
    program, mark = spy(clone, "../serve", 'exec git-upload-pack "$@"')
    clone.git("config", "remote.origin.uploadpack", program)

    assert id in clone.hook("SessionStart", source="startup")
    clone.ask("What is the limit in util.py?")
    clone.open("lib/util.py")
    clone.hook("SessionEnd")
    for command in ("maintain", "status", "doctor"):
        clone.attempt(command)
    assert not mark.exists()
    clone.git("log", "-p")
    assert mark.exists()  # so there was something to fetch


def without_git(project):
    folder = project.home / "bin"
    folder.mkdir()
    for name in ("sh", "python3"):
        (folder / name).symlink_to(shutil.which(name, path=project.environment()["PATH"]))
    return {"PATH": str(folder)}


@pytest.mark.parametrize(
    "trouble, said",
    [
        (lambda project: {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}, "dubious ownership"),
        (lambda project: project.append(".git/config", "[broken"), "bad config"),
        (lambda project: project.write(".git/index", "torn"), "index"),
        (without_git, "git is not on PATH"),
    ],
    ids=["another owner", "broken settings", "a torn index", "no git"],
)
def test_a_git_that_fails_makes_nothing_gone_and_doctor_tells_why(repo, trouble, said):
    repo.commit(FILES)
    repo.wired()
    id = repo.log("render_label must emit A6.", "--hot")
    repo.git("mv", "src/étiquettes.py", "lib/print.py")
    env = trouble(repo)
    assert "gone" not in repo("start", env=env)
    assert repo.json("recall", id, env=env)[0]["labels"] == []
    later = repo.log("Keep lib/util.py small.", env=env)
    assert later in repo.open("lib/util.py", env=env)
    assert said in repo("doctor", env=env, status=1)


@pytest.mark.parametrize("place", ["", ".", "bin", "{root}", "{root}/bin", "{home}/link"])
def test_no_program_is_taken_from_the_project(repo, place):
    repo.commit(FILES)
    repo.wired()
    for path in ("git", "sh", "bin/git", "bin/sh"):
        _, mark = spy(repo, path)
    (repo.home / "link").symlink_to(repo / "bin")
    env = {"PATH": place.format(root=repo.root, home=repo.home) + os.pathsep + repo.environment()["PATH"]}
    id = repo.log("render_label must emit A6.", env=env)
    assert id in repo.open("src/étiquettes.py", env=env)
    repo.hook("SessionStart", source="startup", env=env)
    repo.attempt("doctor", env=env)
    assert not mark.exists(), mark.read_text()


def test_a_repository_at_home_still_uses_the_users_own_git(tmp_path):
    home = Project(tmp_path / "home").under_git({"app/labels.py": "def render_label(): pass\n"})
    app = home.at("home/app")
    _, mark = spy(home, "bin/git", f'exec {shutil.which("git")} "$@"')
    app("init", ".", env={"PATH": str(home / "bin")})
    app.log("render_label must emit A6.", env={"PATH": str(home / "bin")})
    assert mark.exists()
