// What a file is, by its name or by its first bytes.
#pragma once

#include <optional>
#include <string>

#include <runtime/kit/files/storage.hpp>

namespace rt::files {

// Notes, settings, indexes and checksums, which lie beside data and hold no samples.
bool is_metadata_file(const Path& path);

// For a file that is not text in UTF-8, what it is and what to do: "a zip archive; unpack it".
std::optional<std::string> describe_non_text(const InputFile& file);

}  // namespace rt::files
