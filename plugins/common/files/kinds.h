// What a file is, by its name or by its first bytes.
#pragma once

#include <optional>
#include <string>

#include "files/storage.h"

namespace files {

// Notes, settings, indexes and checksums, which lie beside data and hold no samples.
bool is_companion(const Path& path);

// For a file that is not text in UTF-8, what it is and what to do: "a zip archive; unpack it".
std::optional<std::string> foreign_format(const Input& file);

}  // namespace files
