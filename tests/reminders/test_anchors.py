"""Which file brings an entry back, and what happens when the things that it names move or go."""

import shutil

import pytest
from support import Project, ids, labels_in, load_runs

RATES = "def load_rates():\n    pass\n"


@pytest.fixture
def repo(tmp_path):
    return Project(tmp_path / "project", session="agent")


def shown_for(repo, *paths):
    return [path for path in paths if repo.open(path)]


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


def test_a_test_that_mocks_a_function_does_not_define_it(repo):
    repo.under_git({"up.ts": "export function retryUpload() {}\n", "up.test.ts": "const retryUpload = jest.fn()\n"})
    repo.log("retryUpload must stay idempotent")
    assert shown_for(repo, "up.ts", "up.test.ts") == ["up.ts"]


def test_plain_words_and_folders_are_no_anchors(repo):
    repo.under_git({"src/job.py": "def run():\n    pass\n"})
    repo.log("Call `run` before touching src/")
    assert repo.open("src/job.py") == ""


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
    assert shown_for(repo, "rates.py", "money.py") == ["money.py"]
    repo.commit({"money.py": "", "CHANGELOG.md": "def load_rates is removed\n"})
    assert repo.labels(id) == ["load_rates is gone"]
    assert shown_for(repo, "rates.py", "money.py", "CHANGELOG.md") == []


def test_what_never_existed_is_never_gone(repo):
    repo.under_git({"app.py": ""})
    id = repo.log("old_sync was removed; never recreate sync.py")
    assert repo.labels(id) == []
    repo.commit({"sync.py": "def old_sync():\n    pass\n"})
    assert ids(repo.open("sync.py")) == [id]
    repo.git("rm", "sync.py")
    assert repo.labels(id) == []


def test_a_definition_that_leaves_the_file_named_with_it_is_gone(repo):
    repo.under_git({"rates.py": RATES})
    id = repo.log("load_rates in rates.py caches hourly")
    repo.commit({"rates.py": "", "money.py": RATES})
    assert labels_in(repo.open("rates.py"), id) == "0d, load_rates is gone"


def test_a_definition_is_followed_though_the_note_names_another_file(repo):
    repo.under_git({"rates.py": RATES, "tax.py": ""})
    id = repo.log("load_rates must run before tax.py is imported")
    repo.commit({"rates.py": "", "prices.py": RATES})
    assert repo.labels(id) == []
    assert shown_for(repo, "rates.py", "prices.py") == ["prices.py"]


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


def test_a_name_defined_twice_is_no_anchor(repo):
    repo.under_git({"a.py": RATES, "b.py": RATES})
    repo.log("load_rates caches hourly")
    assert shown_for(repo, "a.py", "b.py") == []


def test_a_second_definition_does_not_take_on_the_notes_of_the_first(repo):
    repo.under_git({"a.py": RATES})
    repo.log("load_rates caches hourly")
    repo.commit({"b.py": RATES})
    assert shown_for(repo, "a.py", "b.py") == ["a.py"]


def test_a_definition_that_moves_and_is_imported_back_is_followed(repo):
    repo.under_git({"a.py": RATES})
    repo.log("load_rates caches hourly")
    repo.commit({"a.py": "from b import load_rates\n", "b.py": RATES})
    assert repo.open("b.py")


def test_a_name_late_in_the_text_does_not_trigger_but_a_path_does(repo):
    repo.under_git({"rates.py": RATES})
    preamble = "The nightly report was slow, and it took a long afternoon with the profiler to see that the cause was "
    repo.log(preamble + "load_rates.")
    by_path = repo.log(preamble + "rates.py.")
    assert ids(repo.open("rates.py")) == [by_path]


def test_an_untracked_file_anchors_and_an_ignored_copy_makes_no_rival(repo):
    repo.under_git({".gitignore": "build/\n"})
    repo.write("src/rates.py", RATES)
    repo.write("build/rates.py", RATES)
    repo.log("load_rates caches hourly")
    repo.log("rates.py is generated")
    assert ids(repo.open("src/rates.py")) == ["R002-E01", "R001-E01"]
    assert repo.open("build/rates.py") == ""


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
USES = "    if ({0}(1)) {{\n    }}\n    x = {0}(2);\n    return {0}(3)\n    {0}(4)\n    const {0} = 5\n"


def test_definitions_are_found_in_many_languages_and_uses_are_not(repo):
    uses = "".join(USES.format(name) for name, _ in DEFINITIONS.values())
    repo.under_git({"uses.js": uses, **{path: source for path, (_, source) in DEFINITIONS.items()}})
    expected = {path: [repo.log(f"{name} is fragile.")] for path, (name, _) in DEFINITIONS.items()}
    assert {path: ids(repo.open(path)) for path in DEFINITIONS} == expected
    assert repo.open("uses.js") == ""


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
