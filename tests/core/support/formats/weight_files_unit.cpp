#include "formats/weight_files.h"

#include "base/scratch_folder.h"
#include "unit.h"

namespace runtime {

TEST_CASE("a folder's weights are chosen by preference, and never guessed") {
  const auto chosen = [](const std::vector<std::string>& names) {
    return choose_weights(names).value_or("nothing");
  };
  CHECK(chosen({"model.fp16.safetensors", "model.safetensors"}) == "model.safetensors");
  CHECK(chosen({"a.safetensors", "b.safetensors", "m.safetensors.index.json"}) ==
        "m.safetensors.index.json");
  CHECK(chosen({"pytorch_model.bin", "a.safetensors", "._a.safetensors"}) == "a.safetensors");
  CHECK(chosen({"a.safetensors", "b.safetensors", "c.pt"}) == "nothing");
  CHECK(chosen({"config.json"}) == "nothing");
}

TEST_CASE("an index lists each shard once, and only from its folder") {
  const ScratchFolder folder;
  const fs::path index = folder.path() / "model.safetensors.index.json";
  write_file(index, R"({"weight_map": {"x": "b", "y": "a", "z": "b"}})");
  CHECK(weight_files(folder.path()) == std::vector{folder.path() / "a", folder.path() / "b"});
  write_file(index, R"({"weight_map": {"x": "../b"}})");
  CHECK_REJECTS("../b", weight_files(folder.path()));
}

}  // namespace runtime
