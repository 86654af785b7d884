// No system call renames several files at once, and the folder itself cannot be swapped if it is a
// mount point, on NFS, or a process's working directory. So each name first becomes a symlink to
// WORK/current/NAME, where `current` links to the old files. One rename points `current` at the new
// files, which then replace the symlinks.
#include "export/folder.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/checksum.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "model/lora_files.h"

namespace runtime {
namespace {

using nlohmann::json;

constexpr const char *kRecord = ".export.json", *kWork = ".export.partial";
constexpr const char *kOld = "old", *kNew = "new", *kCurrent = "current", *kLinks = "links";
constexpr size_t kChunkBytes = 1 << 24, kMaxRecordBytes = 1 << 26;

// Hashes the file in chunks, so that a large file is never held in memory.
std::string checksum_of_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string chunk(std::min<uintmax_t>(kChunkBytes, fs::file_size(path) + 1), '\0'), sums;
  while (file.read(chunk.data(), std::ssize(chunk)) || file.gcount() > 0)
    sums += checksum(std::string_view(chunk).substr(0, file.gcount()));
  if (!file.eof()) throw_unreadable(path, errno);
  return checksum(sums);
}

// A damaged record counts as empty.
json read_record(const fs::path& folder) {
  if (!fs::exists(folder / kRecord)) return json::object();
  const json record = json::parse(read_file(folder / kRecord, kMaxRecordBytes), nullptr,
                                  /*allow_exceptions=*/false);
  return record.is_object() ? record : json::object();
}

bool is_weights(const std::string& name) {
  return name.ends_with(".safetensors") || name.ends_with(".safetensors.index.json");
}

// Returns true if a loader could mistake the file `name` for part of the export of `files`.
bool conflicts_with_export(const std::string& name, const ExportListing& files) {
  // transformers applies the adapters that it finds beside a model.
  if (name == kAdapterConfig || name == std::string(kAdapterStem) + ".safetensors") return true;
  return std::ranges::any_of(std::views::keys(files), [&](const std::string& own) {
    if (!is_weights(own)) return false;
    const std::string stem = own.substr(0, own.find_first_of("-."));
    return name == stem + ".safetensors" || name == stem + ".safetensors.index.json" ||
           matches(stem + "-[0-9]*-of-[0-9]*.safetensors", name);
  });
}

// Returns the names in the folder that the export of `files` replaces or removes.
std::set<std::string> displaced(const fs::path& folder, const ExportListing& files) {
  std::set<std::string> names;
  if (!fs::is_directory(folder)) return names;
  const json record = read_record(folder);
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (files.contains(name) && entry.is_directory())
      refuse("{} is a folder, where the export has a file; move it away", entry.path().string());
    if (entry.is_regular_file() &&
        (files.contains(name) || record.contains(name) || conflicts_with_export(name, files)))
      names.insert(name);
  }
  return names;
}

fs::path link_target(const std::string& name) {
  return fs::path(kWork) / kCurrent / name;
}

}  // namespace

std::vector<std::string> foreign_files(const fs::path& folder, const ExportListing& files,
                                       bool counts_unknown) {
  std::set<std::string> names = displaced(folder, files);
  // Adapters written beside another model would change how that model loads.
  if (fs::exists(folder / "config.json")) names.insert("config.json");
  const json record = read_record(folder);
  std::vector<std::string> foreign;
  for (const std::string& name : names) {
    const auto fresh = files.find(name);
    if (fresh != files.end() && !fresh->second && !counts_unknown) continue;
    const std::optional<std::string> coming = fresh != files.end() ? fresh->second : std::nullopt;
    if (record.contains(name) || coming) {
      const std::string sum = checksum_of_file(folder / name);
      if (sum == coming || (record.contains(name) && record.at(name) == sum)) continue;
    }
    foreign.push_back(name);
  }
  return foreign;
}

ExportFolder::ExportFolder(fs::path folder)
    : folder_(std::move(folder)), work_(folder_ / kWork), is_new_(!fs::exists(folder_)) {
  lock_.emplace(work_, "the export");
  settle();
  fs::create_directories(staging());
}

ExportFolder::~ExportFolder() {
  try {
    settle();
  } catch (const std::exception&) {
    return;  // The links still lead to a complete export, and the next export cleans up.
  }
  // NFS cannot remove a folder while one of its files is open.
  lock_.reset();
  std::error_code ignored;
  for (const fs::path& path : {work_ / ".lock", work_}) fs::remove(path, ignored);
  if (is_new_ && fs::is_empty(folder_, ignored)) fs::remove(folder_, ignored);
}

fs::path ExportFolder::staging() const {
  return work_ / kNew;
}

ExportListing ExportFolder::staged() const {
  ExportListing files;
  for (const auto& entry : fs::directory_iterator(staging()))
    files[entry.path().filename()] = checksum_of_file(entry);
  return files;
}

void ExportFolder::commit(const ExportListing& files) const {
  std::set<std::string> names = displaced(folder_, files);
  json record;
  for (const auto& [name, sum] : files) record[*names.insert(name).first] = sum.value();
  write_file(staging() / kRecord, record.dump(1) + '\n');
  names.insert(kRecord);
  if (!link_both_sides(names)) return move_one_by_one(names);
  for (const std::string& name : names) publish(work_ / kLinks / name, folder_ / name);
  publish(work_ / "next", work_ / kCurrent);
  settle();
}

// Returns false if the file system has no links. It changes nothing outside the work folder.
bool ExportFolder::link_both_sides(const std::set<std::string>& names) const {
  try {
    for (const char* part : {kOld, kLinks}) fs::create_directory(work_ / part);
    for (const std::string& name : names) {
      const fs::path path = folder_ / name, kept = work_ / kOld / name;
      fs::create_symlink(link_target(name), work_ / kLinks / name);
      if (!fs::exists(path)) continue;
      fs::is_symlink(path) ? fs::create_symlink(fs::canonical(path), kept)
                           : fs::create_hard_link(path, kept);
    }
    fs::create_directory_symlink(kNew, work_ / "next");
    fs::create_directory_symlink(kOld, work_ / "first");
  } catch (const fs::filesystem_error&) {
    return false;
  }
  write_file(work_ / kOld / ".synced", "");  // This also flushes the folder's links to disk.
  publish(work_ / "first", work_ / kCurrent);
  return true;
}

// The weights are removed first and added last, so that a mix of two exports never loads. The
// record is removed last and added first, so that it lists every file present.
void ExportFolder::move_one_by_one(const std::set<std::string>& names) const {
  std::vector<std::string> order(names.begin(), names.end());
  std::ranges::stable_sort(order, {}, [](const std::string& name) {
    return std::array{name != kRecord, is_weights(name)};
  });
  for (const std::string& name : std::views::reverse(order)) fs::remove(folder_ / name);
  for (const std::string& name : order) {
    if (fs::exists(staging() / name)) publish(staging() / name, folder_ / name);
  }
}

// Replaces each of the export's symlinks with its target, and deletes the work files.
void ExportFolder::settle() const {
  const std::vector<fs::path> paths(fs::directory_iterator(folder_), {});
  for (const fs::path& path : paths) {
    const fs::path target = link_target(path.filename());
    if (!fs::is_symlink(path) || fs::read_symlink(path) != target) continue;
    if (fs::exists(path)) {
      publish(folder_ / target, path);
    } else {
      fs::remove(path);
    }
  }
  for (const char* part : {kCurrent, "first", "next", kLinks, kOld, kNew})
    fs::remove_all(work_ / part);
}

}  // namespace runtime
