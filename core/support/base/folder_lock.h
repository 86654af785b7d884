#pragma once

#include <string>

#include "base/file.h"

namespace runtime {

// Keeps other processes, on any node, from locking the same folder. The system releases the lock
// when this process ends, however that happens.
class FolderLock {
 public:
  // Creates the folder. Refuses one that cannot be written or that another process holds; the
  // message starts with `setting`.
  FolderLock(const fs::path& folder, const std::string& setting);

  // Writes the holder into the lock file. Until then, nothing that was in the folder has changed.
  void claim();
  // Returns whether the folder has been deleted, moved or replaced since `claim`.
  bool is_lost() const;
  // Returns whether a job has ever locked the folder.
  static bool was_used(const fs::path& folder);

  // Describes this process, and when it took the lock.
  const std::string& holder() const { return holder_; }
  // Returns the holder that the folder's lock file names, or an empty string.
  static std::string holder_of(const fs::path& folder);

 private:
  [[noreturn]] void cannot_write(const std::string& cause) const;

  fs::path folder_;
  std::string setting_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
  std::string holder_;
};

}  // namespace runtime
