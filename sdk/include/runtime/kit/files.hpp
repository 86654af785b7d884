// Finds, reads and writes files.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <runtime/kit/files/storage.hpp>
#include <runtime/option.hpp>

namespace rt::files {

// Declares the usual `path` option of a dataset: a file, a folder, a glob, or a list of those.
rt::Option path_option();

// Expands braces: "a-{08..10}" gives a-08, a-09 and a-10, and "{a,b}" gives a and b.
std::vector<std::string> expand_ranges(const std::string& text);
// Returns the files and folders that the option names, in the order listed. A glob's matches are
// sorted bytewise, and ** stands for any number of folders. Refuses a path that matches nothing,
// even with `implied_suffix` after it.
std::vector<Path> expand_paths(const rt::Options& options, const char* key = "path",
                               const std::string& implied_suffix = "");
[[noreturn]] void refuse_as_listed_twice(const Path& path, const Path& first);
// Returns the folder's files that have one of `suffixes`, sorted bytewise.
std::vector<Path> in_folder(const Path& folder, const std::vector<std::string>& suffixes);
// Says whether a file without the right suffix may still hold samples.
using MayHoldSamples = std::function<bool(const Path& file)>;
// Like `in_folder`, but guards against silently dropped data. If it finds files, it refuses a
// subfolder that holds more of them at any depth. It also refuses any other file that may hold
// samples, which by default is any but a metadata file.
std::vector<Path> all_in_folder(const Path& folder, const std::vector<std::string>& suffixes,
                                const MayHoldSamples& may_hold_samples = nullptr);
// Like `expand_paths`, but replaces each folder by the result of `all_in_folder`.
std::vector<Path> find(const rt::Options& options, const std::vector<std::string>& suffixes,
                       const char* key = "path", const MayHoldSamples& may_hold_samples = nullptr);

// Reads a whole file, and refuses one that is longer than `max_bytes`.
std::string read(const Path& path, uintmax_t max_bytes);
// Reads a range that the file is known to have had. If it is gone, that is a failure, not bad
// input.
std::string read(const Path& path, int64_t offset, int64_t size);
// Returns the text of a JSON file, and refuses one that is too long or too deeply nested to parse.
std::string read_json(const Path& path);
void write(const Path& path, std::string_view bytes);

// Deletes the folder's files whose names match a pattern in Bash's extglob syntax.
void remove_matching(const Path& folder, const char* pattern);

// Pads a number with leading zeros, so that names sort numerically.
std::string padded(int64_t number, int64_t digits);
std::string lower_case(std::string text);
bool has_suffix(const Path& path, const std::vector<std::string>& suffixes);  // ignores case

}  // namespace rt::files
