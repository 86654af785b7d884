#include "comm/meeting.h"

#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <thread>

#include "comm/journal.h"

namespace runtime {
namespace {

using std::chrono::milliseconds;

constexpr const char* kMasterAddress = "the first host's address";

milliseconds in_milliseconds(double seconds) {
  return milliseconds(static_cast<int64_t>(seconds * 1000) + 1);
}

c10::intrusive_ptr<c10d::Store> open_store(const World& world, const Timeouts& timeouts) {
  if (world.size == 1) return c10::make_intrusive<c10d::HashStore>();
  c10d::TCPStoreOptions options;
  options.port = world.store_port;
  options.isServer = world.store_socket >= 0;
  options.waitWorkers = false;
  options.timeout = in_milliseconds(timeouts.startup_seconds);
  options.useLibUV = false;  // not every LibTorch is built with it
  if (options.isServer) options.masterListenFd = world.store_socket;
  c10::intrusive_ptr<c10d::Store> store;
  try {
    store = c10::make_intrusive<c10d::TCPStore>(world.master, options);
  } catch (const c10::Error& error) {
    fail(
        "rank {} found no rank 0 at {}, port {}, within run.startup_timeout_seconds; check "
        "--master-addr and --master-port, and that the first host has started. The cause: {}",
        world.rank, world.master, world.store_port, error.what_without_backtrace());
  }
  store->setTimeout(timeouts.last_resort());
  return c10::make_intrusive<c10d::PrefixStore>(
      fmt::format("runtime/{}", world.store_is_served ? world.restarts : 0), store);
}

}  // namespace

milliseconds Timeouts::last_resort() const {
  return in_milliseconds(std::max(startup_seconds, training_seconds) + 60);
}

Meeting::Meeting(const World& world, Timeouts timeouts)
    : world_(world), timeouts_(timeouts), store_(open_store(world, timeouts)) {}

Meeting::~Meeting() = default;

void Meeting::post(const std::string& key, const std::string& text) const {
  store_->set(key, text);
}

// It polls, since a blocking read would hold the connection against the other threads.
std::optional<std::string> Meeting::await(const std::string& key, double seconds) const {
  const auto deadline = std::chrono::steady_clock::now() + in_milliseconds(seconds);
  for (milliseconds pause(1); !store_->check({key});
       pause = std::min(2 * pause, milliseconds(50))) {
    if (std::chrono::steady_clock::now() > deadline) return std::nullopt;
    std::this_thread::sleep_for(pause);
  }
  return store_->get_to_str(key);
}

void Meeting::erase(const std::string& key) const {
  store_->deleteKey(key);
}

std::string Meeting::await_in_journal(const std::string& subject) const {
  std::string text;
  journal().wait(journal().begin("the exchange of " + subject),
                 [&] { text = store_->get_to_str(subject); });
  return text;
}

std::string Meeting::from_first_rank(const std::string& subject, const std::string& text) const {
  if (world_.rank != 0) return await_in_journal(subject);
  post(subject, text);
  return text;
}

void Meeting::note_route(std::string own_address, const std::string& master_address) {
  routed_address_ = std::move(own_address);
  if (world_.rank + 1 == world_.size) post(kMasterAddress, master_address);
}

std::string Meeting::own_address() const {
  // On many systems a host's own name means loopback, so the first host must ask another.
  const bool is_loopback = routed_address_.starts_with("127.") || routed_address_ == "::1";
  return world_.is_public() && is_loopback ? await_in_journal(kMasterAddress) : routed_address_;
}

}  // namespace runtime
