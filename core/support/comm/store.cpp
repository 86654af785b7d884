#include "comm/store.h"

#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <thread>

#include "comm/watchdog/flight_recorder.h"

namespace runtime {
namespace {

using std::chrono::milliseconds;

milliseconds in_milliseconds(double seconds) {
  return milliseconds(static_cast<int64_t>(seconds * 1000) + 1);
}

// Connects to the store. If `socket` is a listening descriptor, this process also serves the store.
c10::intrusive_ptr<c10d::Store> connect(const World& world, const std::string& node, uint16_t port,
                                        int socket, double seconds) {
  c10d::TCPStoreOptions options;
  options.port = port;
  options.isServer = socket >= 0;
  options.waitWorkers = false;
  options.timeout = in_milliseconds(seconds);
  options.useLibUV = false;  // not every LibTorch is built with it
  if (options.isServer) options.masterListenFd = socket;
  try {
    return c10::make_intrusive<c10d::TCPStore>(node, options);
  } catch (const c10::Error& error) {
    fail(
        "rank {} found no rank 0 at {}, port {}, within run.startup_timeout_seconds; check "
        "--master-addr and --master-port, and that the first node has started. The cause: {}",
        world.rank, node, port, error.what_without_backtrace());
  }
}

}  // namespace

// torchrun's store keeps the keys of earlier attempts, so it only tells where rank 0 is.
std::function<uint16_t()> port_finder(const World& world, double seconds) {
  constexpr const char* kKey = "runtime/port";
  if (world.agent_port == 0) return [port = world.port] { return port; };
  const auto agent = connect(world, world.master, world.agent_port, -1, seconds);
  if (world.rank == 0) agent->set(kKey, std::to_string(world.port));
  return [agent] { return static_cast<uint16_t>(std::stoi(agent->get_to_str(kKey))); };
}

Store::Store(const World& world, Timeouts timeouts, const StoreAddress& store,
             std::string own_address)
    : world_(world), timeouts_(timeouts), own_address_(std::move(own_address)) {
  if (world.size == 1) {
    store_ = c10::make_intrusive<c10d::HashStore>();
    return;
  }
  store_ = connect(world, store.address, store.port, store.listener, timeouts.startup_seconds);
  store_->setTimeout(kLibraryTimeout);
}

Store::~Store() = default;

void Store::post(const std::string& key, const std::string& text) const {
  // TCPStore's server delays the reply to a `get` of an empty value by 200 ms, so none is empty.
  store_->set(key, text + '.');
}

// This polls, since a blocking read would keep the other threads from using the connection.
std::optional<std::string> Store::await(const std::string& key, double seconds) const {
  for (milliseconds waited(0); !store_->check({key});) {
    if (waited > in_milliseconds(seconds)) return std::nullopt;
    const milliseconds pause = std::clamp(waited / 8, milliseconds(1), milliseconds(500));
    std::this_thread::sleep_for(pause);
    waited += pause;
  }
  return get(key);
}

std::string Store::get(const std::string& key) const {
  std::string text = store_->get_to_str(key);
  text.pop_back();
  return text;
}

void Store::erase(const std::string& key) const {
  store_->deleteKey(key);
}

std::string Store::await_recorded(const std::string& subject) const {
  std::string text;
  world_.recorder->wait(world_.recorder->begin("the exchange of " + subject),
                        [&] { text = get(subject); });
  return text;
}

std::string Store::broadcast(const std::string& subject, const std::string& text) const {
  if (world_.rank != 0) return await_recorded(subject);
  post(subject, text);
  return text;
}

int64_t Store::next_number(const std::string& key) const {
  return store_->add(key, 1) - 1;
}

void Store::barrier(const std::string& subject) const {
  if (next_number("arrivals at " + subject) + 1 == world_.size) post(subject, "");
  await_recorded(subject);
}

}  // namespace runtime
