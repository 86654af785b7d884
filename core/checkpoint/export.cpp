#include "checkpoint/export.h"

#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "checkpoint/export_files.h"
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

// With transformers' file names. A tensor larger than the limit gets a shard of its own.
std::vector<Shard> plan_shards(const ExportContents& contents, const ExportOptions& options) {
  std::vector<Shard> shards(1);
  for (const StoredParameter& parameter : contents.parameters) {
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
    shards[i].name = contents.weights_stem + (shards.size() == 1 ? "" : number) + kEnding;
  }
  return shards;
}

void write_shard(const ExportContents& contents, const Shard& shard, const fs::path& path) {
  SafetensorsWriter writer(path, shard.entries, Metadata{{"format", "pt"}});
  for (size_t i = 0; i < shard.entries.size(); ++i) {
    const at::Tensor whole = contents.read(*shard.sources[i], shard.entries[i].type);
    if (whole.scalar_type() == at::kHalf && whole.isinf().any().item<bool>()) {
      refuse("{} has values past fp16's 65504; export in bf16 or fp32", shard.sources[i]->name);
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

fs::path choose_checkpoint(const fs::path& source) {
  if (fs::exists(source / Manifest::kFileName)) return source;
  const std::vector<fs::path> found = checkpoints_of(source, source);
  if (found.empty()) {
    refuse("{}: {}; expected the run.dir of a run that saved, or one of its checkpoints",
           source.string(), fs::exists(source) ? "it holds no checkpoint" : "it does not exist");
  }
  return found.back();
}

void write_export(const Checkpoint& origin, const ExportContents& contents, const fs::path& folder,
                  const ExportOptions& options) {
  for (const auto& [name, source] : origin.manifest().sources) {
    const fs::path path = source.path;
    if (source.hash.empty() ||
        !is_same_folder(fs::is_directory(path) ? path : path.parent_path(), folder))
      continue;
    refuse("{} holds the frozen {} that {} refers to; export into another folder", folder.string(),
           name, origin.folder().string());
  }
  const std::vector<Shard> shards = plan_shards(contents, options);
  const auto partial = [&](const Shard& shard) { return folder / (shard.name + kPartial); };
  fs::create_directories(folder);
  try {
    for (const Shard& shard : shards) write_shard(contents, shard, partial(shard));
  } catch (...) {
    std::error_code ignored;
    for (const Shard& shard : shards) fs::remove(partial(shard), ignored);
    throw;
  }
  remove_earlier_weights(folder, contents.weights_stem);
  for (const auto& [name, text] : contents.files) write_file(folder / name, text);
  for (const Shard& shard : shards) publish(partial(shard), folder / shard.name);
  if (shards.size() > 1)
    write_file(folder / (contents.weights_stem + kIndexEnding), index_of(shards));
  spdlog::info("exported {}step {} to {} in {}", options.averages ? "the average at " : "",
               origin.manifest().step, folder.string(), options.dtype);
}

void export_weights(const fs::path& source, const fs::path& folder, const ExportOptions& options) {
  Checkpoint checkpoint(choose_checkpoint(source));
  if (options.averages) checkpoint.use_averages();
  const Manifest& manifest = checkpoint.manifest();
  write_export(checkpoint,
               {manifest.parameters, manifest.weights_stem, checkpoint.model_files(),
                std::bind_front(&Checkpoint::read_whole, &checkpoint, kWeightRole)},
               folder, options);
}

}  // namespace runtime
