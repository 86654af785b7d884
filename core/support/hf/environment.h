// The settings that huggingface_hub reads from the environment, in its order of precedence.
#pragma once

#include <optional>
#include <string>

#include "base/file.h"

namespace runtime::hub {

// The first of these variables that is set and not empty.
std::optional<std::string> variable(std::initializer_list<const char*> names);

fs::path cache_folder();
// Without a slash at its end.
std::string endpoint();
// Empty if there is none.
std::string token();
bool is_offline();
bool hides_progress();
// How long a server may stay silent: when asked about a repository, and when sending a file.
int64_t question_timeout_seconds();
int64_t download_timeout_seconds();

}  // namespace runtime::hub
