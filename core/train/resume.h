#pragma once

#include "checkpoint/manifest.h"
#include "train/run_folder.h"
#include "train/updater.h"

namespace runtime {

// The last of these that can be read.
std::optional<Manifest> newest_manifest(const std::vector<fs::path>& checkpoints);

// Loads the checkpoint that checkpoint.resume leads to, and returns its manifest; nothing if the
// run starts afresh. `now` describes this run, so that changes can be reported. All ranks call this
// together.
std::optional<Manifest> resume(Job& job, Updater& updater, const RunFolder& folder,
                               const Manifest& now);

}  // namespace runtime
