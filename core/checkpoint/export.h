#pragma once

#include <string>

#include "base/file.h"

namespace runtime {

// Writes a run's newest checkpoint, or the one named, as the model publishes its weights. It needs
// no plugin, and holds one tensor at a time.
void export_weights(const fs::path& source, const fs::path& folder, const std::string& dtype);

}  // namespace runtime
