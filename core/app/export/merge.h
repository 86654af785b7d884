#pragma once

#include <vector>

#include "export/export.h"

namespace runtime {

// Exports the full model with a LoRA run's adapters merged in, one tensor at a time. It needs the
// run's plugin, its base weights and its config.toml, to which `overrides` apply.
void export_merged(const fs::path& source, const std::vector<std::string>& overrides,
                   const fs::path& folder, const ExportOptions& options);

}  // namespace runtime
