// The files of torch.save: a zip archive with a pickle, and a record for each storage.
#pragma once

#include "formats/file_index.h"

namespace runtime {

// By its first bytes, whatever its ending.
bool is_torch_file(const fs::path& path);

// The tensors of its dictionary, or of the one under "model", "module" or "state_dict".
FileIndex index_torch_file(const fs::path& path);

}  // namespace runtime
