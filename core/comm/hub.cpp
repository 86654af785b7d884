#include "comm/hub.h"

#include "base/text.h"

namespace runtime {
namespace {

using nlohmann::json;
using namespace std::chrono_literals;

constexpr auto kRollCall = 2000ms, kGrace = 200ms;
constexpr size_t kMostLines = 8;

}  // namespace

void send_message(const Socket& socket, const json& message) {
  socket.send(message.dump(-1, ' ', false, json::error_handler_t::replace));
}

Hub::Hub(const World& world, const Timeouts& timeouts)
    : world_(world),
      listener_(Socket::listen(world, 0)),
      join_by_(Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                  std::chrono::duration<double>(timeouts.startup_seconds))) {}

void Hub::serve(const std::stop_token& stop) {
  while (!stop.stop_requested() && left_ < world_.size &&
         !(verdict_is_due_ && Clock::now() > *verdict_is_due_)) {
    std::vector<const Socket*> sockets{&listener_};
    for (const Line& line : lines_) sockets.push_back(&line.socket);
    wait_briefly_for(sockets);
    while (auto socket = listener_.accept()) lines_.push_back({std::move(*socket)});
    lines_.remove_if([&](Line& line) { return !read(line); });
    check_deadlines();
  }
  if (verdict_.is_null()) return;
  // Rank 0 comes last, since it ends this process.
  lines_.sort([](const Line& a, const Line& b) { return a.rank > b.rank; });
  for (const Line& line : lines_) {
    if (line.rank >= 0) send_message(line.socket, verdict_);
  }
}

bool Hub::read(Line& line) {
  const auto texts = line.socket.receive();
  if (!texts && line.rank >= 0 && !members_[line.rank].has_left) {
    propose(Weight::kDeath, RT_FAILED,
            name({line.rank}) + " is gone: it was killed, or crashed, or its host was lost");
  }
  for (const std::string& text : texts.value_or(std::vector<std::string>())) {
    try {
      if (line.rank >= 0) {
        handle(line.rank, json::parse(text));
      } else if (!greet(line, json::parse(text))) {
        return false;
      }
    } catch (const json::exception&) {
      if (line.rank < 0) return false;  // not one of ours
      throw;
    }
  }
  return texts.has_value();
}

bool Hub::greet(Line& line, const json& hello) {
  const int rank = hello.at("rank"), size = hello.at("size");
  const std::string host = hello.at("host");
  if (size == world_.size && rank >= 0 && rank < size && !members_.contains(rank)) {
    line.rank = rank;
    members_[rank] = {host};
    return true;
  }
  const std::string problem = fmt::format(
      "{} joined as rank {} of {}, but {}. Give every host the same --nnodes and --nproc and its "
      "own --node-rank, and every job its own --master-port",
      host, rank, size,
      size != world_.size ? fmt::format("rank 0 counts {} ranks", world_.size)
                          : "that rank is taken");
  send_message(line.socket, {{"kind", "verdict"}, {"status", RT_BAD_INPUT}, {"message", problem}});
  // A stray must not end a job that is complete.
  if (std::ssize(members_) < world_.size) propose(Weight::kDeath, RT_BAD_INPUT, problem);
  return false;
}

void Hub::handle(int rank, const json& message) {
  const std::string kind = message.at("kind");
  if (kind == "bye") {
    members_[rank].has_left = true;
    ++left_;
  } else if (kind == "report") {
    members_[rank].report = message;
  } else if (kind == "error") {
    // On one host, every rank sees the same bad input.
    const bool is_shared =
        message.at("status") == RT_BAD_INPUT && (rank == 0 || !world_.spans_hosts());
    propose(Weight::kError, message.at("status"),
            (is_shared ? "" : name({rank}) + ": ") + message.at("message").get<std::string>());
  } else if (kind == "hang" && !roll_call_ends_) {
    exceeded_ = message.at("message");
    roll_call_ends_ = Clock::now() + kRollCall;
    for (const Line& line : lines_) send_message(line.socket, {{"kind", "roll_call"}});
  }
}

void Hub::propose(Weight weight, int status, const std::string& message) {
  if (verdict_is_due_ && weight <= weight_) return;
  if (!verdict_is_due_) verdict_is_due_ = Clock::now() + kGrace;
  weight_ = weight;
  verdict_ = {{"kind", "verdict"}, {"status", status}, {"message", message}};
}

void Hub::check_deadlines() {
  if (std::ssize(members_) < world_.size && (Clock::now() > join_by_ || roll_call_ends_)) {
    std::vector<int> absent;
    for (int rank = 0; rank < world_.size; ++rank) {
      if (!members_.contains(rank)) absent.push_back(rank);
    }
    propose(Weight::kError, RT_FAILED,
            name(absent) +
                " did not join within run.startup_timeout_seconds; check that every host has "
                "started, with the same --master-addr and --master-port");
  }
  const auto has_answered = [](const auto& member) { return member.second.report.has_value(); };
  if (roll_call_ends_ &&
      (Clock::now() > *roll_call_ends_ || std::ranges::all_of(members_, has_answered))) {
    propose(Weight::kError, RT_FAILED, explain_hang());
  }
}

std::string Hub::name(const std::vector<int>& ranks) const {
  const auto member = members_.find(ranks.front());
  const bool with_host = world_.spans_hosts() && ranks.size() == 1 && member != members_.end();
  return describe_ranks(ranks) + (with_host ? " on " + member->second.host : "");
}

// The ranks that wait for nobody are the ones that the others wait for.
std::string Hub::explain_hang() const {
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
