#include "comm/watchdog/coordinator.h"

#include <spdlog/spdlog.h>

#include <numeric>

#include "base/text.h"
#include "comm/watchdog/admission.h"

namespace runtime {
namespace {

using nlohmann::json;
using namespace std::chrono_literals;

constexpr auto kRollCall = 2000ms, kGrace = 200ms;
constexpr auto kHelloWait = 60s;
constexpr size_t kMostLines = 8;
constexpr int kMostWarnings = 20;

}  // namespace

WatchdogCoordinator::WatchdogCoordinator(const World& world, const Timeouts& timeouts)
    : world_(world),
      listener_(world.listener),
      join_by_(Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                  std::chrono::duration<double>(timeouts.startup_seconds))) {}

void WatchdogCoordinator::serve(const std::stop_token& stop) {
  const auto has_left = [](const auto& member) { return member.second.has_left; };
 while (!stop.stop_requested() && std::ranges::count_if(members_, has_left) < world_.size &&
         !(verdict_is_due_ && Clock::now() > *verdict_is_due_)) {
    std::vector<const Socket*> sockets{&*listener_};
    for (const Line& line : lines_) sockets.push_back(&line.socket);
    Socket::wait_briefly(sockets);
    while (auto socket = listener_->accept()) lines_.push_back({std::move(*socket)});
    lines_.remove_if([&](Line& line) { return !read(line); });
    if (!is_complete_ && verdict_.is_null() && std::ssize(members_) == world_.size) welcome_all();
    check_deadlines();
  }
  if (verdict_.is_null()) return;
  // Rank 0 comes last, since it ends this process.
  lines_.sort([](const Line& a, const Line& b) { return a.rank > b.rank; });
  for (const Line& line : lines_) {
    if (line.rank >= 0) send_message(line.socket, verdict_);
  }
}

bool WatchdogCoordinator::read(Line& line) {
  const auto texts = line.socket.receive();
  if (!texts && line.rank >= 0 && !is_complete_) {
    spdlog::info("{} left before the job was complete, so its place is free", name({line.rank}));
    members_.erase(line.rank);
  } else if (!texts && line.rank >= 0 && !members_[line.rank].has_left) {
    propose(Weight::kDeath, RT_FAILED,
            name({line.rank}) + " is gone: it was killed, or crashed, or its host was lost");
  }
  for (const std::string& text : texts.value_or(std::vector<std::string>())) {
    try {
      if (line.rank < 0 && !greet(line, json::parse(text))) return false;
      if (is_complete_) handle(line.rank, json::parse(text));
    } catch (const json::exception&) {
      if (line.rank >= 0) throw;
      turn_away(line, "this port belongs to a job of `runtime`, and what came is not from a rank");
      return false;
    }
  }
  if (texts && line.rank < 0 && Clock::now() > line.opened + kHelloWait) {
    turn_away(line, "this port belongs to a job of `runtime`, and no rank introduced itself");
    return false;
  }
  return texts.has_value();
}

bool WatchdogCoordinator::greet(Line& line, const json& hello) {
  const int rank = hello.at("rank"), size = hello.at("size");
  const Member member{hello.at("host"), hello.value("local_rank", 0), hello.value("host_size", 1)};
  std::optional<std::string> problem = find_mismatch(hello, world_);
  if (!problem && members_.contains(rank))
    problem = "that rank is taken. Give every node its own --node-rank";
  if (problem) {
    turn_away(line,
              fmt::format("{} came as rank {} of {}, but {}, and every job its own --master-port",
                          member.host, rank, size, *problem));
    return false;
  }
  line.rank = rank;
  members_[rank] = member;
  return true;
}

void WatchdogCoordinator::turn_away(const Line& line, const std::string& reason) {
  send_message(line.socket, {{"kind", "verdict"}, {"status", RT_BAD_INPUT}, {"message", reason}});
  last_turned_away_ = reason;
  if (++turned_away_ <= kMostWarnings) {
    spdlog::warn("a connection from {} was turned away, and this job goes on: {}",
                 line.socket.peer_address(), reason);
  }
}

