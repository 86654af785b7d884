// Reads the files of torch.save. Each is a zip archive with a pickle, and a record for each
// storage.
#pragma once

#include "formats/file_index.h"

namespace runtime {

// Decides by the file's first bytes, and ignores its extension.
bool is_torch_file(const fs::path& path);

// Indexes the tensors of the top-level dictionary, or of the one under "model", "module" or
// "state_dict".
FileIndex index_torch_file(const fs::path& path);

}  // namespace runtime
