#pragma once

#include <string>

#include "base/file.h"

namespace runtime {

struct ExportOptions {
  std::string dtype = "fp32";
  bool averages = false;  // in place of the weights
  uint64_t max_shard_bytes = 5'000'000'000;
  bool overwrites = false;  // also files that no export wrote
};

// The name under which diffusers' pipelines look for adapters.
constexpr const char* kPipelineAdapters = "pytorch_lora_weights.safetensors";

// Whether `weights`, a folder or a file, is `folder` or lies directly in it.
bool holds_weights(const fs::path& folder, const fs::path& weights);

// The checkpoint itself, or the newest of a run.
fs::path choose_checkpoint(const fs::path& source);

// Writes a run's newest checkpoint, or the one named, as the model publishes its weights. It needs
// no plugin, and holds one tensor at a time.
void export_weights(const fs::path& source, const fs::path& folder, const ExportOptions& options);

}  // namespace runtime
