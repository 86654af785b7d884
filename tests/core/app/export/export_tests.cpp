// What exports, samplings and preparations may replace.
#include <map>

#include "harness/gpt.h"

namespace {

using Files = std::map<std::string, std::string>;

// Returns the files that a loader would find.
Files visible_files(const fs::path& folder) {
  Files files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && entry.is_regular_file()) files[name] = read_text(entry);
  }
  return files;
}

// Two exports that share no weights, no config and no name of a file of weights.
class TwoExports : public Workspace {
 public:
  TwoExports() {
    succeeds(first + "old");
    succeeds(second + "new");
    old_files = visible_files(*this / "old");
    new_files = visible_files(*this / "new");
  }

  // Exports the second over a copy of the first.
  int replace_under(const std::string& fault) const {
    fs::remove_all(*this / "out");
    fs::copy(*this / "old", *this / "out");
    return start(second + "out", with_disk(fault)).finish().status;
  }

  const std::string first = "export " + train("train.steps=0").string() + " ";
  const std::string second =
      "export --max-shard-size 20KB " + train("model.intermediate_size=9").string() + " ";
  Files old_files, new_files;
};

}  // namespace

TEST_CASE_FIXTURE(TwoExports, "exports: only our own unchanged files are replaced by default") {
  write("old/notes.txt", "mine");
  write("old/config.json", "edited");
  Files before = visible_files(*this / "old");
  refuses(second + "old", {"config.json", "--overwrite"});
  CHECK((visible_files(*this / "old") == before));

  write("old/config.json", old_files.at("config.json"));
  fs::remove(*this / "old/.export.json");
  refuses(second + "old", {"config.json", "model.safetensors", "--overwrite"});
  fs::create_directory_symlink("old", *this / "link");
  succeeds(second + "link --overwrite");
  new_files["notes.txt"] = old_files["notes.txt"] = "mine";
  CHECK((visible_files(*this / "old") == new_files));
  succeeds(first + "old/.");
  CHECK((visible_files(*this / "old") == old_files));
  CHECK(fs::is_symlink(*this / "link"));
  refuses(first + "exp.toml", {"expected a folder"});
}

TEST_CASE_FIXTURE(TwoExports, "exports: a kill leaves the old one or the new one") {
  REQUIRE(new_files.contains("model.safetensors.index.json"));
  int olds = 0, news = 0;
  for (int call = 9; replace_under("kill " + std::to_string(call)) != 0; call += 5) {
    const Files found = visible_files(*this / "out");
    REQUIRE_MESSAGE((found == old_files || found == new_files), call);
    if (++(found == old_files ? olds : news) != 1 || found == old_files) continue;
    succeeds(first + "out");
    CHECK((visible_files(*this / "out") == old_files));
    CHECK_FALSE(fs::exists(*this / "out/.export.partial"));
  }
  CHECK(olds > 0);
  CHECK(news > 0);

  CHECK(replace_under("full model-00002") != 0);
  CHECK((visible_files(*this / "out") == old_files));
  CHECK(replace_under("linkless out") == 0);
  CHECK((visible_files(*this / "out") == new_files));
}

TEST_CASE_FIXTURE(Workspace, "exports: a run checks its export folder before it trains") {
  const std::string run = "run exp.toml checkpoint.export=true ";
  write("taken/export/model.safetensors", "mine");
  refuses(run + "run.dir=taken", {"checkpoint.export", "model.safetensors"});
  CHECK_FALSE(fs::exists(*this / "taken/metrics.jsonl"));

  // Without its record, an export is known by the checkpoint that gives the same bytes.
  succeeds(run + "run.dir=own");
  const Files before = visible_files(*this / "own/export");
  fs::remove(*this / "own/export/.export.json");
  succeeds(run + "run.dir=own train.steps=4");
  CHECK((visible_files(*this / "own/export") != before));
}

TEST_CASE_FIXTURE(Workspace, "exports: a frozen base is kept, though it is an export of ours") {
  succeeds("export " + train("").string() + " base/export");
  const Files before = visible_files(*this / "base/export");
  const std::string lora = "model.from=base/export lora.targets=[*.query] ";
  refuses("run exp.toml run.dir=base checkpoint.export=true " + lora, {"frozen model"});
  const std::string command = "export " + train(lora).string();
  refuses(command + " base/export", {"holds the frozen model"});
  fs::rename(*this / "base/export", *this / "moved");
  refuses(command + " moved", {"may hold the frozen model"});
  refuses(command + " moved --merge model.from=moved", {"holds the frozen model"});
  CHECK((visible_files(*this / "moved") == before));
}

TEST_CASE_FIXTURE(Gpt, "exports: sampling and preparing keep what they did not write") {
  const std::string settings = trained() + "sample.classes=[3] sample.per_class=1 ";
  write("drawn/000007-class3.png", "mine");
  CHECK(sampled(settings).at("000007-class3.png") == "mine");
  write("drawn/grid.png", "retouched");
  const Files before = visible_files(*this / "drawn");
  refuses("sample exp.toml --out drawn " + settings, {"grid.png", "in the way"});
  CHECK((visible_files(*this / "drawn") == before));

  write("images/cats/a.png", before.at("000000-class3.png"));
  write("made/classes.txt", "dogs\n");
  refuses("prepare exp.toml --out made prepare.path=images", {"classes.txt", "other classes"});
}
