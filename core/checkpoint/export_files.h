#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/export.h"

namespace runtime {

// What an export holds.
struct ExportContents {
  std::vector<StoredParameter> parameters;
  std::string weights_stem;
  std::map<std::string, std::string> files;
  std::function<at::Tensor(const StoredParameter&, c10::ScalarType)> read;
};

void write_export(const Checkpoint& origin, const ExportContents& contents, const fs::path& folder,
                  const ExportOptions& options);

}  // namespace runtime
