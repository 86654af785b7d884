// The JSON files of a published model.
#pragma once

#include "keys/keys.h"

namespace vlm {

// Errors are laid at `key`.
std::optional<keys::Stored> if_there(const rt::Options& options, const char* key,
                                     const std::filesystem::path& path);

// As a file of an export has it.
std::string pretty(const keys::Json& json);

}  // namespace vlm
