#include "results/results.h"

#include <fstream>
#include <map>
#include <set>

#include <runtime/kit/files/hash.hpp>

namespace results {
namespace {

namespace fs = std::filesystem;

// Maps a file's name to its checksum.
using Entries = std::map<std::string, std::string>;

// This replaces the checksum until the task ends, so that an interrupted run can be repeated.
constexpr const char* kUnfinished = "unfinished";

std::string checksum_of(const fs::path& path) {
  constexpr int64_t kBytesAtOnce = 1 << 26;
  const rt::files::InputFile file(path);
  rt::files::Hash hash;
  for (int64_t offset = 0; offset < file.size(); offset += kBytesAtOnce)
    hash.add(file.read(offset, std::min(kBytesAtOnce, file.size() - offset)));
  return std::to_string(hash.value());
}

Entries read_entries(const fs::path& path) {
  Entries entries;
  std::ifstream file(path);
  for (std::string checksum, name; file >> checksum >> name;) {
    if (name.find('/') == std::string::npos) entries[name] = checksum;
  }
  return entries;
}

void write_entries(const fs::path& path, const Entries& entries) {
  std::string text;
  for (const auto& [name, checksum] : entries) text += rt::text(checksum, " ", name, "\n");
  const fs::path partial = path.string() + ".partial";
  rt::files::write(partial, text);
  fs::rename(partial, path);
}

}  // namespace

Manifest::Manifest(const rt::files::Path& folder, const std::string& model, std::string command)
    : folder_(folder),
      path_(folder / rt::text(".", model, "-", command, "s")),
      command_(std::move(command)) {}

void Manifest::begin(const std::vector<rt::files::Path>& planned) const {
  std::set<fs::path> earlier;
  for (const auto& [name, checksum] : read_entries(path_)) {
    const fs::path path = folder_ / name;
    if (fs::is_regular_file(fs::symlink_status(path)) &&
        (checksum == kUnfinished || checksum == checksum_of(path)))
      earlier.insert(path);
  }
  Entries entries;
  for (const fs::path& path : planned) {
    if (fs::exists(fs::symlink_status(path)) && !earlier.contains(path))
      rt::refuse("--out: ", path.string(),
                 " is in the way, and is not an unchanged result of `runtime ", command_,
                 "`; move it away, or choose another folder");
    entries[path.filename()] = kUnfinished;
  }
  for (const fs::path& path : earlier) fs::remove(path);
  write_entries(path_, entries);
}

void Manifest::finish() const {
  Entries entries;
  for (const auto& [name, unfinished] : read_entries(path_)) {
    if (fs::exists(folder_ / name)) entries[name] = checksum_of(folder_ / name);
  }
  write_entries(path_, entries);
}

}  // namespace results
