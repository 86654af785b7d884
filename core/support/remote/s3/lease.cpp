#include "remote/s3/lease.h"

#include <spdlog/spdlog.h>

#include <condition_variable>

#include "remote/s3/requests.h"

namespace runtime::remote::s3 {
namespace {

using namespace std::chrono_literals;

constexpr auto kRenewalInterval = 4s, kLeaseTime = 20s;
constexpr size_t kMaxLockBytes = 1 << 16;

// The first line of the lock names its holder, and is empty once it is released.
std::string holder_in(const std::optional<Contents>& lock) {
  return lock ? lock->bytes.substr(0, lock->bytes.find('\n')) : "";
}

std::string lock_in(const std::string& folder) {
  return folder + "/.lock";
}

// Renews or releases the lock, and returns false if it is no longer `holder`'s.
bool rewrite(const std::string& folder, const std::string& holder, const std::string& text,
             Retries retries) {
  const auto lock = get(lock_in(folder), kMaxLockBytes, retries);
  if (holder_in(lock) != holder) return false;
  // An attempt whose answer was lost makes the next one fail its condition.
  return put(lock_in(folder), text, lock->version, retries) ||
         holder_in(get(lock_in(folder), kMaxLockBytes, retries)) == holder;
}

}  // namespace

Lease::Lease(const std::string& folder, std::string setting, std::string holder,
             const std::string& dead_holder)
    : folder_(folder), setting_(std::move(setting)), holder_(std::move(holder)) {
  std::optional<Contents> lock = get(lock_in(folder_), kMaxLockBytes);
  if (const std::string other = holder_in(lock); !other.empty() && other != dead_holder) {
    spdlog::info("{} is held by {}; waiting up to {} s, in case that job has ended", folder_, other,
                 kLeaseTime.count());
    const std::string first = lock->bytes;
    for (auto waited = 0s; waited < kLeaseTime && !holder_in(lock).empty(); waited += 1s) {
      std::this_thread::sleep_for(1s);
      lock = get(lock_in(folder_), kMaxLockBytes);
      if (!holder_in(lock).empty() && lock->bytes != first) refuse_as_held(holder_in(lock));
    }
  }
  if (lock) seen_version_ = lock->version;
}

Lease::~Lease() {
  if (!renewing_.joinable()) return;
  renewing_ = {};
  try {
    rewrite(folder_, holder_, "\nreleased by " + holder_, Retries::kNone);
  } catch (const Error& error) {
    spdlog::debug("{}", error.what());  // The lease runs out by itself.
  }
}

void Lease::refuse_as_held(const std::string& holder) const {
  refuse("{}: another job is writing to {}: {}; stop it, or choose another folder", setting_,
         folder_, holder);
}

void Lease::claim() {
  // The reads also cover a server that ignores the condition.
  if (get(lock_in(folder_), kMaxLockBytes).value_or(Contents()).version == seen_version_)
    put(lock_in(folder_), holder_ + '\n', seen_version_);
  if (const std::string holder = holder_of(folder_); holder != holder_)
    refuse_as_held(holder.empty() ? "one that ran while this job was starting" : holder);
  renewing_ = std::jthread([this](const std::stop_token& stop) {
    std::condition_variable_any never;
    std::unique_lock lock(mutex_);
    while (!is_lost_ &&
           !never.wait_for(lock, stop, kRenewalInterval, [&] { return stop.stop_requested(); })) {
      try {
        is_lost_ = !rewrite(folder_, holder_, fmt::format("{}\n{}\n", holder_, ++renewals_),
                            Retries::kNone);
      } catch (const Error& error) {
        spdlog::debug("{}", error.what());  // A lock that cannot be read proves nothing.
      }
    }
  });
}

void Lease::refresh() {
  const std::scoped_lock lock(mutex_);
  is_lost_ = is_lost_ || !rewrite(folder_, holder_, fmt::format("{}\n{}\n", holder_, ++renewals_),
                                  Retries::kAsConfigured);
}

std::string Lease::holder_of(const std::string& folder) {
  return holder_in(get(lock_in(folder), kMaxLockBytes));
}

}  // namespace runtime::remote::s3
