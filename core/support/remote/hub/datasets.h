// Reads hf://datasets/ORG/NAME[@REVISION]/PATH in place. A process keeps to the commit at which it
// first found a revision.
#pragma once

#include <span>

#include "remote/object.h"

namespace runtime::hub {

// Returns nothing if the repository has no such folder.
std::optional<remote::Entries> list_dataset(const std::string& url);
void read_dataset(const std::string& url, int64_t offset, std::span<char> out);
// Returns whether the URL names a whole repository.
bool is_dataset_root(const std::string& url);

}  // namespace runtime::hub
