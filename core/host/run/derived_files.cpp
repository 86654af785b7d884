#include "run/derived_files.h"

#include <spdlog/spdlog.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/folders.h"
#include "comm/store.h"
#include "plugin/boundary.h"

namespace runtime {
namespace {

// Returns the checkpoints that the run may resume from, the likeliest first.
std::vector<fs::path> likely_checkpoints(const HostConfig& config) {
  std::vector<fs::path> saved = checkpoints_of(config);
  if (config.checkpoint.resumes_by_path()) saved.emplace_back(config.checkpoint.resume);
  return {saved.rbegin(), saved.rend()};
}

std::string property_of(std::span<const PluginSection> data, const std::string& name) {
  std::string lines;
  const auto give = [](void* all, const char* text) {
    return guard([&] { *static_cast<std::string*>(all) += required_text(text, "a property"); });
  };
  for (const PluginSection& section : data) {
    const Plugin& plugin = *section.plugin;
    const void* offered = plugin.extension(RT_PROPERTIES_EXTENSION);
    if (offered == nullptr || DataSettings(section.settings).weight == 0) continue;
    if (const auto get = widen(static_cast<const rt_properties_extension*>(offered)).get)
      plugin.call("a property", name.c_str(),
                  [&] { return get(&section.settings, name.c_str(), give, &lines); });
  }
  return lines;
}

std::string find_or_make(const std::vector<fs::path>& checkpoints,
                         std::span<const PluginSection> data, const Derivation& wanted) {
  if (is_reserved_in_checkpoints(wanted.name))
    fail("derived file \"{}\": checkpoints use that name themselves; choose another", wanted.name);
  for (const fs::path& checkpoint : checkpoints) {
    try {
      const auto stored = read_manifest(checkpoint).derived_files;
      const auto found = stored.find(wanted.name);
      if (found != stored.end() && found->second.key == wanted.key)
        return read_model_file(checkpoint / wanted.name, found->second.hash);
    } catch (const Damaged& error) {
      spdlog::debug("{}", error.what());  // Loading the checkpoint reports the damage.
    }
  }
  std::string text = wanted.make ? wanted.make() : property_of(data, wanted.key);
  if (text.size() > kMaxModelFileBytes) {
    fail("derived file {}: got {} bytes, expected at most {}, which a checkpoint can hold",
         wanted.name, text.size(), kMaxModelFileBytes);
  }
  return text;
}

// A failure travels like the text, so no rank waits for a text that a plugin has done without.
std::string on_all_ranks(const World& world, const std::string& name,
                         const std::function<std::string()>& on_first) {
  std::string outcome;  // the text or the message, and then one byte for the error's code
  if (world.rank == 0) {
    world.recorder->set_activity("the making of " + name);
    try {
      outcome = on_first() + '\0';
    } catch (...) {
      const Error error = current_error();
      outcome = std::string(error.what()) + static_cast<char>(error.exit_status());
    }
    world.recorder->set_activity("start-up");
  }
  outcome = world.store->broadcast("the derived file " + name, outcome);
  const int code = static_cast<unsigned char>(outcome.back());
  outcome.pop_back();
  if (code != 0) throw Error(code, outcome);
  return outcome;
}

}  // namespace

Deriver deriver_for(const Experiment& experiment, const World& world) {
  return [&](const Derivation& wanted) {
    const auto data =
        std::span(experiment.data).first(experiment.is_planned ? 0 : experiment.data.size());
    const auto obtain = [&] { return find_or_make(likely_checkpoints(experiment), data, wanted); };
    return world.size == 1 ? obtain() : on_all_ranks(world, wanted.name, obtain);
  };
}

Deriver deriver_for(const fs::path& checkpoint) {
  return std::bind_front(find_or_make, std::vector{checkpoint}, std::span<const PluginSection>());
}

}  // namespace runtime
