#pragma once

#include <optional>
#include <string>

#include "base/file.h"

namespace runtime {

struct ExportOptions {
  std::string dtype = "fp32";
  bool ema = false;  // Exports the EMA instead of the weights.
  uint64_t max_shard_bytes = 5'000'000'000;
  bool overwrites = false;  // Also replaces files that no export wrote.
  bool best = false;        // Takes the best checkpoint instead of the newest, by `metric` if set.
  std::optional<std::string> metric{};
};

// diffusers pipelines look for adapters under this name.
constexpr const char* kPipelineAdapters = "pytorch_lora_weights.safetensors";

// Returns true if `weights`, a folder or a file, is `folder` or lies directly in it.
bool holds_weights(const fs::path& folder, const fs::path& weights);

// Returns `source` if it is a checkpoint, and otherwise that run's newest or best one.
fs::path choose_checkpoint(const fs::path& source, const ExportOptions& options);

// Exports a checkpoint, or a run's newest one, in the model's published format. It needs no plugin,
// and holds one tensor in memory at a time.
void export_weights(const fs::path& source, const fs::path& folder, const ExportOptions& options);

}  // namespace runtime
