#include "comm/watchdog/coordinator.h"

#include <spdlog/spdlog.h>

#include <numeric>

#include "base/text.h"
#include "comm/watchdog/admission.h"

namespace runtime {
namespace {

using nlohmann::json;
using namespace std::chrono_literals;

constexpr auto kReportTimeout = 2000ms, kAbortDelay = 200ms, kRelayInterval = 200ms;
constexpr auto kHelloTimeout = 60s;
constexpr size_t kMaxLines = 8;
constexpr int kMaxWarnings = 20;

}  // namespace

WatchdogCoordinator::WatchdogCoordinator(const World& world, const Timeouts& timeouts)
    : world_(world),
      listener_(world.listener),
      join_deadline_(Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                        std::chrono::duration<double>(timeouts.startup_seconds))) {}

void WatchdogCoordinator::serve(const std::stop_token& stop) {
  const auto has_left = [](const auto& member) { return member.second.has_left; };
  while (!stop.stop_requested() && std::ranges::count_if(members_, has_left) < world_.size &&
         !(abort_at_ && Clock::now() > *abort_at_)) {
    std::vector<const Socket*> sockets{&*listener_};
    for (const Connection& connection : connections_) sockets.push_back(&connection.socket);
    Socket::wait_briefly(sockets);
    while (auto socket = listener_->accept()) connections_.push_back({std::move(*socket)});
    connections_.remove_if([&](Connection& connection) { return !read(connection); });
    if (!is_complete_ && abort_message_.is_null() && std::ssize(members_) == world_.size)
      welcome_all();
    check_deadlines();
  }
  if (abort_message_.is_null()) return;
  // Rank 0 comes last, since it ends this process.
  connections_.sort([](const Connection& a, const Connection& b) { return a.rank > b.rank; });
  for (const Connection& connection : connections_) {
    if (connection.rank >= 0) send_message(connection.socket, abort_message_);
  }
}

bool WatchdogCoordinator::read(Connection& connection) {
  const auto texts = connection.socket.receive();
  if (!texts && connection.rank >= 0 && !is_complete_) {
    spdlog::info("{} left before all ranks had joined; waiting for it to rejoin",
                 name({connection.rank}));
    members_.erase(connection.rank);
  } else if (!texts && connection.rank >= 0 && !members_[connection.rank].has_left) {
    schedule_abort(
        Priority::kDeath, RT_FAILED,
        name({connection.rank}) + " is gone: it was killed, it crashed, or its node was lost");
  }
  for (const std::string& text : texts.value_or(std::vector<std::string>())) {
    try {
      if (connection.rank < 0 && !admit(connection, json::parse(text))) return false;
      if (is_complete_) handle(connection.rank, json::parse(text));
    } catch (const json::exception&) {
      if (connection.rank >= 0) throw;
      reject(connection,
             "this port belongs to a job of `runtime`, and this message is not from a rank");
      return false;
    }
  }
  if (texts && connection.rank < 0 && Clock::now() > connection.opened + kHelloTimeout) {
    reject(connection, "this port belongs to a job of `runtime`, and no rank introduced itself");
    return false;
  }
  return texts.has_value();
}

bool WatchdogCoordinator::admit(Connection& connection, const json& hello) {
  const int rank = hello.at("rank"), size = hello.at("size");
  const Member member{hello.at("hostname"), hello.value("local_rank", 0),
                      hello.value("node_size", 1)};
  std::optional<std::string> problem = find_mismatch(hello, world_);
  if (!problem && members_.contains(rank))
    problem = "that rank is taken. Give every node its own --node-rank";
  if (problem) {
    reject(connection,
           fmt::format(
               "{} asked to join as rank {} of {}, but {}, and every job its own --master-port",
               member.hostname, rank, size, *problem));
    return false;
  }
  connection.rank = rank;
  members_[rank] = member;
  return true;
}

void WatchdogCoordinator::reject(const Connection& connection, const std::string& reason) {
  send_message(connection.socket,
               {{"kind", "abort"}, {"status", RT_BAD_INPUT}, {"message", reason}});
  last_rejection_ = reason;
  if (++rejected_ <= kMaxWarnings) {
    spdlog::warn("a connection from {} was turned away, and this job continues: {}",
                 connection.socket.peer_address(), reason);
  }
}

void WatchdogCoordinator::welcome_all() {
  is_complete_ = true;
  // A node's ranks are consecutive, so its first rank identifies the node.
  std::map<int, int> counts;
  for (const auto& [rank, member] : members_) ++counts[rank - member.local_rank];
  int common_size = 0;
  for (auto& [rank, member] : members_) {
    if (member.node_size < 1) member.node_size = counts[rank - member.local_rank];
    common_size = std::gcd(common_size, member.node_size);
  }
  // Find the address at which the other nodes have reached this one.
  const auto remoteness = [](const Connection& connection) {
    return std::pair(connection.rank >= 0 && !is_loopback(connection.socket.own_address()),
                     connection.rank);
  };
  const std::string address =
      std::ranges::max_element(connections_, {}, remoteness)->socket.own_address();
  if (listener_->own_address() == "0.0.0.0" || listener_->own_address() == "::") {
    listener_.reset();
    listener_.emplace(Socket::listen(address, world_.port));
  }
  Socket store = Socket::listen(address, 0);
  json welcome{{"kind", "welcome"},
               {"address", address},
               {"port", store.own_port()},
               {"common_node_size", common_size}};
  const int store_listener = store.release();
  for (const Connection& connection : connections_) {
    if (connection.rank < 0) continue;
    welcome["node_size"] = members_[connection.rank].node_size;
    welcome["listener"] = connection.rank == 0 ? store_listener : -1;  // rank 0 is this process
    send_message(connection.socket, welcome);
  }
}

