#pragma once

#include "checkpoint/checkpoint.h"
#include "export/export.h"

namespace runtime {

// A further file of all the export's tensors, in which `to` opens their names in place of `from`.
struct RenamedCopy {
  std::string file, from, to;
  Metadata metadata;
};

// What an export holds.
struct ExportContents {
  std::vector<StoredParameter> parameters;
  std::string weights_stem;
  std::map<std::string, std::string> files;
  std::function<at::Tensor(const StoredParameter&, c10::ScalarType)> read;
  std::optional<RenamedCopy> copy{};
};

// `sources` are the checkpoint's, at the paths where they now are.
void write_export(const Checkpoint& origin, const StoredSources& sources,
                  const ExportContents& contents, const fs::path& folder,
                  const ExportOptions& options);

}  // namespace runtime
