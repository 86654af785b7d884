#include "checkpoint/folders.h"

#include "base/scratch_folder.h"
#include "checkpoint/manifest.h"
#include "unit.h"

namespace runtime {
namespace {

struct Checkpoints : ScratchFolder {
  void save(int64_t step, const Manifest& manifest = {}, std::optional<double> loss = {}) const {
    fs::create_directories(step_folder(path(), step));
    write_manifest(step_folder(path(), step), manifest);
    if (loss) write_validation(step_folder(path(), step), {{{"val_loss", *loss}}});
  }
  std::string listed(std::string_view suffix = "") const {
    std::vector<std::string> names;
    for (const fs::path& folder : find_checkpoints({path()}, suffix))
      names.push_back(folder.filename());
    return fmt::format("{}", fmt::join(names, " "));
  }
  std::string after_pruning(const Retention& retention) const {
    prune(path(), retention);
    CHECK(listed(kPruned).empty());
    return listed();
  }
};

TEST_CASE_FIXTURE(Checkpoints, "checkpoints sort by step, and other folders do not count") {
  for (const char* name : {"step-10", "step-9", "step-11.partial", "step-", "step-2x", "export"})
    fs::create_directory(path() / name);
  CHECK(listed() == "step-9 step-10");
  CHECK(listed(kPartial) == "step-11.partial");
}

TEST_CASE_FIXTURE(Checkpoints, "renaming a damaged checkpoint overwrites nothing") {
  for (const std::string expected : {"step-1.damaged", "step-1.damaged-2"}) {
    save(1);
    CHECK(rename_with_suffix(step_folder(path(), 1), kDamaged) == path() / expected);
  }
  CHECK(listed().empty());
}

TEST_CASE_FIXTURE(Checkpoints, "pruning counts timed checkpoints separately") {
  for (int64_t step = 1; step <= 6; ++step) save(step, {.is_timed = step > 3});
  CHECK(after_pruning({.newest = 2, .timed = 1}) == "step-2 step-3 step-6");
}

TEST_CASE_FIXTURE(Checkpoints, "pruning keeps the lowest losses, and of equal ones the older") {
  int64_t step = 0;
  for (const double loss : {3.0, 2.0, 1.0, 2.0, 4.0}) save(++step, {}, loss);
  CHECK(after_pruning({.newest = 1, .best = 2}) == "step-2 step-3 step-5");
  CHECK(after_pruning({.newest = 1}) == "step-5");
}

TEST_CASE_FIXTURE(Checkpoints, "pruning keeps the newest checkpoint that can be resumed") {
  for (int64_t step = 1; step <= 5; ++step) save(step, {.weights_only = step > 3});
  write_file(step_folder(path(), 3) / kManifestFile, "{");
  CHECK(after_pruning({.newest = 1}) == "step-2 step-5");
}

TEST_CASE_FIXTURE(Checkpoints, "a run that has moved still knows each folder that it saved in") {
  const fs::path run = path() / "run", moved = path() / "moved", other = path() / "other";
  fs::create_directory(run);
  for (const fs::path& parent : {other, default_parent(run), other}) list_parent(run, parent);
  fs::rename(run, moved);
  CHECK(listed_parents(moved) == std::vector{moved / "checkpoints", other});
  CHECK(all_parents(moved, moved / "../other").size() == 2);
}

}  // namespace
}  // namespace runtime
