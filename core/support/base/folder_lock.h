#pragma once

#include <string>

#include "base/file.h"

namespace runtime {

// Keeps other processes, on any host, from locking the same folder. The system lets go of it when
// this process ends, however that happens.
class FolderLock {
 public:
  // Creates the folder. Refuses one that cannot be written or that another process holds; `setting`
  // opens that message.
  FolderLock(const fs::path& folder, const std::string& setting);

  // Writes the holder into the lock file. Until then, nothing that was in the folder has changed.
  void claim();
  // After that: whether the folder has since been deleted, moved or replaced.
  bool is_lost() const;
  // Whether a job has ever locked the folder.
  static bool was_used(const fs::path& folder);

  // Which process this is, and since when.
  const std::string& holder() const { return holder_; }
  // The same as the folder's lock file has it; empty if there is none.
  static std::string holder_of(const fs::path& folder);

 private:
  [[noreturn]] void cannot_write(const std::string& cause) const;

  fs::path folder_;
  std::string setting_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
  std::string holder_;
};

}  // namespace runtime
