#pragma once

#include <string>

#include "base/file.h"

namespace runtime {

struct ExportOptions {
  std::string dtype = "fp32";
  bool averages = false;  // in place of the weights
  uint64_t max_shard_bytes = 5'000'000'000;
};

// The checkpoint itself, or the newest of a run.
fs::path choose_checkpoint(const fs::path& source);

// Writes a run's newest checkpoint, or the one named, as the model publishes its weights. It needs
// no plugin, and holds one tensor at a time.
void export_weights(const fs::path& source, const fs::path& folder, const ExportOptions& options);

}  // namespace runtime
