// The folder of an export: which of its files are ours, and how they are all replaced at once.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/folder_lock.h"

namespace runtime {

// File names, each with the checksum of its contents, or with nothing while that is not known.
using ExportListing = std::map<std::string, std::optional<std::string>>;

// The files in `folder` that an export of `files` would replace or be confused with, and that no
// export wrote as they now are. A file that already has the new contents is not among them. Nor is
// one whose new contents are unknown, unless `counts_unknown`.
std::vector<std::string> foreign_files(const fs::path& folder, const ExportListing& files,
                                       bool counts_unknown);

// Holds a folder for one export. Files that are no part of an export stay as they are.
class ExportFolder {
 public:
  // Creates the folder, and tidies up after an export that was killed.
  explicit ExportFolder(fs::path folder);
  ExportFolder(const ExportFolder&) = delete;
  ExportFolder& operator=(const ExportFolder&) = delete;
  ~ExportFolder();

  // Where the new files are to be written.
  fs::path staging() const;
  ExportListing staged() const;
  // Puts the staged `files` in the place of the folder's export.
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
