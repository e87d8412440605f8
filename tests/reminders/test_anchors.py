"""Which file brings an entry back, and what happens when the things that it names move or go."""

import shutil

import pytest
from support import Project, ids, labels_in, load_runs

RATES = "def load_rates():\n    pass\n"


@pytest.fixture
def repo(tmp_path):
    return Project(tmp_path / "project", session="agent")


def surely(repo, path):
    """The entries that a file brings back in full, as against those that it offers as leads."""
    return ids(repo.open(path).partition("perhaps relevant")[0])


def shown_for(repo, *paths):
    return [path for path in paths if surely(repo, path)]


def test_an_ambiguous_name_is_no_anchor(repo):
    repo.under_git({"a/index.ts": "", "b/index.ts": ""})
    repo.log("Keep index.ts sorted")
    assert shown_for(repo, "a/index.ts", "b/index.ts") == []
    repo.log("Keep b/index.ts free of side effects")
    assert shown_for(repo, "a/index.ts", "b/index.ts") == ["b/index.ts"]


def test_a_name_that_was_ambiguous_is_not_gone_when_its_files_are(repo):
    repo.under_git({"a/index.ts": "", "b/index.ts": ""})
    id = repo.log("Keep index.ts sorted")
    repo.git("rm", "-r", "a", "b")
    assert repo.labels(id) == []


def test_a_name_comes_with_every_file_that_holds_it_and_its_value_is_not_a_tests(repo):
    repo.under_git({"up.ts": "const maxTries = 3\n", "a.test.ts": "expect(maxTries).toBe(3)\n", "b.ts": ""})
    id = repo.log("maxTries must stay 3")
    assert shown_for(repo, "up.ts", "a.test.ts", "b.ts") == ["up.ts", "a.test.ts"]
    repo.write("a.test.ts", "expect(maxTries).toBeDefined()\n")
    assert repo.labels(id) == []


def test_a_folder_is_an_anchor_and_a_plain_word_is_none(repo):
    repo.under_git({"src/job.py": "", "job.py": "def run():\n    pass\n"})
    id = repo.log("Call `run` before touching src/")
    assert shown_for(repo, "src/job.py", "job.py") == ["src/job.py"]
    repo.git("rm", "-r", "src")
    assert repo.labels(id) == ["src/ is gone"]


def test_a_path_follows_its_file(repo):
    repo.under_git({"boot.sh": "echo 1\n", "tools/other.sh": ""})
    id = repo.log("boot.sh needs bash")
    repo.git("mv", "boot.sh", "tools")
    repo.commit({"tools/boot.sh": "echo 2\n"})
    assert repo.labels(id) == []
    assert ids(repo.open("tools/boot.sh")) == [id]


def test_a_definition_is_followed_until_only_prose_names_it(repo):
    repo.under_git({"rates.py": RATES})
    id = repo.log("load_rates caches hourly")
    repo.commit({"rates.py": "", "money.py": RATES})
    assert repo.labels(id) == []
    assert shown_for(repo, "money.py") == ["money.py"]
    repo.commit({"money.py": "", "CHANGELOG.md": "def load_rates is removed\n"})
    assert repo.labels(id) == ["load_rates is gone"]
    assert shown_for(repo, "money.py") == []


def test_what_never_existed_is_never_gone(repo):
    repo.under_git({"app.py": ""})
    id = repo.log("old_sync was removed; never recreate sync.py")
    assert repo.labels(id) == []
    repo.commit({"sync.py": "def old_sync():\n    pass\n"})
    assert ids(repo.open("sync.py")) == [id]
    repo.git("rm", "sync.py")
    assert repo.labels(id) == []


def test_a_name_that_leaves_the_file_named_with_it_is_gone_only_when_no_code_has_it(repo):
    repo.under_git({"rates.py": RATES})
    id = repo.log("load_rates in rates.py caches hourly")
    repo.commit({"rates.py": "", "money.py": RATES})
    assert labels_in(repo.open("rates.py"), id) == "0d"
    repo.commit({"money.py": ""})
    assert labels_in(repo.open("rates.py"), id) == "0d, load_rates is gone"


