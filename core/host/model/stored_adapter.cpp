#include "model/stored_adapter.h"

#include <boost/algorithm/string/replace.hpp>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "formats/archive.h"
#include "formats/bounds.h"
#include "formats/weight_files.h"
#include "model/lora_files.h"
#include "model/lora_names.h"

namespace runtime {
namespace {

using nlohmann::json;

constexpr size_t kMaxAdapterConfigBytes = 1 << 26;
constexpr int64_t kMaxRank = 1 << 16;
// These keys are read, or they only chose the layers, or they say nothing about the result.
constexpr const char* kUnderstoodKeys =
    "r lora_alpha lora_dropout use_rslora target_modules target_parameters modules_to_save "
    "exclude_modules layers_to_transform layers_pattern fan_in_fan_out ensure_weight_tying "
    "task_type auto_mapping base_model_name_or_path revision inference_mode peft_version "
    "megatron_core qalora_group_size eva_config runtime_config";

json parsed_object(const std::string& text, const fs::path& path) {
  check_nesting(text, path);
  json config = json::parse(text);
  if (!config.is_object())
    refuse("{}: expected the adapter's config as a JSON object", path.string());
  return config;
}

void check_is_plain(const json& config, const fs::path& path) {
  // Other initialisations, such as PiSSA, also change the base model.
  static const json allowed{{"peft_type", {"LORA"}},
                            {"bias", {"none"}},
                            {"init_lora_weights", {true, "gaussian", "eva", "orthogonal"}}};
  const std::vector<std::string> understood = split(kUnderstoodKeys, ' ');
  for (const auto& [key, value] : config.items()) {
    if (value.empty() || value == false || std::ranges::count(understood, key) > 0 ||
        (allowed.contains(key) && std::ranges::count(allowed[key], value) > 0))
      continue;
    refuse(
        "{}: it has {} = {:.200}, but only plain LoRA with one rank and alpha is supported; merge "
        "it into the base with PEFT or diffusers, and start from that model",
        path.string(), key, value.dump());
  }
}

// Returns nothing for a checkpoint, and for the copy without weights that a plan downloads.
std::optional<fs::path> file_of_tensors(const fs::path& path) {
  if (!fs::is_directory(path)) return path;
  if (is_checkpoint(path)) return std::nullopt;
  if (fs::path pefts = path / fmt::format("{}.safetensors", kAdapterStem); fs::exists(pefts))
    return pefts;
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(path)) names.push_back(entry.path().filename());
  if (!choose_weights(names) && fs::exists(path / kAdapterConfig)) return std::nullopt;
  return weight_files(path).front();
}

// diffusers puts the pipeline's component before each key.
json config_in(const Archive& file) {
  const auto stored = file.metadata().find("lora_adapter_metadata");
  json config = json::object();
  if (stored == file.metadata().end()) return config;
  const json prefixed = parsed_object(stored->second, file.first_file());
  for (const auto& [key, value] : prefixed.items()) config[key.substr(key.rfind('.') + 1)] = value;
  return config;
}

std::string plain_name(std::string name) {
  if (name.starts_with(kPeftPrefix)) name.erase(0, std::strlen(kPeftPrefix));
  for (const auto& [from, to] : {std::pair(".modules_to_save.default.", "."),
                                 {".default.weight", ".weight"},
                                 {".lora.down.", ".lora_A."},
                                 {".lora.up.", ".lora_B."},
                                 {".lora_down.", ".lora_A."},
                                 {".lora_up.", ".lora_B."}})
    boost::replace_first(name, from, to);
  return name;
}

std::set<std::string> names_in(const json& config, const char* key) {
  return config.contains(key) && config[key].is_array() ? config[key].get<std::set<std::string>>()
                                                        : std::set<std::string>();
}

// Lists the file's tensors, and adds to `config` what only they say.
void read_tensors(Archive& file, StoredAdapter& adapter, json& config) {
  const auto agree = [&](const char* key, const json& value, const std::string& tensor) {
    if (config.emplace(key, value).first.value() == value) return;
    refuse("{}: {} gives {} = {}, but the adapter has {} elsewhere; only one value is supported",
           adapter.weights.string(), tensor, key, value.dump(), config[key].dump());
  };
  for (const Archive::Entry& entry : file.entries()) {
    const std::string name = plain_name(entry.name);
    if (name.ends_with(".alpha") && element_count(entry.shape) == 1) {
      agree("lora_alpha", file.read(entry.name).item<double>(), entry.name);
      continue;
    }
    adapter.tensors[name] = entry.name;
    if (name.ends_with(kDownSuffix)) {
      adapter.targets.insert(name.substr(0, name.size() - kDownSuffix.size()));
      if (adapter.target_parameters.empty() && entry.shape.size() == 2)
        agree("r", entry.shape[0], entry.name);
    } else if (!name.ends_with(kUpSuffix)) {
      adapter.saved.insert(module_of(name));
    }
  }
}

}  // namespace

StoredAdapter::StoredAdapter(const fs::path& path) try : weights(path) {
  if (!fs::exists(path)) {
    refuse(
        "{} does not exist; expected an adapter's folder or file, a checkpoint, or a name on "
        "Hugging Face",
        path.string());
  }
  const fs::path listed = (fs::is_directory(path) ? path : path.parent_path()) / kAdapterConfig;
  std::optional<Archive> file;
  if (const std::optional<fs::path> found = file_of_tensors(path)) file.emplace(weights = *found);
  const bool is_pefts = !file || std::ranges::any_of(file->entries(), [](const auto& entry) {
    return entry.name.starts_with(kPeftPrefix);
  });
  if (is_pefts && !fs::exists(listed))
    refuse("{} has no {}, so it is no LoRA adapter, or its alpha is unknown", path.string(),
           kAdapterConfig);
  json config = is_pefts ? parsed_object(read_file(listed, kMaxAdapterConfigBytes), listed)
                         : config_in(*file);
  check_is_plain(config, is_pefts ? listed : weights);

  target_parameters = names_in(config, "target_parameters");
  if (file) {
    read_tensors(*file, *this, config);
  } else {
    targets = names_in(config, "target_modules");
    saved = names_in(config, "modules_to_save");
  }
  if (targets.empty() && target_parameters.empty())
    refuse("{} holds no LoRA factors, such as LAYER{}", weights.string(), kDownSuffix);
  const json given_rank = config.value("r", json());
  if (!given_rank.is_number_integer() || given_rank < 1 || given_rank > kMaxRank)
    refuse("{}: got r = {}, expected 1 to {}", path.string(), given_rank.dump(), kMaxRank);
  rank = given_rank;
  alpha = config.value("lora_alpha", static_cast<double>(rank));
  // rsLoRA's scale is alpha / sqrt(rank).
  if (config.value("use_rslora", false)) alpha *= std::sqrt(rank);
  dropout = config.value("lora_dropout", 0.0);
  if (!(alpha > 0 && std::isfinite(alpha) && dropout >= 0 && dropout < 1))
    refuse("{}: got lora_alpha = {} and lora_dropout = {}, expected above 0, and from 0 to below 1",
           path.string(), alpha, dropout);
} catch (const json::exception& error) {
  refuse("{}: the adapter's config is damaged: {:.300}", path.string(), error.what());
}

}  // namespace runtime