void WatchdogCoordinator::welcome_all() {
  is_complete_ = true;
  // The ranks of a node follow each other, so its first rank tells it from the others.
  std::map<int, int> counts;
  for (const auto& [rank, member] : members_) ++counts[rank - member.local_rank];
  int common_size = 0;
  for (auto& [rank, member] : members_) {
    if (member.node_size < 1) member.node_size = counts[rank - member.local_rank];
    common_size = std::gcd(common_size, member.node_size);
  }
  // The address at which the other nodes have reached this one.
  const auto remoteness = [](const Line& line) {
    return std::pair(line.rank >= 0 && !is_loopback(line.socket.own_address()), line.rank);
  };
  const std::string address =
      std::ranges::max_element(lines_, {}, remoteness)->socket.own_address();
  if (listener_->own_address() == "0.0.0.0" || listener_->own_address() == "::") {
    listener_.reset();
    listener_.emplace(Socket::listen(address, world_.port));
  }
  Socket store = Socket::listen(address, 0);
  json welcome{{"kind", "welcome"},
               {"address", address},
               {"port", store.own_port()},
               {"common_host_size", common_size}};
  const int store_listener = store.release();
  for (const Line& line : lines_) {
    if (line.rank < 0) continue;
    welcome["host_size"] = members_[line.rank].node_size;
    welcome["listener"] = line.rank == 0 ? store_listener : -1;  // rank 0 is this process
    send_message(line.socket, welcome);
  }
}

void WatchdogCoordinator::handle(int rank, const json& message) {
  const std::string kind = message.at("kind");
  if (kind == "bye") {
    members_[rank].has_left = true;
  } else if (kind == "report") {
    members_[rank].report = message;
  } else if (kind == "error") {
    // On one host, every rank sees the same bad input.
    const bool is_shared =
        message.at("status") == RT_BAD_INPUT && (rank == 0 || !world_.spans_nodes());
    propose(Weight::kError, message.at("status"),
            (is_shared ? "" : name({rank}) + ": ") + message.at("message").get<std::string>());
  } else if (kind == "hang" && !roll_call_ends_) {
    exceeded_ = message.at("message");
    roll_call_ends_ = Clock::now() + kRollCall;
    for (const Line& line : lines_) {
      if (line.rank >= 0) send_message(line.socket, {{"kind", "roll_call"}});
    }
  }
}

void WatchdogCoordinator::propose(Weight weight, int status, const std::string& message) {
  if (verdict_is_due_ && weight <= weight_) return;
  if (!verdict_is_due_) verdict_is_due_ = Clock::now() + kGrace;
  weight_ = weight;
  verdict_ = {{"kind", "verdict"}, {"status", status}, {"message", message}};
}

void WatchdogCoordinator::check_deadlines() {
  if (std::ssize(members_) < world_.size && Clock::now() > join_by_) {
    std::vector<int> absent;
    for (int rank = 0; rank < world_.size; ++rank) {
      if (!members_.contains(rank)) absent.push_back(rank);
    }
    propose(Weight::kError, RT_FAILED,
            name(absent) +
                " did not join within run.startup_timeout_seconds; check that every host has "
                "started, with the same --master-addr and --master-port" +
                (turned_away_ > 0 ? ". The last to be turned away was told: " + last_turned_away_
                                  : ""));
  }
  const auto has_answered = [](const auto& member) { return member.second.report.has_value(); };
  if (roll_call_ends_ &&
      (Clock::now() > *roll_call_ends_ || std::ranges::all_of(members_, has_answered))) {
    propose(Weight::kError, RT_FAILED, explain_hang());
  }
}

std::string WatchdogCoordinator::name(const std::vector<int>& ranks) const {
  const auto member = members_.find(ranks.front());
  const bool with_host = world_.spans_nodes() && ranks.size() == 1 && member != members_.end();
  return describe_ranks(ranks) + (with_host ? " on " + member->second.host : "");
}

// The ranks that wait for nobody are the ones that the others wait for.
std::string WatchdogCoordinator::explain_hang() const {
  std::map<std::string, std::vector<int>> late, waiting;  // by what they are doing
  for (const auto& [rank, member] : members_) {
    if (member.has_left) continue;
    if (!member.report) {
      late["it does not answer, so its process is stopped or its host is lost"].push_back(rank);
    } else if (const json& report = *member.report; report.contains("waits_for")) {
      waiting[report.at("waits_for")].push_back(rank);
    } else {
      late[fmt::format("it is in {}. Its last collective was {}",
                       report.at("place").get<std::string>(), report.at("last").get<std::string>())]
          .push_back(rank);
    }
  }
  std::string text = "the job hangs: " + exceeded_ + ".";
  for (const auto& [label, by_state] : {std::pair("Late", late), {"Waiting", waiting}}) {
    size_t lines = 0;
    for (const auto& [state, ranks] : by_state) {
      if (++lines <= kMostLines) text += fmt::format("\n  {}: {}: {}", label, name(ranks), state);
    }
    if (lines > kMostLines) text += fmt::format("\n  and {} more lines", lines - kMostLines);
  }
  if (late.empty()) {
    text +=
        "\n  No rank is late, so they disagree on a collective, or a link or a device is stuck.";
  }
  return text + "\n  logs/rank-N.log in run.dir has each rank's latest collectives.";
}

}  // namespace runtime
