// Recognizes file types by name or by their first bytes.
#pragma once

#include <optional>
#include <string>

#include <runtime/kit/files/storage.hpp>

namespace rt::files {

// Recognizes the READMEs, configs, indexes and checksums that accompany data but hold no samples.
bool is_metadata_file(const Path& path);

// For a known format that is not UTF-8 text, returns its name and advice: "a zip archive; unpack
// it".
std::optional<std::string> describe_non_text(const InputFile& file);

}  // namespace rt::files
