#include "base/folder_lock.h"

#include <fmt/chrono.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <thread>

#include "base/error.h"
#include "base/text.h"

namespace runtime {
namespace {

constexpr const char* kLockFile = ".lock";
// The ranks of a job that has just been killed take a moment to end. NFS keeps the lock of a lost
// node for 90 s.
constexpr std::chrono::seconds kTimeout(2), kOtherNodeTimeout(120);

// Returns 0 on success, and errno otherwise.
int try_lock(int descriptor, std::chrono::seconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (flock(descriptor, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK || std::chrono::steady_clock::now() > deadline) return errno;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return 0;
}

}  // namespace

std::string this_holder() {
  static const auto since =
      std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
  return fmt::format("process {} on {}, since {:%F %T} UTC", getpid(), host_name(), since);
}

FolderLock::FolderLock(const fs::path& folder, const std::string& setting)
    : folder_(folder), setting_(setting), file_(nullptr, std::fclose), holder_(this_holder()) {
  std::error_code problem;
  fs::create_directories(folder, problem);
  if (problem) cannot_write(problem.message());
  file_.reset(std::fopen((folder / kLockFile).c_str(), "ae"));
  if (!file_) cannot_write(std::strerror(errno));

  const int descriptor = fileno(file_.get());
  int refusal = try_lock(descriptor, kTimeout);
  if (refusal == EWOULDBLOCK &&
      holder_of(folder).find(" on " + host_name() + ",") == std::string::npos) {
    spdlog::info("{} is held by {}; waiting up to {}, in case that node is lost", folder.string(),
                 holder_of(folder), kOtherNodeTimeout);
    refusal = try_lock(descriptor, kOtherNodeTimeout);
  }
  if (refusal == EWOULDBLOCK) {
    refuse("{}: another job is writing to {}: {}; stop it, or choose another folder", setting,
           folder.string(), holder_of(folder));
  }
  if (refusal != 0) {
    spdlog::warn("{}: {} cannot be locked ({}), so a second job on it would make this one stop",
                 setting, folder.string(), std::strerror(refusal));
  }
}

void FolderLock::cannot_write(const std::string& cause) const {
  refuse("{}: cannot write in {}: {}; fix that, or choose another folder", setting_,
         folder_.string(), cause);
}

void FolderLock::claim() {
  const int descriptor = fileno(file_.get());
  if (ftruncate(descriptor, 0) != 0 || dprintf(descriptor, "%s\n", holder_.c_str()) < 0 ||
      fsync(descriptor) != 0) {
    cannot_write(std::strerror(errno));
  }
}

bool FolderLock::is_lost() const {
  // A lock file that cannot be read just now proves nothing.
  std::error_code unreadable;
  if (!fs::exists(folder_ / kLockFile, unreadable)) return !unreadable;
  const std::string holder = holder_of(folder_);
  return !holder.empty() && holder != holder_;
}

bool FolderLock::was_used(const fs::path& folder) {
  std::error_code unreadable;
  return fs::exists(folder / kLockFile, unreadable);
}

std::string FolderLock::holder_of(const fs::path& folder) {
  std::string holder;
  std::ifstream file(folder / kLockFile);
  std::getline(file, holder);
  return holder;
}

}  // namespace runtime
