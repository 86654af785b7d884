#include "comm/watchdog/watchdog.h"

#include <spdlog/spdlog.h>

#include <thread>

#include "comm/watchdog/admission.h"
#include "comm/watchdog/coordinator.h"
#include "comm/watchdog/flight_recorder.h"

namespace runtime {
namespace {

using nlohmann::json;
using Clock = std::chrono::steady_clock;

constexpr auto kVerdictWait = std::chrono::seconds(6), kLongestTurn = std::chrono::seconds(1);
// A rank that is merely slow passes through short waits of its own.
constexpr double kShortWaitSeconds = 0.5;

// A rank's end of the watch. Its thread goes on while the training thread is stuck.
class Lifeline {
 public:
  Lifeline(const World& world, Timeouts timeouts, Socket socket)
      : world_(world), timeouts_(timeouts), socket_(std::move(socket)) {}

  void follow(const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [&] {
      send({{"kind", "bye"}});
      socket_.stop_receiving();
    });
    while (!stop.stop_requested()) {
      Socket::wait_briefly({&socket_});
      const auto lines = socket_.receive();
      if (!lines && stop.stop_requested()) return;
      if (!lines) give_up("rank 0 is gone: it was killed, or crashed, or its host was lost");
      for (const std::string& line : lines.value_or(std::vector<std::string>()))
        handle(json::parse(line));
      check_progress();
    }
  }

  // The hub answers with a verdict.
  void raise(const char* kind, const Error& error) {
    std::unique_lock lock(mutex_);
    if (raised_) return;
    raised_.emplace(error.what(), Clock::now());
    lock.unlock();
    send({{"kind", kind}, {"status", error.exit_status()}, {"message", error.what()}});
  }

 private:
  void send(const json& message) {
    const std::scoped_lock lock(mutex_);
    send_message(socket_, message);
  }

  void give_up(const std::string& message) const {
    world_.abort(Error(RT_FAILED, message), /*is_echo=*/false);
  }

  void handle(const json& message) {
    if (message.at("kind") == "verdict") {
      spdlog::debug("the job ends: {}", message.at("message").get<std::string>());
      world_.abort(Error(message.at("status"), message.at("message")), /*is_echo=*/true);
    }
    const FlightRecorder::Snapshot now = world_.recorder->snapshot();
    const std::vector<std::string> recent = world_.recorder->recent();
    spdlog::debug("now in {}. The latest collectives, oldest first:\n  {}", now.place,
                  fmt::join(recent, "\n  "));
    json report{{"kind", "report"},
                {"place", now.place},
                {"last", recent.empty() ? "none" : recent.back()}};
    if (now.oldest_wait && now.oldest_wait->seconds > kShortWaitSeconds) {
      report["waits_for"] = now.oldest_wait->what;
    }
    send(report);
  }

  void check_progress() {
    // This thread misses its turns while the process is suspended. Each turn still counts, so that
    // a node that is merely overloaded reaches its timeout.
    const Clock::time_point due = std::exchange(checked_at_, Clock::now()) + kLongestTurn;
    if (due < checked_at_) world_.recorder->excuse(checked_at_ - due);
    const FlightRecorder::Snapshot now = world_.recorder->snapshot();
    if (now.alarm != nullptr) {
      raise("error",
            Error(RT_FAILED,
                  fmt::format("in {}: {}", now.oldest_wait ? now.oldest_wait->what : now.place,
                              now.alarm)));
    }
    const double limit = now.is_starting ? timeouts_.startup_seconds : timeouts_.training_seconds;
    if (now.oldest_wait && now.oldest_wait->seconds > limit) {
      raise("hang", Error(RT_FAILED,
                          fmt::format("rank {} has waited longer than run.{}timeout_seconds, {} s",
                                      world_.rank, now.is_starting ? "startup_" : "", limit)));
    }
    const std::scoped_lock lock(mutex_);
    if (raised_ && Clock::now() > raised_->second + kVerdictWait) {
      give_up(fmt::format(
          "rank 0 does not answer, so its process is stopped or its host is lost. Here: {}{}",
          raised_->first, now.oldest_wait ? ", in " + now.oldest_wait->what : ""));
    }
  }

  const World& world_;
  Timeouts timeouts_;
  Socket socket_;
  Clock::time_point checked_at_ = Clock::now();
  std::mutex mutex_;
  std::optional<std::pair<std::string, Clock::time_point>> raised_;
};

// Nothing else could hear of an error on these threads.
template <typename Body>
std::jthread start_thread(const World& world, Body body) {
  return std::jthread([&world, body](const std::stop_token& stop) {
    try {
      body(stop);
    } catch (...) {
      world.abort(current_error(), /*is_echo=*/false);
    }
  });
}

}  // namespace

void run_with_watchdog(World world, Timeouts timeouts,
                       const std::function<void(const World&)>& work) {
  if (world.size == 1) {
    Store store(world, timeouts);
    world.store = &store;
    work(world);
    return;
  }
  std::optional<WatchdogCoordinator> hub;
  std::jthread serving;
  if (world.rank == 0) {
    hub.emplace(world, timeouts);
    serving = start_thread(world, [&](const std::stop_token& stop) { hub->serve(stop); });
  }
  // No rank starts before all are in. A node that came after a failure would find nobody to tell
  // it.
  auto [socket, welcome] = join_job(world, timeouts.startup_seconds);
  world.node_size = welcome.at("host_size");
  world.common_node_size = welcome.at("common_host_size");
  if (world.is_node_size_unknown) world.cores = std::max(1, world.cores / world.node_size);
  const StorePlace place{welcome.at("address"), welcome.at("port"), welcome.at("listener")};
  // The first node's ranks may have come through an interface that the others cannot reach.
  std::string address = socket.own_address();
  if (is_loopback(address) || address == socket.peer_address()) address = place.address;
  std::optional<Store> store;
  Lifeline lifeline(world, timeouts, std::move(socket));
  std::jthread following =
      start_thread(world, [&](const std::stop_token& stop) { lifeline.follow(stop); });
  const std::jthread polling = start_thread(
      world, [&](const std::stop_token& stop) { world.recorder->follow_device(stop); });
  std::exception_ptr clean_stop;
  try {
    // Connecting to the store blocks if rank 0 has ended, which only the lifeline notices.
    world.store = &store.emplace(world, timeouts, place, address);
    store->barrier("the start");
    work(world);
  } catch (...) {
    const Error error = current_error();
    if (!error.is_clean_stop()) {
      lifeline.raise("error", error);
      following.join();  // it ends the process
    }
    clean_stop = std::current_exception();
  }
  following.request_stop();
  // The others may still need the store, which lives in this process.
  if (serving.joinable()) serving.join();
  if (clean_stop) std::rethrow_exception(clean_stop);
}

}  // namespace runtime
