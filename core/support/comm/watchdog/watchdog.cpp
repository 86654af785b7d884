#include "comm/watchdog/watchdog.h"

#include <spdlog/spdlog.h>

#include <thread>

#include "base/long_work.h"
#include "comm/watchdog/admission.h"
#include "comm/watchdog/coordinator.h"
#include "comm/watchdog/flight_recorder.h"
#include "telemetry/log.h"

namespace runtime {
namespace {

using nlohmann::json;
using Clock = std::chrono::steady_clock;

constexpr auto kAbortTimeout = std::chrono::seconds(6), kMaxCheckInterval = std::chrono::seconds(1);
constexpr auto kExplanationInterval = std::chrono::seconds(10);
// A slow rank also has brief waits, so only a longer wait marks a rank as waiting.
constexpr double kShortWaitSeconds = 0.5;

// One rank's connection to the coordinator. Its thread keeps running while the training thread is
// stuck.
class WatchdogClient {
 public:
  WatchdogClient(const World& world, Timeouts timeouts, Socket socket)
      : world_(world), timeouts_(timeouts), socket_(std::move(socket)) {}

  void run(const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [&] {
      send({{"kind", "bye"}});
      socket_.stop_receiving();
    });
    while (!stop.stop_requested()) {
      Socket::wait_briefly({&socket_});
      const auto lines = socket_.receive();
      if (!lines && stop.stop_requested()) return;
      if (!lines) abort_locally("rank 0 is gone: it was killed, it crashed, or its node was lost");
      for (const std::string& line : lines.value_or(std::vector<std::string>()))
        handle(json::parse(line));
      if (const std::string work = take_long_work(); !work.empty())
        send({{"kind", "long_work"}, {"rank", world_.rank}, {"work", work}});
      check_progress();
    }
  }

  // The coordinator answers with an abort message.
  void report_failure(const char* kind, const Error& error) {
    std::unique_lock lock(mutex_);
    if (reported_) return;
    reported_.emplace(error.what(), Clock::now());
    lock.unlock();
    send({{"kind", kind}, {"status", error.exit_status()}, {"message", error.what()}});
  }

 private:
  void send(const json& message) {
    const std::scoped_lock lock(mutex_);
    send_message(socket_, message);
  }

  void abort_locally(const std::string& message) const {
    world_.abort(Error(RT_FAILED, message), /*is_echo=*/false);
  }

  // Each sign of another rank's progress starts this rank's timeouts again.
  void wait_longer(int rank, const std::string& work) {
    if (rank == world_.rank || !world_.recorder->snapshot().oldest_wait) return;
    world_.recorder->extend_open_waits(kLibraryTimeout);
    if (explained_at_ && Clock::now() < *explained_at_ + kExplanationInterval) return;
    explained_at_ = Clock::now();
    log_on_each_node(fmt::format("waiting for rank {}, which is {}", rank, work));
  }

  void handle(const json& message) {
    if (message.at("kind") == "long_work")
      return wait_longer(message.at("rank"), message.at("work"));
    if (message.at("kind") == "abort") {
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
    // Time spent suspended does not count towards a timeout. Up to kMaxCheckInterval of each gap
    // still counts, so that a node that is only overloaded reaches its timeout.
    const Clock::time_point due = std::exchange(checked_at_, Clock::now()) + kMaxCheckInterval;
    if (due < checked_at_) world_.recorder->extend_open_waits(checked_at_ - due);
    const FlightRecorder::Snapshot now = world_.recorder->snapshot();
    if (now.alarm != nullptr) {
      report_failure(
          "error", Error(RT_FAILED, fmt::format("in {}: {}",
                                                now.oldest_wait ? now.oldest_wait->what : now.place,
                                                now.alarm)));
    }
    const double limit = now.is_starting ? timeouts_.startup_seconds : timeouts_.training_seconds;
    if (now.oldest_wait && now.oldest_wait->seconds > limit) {
      report_failure(
          "hang",
          Error(RT_FAILED, fmt::format("rank {} has waited longer than run.{}timeout_seconds, {} s",
                                       world_.rank, now.is_starting ? "startup_" : "", limit)));
    }
    const std::scoped_lock lock(mutex_);
    if (reported_ && Clock::now() > reported_->second + kAbortTimeout) {
      abort_locally(
          fmt::format("rank 0 does not answer, so its process is stopped or its node is lost. This "
                      "rank's error: {}{}",
                      reported_->first, now.oldest_wait ? ", in " + now.oldest_wait->what : ""));
    }
  }

  const World& world_;
  Timeouts timeouts_;
  Socket socket_;
  Clock::time_point checked_at_ = Clock::now();
  std::optional<Clock::time_point> explained_at_;
  std::mutex mutex_;
  std::optional<std::pair<std::string, Clock::time_point>> reported_;
};

// An exception on one of these threads aborts the process, since no caller could catch it.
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
  std::optional<WatchdogCoordinator> coordinator;
  std::jthread coordinator_thread;
  if (world.rank == 0) {
    coordinator.emplace(world, timeouts);
    coordinator_thread =
        start_thread(world, [&](const std::stop_token& stop) { coordinator->serve(stop); });
  }
  // No rank starts before all have joined. Otherwise a node that arrived after a failure would
  // never learn of it.
  auto [socket, welcome] = join_job(world, timeouts.startup_seconds);
  world.node_size = welcome.at("node_size");
  world.common_node_size = welcome.at("common_node_size");
  if (world.is_node_size_unknown) world.cores = std::max(1, world.cores / world.node_size);
  const StoreAddress place{welcome.at("address"), welcome.at("port"), welcome.at("listener")};
  // The first node's ranks may have come through an interface that the others cannot reach.
  std::string address = socket.own_address();
  if (is_loopback(address) || address == socket.peer_address()) address = place.address;
  std::optional<Store> store;
  WatchdogClient client(world, timeouts, std::move(socket));
  std::jthread client_thread =
      start_thread(world, [&](const std::stop_token& stop) { client.run(stop); });
  const std::jthread device_thread =
      start_thread(world, [&](const std::stop_token& stop) { world.recorder->poll_device(stop); });
  std::exception_ptr clean_stop;
  try {
    // Connecting to the store blocks if rank 0 has ended, which only the watchdog client notices.
    world.store = &store.emplace(world, timeouts, place, address);
    store->barrier("the start");
    work(world);
  } catch (...) {
    const Error error = current_error();
    if (!error.is_clean_stop()) {
      client.report_failure("error", error);
      client_thread.join();  // it ends the process
    }
    clean_stop = std::current_exception();
  }
  client_thread.request_stop();
  // The others may still need the store, which lives in this process.
  if (coordinator_thread.joinable()) coordinator_thread.join();
  if (clean_stop) std::rethrow_exception(clean_stop);
}

}  // namespace runtime
