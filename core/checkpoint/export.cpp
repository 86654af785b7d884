#include "checkpoint/export.h"

#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/folders.h"
#include "device/dtype.h"

namespace runtime {
namespace {

constexpr const char *kEnding = ".safetensors", *kIndexEnding = ".safetensors.index.json";

struct Shard {
  std::string name;
  std::vector<SafetensorsWriter::Entry> entries;
  std::vector<const StoredParameter*> sources;
  uint64_t bytes = 0;
};

fs::path choose_checkpoint(const fs::path& source) {
  if (fs::exists(source / Manifest::kFileName)) return source;
  const std::vector<fs::path> found = checkpoints_of(source, source);
  if (found.empty()) {
    refuse("{}: {}; expected the run.dir of a run that saved, or one of its checkpoints",
           source.string(), fs::exists(source) ? "it holds no checkpoint" : "it does not exist");
  }
  return found.back();
}

// With transformers' file names. A tensor larger than the limit gets a shard of its own.
std::vector<Shard> plan_shards(const Manifest& manifest, const ExportOptions& options) {
  std::vector<Shard> shards(1);
  for (const StoredParameter& parameter : manifest.parameters) {
    const c10::ScalarType type = parameter.keeps_float32 ? at::kFloat : from_config(options.dtype);
    const uint64_t bytes = element_count(parameter.shape) * c10::elementSize(type);
    for (const std::string& name : parameter.export_names) {
      if (shards.back().bytes > 0 && shards.back().bytes + bytes > options.max_shard_bytes)
        shards.emplace_back();
      shards.back().entries.push_back({name, type, parameter.shape});
      shards.back().sources.push_back(&parameter);
      shards.back().bytes += bytes;
    }
  }
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string number = fmt::format("-{:05}-of-{:05}", i + 1, shards.size());
    shards[i].name = manifest.weights_stem + (shards.size() == 1 ? "" : number) + kEnding;
  }
  return shards;
}

void write_shard(Checkpoint& checkpoint, const Shard& shard, const fs::path& path) {
  SafetensorsWriter writer(path, shard.entries, Metadata{{"format", "pt"}});
  for (size_t i = 0; i < shard.entries.size(); ++i) {
    const at::Tensor whole =
        checkpoint.read_whole(kWeightRole, *shard.sources[i], shard.entries[i].type);
    if (whole.scalar_type() == at::kHalf && whole.isinf().any().item<bool>()) {
      refuse("{}: {} has values past fp16's 65504; export in bf16 or fp32",
             checkpoint.folder().string(), shard.sources[i]->name);
    }
    writer.write(whole);
  }
  writer.finish();
}

std::string index_of(const std::vector<Shard>& shards) {
  nlohmann::json index;
  uint64_t bytes = 0;
  for (const Shard& shard : shards) {
    for (const auto& entry : shard.entries) index["weight_map"][entry.name] = shard.name;
    bytes += shard.bytes;
  }
  index["metadata"]["total_size"] = bytes;
  return index.dump(2) + '\n';
}

// A loader could take what an earlier export left for this one's weights.
void remove_earlier_weights(const fs::path& folder, const std::string& stem) {
  fs::remove(folder / (stem + kIndexEnding));
  fs::remove(folder / (stem + kEnding));
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (matches(stem + "-[0-9]*-of-[0-9]*" + kEnding, entry.path().filename())) fs::remove(entry);
  }
}

}  // namespace

void export_weights(const fs::path& source, const fs::path& folder, const ExportOptions& options) {
  Checkpoint checkpoint(choose_checkpoint(source));
  if (options.averages) checkpoint.use_averages();
  const std::vector<Shard> shards = plan_shards(checkpoint.manifest(), options);
  const auto partial = [&](const Shard& shard) { return folder / (shard.name + kPartial); };
  fs::create_directories(folder);
  try {
    for (const Shard& shard : shards) write_shard(checkpoint, shard, partial(shard));
  } catch (...) {
    std::error_code ignored;
    for (const Shard& shard : shards) fs::remove(partial(shard), ignored);
    throw;
  }
  const std::string& stem = checkpoint.manifest().weights_stem;
  remove_earlier_weights(folder, stem);
  for (const auto& [name, contents] : checkpoint.model_files()) write_file(folder / name, contents);
  for (const Shard& shard : shards) publish(partial(shard), folder / shard.name);
  if (shards.size() > 1) write_file(folder / (stem + kIndexEnding), index_of(shards));
  spdlog::info("exported {}step {} to {} in {}", options.averages ? "the average at " : "",
               checkpoint.manifest().step, folder.string(), options.dtype);
}

}  // namespace runtime
