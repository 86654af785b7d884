#pragma once

#include <vector>

#include "export/export.h"

namespace runtime {

// Exports the whole model, with a LoRA run's adapters added to its weights. It needs the run's
// config.toml, to which `overrides` apply, its plugin and its base, and holds one tensor at a time.
void export_merged(const fs::path& source, const std::vector<std::string>& overrides,
                   const fs::path& folder, const ExportOptions& options);

}  // namespace runtime
