#pragma once

#include "checkpoint/manifest.h"
#include "train/run_folder.h"
#include "train/updater.h"

namespace runtime {

// Loads the checkpoint that checkpoint.resume leads to, and returns its manifest; nothing if the
// run starts afresh. `now` describes this run, so that changes can be reported. All ranks call this
// together.
std::optional<Manifest> resume(Job& job, Updater& updater, const RunFolder& folder,
                               const Manifest& now);

}  // namespace runtime
