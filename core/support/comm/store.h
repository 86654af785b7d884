// The job's key-value store, at which ranks find each other. Any thread may use it.
#pragma once

#include <c10/util/intrusive_ptr.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "comm/world.h"

namespace c10d {
class Store;
}

namespace runtime {

struct Timeouts {
  double startup_seconds, training_seconds;
};

// For libraries: never, in effect. The watch keeps the real timeouts, since it can say more, and
// does not count the time for which a job was suspended.
constexpr std::chrono::milliseconds kLibraryTimeout = std::chrono::days(20);

// Gives the port that rank 0 listens on. Under torchrun it may at first give an earlier attempt's.
std::function<uint16_t()> port_finder(const World& world, double seconds);

struct StorePlace {
  std::string address = kLoopback;
  uint16_t port = 0;
  int listener = -1;  // for rank 0, which serves the store on it
};

class Store {
 public:
  Store(const World& world, Timeouts timeouts, const StorePlace& store = {},
        std::string own_address = kLoopback);
  ~Store();

  const Timeouts& timeouts() const { return timeouts_; }
  const c10::intrusive_ptr<c10d::Store>& store() const { return store_; }

  void post(const std::string& key, const std::string& text) const;
  // Nothing if the time runs out, which it does not while the process is suspended.
  std::optional<std::string> await(const std::string& key, double seconds) const;
  void erase(const std::string& key) const;
  // 0, 1, 2 and so on, each to one caller of any rank.
  int64_t next_number(const std::string& key) const;

  // These two are for the training thread, whose waits the journal follows.
  // Rank 0's `text`, on every rank. Each `subject` serves once.
  std::string broadcast(const std::string& subject, const std::string& text) const;
  // Returns once all ranks have called it.
  void barrier(const std::string& subject) const;

  // Where the other ranks can reach this one.
  const std::string& own_address() const { return own_address_; }

 private:
  // Blocks until the key has been posted.
  std::string get(const std::string& key) const;
  std::string await_recorded(const std::string& subject) const;

  World world_;
  Timeouts timeouts_;
  c10::intrusive_ptr<c10d::Store> store_;
  std::string own_address_;
};

}  // namespace runtime