void WatchdogCoordinator::handle(int rank, const json& message) {
  const std::string kind = message.at("kind");
  if (kind == "bye") {
    members_[rank].has_left = true;
  } else if (kind == "report") {
    members_[rank].report = message;
  } else if (kind == "long_work") {
    // Every rank may be at such work, and one sign of it is enough.
    if (Clock::now() < relayed_at_ + kRelayInterval) return;
    relayed_at_ = Clock::now();
    for (const Connection& connection : connections_) {
      if (connection.rank >= 0) send_message(connection.socket, message);
    }
  } else if (kind == "error") {
    // On one node, every rank sees the same bad input.
    const bool is_shared =
        message.at("status") == RT_BAD_INPUT && (rank == 0 || !world_.spans_nodes());
    schedule_abort(
        Priority::kError, message.at("status"),
        (is_shared ? "" : name({rank}) + ": ") + message.at("message").get<std::string>());
  } else if (kind == "hang" && !reports_due_) {
    expired_timeout_ = message.at("message");
    reports_due_ = Clock::now() + kReportTimeout;
    for (const Connection& connection : connections_) {
      if (connection.rank >= 0) send_message(connection.socket, {{"kind", "report_request"}});
    }
  }
}

void WatchdogCoordinator::schedule_abort(Priority priority, int status,
                                         const std::string& message) {
  if (abort_at_ && priority <= priority_) return;
  if (!abort_at_) abort_at_ = Clock::now() + kAbortDelay;
  priority_ = priority;
  abort_message_ = {{"kind", "abort"}, {"status", status}, {"message", message}};
}

void WatchdogCoordinator::check_deadlines() {
  if (std::ssize(members_) < world_.size && Clock::now() > join_deadline_) {
    std::vector<int> absent;
    for (int rank = 0; rank < world_.size; ++rank) {
      if (!members_.contains(rank)) absent.push_back(rank);
    }
    schedule_abort(
        Priority::kError, RT_FAILED,
        name(absent) +
            " did not join within run.startup_timeout_seconds; check that every node has "
            "started, with the same --master-addr and --master-port" +
            (rejected_ > 0 ? ". The last connection was turned away because: " + last_rejection_
                           : ""));
  }
  const auto has_answered = [](const auto& member) { return member.second.report.has_value(); };
  if (reports_due_ &&
      (Clock::now() > *reports_due_ || std::ranges::all_of(members_, has_answered))) {
    schedule_abort(Priority::kError, RT_FAILED, explain_hang());
  }
}

std::string WatchdogCoordinator::name(const std::vector<int>& ranks) const {
  const auto member = members_.find(ranks.front());
  const bool with_hostname = world_.spans_nodes() && ranks.size() == 1 && member != members_.end();
  return describe_ranks(ranks) + (with_hostname ? " on " + member->second.hostname : "");
}

// A rank that is not waiting for a collective is one that the others are waiting for.
std::string WatchdogCoordinator::explain_hang() const {
  std::map<std::string, std::vector<int>> late, waiting;  // by what they are doing
  for (const auto& [rank, member] : members_) {
    if (member.has_left) continue;
    if (!member.report) {
      late["it does not answer, so its process is stopped or its node is lost"].push_back(rank);
    } else if (const json& report = *member.report; report.contains("waits_for")) {
      waiting[report.at("waits_for")].push_back(rank);
    } else {
      late[fmt::format("it is in {}. Its last collective was {}",
                       report.at("place").get<std::string>(), report.at("last").get<std::string>())]
          .push_back(rank);
    }
  }
  std::string text = "the job hangs: " + expired_timeout_ + ".";
  for (const auto& [label, by_state] : {std::pair("Late", late), {"Waiting", waiting}}) {
    size_t lines = 0;
    for (const auto& [state, ranks] : by_state) {
      if (++lines <= kMaxLines) text += fmt::format("\n  {}: {}: {}", label, name(ranks), state);
    }
    if (lines > kMaxLines) text += fmt::format("\n  and {} more lines", lines - kMaxLines);
  }
  if (late.empty()) {
    text +=
        "\n  No rank is late, so they disagree on a collective, or a link or a device is stuck.";
  }
  return text + "\n  logs/rank-N.log in run.dir has each rank's latest collectives.";
}

}  // namespace runtime
