// Tracks which files in a folder an export wrote, and replaces them atomically.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/folder_lock.h"

namespace runtime {

// Maps file names to their checksums, or to nullopt while the contents are unknown.
using ExportListing = std::map<std::string, std::optional<std::string>>;

// Returns the files in `folder` that an export of `files` would replace or be confused with, and
// that no export wrote in their current form. It omits files that already have the new contents
// and, unless `counts_unknown`, files whose new contents are unknown.
std::vector<std::string> foreign_files(const fs::path& folder, const ExportListing& files,
                                       bool counts_unknown);

// Locks a folder for one export. Files that are not part of an export are left untouched.
class ExportFolder {
 public:
  // Creates the folder, and cleans up after an export that was killed.
  explicit ExportFolder(fs::path folder);
  ExportFolder(const ExportFolder&) = delete;
  ExportFolder& operator=(const ExportFolder&) = delete;
  ~ExportFolder();

  // Returns the folder to write the new files in.
  fs::path staging() const;
  ExportListing staged() const;
  // Replaces the folder's export with the staged `files`.
  void commit(const ExportListing& files) const;

 private:
  bool link_both_sides(const std::set<std::string>& names) const;
  void move_one_by_one(const std::set<std::string>& names) const;
  void settle() const;

  fs::path folder_, work_;
  bool is_new_;
  std::optional<FolderLock> lock_;
};

}  // namespace runtime
