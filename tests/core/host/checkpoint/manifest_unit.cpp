#include "checkpoint/manifest.h"

#include "base/scratch_folder.h"
#include "unit.h"

namespace runtime {

TEST_CASE("a manifest reads back as it was written") {
  const ScratchFolder folder;
  write_manifest(folder.path(),
                 {.step = 3,
                  .data_position = int64_t{1} << 55 | 1,
                  .counters = {.updates = 2, .loss_scale = 0.5},
                  .run_dir = "/not-utf8-\xff",
                  .settings = {{"optimizer.lr", "0.1"}},
                  .parameters = {{"w", {2, 3}, {"a", "b"}},
                                 {.name = "t", .shape = {2, 3}, .is_transposed = true}},
                  .contents = {{"data.path", "hash"}},
                  .data = {{"mix.a", {.split = {10, 1}, .cursor = {.lanes = {{3, 5, 7}}}}}},
                  .is_timed = true,
                  .derived_files = {{"graph.json", {"key-\xff", "hash"}}}});
  const Manifest read = read_manifest(folder.path());
  CHECK(read.step == 3);
  CHECK(read.data_position == (int64_t{1} << 55 | 1));
  CHECK(read.counters.updates == 2);
  CHECK(read.counters.loss_scale == 0.5);
  CHECK(read.run_dir == "/not-utf8-\xff");
  CHECK(read.settings.at("optimizer.lr") == "0.1");
  CHECK(read.parameters.at(0).shape == Shape{2, 3});
  CHECK(read.parameters.at(0).export_names.at(1) == "b");
  CHECK(read.contents.at("data.path") == "hash");
  CHECK(read.data.at("mix.a").split == DataSplit{10, 1});
  CHECK(read.data.at("mix.a").cursor.lanes.at(0).start == 5);
  CHECK(read.is_timed);
  CHECK((!read.parameters.at(0).is_transposed && read.parameters.at(1).is_transposed));
  CHECK(read.derived_files.at("graph.json").key == "key-\xff");
}

TEST_CASE("a manifest with a flipped bit in any byte is rejected") {
  const ScratchFolder folder;
  write_manifest(folder.path(), {.step = 3});
  const std::string text = read_file(folder.path() / kManifestFile, 10000);
  for (size_t i = 0; i < text.size(); ++i) {
    std::string changed = text;
    changed[i] ^= 1;
    OutputFile(folder.path() / kManifestFile).write(changed);
    CHECK_REJECTS(kManifestFile, read_manifest(folder.path()));
  }
}

TEST_CASE("a manifest with a valid checksum is still checked for names and counts") {
  const ScratchFolder folder;
  for (const Manifest& manifest :
       {Manifest{.step = -1},
        {.rank_files = {{"../rank", ""}}},
        {.model_files = {{".bashrc", ""}}},
        {.derived_files = {{"../graph.json", {}}}},
        {.parameters = {{.name = "w", .shape = {2, 3, 4, 5}, .is_transposed = true}}},
        {.parameters = {{.name = "w",
                         .shape = {2, 3, 4},
                         .export_names = {"a", "b", "c"},
                         .is_unstacked = true}}},
        {.parameters = {{"w", {1 << 30, 1 << 30}}}},
        {.weights_stem = "/model"}}) {
    write_manifest(folder.path(), manifest);
    CHECK_REJECTS(kManifestFile, read_manifest(folder.path()));
  }
}

}  // namespace runtime
