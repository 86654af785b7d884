#include "verify/event_logs.h"

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "telemetry/event_log.h"

namespace runtime {
namespace {

using nlohmann::json;

// Maps each group, or sender and receiver pair, to the collectives that each member issued.
using Sequences = std::map<std::string, std::map<int, std::vector<std::string>>>;

void add_collective(const json& event, int rank, Sequences& sequences) {
  std::string operation = event["operation"];
  std::vector<int> members = event["group"];
  if (const int peer = event["peer"]; peer >= 0) {
    members = operation == "send" ? std::vector{rank, peer} : std::vector{peer, rank};
    operation = "a transfer";
  }
  const std::string channel = event["channel"];
  auto& by_rank = sequences[fmt::format(
      "{} {}{}", operation == "a transfer" ? "from and to the ranks" : "among the ranks", members,
      channel.empty() ? "" : " on the channel " + channel)];
  for (const int member : members) by_rank.try_emplace(member);
  // A list's size differs by rank in an all-to-all, and is not known yet when a receive starts.
  const std::string type = event["type"];
  const std::string size = type == "list"
                               ? "a list"
                               : fmt::format("{} bytes of {}", event["bytes"].get<int64_t>(), type);
  by_rank[rank].push_back(
      fmt::format("{} of {} in step {}", operation, size, event["step"].get<int64_t>()));
}

std::optional<std::string> find_disagreement(const Sequences& sequences) {
  for (const auto& [group, by_rank] : sequences) {
    const auto& [first_rank, expected] = *by_rank.begin();
    for (const auto& [rank, issued] : by_rank) {
      const auto [a, b] = std::ranges::mismatch(expected, issued);
      if (a == expected.end() && b == issued.end()) continue;
      return fmt::format("as collective {} {}, rank {} issued {}, but rank {} issued {}",
                         a - expected.begin() + 1, group, first_rank,
                         a != expected.end() ? *a : "nothing", rank,
                         b != issued.end() ? *b : "nothing");
    }
  }
  return std::nullopt;
}

}  // namespace

EventLogs::EventLogs(const fs::path& run_folder, int ranks) {
  const auto number = [](const json& value) { return value.is_null() ? NAN : value.get<double>(); };
  Sequences sequences;
  for (int rank = 0; rank < ranks; ++rank) {
    std::ifstream file(event_log_path(run_folder, rank));
    // A rank that was ended may have left its last line unfinished.
    for (std::string line; std::getline(file, line) && !file.eof();) {
      const json event = json::parse(line);
      if (event["event"] == "start") {
        add_collective(event, rank, sequences);
        collectives += rank == 0 ? 1 : 0;
      } else if (event["event"] == "sample") {
        steps[event["step"]].samples.emplace(event["position"], event["checksum"]);
      } else if (event["event"] == "piece") {
        StepResult& step = steps[event["step"]];
        const std::string name = event["parameter"], box = event["box"],
                          checksum = event["checksum"];
        const bool agrees = step.pieces.try_emplace(name + box, checksum).first->second == checksum;
        if (!agrees && step.unequal_copies.empty()) step.unequal_copies = name;
      } else if (event["event"] == "result" && rank == 0) {
        steps[event["step"]].loss = number(event["loss"]);
        steps[event["step"]].grad_norm = number(event["grad_norm"]);
      }
    }
  }
  disagreement = find_disagreement(sequences);
}

}  // namespace runtime
