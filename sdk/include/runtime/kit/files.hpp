// Finding, reading and writing whole files.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <runtime/kit/files/storage.hpp>
#include <runtime/option.hpp>

namespace rt::files {

// The `path` option that datasets share: a file, a folder, a pattern, or a list of those.
rt::Option path_option();

// "a-{08..10}" gives a-08, a-09 and a-10, and "{a,b}" gives a and b.
std::vector<std::string> expand_ranges(const std::string& text);
// The files and folders that the option names, in the order listed; a pattern's in the bytewise
// order of their names. Finding nothing is an error.
std::vector<Path> expand_paths(const rt::Options& options, const char* key = "path");
// A folder's files that have one of `endings`, in that same order.
std::vector<Path> in_folder(const Path& folder, const std::vector<std::string>& suffixes);
// Whether a file without the right ending may still hold samples.
using MayHoldSamples = std::function<bool(const Path& file)>;
// The same files, for a folder that stands for all its samples. If there are any, it refuses a
// subfolder with more of them at any depth, and another file that may hold samples: by default, any
// that is no companion.
std::vector<Path> all_in_folder(const Path& folder, const std::vector<std::string>& suffixes,
                                const MayHoldSamples& may_hold_samples = nullptr);
// What the option names, with each folder replaced by all its files.
std::vector<Path> find(const rt::Options& options, const std::vector<std::string>& suffixes,
                       const char* key = "path", const MayHoldSamples& may_hold_samples = nullptr);

// The whole file. One that is longer than `max_bytes` is refused.
std::string read(const Path& path, uintmax_t max_bytes);
// Bytes that the file is known to have had. If they are gone, that is a failure, not bad input.
std::string read(const Path& path, int64_t offset, int64_t size);
// The text of a JSON file, unless it is too long or nested too deep to be parsed.
std::string read_json(const Path& path);
void write(const Path& path, std::string_view bytes);

// Deletes the folder's files whose names match a pattern of the shell's extended form.
void remove_matching(const Path& folder, const char* pattern);

// With zeros in front, so that names sort as their numbers do.
std::string padded(int64_t number, int64_t digits);
std::string lower_case(std::string text);
bool has_suffix(const Path& path, const std::vector<std::string>& suffixes);  // in either case

}  // namespace rt::files
