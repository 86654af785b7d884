#include "export/export.h"

#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>

#include "checkpoint/best.h"
#include "checkpoint/folders.h"
#include "device/dtype.h"
#include "export/adapters.h"
#include "export/files.h"
#include "export/folder.h"
#include "model/lora_files.h"
#include "remote/files.h"

namespace runtime {
namespace {

constexpr const char *kSuffix = ".safetensors", *kIndexSuffix = ".safetensors.index.json";
constexpr size_t kMaxConfigBytes = 1 << 28;

// Names a parameter, and one of its export names by number.
struct ShardSource {
  const StoredParameter* parameter;
  int64_t part;
};

struct Shard {
  std::string name;
  std::vector<SafetensorsWriter::Entry> entries;
  std::vector<ShardSource> sources;
  uint64_t bytes = 0;
  Metadata metadata{{"format", "pt"}};
};

// Shards are named as in transformers. A tensor larger than the limit gets a shard to itself.
std::vector<Shard> plan_shards(const ExportContents& contents, const ExportOptions& options) {
  // PEFT and diffusers read adapters from one file only.
  const uint64_t limit =
      contents.weights_stem == kAdapterStem ? UINT64_MAX : options.max_shard_bytes;
  std::vector<Shard> shards(1);
  for (const StoredParameter& parameter : contents.parameters) {
    const c10::ScalarType type = parameter.keeps_float32 ? at::kFloat : from_config(options.dtype);
    const int64_t names = std::ssize(parameter.export_names);
    Shape shape = parameter.is_unstacked ? part_shape(parameter.shape, names) : parameter.shape;
    const uint64_t bytes = element_count(shape) * c10::elementSize(type);
    if (parameter.is_transposed) std::swap(shape.end()[-2], shape.back());
    if (parameter.is_scalar) shape.clear();
    for (int64_t part = 0; part < names; ++part) {
      if (shards.back().bytes > 0 && shards.back().bytes + bytes > limit) shards.emplace_back();
      shards.back().entries.push_back({parameter.export_names[part], type, shape});
      shards.back().sources.push_back({&parameter, part});
      shards.back().bytes += bytes;
    }
  }
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string number = fmt::format("-{:05}-of-{:05}", i + 1, shards.size());
    shards[i].name = contents.weights_stem + (shards.size() == 1 ? "" : number) + kSuffix;
  }
  return shards;
}

Shard renamed(Shard shard, const RenamedCopy& copy) {
  shard.name = copy.file;
  shard.metadata = copy.metadata;
  for (auto& entry : shard.entries) entry.name.replace(0, copy.from.size(), copy.to);
  return shard;
}

void write_shard(const ExportContents& contents, const Shard& shard, const fs::path& path) {
  SafetensorsWriter writer(path, shard.entries, shard.metadata);
  at::Tensor whole;
  for (size_t i = 0; i < shard.entries.size(); ++i) {
    const auto [parameter, part] = shard.sources[i];
    if (i == 0 || shard.sources[i - 1].parameter != parameter) {
      whole.reset();  // Only one parameter is in memory at a time.
      whole = contents.read(*parameter, shard.entries[i].type);
      if (whole.scalar_type() == at::kHalf && whole.isinf().any().item<bool>())
        refuse("{} has values past fp16's 65504; export in bf16 or fp32", parameter->name);
    }
    const int64_t rows = parameter->is_unstacked ? shard.entries[i].shape[0] : 0;
    writer.write(parameter->is_unstacked    ? whole.flatten(0, 1).narrow(0, part * rows, rows)
                 : parameter->is_transposed ? whole.mT().contiguous()
                                            : whole);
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

// A base model that has moved from its recorded path is recognised by its config.json.
bool may_have_moved_to(const fs::path& folder, const StoredSource& source) {
  const fs::path path = source.path, config = folder / "config.json";
  return path.is_absolute() && !fs::exists(path) && fs::exists(config) &&
         checksum(read_file(config, kMaxConfigBytes)) == source.config_hash;
}

void check_destination(const Checkpoint& origin, const StoredSources& sources,
                       const fs::path& folder, const ExportOptions& options) {
  check_is_local(folder, "OUT_DIR");
  if (folder.empty() || (fs::exists(folder) && !fs::is_directory(folder)))
    refuse("got \"{}\" to export into, expected a folder", folder.string());
  if (is_checkpoint(folder))
    refuse("{} is a checkpoint; export into another folder", folder.string());
  for (const auto& [name, source] : sources) {
    if (source.hash.empty()) continue;
    if (holds_weights(folder, source.path)) {
      refuse("{} holds the frozen {} that {} refers to; export into another folder",
             folder.string(), name, origin.folder().string());
    }
    if (!options.overwrites && may_have_moved_to(folder, source)) {
      refuse(
          "{} may hold the frozen {} that {} refers to, which is no longer in {}; export into "
          "another folder, or add --overwrite",
          folder.string(), name, origin.folder().string(), source.path);
    }
  }
}

void check_nothing_is_lost(const fs::path& folder, const ExportListing& files,
                           const ExportOptions& options) {
  if (options.overwrites) return;
  const std::vector<std::string> foreign = foreign_files(folder, files, /*counts_unknown=*/false);
  if (foreign.empty()) return;
  refuse(
      "{} has files that no export wrote, or that have changed since: {}. Export into another "
      "folder, or add --overwrite to replace them",
      folder.string(), fmt::join(foreign, ", "));
}

}  // namespace

bool holds_weights(const fs::path& folder, const fs::path& weights) {
  if (fs::is_directory(weights)) return is_same_folder(weights, folder);
  return fs::exists(weights) && (is_same_folder(weights.parent_path(), folder) ||
                                 is_same_folder(fs::canonical(weights).parent_path(), folder));
}

fs::path choose_checkpoint(const fs::path& source, const ExportOptions& options) {
  if (remote::is_file(source / kManifestFile)) {
    if (!options.best) return source;
    refuse("--best: {} is one checkpoint; name the run's folder, or remove --best",
           source.string());
  }
  if (fs::is_regular_file(source))
    refuse("{}: it is a file; expected a run's folder (its run.dir), or one of its checkpoints",
           source.string());
  const std::vector<fs::path> found = checkpoints_of(source, source);
  if (found.empty()) {
    refuse("{}: {}; expected the run.dir of a run that saved, or one of its checkpoints",
           source.string(),
           is_url(source) || fs::exists(source) ? "it holds no checkpoint" : "it does not exist");
  }
  return options.best ? best_checkpoint(found, options.metric) : found.back();
}

void write_export(const Checkpoint& origin, const StoredSources& sources,
                  const ExportContents& contents, const fs::path& folder,
                  const ExportOptions& options) {
  check_destination(origin, sources, folder, options);
  std::vector<Shard> shards = plan_shards(contents, options);
  std::map<std::string, std::string> texts = contents.files;
  if (shards.size() > 1) texts[contents.weights_stem + kIndexSuffix] = index_of(shards);
  if (contents.copy) shards.push_back(renamed(shards.front(), *contents.copy));

  const ExportFolder out(folder);
  for (const auto& [name, text] : texts) write_file(out.staging() / name, text);
  // Detect most conflicts now, before the slow writing of the weights.
  ExportListing files = out.staged();
  for (const Shard& shard : shards) files[shard.name];
  check_nothing_is_lost(folder, files, options);
  for (const Shard& shard : shards) write_shard(contents, shard, out.staging() / shard.name);
  files = out.staged();
  check_nothing_is_lost(folder, files, options);
  out.commit(files);
  spdlog::info("exported {}step {} to {} in {}", options.ema ? "the EMA at " : "",
               origin.manifest().step, folder.string(), options.dtype);
}

void export_weights(const fs::path& source, const fs::path& folder, const ExportOptions& options) {
  Checkpoint checkpoint(choose_checkpoint(source, options));
  if (options.ema) checkpoint.use_ema();
  const Manifest& manifest = checkpoint.manifest();
  ExportContents contents{manifest.parameters, manifest.weights_stem, checkpoint.model_files(),
                          std::bind_front(&Checkpoint::read_whole, &checkpoint, kWeightRole)};
  apply_adapter_notes(contents);
  write_export(checkpoint, manifest.sources, contents, folder, options);
}

}  // namespace runtime
