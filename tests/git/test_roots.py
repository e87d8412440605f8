"""Every command finds the same store from a subfolder, a linked worktree, a bare clone's worktrees and a submodule."""

import pytest
from support import Project


def subfolder(main):
    return main, main.at("project/src/deep")


def linked_worktree(main):
    return main, main.worktree("tree")


def subfolder_of_a_nested_worktree(main):
    main.worktree("project/.claude/worktrees/tree")
    return main, main.at("project/.claude/worktrees/tree/src")


def bare_clone(main, name="shop.git"):
    main.git("clone", "-q", "--bare", ".", main.root.parent / name)
    for words in (["shop/trunk", "main"], ["shop/feat/one", "-b", "one"]):
        main.git("--git-dir", main.root.parent / name, "worktree", "add", "-q", main.root.parent / words[0], *words[1:])
    return main.at("shop/trunk"), main.at("shop/feat/one")


def bare_clone_as_dot_git(main):
    return bare_clone(main, "shop/.git")


def worktree_of_a_submodule(main):
    outer = main.at("outer").wired()
    outer.git("submodule", "add", "-q", main.root, "inner")
    outer.git("-C", "inner", "worktree", "add", "-q", main.root.parent / "tree")
    return main.at("outer/inner"), main.at("tree")


def separate_git_folder(main):
    main.git("clone", "-q", "--separate-git-dir", main.root.parent / "shop.git", ".", main.root.parent / "shop")
    return main.at("shop"), main.at("shop").worktree("tree")


LAYOUTS = [
    subfolder,
    linked_worktree,
    subfolder_of_a_nested_worktree,
    bare_clone,
    bare_clone_as_dot_git,
    worktree_of_a_submodule,
    separate_git_folder,
]


@pytest.fixture
def main(tmp_path):
    return Project(tmp_path / "project", session="s1").wired()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_command_reaches_the_one_store(main, layout):
    home, away = layout(main)
    rule = home.log("Zebra rule.", "--core", "rule")
    stores = set(main.root.parent.rglob(".bimri"))
    away("init")
    assert "Zebra rule." in away.hook("SessionStart")
    assert "Zebra rule." in away("start")
    id = away.log("Giraffe finding, by canary77.", "--hot")
    away.write("notes.md", "- Imported otters swim upstream.\n")
    for command in (
        f"mark used {rule}", f"pattern Idea --evidence {id} --falsify No", "import notes.md", f"forget {rule}",
        "outcome success", "maintain", "history", "status", "index", "migrate", "close",
    ):  # fmt: skip
        away(*command.split())
    away("redact", stdin="canary77")
    assert home.text_of(id) == "Giraffe finding, by <redacted>."
    assert home.recall("otters")
    assert home.tier(1) == []
    assert {path for path in set(main.root.parent.rglob(".bimri")) - stores if "top" not in path.parts} == set()


@pytest.mark.parametrize("layout", [bare_clone, bare_clone_as_dot_git])
def test_a_bare_clones_memory_outlives_the_worktree_that_held_it(main, layout):
    trunk, feature = layout(main)
    id = feature.log("Zebra rule.", "--core", "rule")
    trunk.git("worktree", "remove", "--force", feature.root)
    assert trunk.text_of(id) == "Zebra rule."
    assert "Zebra rule." in trunk.hook("SessionStart")


def test_a_submodule_and_the_project_around_it_have_a_store_each(main):
    inner, _ = worktree_of_a_submodule(main)
    inner.log("Heron rule.", "--core", "rule")
    assert main.at("outer").recall("heron") == []


def test_a_store_in_a_subfolder_comes_back_there_after_a_clean(tmp_path):
    top = Project(tmp_path / "project", session="s1")
    top.git("init", "-q")
    package = top.at("project/shop")
    package("init")
    top.commit()
    package.log("Zebra rule.", "--core", "rule")
    top.git("clean", "-xdfq")
    assert "Zebra rule." in top.at("project/shop/src").hook("SessionStart")
    assert (package / "bimri.md").exists()
    assert not (top / "bimri.md").exists()


@pytest.mark.parametrize("layout", [linked_worktree, separate_git_folder])
def test_naming_a_worktree_as_the_root_reaches_the_one_store(main, layout):
    home, tree = layout(main)
    first = home.log("Zebra rule.", "--core", "rule")
    brief = tree("start", "--root", tree.root, cwd=tree.home)
    second = tree.log("Heron rule.", "--core", "rule", "--root", tree.root, cwd=tree.home)
    assert "Zebra rule." in brief
    assert "init --shared" not in brief
    assert "vanished" not in brief
    assert home.tier(1) == [first, second]


def test_a_worktree_finds_the_store_after_gits_folder_has_been_moved_out(repo):
    id = repo.log("Store amounts as integer cents.")
    repo.git("init", "-q", "--separate-git-dir", repo.root.parent / "elsewhere.git")
    assert repo.worktree("side").recall("cents") == [id]
