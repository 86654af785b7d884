#include "run/agreement.h"

#include <nlohmann/json.hpp>

#include "base/checksum.h"
#include "base/text.h"
#include "comm/store.h"
#include "device/dtype.h"

namespace runtime {
namespace {

constexpr size_t kMaxPluginBytes = size_t{1} << 32;

void add_facts(const std::string& data, DataSource& source, Settings& facts) {
  if (!source.is_open()) return;
  const Dataset& dataset = source.dataset();
  facts["the size of " + data] =
      source.is_streamed() ? fmt::format("{} shards", dataset.shards()->info().shard_count)
                           : fmt::format("{} samples", dataset.size());
  facts["the hash of " + data] = dataset.contents_hash().value_or("none");
  facts["the version of " + data] = dataset.versions_hash().value_or("none");
}

Settings facts_of(Job& job) {
  Settings facts;
  facts["the device"] = fmt::format("{} in {}", job.device.place.is_cuda() ? "cuda" : "cpu",
                                    to_config(job.device.compute_type));
  facts["the mesh"] = job.layout.mesh().describe();
  for (DataSource& source : job.training) {
    add_facts(job.experiment.is_mixture() ? '[' + source.name() + ']' : "the training data", source,
              facts);
  }
  for (size_t i = 0; i < job.validation.size(); ++i)
    add_facts(fmt::format("the validation data{}", i > 0 ? fmt::format(" {}", i + 1) : ""),
              job.validation[i], facts);
  return facts;
}

}  // namespace

Settings identity_of(const Experiment& experiment) {
  Settings facts = experiment.settings();
  // These may differ between nodes, and plugins are compared by checksum instead of by path.
  std::erase_if(facts, [](const auto& fact) {
    return fact.first == "run.dir" || fact.first == "run.threads" ||
           fact.first == "run.plugin_path" || fact.first.starts_with("remote.") ||
           fact.first.ends_with(".plugin");
  });
  std::vector<const PluginSection*> sections{&experiment.model};
  for (const PluginSection& source : experiment.data) sections.push_back(&source);
  if (experiment.has_validation()) sections.push_back(&experiment.validation.front());
  for (const PluginSection& strategy : experiment.strategies) sections.push_back(&strategy);
  for (const PluginSection* section : sections) {
    facts[fmt::format("the plugin of [{}]", section->settings.name())] =
        fmt::format("{} with the checksum {}", section->plugin->name(),
                    checksum(read_file(section->plugin->path(), kMaxPluginBytes)));
  }
  facts["the runtime's version"] = RUNTIME_VERSION;
  return facts;
}

void check_ranks_agree(Job& job) {
  using nlohmann::json;
  const World& world = job.world;
  if (world.size == 1) return;
  // Use CBOR, since JSON needs UTF-8 and a path may not be.
  const Settings own = facts_of(job);
  std::string packed;
  json::to_cbor(own, packed);
  const auto first =
      json::from_cbor(world.store->broadcast("the settings", packed)).get<Settings>();
  std::vector<std::string> lines;
  for (const auto& [key, there, here] : differences(first, own)) {
    lines.push_back(fmt::format("{} is {} there, and {} on rank 0", key, here, there));
  }
  if (lines.empty()) return;
  refuse("rank {} differs from rank 0:\n  {}\nGive every node the same config, plugins and data.",
         world.rank, fmt::join(lines, "\n  "));
}

}  // namespace runtime
