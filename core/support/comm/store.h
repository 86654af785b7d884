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

// c10d, Gloo and NCCL get a timeout that in effect never expires. The watchdog enforces the real
// timeouts, since it can explain a hang and does not count time spent suspended.
constexpr std::chrono::milliseconds kLibraryTimeout = std::chrono::days(20);

// Returns a function that looks up the port of rank 0. Under torchrun, that may at first be an
// earlier attempt's port.
std::function<uint16_t()> port_finder(const World& world, double seconds);

struct StoreAddress {
  std::string address = kLoopback;
  uint16_t port = 0;
  int listener = -1;  // for rank 0, which serves the store on it
};

class Store {
 public:
  Store(const World& world, Timeouts timeouts, const StoreAddress& store = {},
        std::string own_address = kLoopback);
  ~Store();

  const Timeouts& timeouts() const { return timeouts_; }
  const c10::intrusive_ptr<c10d::Store>& store() const { return store_; }

  void post(const std::string& key, const std::string& text) const;
  // Waits for the key, and returns nothing on a timeout. Time spent suspended does not count.
  std::optional<std::string> await(const std::string& key, double seconds) const;
  void erase(const std::string& key) const;
  // Increments a counter that all ranks share, and returns its previous value.
  int64_t next_number(const std::string& key) const;

  // Returns rank 0's `text` on every rank. Each `subject` may be used once. Only the training
  // thread may call this or `barrier`, since the flight recorder tracks their waits.
  std::string broadcast(const std::string& subject, const std::string& text) const;
  // Returns once all ranks have called it.
  void barrier(const std::string& subject) const;

  // Returns the address at which the other ranks can reach this one.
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
