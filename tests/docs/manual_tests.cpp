// The manual and the shipped configs against the program.
#include <regex>
#include <set>

#include "harness/workspace.h"

namespace {

const fs::path kDocs = source_dir() + "/docs";

// Returns the backticked words in one column (from 1) of the tables that start with `head`.
std::set<std::string> keys_in_column(const fs::path& page, const std::string& head, int column) {
  std::istringstream lines(read_text(page));
  const std::regex key(R"(`([^`]+)`)");
  std::set<std::string> keys;
  bool is_in_table = false;
  for (std::string line; std::getline(lines, line);) {
    is_in_table = line.starts_with(head) || (is_in_table && line.starts_with('|'));
    std::istringstream cells(line);
    std::string cell;
    for (int i = 0; i <= column; ++i) std::getline(cells, cell, '|');
    for (std::sregex_iterator match(cell.begin(), cell.end(), key), end;
         is_in_table && match != end; ++match)
      keys.insert((*match)[1]);
  }
  return keys;
}

}  // namespace

TEST_CASE_FIXTURE(Workspace, "the config reference is what the options declare") {
  const Outcome written = start("plugins --reference", "RUNTIME_PLUGIN_PATH=").finish();
  CHECK(written.mentions("| `optimizer.lr` | a number, at least 0 | `1e-3` |") == 1);
  const bool is_current = written.out == read_text(kDocs / "reference.md");
  CHECK_MESSAGE(is_current, "run: build/bin/runtime plugins --reference > docs/reference.md");
}

TEST_CASE("the tables for people who migrate name only keys that exist") {
  const std::set<std::string> declared = keys_in_column(kDocs / "reference.md", "| key |", 1);
  size_t count = 0;
  for (const auto& page : fs::directory_iterator(kDocs / "migrating")) {
    for (const std::string& key : keys_in_column(page, "| theirs | ours |", 2)) {
      // [validation] takes any key of [data].
      const std::string of_data =
          key.starts_with("validation.") ? "data" + key.substr(key.find('.')) : key;
      CHECK_MESSAGE((declared.contains(key) || declared.contains(of_data)),
                    page.path().filename().string(), ": ", key);
      ++count;
    }
  }
  CHECK(count > 150);
}

TEST_CASE_FIXTURE(Workspace, "every shipped config passes runtime plan") {
  // Some configs tell the user to name a published model. A plan needs only its sizes.
  write("pixtral/config.json", R"({"model_type": "llava", "image_token_index": 10,
    "vision_feature_layer": -1, "vision_feature_select_strategy": "full",
    "text_config": {"model_type": "mistral", "vocab_size": 131072, "hidden_size": 5120,
      "head_dim": 128, "intermediate_size": 14336, "num_hidden_layers": 40,
      "num_attention_heads": 32, "num_key_value_heads": 8},
    "vision_config": {"model_type": "pixtral", "image_size": 1024, "patch_size": 16}})");
  write("llava/config.json", R"({"model_type": "llava", "image_token_index": 32000,
    "text_config": {"model_type": "llama", "vocab_size": 32064},
    "vision_config": {"model_type": "clip_vision_model", "hidden_size": 1024, "image_size": 336,
      "intermediate_size": 4096, "num_attention_heads": 16, "num_hidden_layers": 24,
      "patch_size": 14}})");
  write("llama/config.json", R"({"model_type": "llama", "vocab_size": 49152, "hidden_size": 576,
    "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9,
    "num_key_value_heads": 3})");
  write("qwen2.5-vl/config.json", R"({"model_type": "qwen2_5_vl", "vocab_size": 152064,
    "hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28,
    "num_attention_heads": 28, "num_key_value_heads": 4,
    "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
    "vision_config": {"hidden_size": 1280, "out_hidden_size": 3584, "in_chans": 3}})");
  write("qwen3-vl/config.json", R"({"model_type": "qwen3_vl",
    "text_config": {"intermediate_size": 12288, "num_hidden_layers": 36, "num_key_value_heads": 8},
    "vision_config": {"out_hidden_size": 4096}})");
  const std::string circles =
      source_dir() + "/configs/circles/base.toml train.steps=0 run.dir=circles";
  succeeds("run " + circles + " run.device=cpu");
  const std::map<std::string, std::string> named = {
      {"bionemo/base.toml", "model.preset=8M"},
      {"chat/full.toml", "model.from=llama"},
      {"chat/lora.toml", "model.from=llama"},
      {"chat/qwen3-lora.toml", "model.from=llama model.model_type=qwen3"},
      {"circles/controlnet.toml", "model.from=./circles/export"},
      {"circles/lora.toml", "model.from=./circles/export"},
      {"flux/lora.toml", "model.from=./circles/export model.fixed_prompt=true"},
      {"proteins/classify.toml", "model.preset=8M"},
      {"proteins/classify-lora.toml", "model.preset=8M"},
      {"proteins/embed.toml", "model.preset=8M"},
      {"proteins/mutations.toml", "model.preset=8M"},
      {"text.toml", "data.path=books model.tokenizer=" + source_dir() + "/data/garments"},
      {"vlm/cosmos.toml", "model.from=llava"},
      {"vlm/qwen2.5-vl-3b.toml", "model.from=qwen2.5-vl"},
      {"vlm/qwen2.5-vl-7b.toml", "model.from=qwen2.5-vl"},
      {"vlm/qwen3-vl.toml", "model.from=qwen3-vl"},
      {"vlm/pixtral-12b.toml", "model.from=pixtral"},
      {"vlm/llava-stage1.toml", "model.from=llava"},
      {"vlm/llava-stage2.toml", "model.from=llava"},
      {"vlm/garments.toml", "model.from=llava"}};
  const fs::path configs = source_dir() + "/configs";
  int count = 0;
  for (const auto& file : fs::recursive_directory_iterator(configs)) {
    if (file.path().extension() != ".toml") continue;
    const auto further = named.find(fs::relative(file, configs));
    const std::string plan =
        "plan " + file.path().string() + " " + (further != named.end() ? further->second : "");
    Outcome outcome = command(plan + " --nproc 8");
    if (outcome.mentions("no strategy uses them") > 0) outcome = command(plan);
    CHECK_MESSAGE(outcome.status == 0, file.path().string(), "\n", outcome.err);
    CHECK(outcome.mentions("Memory per rank") == 1);
    ++count;
  }
  CHECK(count >= 36);
}

TEST_CASE("no two shipped configs share a run folder") {
  const auto value_of = [](const fs::path& file, const std::string& key) {
    const std::string text = read_text(file), opening = "\n" + key + " = \"";
    const size_t found = ("\n" + text).find(opening), begin = found + opening.size() - 1;
    return found != std::string::npos ? text.substr(begin, text.find('"', begin) - begin) : "";
  };
  std::map<std::string, fs::path> owners;
  for (const auto& entry : fs::recursive_directory_iterator(source_dir() + "/configs")) {
    if (entry.path().extension() != ".toml") continue;
    fs::path file = entry.path();
    while (value_of(file, "dir").empty() && !value_of(file, "extends").empty())
      file.replace_filename(value_of(file, "extends"));
    std::string folder = value_of(file, "dir");
    if (folder.empty()) folder = "runs/" + entry.path().stem().string();
    const auto [owner, is_new] = owners.try_emplace(folder, entry.path());
    CHECK_MESSAGE(is_new, entry.path().string(), " and ", owner->second.string());
  }
  CHECK(owners.size() >= 36);
}
