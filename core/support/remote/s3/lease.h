// S3 has no lock that ends with its process. So a job keeps rewriting the object .lock in its
// folder, and a lock that stays unchanged for 20 s is free. No two clocks are ever compared.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "base/folder_lock.h"

namespace runtime::remote::s3 {

class Lease : public Lock {
 public:
  // Refuses a folder that another job holds; the message starts with `setting`. It does not wait
  // for `dead_holder`, which is known to have ended.
  Lease(const std::string& folder, std::string setting, std::string holder,
        const std::string& dead_holder);
  // Releases the folder.
  ~Lease() override;

  void claim() override;
  bool is_lost() const override { return is_lost_; }
  void refresh() override;
  const std::string& holder() const override { return holder_; }
  // Returns the holder that the folder's lock names, or an empty string.
  static std::string holder_of(const std::string& folder);

 private:
  [[noreturn]] void refuse_as_held(const std::string& holder) const;

  std::string folder_, setting_, holder_;
  std::string seen_version_;  // of the lock that was found free; "" if there was none
  std::atomic<bool> is_lost_ = false;
  std::mutex mutex_;
  int64_t renewals_ = 0;
  std::jthread renewing_;
};

}  // namespace runtime::remote::s3
