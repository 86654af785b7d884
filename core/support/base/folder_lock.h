#pragma once

#include <string>

#include "base/file.h"

namespace runtime {

// Keeps other processes, on any node, from locking the same folder.
class Lock {
 public:
  Lock() = default;
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  virtual ~Lock() = default;

  // Writes the holder into the folder. Until then, nothing that was in the folder has changed.
  virtual void claim() = 0;
  // Returns whether the folder has been deleted, moved or taken over since `claim`. It is quick,
  // and may be a few seconds behind unless refresh() has just run.
  virtual bool is_lost() const = 0;
  virtual void refresh() {}
  virtual const std::string& holder() const = 0;
};

// Describes this process, and when it first asked.
std::string this_holder();

// Locks a local folder. The system releases the lock when this process ends, however that happens.
class FolderLock : public Lock {
 public:
  // Creates the folder. Refuses one that cannot be written or that another process holds; the
  // message starts with `setting`.
  FolderLock(const fs::path& folder, const std::string& setting);

  void claim() override;
  bool is_lost() const override;
  // Returns whether a job has ever locked the folder.
  static bool was_used(const fs::path& folder);

  const std::string& holder() const override { return holder_; }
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
