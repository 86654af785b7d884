#pragma once

#include "checkpoint/checkpoint.h"
#include "export/export.h"

namespace runtime {

// Describes a second file of all exported tensors, with the name prefix `from` replaced by `to`.
struct RenamedCopy {
  std::string file, from, to;
  Metadata metadata;
};

// Describes the tensors and files of an export.
struct ExportContents {
  std::vector<StoredParameter> parameters;
  std::string weights_stem;
  std::map<std::string, std::string> files;
  std::function<at::Tensor(const StoredParameter&, c10::ScalarType)> read;
  std::optional<RenamedCopy> copy{};
};

// `sources` are the checkpoint's sources, at their current paths.
void write_export(const Checkpoint& origin, const StoredSources& sources,
                  const ExportContents& contents, const fs::path& folder,
                  const ExportOptions& options);

}  // namespace runtime
