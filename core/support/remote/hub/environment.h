// The settings that huggingface_hub reads from the environment, in its order of precedence.
#pragma once

#include <optional>
#include <string>

#include "base/file.h"

namespace runtime::hub {

// Returns the first of these variables that is set and not empty.
std::optional<std::string> variable(std::initializer_list<const char*> names);

fs::path cache_folder();
// Returns the Hub's URL, without a trailing slash.
std::string endpoint();
// Returns the access token, or an empty string if there is none.
std::string token();
bool is_offline();
bool hides_progress();
// These return how long a server may stay silent during a metadata request and during a download.
int64_t metadata_timeout_seconds();
int64_t download_timeout_seconds();

}  // namespace runtime::hub
