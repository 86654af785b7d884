#include "startup/starting_files.h"

#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>

#include "base/url.h"
#include "checkpoint/folders.h"
#include "checkpoint/manifest.h"
#include "comm/store.h"
#include "hf/resolve.h"
#include "model/lora_files.h"
#include "run/resume.h"

namespace runtime {
namespace {

using nlohmann::json;

// Returns the run's newest checkpoint, if it can replace the files of `key`.
std::optional<fs::path> substitute_for(const Experiment& experiment, const std::string& key) {
  const std::vector<fs::path> saved = checkpoints_of(experiment);
  if (saved.empty()) return std::nullopt;
  std::vector<std::string> keys;
  const Manifest manifest = read_manifest(saved.back());
  // A run with adapters saves all of them, and a new head has no files to lose.
  if (manifest.weights_stem == kAdapterStem)
    return key == kAdapterKey ? std::optional(saved.back()) : std::nullopt;
  for (const auto& [name, source] : manifest.sources) {
    if (source.is_exported && !source.key.empty()) keys.push_back(source.key);
  }
  return keys == std::vector{key} ? std::optional(saved.back()) : std::nullopt;
}

bool holds_no_base(const fs::path& folder) {
  if (!is_checkpoint(folder))
    return !fs::exists(folder / "config.json") && !fs::exists(folder / "model_index.json");
  return std::ranges::any_of(read_manifest(folder).sources, [](const auto& source) {
    return source.second.key == "from" && !source.second.hash.empty();
  });
}

// Returns the key's value in the checkpoint that the run would resume from, or "".
std::string recorded_value(const Experiment& experiment, const std::string& key) {
  std::vector<fs::path> saved = checkpoints_of(experiment);
  if (const fs::path named = experiment.checkpoint.resume;
      (named.is_absolute() || is_url(named)) && is_checkpoint(named))
    saved.insert(saved.begin(), named);
  const std::optional<Manifest> manifest = newest_manifest(saved);
  if (!manifest || !manifest->settings.contains("model." + key)) return "";
  const std::optional<Value> value = parse_value(manifest->settings.at("model." + key));
  return value && value->get_if<std::string>() != nullptr ? value->get<std::string>() : "";
}

struct Choice {
  std::string name;
  std::string commit;  // It is empty if the run recorded a local path that no longer exists.
  bool is_kept = false;
  bool is_recorded = false;  // The run recorded the same name, path and commit.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Choice, name, commit, is_kept, is_recorded)

using Choices = std::map<std::string, Choice>;

// Rank 0 chooses, since a branch may move at any time. CBOR allows paths that are not UTF-8.
Choices agree_on_commits(const Experiment& experiment, const World& world) {
  const Section& settings = experiment.model.settings;
  Choices choices;
  for (const auto& [key, value] : settings.hub_values()) {
    if (world.rank != 0) break;
    Choice& choice = choices[key] = {value.name};
    const std::string earlier = recorded_value(experiment, key);
    if (earlier == value.as_path.string() && !is_url(value.name)) continue;
    const auto [commit, is_kept] = choose_commit(settings, key, earlier);
    const std::string pinned = pinned_name(settings, key, commit);
    choice = {value.name, commit, is_kept, earlier == pinned};
    spdlog::info("model.{} is {}{}", key, pinned,
                 is_kept ? ", the commit that the run has recorded" : "");
  }
  std::string packed;
  json::to_cbor(choices, packed);
  choices = json::from_cbor(world.store->broadcast("the commits", packed)).get<Choices>();

  Settings first, own;
  for (const auto& [key, choice] : choices) first[key] = choice.name;
  for (const auto& [key, value] : settings.hub_values()) own[key] = value.name;
  for (const auto& [key, there, here] : differences(first, own)) {
    const auto described = [](const std::string& name) {
      return name == "unset" ? "a local path or unset" : name + ", which is not a local path,";
    };
    refuse("model.{} is {} on rank {}, but {} on rank 0; give every node the same config and files",
           key, described(here), world.rank, described(there));
  }
  return choices;
}

void fetch_all(const Experiment& experiment, const Choices& choices, Section& settings) {
  for (const auto& [key, choice] : choices) {
    if (choice.commit.empty()) {
      settings.replace(key, {settings.hub_values().at(key).as_path.string()});
      continue;
    }
    try {
      fetch_copy(settings, key, {choice.commit, choice.is_kept}, HubFiles::kAll);
    } catch (const Error& error) {
      const auto saved = choice.is_recorded ? substitute_for(experiment, key) : std::nullopt;
      if (!saved) throw;
      spdlog::warn("{}. Loading the model from {} instead", error.what(), saved->string());
      settings.use_copy(key, pinned_name(settings, key, choice.commit), *saved);
    }
  }
}

// A download may take hours, so this wait bypasses the flight recorder and its timeout. A stalled
// download fails by itself, and the watchdog then ends all ranks.
void wait_for_downloads(const World& world) {
  constexpr const char* kDone = "the downloads";
  const Store& store = *world.store;
  if (store.next_number("arrivals at the downloads") + 1 == world.size) store.post(kDone, "");
  store.await(kDone, std::chrono::duration<double>(kLibraryTimeout).count());
}

}  // namespace

Section fetch_starting_files(const Experiment& experiment, const World& world) {
  Section settings = experiment.model.settings;
  const Choices choices = agree_on_commits(experiment, world);
  if (choices.empty()) return settings;
  world.recorder->set_activity("the downloads");
  if (world.local_rank == 0) fetch_all(experiment, choices, settings);
  wait_for_downloads(world);
  if (world.local_rank != 0) fetch_all(experiment, choices, settings);
  world.recorder->set_activity("start-up");
  return settings;
}

void replace_lost_source(const Experiment& experiment, Section& settings) {
  for (const rt_option& option : settings.declarations()) {
    const Value* value = option.type == RT_OPTION_PATH ? settings.value(option.name) : nullptr;
    const auto* path = value != nullptr ? value->get_if<std::string>() : nullptr;
    if (path == nullptr || option.choices != nullptr || is_url(*path) || fs::exists(*path))
      continue;
    const std::optional<fs::path> saved = substitute_for(experiment, option.name);
    // A different file name is a user error, and not the file that the run started from.
    if (!saved ||
        (fs::path(recorded_value(experiment, option.name)) / "").parent_path().filename() !=
            (fs::path(*path) / "").parent_path().filename())
      continue;
    spdlog::warn("{}: {} does not exist, so the model is loaded from {}",
                 settings.locate(option.name), *path, saved->string());
    settings.replace(option.name, {saved->string()});
  }
}

void check_source(const Section& settings) {
  const auto from = ModelSettings(settings).from;
  if (!from) return;
  if (!fs::exists(*from)) {
    settings.refuse("from",
                    "{} does not exist; expected a folder or a file of weights, or a name on "
                    "Hugging Face: ORG/NAME, or in full ORG/NAME/PATH@REVISION",
                    *from);
  }
  if (const fs::path folder = *from; fs::exists(folder / kAdapterConfig) && holds_no_base(folder)) {
    settings.refuse("from", "{} is a LoRA adapter; name it in model.{}, and its base model here",
                    *from, kAdapterKey);
  }
  const std::vector<fs::path> saved = checkpoints_of(*from, *from);
  if (!saved.empty() && !fs::exists(fs::path(*from) / "config.json")) {
    settings.refuse("from", "{} holds a run; name one of its checkpoints, such as {}", *from,
                    saved.back().string());
  }
}

}  // namespace runtime