def test_a_definition_is_followed_though_the_note_names_another_file(repo):
    repo.under_git({"rates.py": RATES, "tax.py": ""})
    id = repo.log("load_rates must run before tax.py is imported")
    repo.commit({"rates.py": "", "prices.py": RATES})
    assert repo.labels(id) == []
    assert ids(repo.open("prices.py")) == [id]


def test_a_deleted_file_is_one_label_in_every_view_until_it_is_back(repo):
    repo.under_git({"rates.py": RATES})
    id = repo.log("load_rates in rates.py caches currency tables hourly", "--hot")
    (repo / "rates.py").unlink()
    assert repo.labels(id) == ["rates.py is gone"]
    assert labels_in(repo.work(), id) == "rates.py is gone"
    assert labels_in(repo.ask("Why are currency tables cached hourly?"), id) == "0d, rates.py is gone"
    assert repo.json("status")["doubtful"] == [f"{id}: rates.py is gone"]
    repo.write("lib/rates.py", RATES)
    repo.git("add", "lib")
    assert repo.labels(id) == []


def test_a_longer_name_does_not_keep_a_definition_alive(repo):
    repo.under_git({"rates.py": RATES})
    id = repo.log("load_rates caches hourly")
    repo.write("rates.py", RATES.replace("load_rates", "load_rates_async"))
    assert repo.labels(id) == ["load_rates is gone"]


def test_a_suffix_is_of_whole_segments(repo):
    repo.under_git({"src/my_labels.py": "", "src/labels.py": ""})
    repo.log("labels.py must emit A6.")
    assert shown_for(repo, "src/my_labels.py", "src/labels.py") == ["src/labels.py"]


def test_a_definition_that_moves_and_is_imported_back_is_followed(repo):
    repo.under_git({"a.py": RATES})
    repo.log("load_rates caches hourly")
    repo.commit({"a.py": "from b import load_rates\n", "b.py": RATES})
    assert repo.open("b.py")


@pytest.mark.parametrize("anchor", ["load_rates", "rates.py"])
def test_an_anchor_counts_however_late_in_the_text(repo, anchor):
    repo.under_git({"rates.py": RATES})
    preamble = "The nightly report was slow, and it took a long afternoon with the profiler to see that the cause was "
    assert [repo.log(f"{preamble}{anchor}.")] == surely(repo, "rates.py")


def test_an_untracked_file_anchors_and_an_ignored_copy_makes_no_rival(repo):
    repo.under_git({".gitignore": "build/\n"})
    repo.write("src/rates.py", RATES)
    repo.write("build/rates.py", RATES)
    repo.log("load_rates caches hourly")
    repo.log("rates.py is generated")
    assert ids(repo.open("src/rates.py")) == ["R002-E01", "R001-E01"]
    assert "R002-E01" not in surely(repo, "build/rates.py")


DEFINITIONS = {
    "a.py": ("fetch_quote", "class Broker:\n    async def fetch_quote(self):\n        pass\n"),
    "b.py": ("MAX_RETRIES", "MAX_RETRIES: int = 3\n"),
    "c.ts": ("useBasket", "export const useBasket = () => {}\n"),
    "d.ts": ("OrderRow", "export interface OrderRow {\n}\n"),
    "e.js": ("flushQueue", "class Pump {\n  async flushQueue(limit) {\n  }\n}\n"),
    "f.go": ("ServeLabel", "func (s *Server) ServeLabel(w io.Writer) error {\n}\n"),
    "g.go": ("RateCard", "type RateCard struct {\n}\n"),
    "h.rs": ("parse_manifest", "impl M {\n    pub(crate) async fn parse_manifest() {}\n}\n"),
    "i.rs": ("build_index", "pub const fn build_index() -> u8 { 1 }\n"),
    "J.java": ("chargeCard", "class J {\n    public static List<String> chargeCard(int cents) {\n    }\n}\n"),
    "K.kt": ("syncStock", "class K {\n    override suspend fun syncStock() = run { }\n}\n"),
    "l.rb": ("send_invoice", "class L\n  def self.send_invoice\n  end\nend\n"),
    "m.c": ("ring_push", "static int ring_push(struct ring *r, int v)\n{\n}\n"),
    "n.c": ("dup_name", "char *dup_name(const char *s) {\n}\n"),
    "O.cs": ("SaveOrder", "class O\n{\n    public async Task SaveOrder(Order o)\n    {\n    }\n}\n"),
    "p.php": ("renderCart", "<?php\nclass P {\n    public function renderCart() {}\n}\n"),
    "q.sh": ("deploy_site", "deploy_site() {\n  :\n}\n"),
    "r.swift": ("loadAvatar", "struct R {\n    mutating func loadAvatar() { }\n}\n"),
    "s.py": ("read_crlf", "import os\r\n\r\ndef read_crlf():\r\n    pass\r\n"),
}


