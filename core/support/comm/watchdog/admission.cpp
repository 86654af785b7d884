#include "comm/watchdog/admission.h"

#include <algorithm>
#include <thread>

#include "base/text.h"
#include "comm/store.h"
#include "config/section.h"

namespace runtime {
namespace {

using nlohmann::json;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr size_t kMaxDifferences = 12;
constexpr Seconds kPause(0.05), kMaxPause(1), kReplyTimeout(3);

std::string text_of(const json& message) {
  return message.dump(-1, ' ', false, json::error_handler_t::replace);
}

// Returns nothing if the connection closes first. After a restart, it may have reached the previous
// attempt's rank 0.
std::optional<json> await_welcome(Socket& socket, const World& world, double seconds) {
  // Rank 0 started its own timeout earlier, and can name the absent ranks.
  for (Seconds waited(0); waited < Seconds(seconds) + kReplyTimeout;) {
    const Clock::time_point before = Clock::now();
    Socket::wait_briefly({&socket});
    waited += std::min<Seconds>(Clock::now() - before, kMaxPause);  // skips time spent suspended
    const auto lines = socket.receive(/*max_lines=*/1);
    if (!lines) return std::nullopt;
    if (lines->empty()) continue;
    json message = json::parse(lines->front(), nullptr, /*allow_exceptions=*/false);
    if (!message.contains("kind")) break;
    if (message["kind"] == "welcome") return std::make_optional(std::move(message));
    if (message["kind"] != "abort") break;
    // A refusal goes to this rank alone, so no other rank prints it.
    world.abort(Error(message.at("status"), message.at("message")),
                /*is_echo=*/message.at("status") != RT_BAD_INPUT);
  }
  fail(
      "rank {} connected to {}, but got no reply from rank 0. Either rank 0 is stopped, or another "
      "program has the port. See the first node's output, or choose another --master-port",
      world.rank, world.first_node());
}

}  // namespace

void send_message(const Socket& socket, const json& message) {
  socket.send(text_of(message));
}

json make_hello(const World& world) {
  return {{"kind", "hello"},
          {"rank", world.rank},
          {"size", world.size},
          {"hostname", host_name()},
          {"local_rank", world.local_rank},
          {"node_size", world.is_node_size_unknown ? 0 : world.node_size},
          {"job", world.job}};
}

std::optional<std::string> find_mismatch(const json& hello, const World& first) {
  const int rank = hello.at("rank"), size = hello.at("size");
  if (size != first.size || rank < 0 || rank >= size) {
    return fmt::format("rank 0 counts {} ranks. Give every node the same --nnodes and --nproc",
                       first.size);
  }
  // Rank 0's values are serialised like the others', which replaces bytes that are not UTF-8.
  const auto own = json::parse(text_of(first.job)).get<Settings>();
  std::string lines;
  size_t count = 0;
  for (const auto& [key, there, here] : differences(own, hello.value("job", Settings()))) {
    if (++count <= kMaxDifferences)
      lines += fmt::format("  {} is {} there, and {} on rank 0\n", key, here, there);
  }
  if (count == 0) return std::nullopt;
  if (count > kMaxDifferences) lines += fmt::format("  and {} more\n", count - kMaxDifferences);
  return fmt::format(
      "rank {} differs from rank 0:\n{}Give every node the same command, config and plugins", rank,
      lines);
}

Admission join_job(const World& world, double seconds) {
  const std::function<uint16_t()> find_port = port_finder(world, seconds);
  const Clock::time_point began = Clock::now();
  for (;; std::this_thread::sleep_for(
           std::clamp<Seconds>((Clock::now() - began) / 16, kPause, kMaxPause))) {
    const uint16_t port = find_port();
    std::string cause = "it closed the connection, so it has ended or another program has the port";
    std::optional<Socket> socket;
    try {
      socket.emplace(Socket::connect(world.first_node(), port));
    } catch (const Error& error) {
      cause = error.what();
    }
    if (socket) {
      send_message(*socket, make_hello(world));
      if (std::optional<json> welcome = await_welcome(*socket, world, seconds))
        return {std::move(*socket), std::move(*welcome)};
    }
    if (Clock::now() - began < Seconds(seconds)) continue;
    fail(
        "rank {} found no rank 0 at {}, port {}, within run.startup_timeout_seconds; check "
        "--master-addr and --master-port, and that the first node has started. The cause: {}",
        world.rank, world.first_node(), port, cause);
  }
}

}  // namespace runtime
