// Finding, reading and writing whole files.
#pragma once

#include <runtime/option.hpp>

#include <filesystem>
#include <string>
#include <vector>

namespace files {

using Path = std::filesystem::path;

// The `path` option that datasets share: a file, a folder, a pattern, or a list of those.
rt::Option path_option();

// In the order listed; a folder's or a pattern's files in the bytewise order of their names. Of a
// folder, only files with one of `endings` are taken. Finding nothing is an error.
std::vector<Path> find(const rt::Options& options, const std::vector<std::string>& endings);

// The whole file. One that is longer than `max_bytes` is refused.
std::string read(const Path& path, uintmax_t max_bytes);
void write(const Path& path, std::string_view bytes);

std::string lower_case(std::string text);
bool has_ending(const Path& path, const std::vector<std::string>& endings);  // in either case

}  // namespace files