def test_names_are_found_in_any_language(repo):
    repo.under_git({path: source for path, (_, source) in DEFINITIONS.items()})
    expected = {path: [repo.log(f"{name} is fragile.")] for path, (name, _) in DEFINITIONS.items()}
    assert {path: surely(repo, path) for path in DEFINITIONS} == expected


@pytest.mark.parametrize("spelling", ["`src/rates.py`", "(src/rates.py:12)", "./src/rates.py,", "{root}/src/rates.py."])
def test_a_path_is_found_however_it_is_set_in_the_text(repo, spelling):
    repo.under_git({"src/rates.py": ""})
    repo.log("Mind " + spelling.format(root=repo.root))
    assert repo.open("src/rates.py")


@pytest.mark.parametrize("path", ["Dockerfile", ".env.example", ".gitignore", "app/[id]/page.tsx", "données/été.py"])
def test_unusual_file_names_anchor(repo, path):
    repo.under_git({path: "", "app/page.tsx": ""})
    repo.log(f"Leave {path} as it is.")
    assert shown_for(repo, path, "app/page.tsx") == [path]


def test_an_entry_of_an_older_engine_is_matched_by_the_paths_that_it_names(repo):
    repo.under_git({"src/rates.py": RATES, "a/index.ts": "", "b/index.ts": ""})
    entries = [{"text": "rates.py is generated."}, {"text": "Keep index.ts sorted."}]
    load_runs(repo.root, [{"date": "2026-07-01T00:00:00Z", "entries": entries}])
    assert shown_for(repo, "src/rates.py", "a/index.ts") == ["src/rates.py"]
    shutil.rmtree(repo / "src")
    assert repo.labels("R001-E01") == []


def test_outside_git_paths_still_match(repo):
    repo.write("src/rates.py", RATES)
    id = repo.log("rates.py is generated.")
    assert ids(repo.open("src/rates.py")) == [id]


def test_a_worktree_resolves_against_its_own_files(repo):
    repo.under_git({"app.py": ""}).work()
    other = repo.worktree("rates")
    other.write("rates.py", RATES)
    id = other.log("load_rates caches hourly")
    assert labels_in(other.open("rates.py"), id) == "0d"
    assert repo.labels(id) == ["branch rates"]


def test_recall_about_lists_a_file_or_a_folder(repo):
    repo.under_git({"src/rates.py": RATES, "src/tax.py": "", "srcs/x.py": ""})
    rates, tax, other = map(repo.log, ["load_rates caches hourly", "tax.py rounds up", "x.py is scratch"])

    def about(path):
        return {result["id"] for result in repo.json("recall", "--about", path)}

    assert about("src/rates.py") == {rates}
    assert about("src/") == {rates, tax}
    assert about(".") == {rates, tax, other}
    (repo / "src/tax.py").unlink()
    assert about("src/tax.py") == {tax}


def test_recall_about_a_folder_needs_no_git(bimri):
    bimri.write("src/rates.py", RATES)
    id = bimri.log("src/rates.py caches hourly")
    assert bimri.recall("--about", "src") == [id]
