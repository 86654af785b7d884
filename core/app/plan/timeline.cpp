#include "plan/timeline.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>

namespace runtime {
namespace {

// Holds, for each channel, sender and receiver, when each of its transfers has arrived.
using Arrivals = std::map<dry::Transfer::Route, std::vector<double>>;

class Rank {
 public:
  Rank(const dry::Trace& trace, const Hardware& hardware, int node_size, Arrivals& arrivals)
      : trace_(trace), hardware_(hardware), node_size_(node_size), arrivals_(arrivals) {}

  double time() const { return time_; }
  bool is_done() const { return next_ == trace_.entries.size(); }

  // Runs until the end, or until it waits for a transfer that has not been sent. Returns whether it
  // got any further.
  bool advance() {
    const size_t before = next_;
    for (; !is_done(); ++next_) {
      const auto [kind, transfer, flops] = trace_.entries[next_];
      time_ += flops / hardware_.flops_per_second;
      if (kind == dry::Trace::kStart) start(transfer);
      if (kind != dry::Trace::kWait) continue;
      const std::optional<double> end = end_of(transfer);
      if (!end) break;
      time_ = std::max(time_, *end);
    }
    return next_ > before;
  }

  // Lets the wait that it is stuck at end at once.
  void skip_wait() { ends_[trace_.entries[next_].transfer] = time_; }

 private:
  // A link carries one transfer at a time, in the order in which they were started.
  void start(size_t index) {
    const dry::Transfer& transfer = trace_.transfers[index];
    if (transfer.operation == "receive") {
      receive_numbers_[index] = receives_[transfer.route()]++;
      return;
    }
    const bool crosses = crosses_nodes(transfer, node_size_);
    double& free_at = links_free_at_[crosses ? 1 : 0];
    free_at = std::max(free_at, time_) +
              transfer.bytes_sent() /
                  (crosses ? hardware_.bandwidth_between_nodes : hardware_.bandwidth_within_node);
    ends_[index] = free_at;
    if (transfer.operation == "send") arrivals_[transfer.route()].push_back(free_at);
  }

  std::optional<double> end_of(size_t index) {
    if (ends_.contains(index)) return ends_[index];
    const std::vector<double>& arrived = arrivals_[trace_.transfers[index].route()];
    const size_t number = receive_numbers_.at(index);
    return number < arrived.size() ? std::optional(arrived[number]) : std::nullopt;
  }

  const dry::Trace& trace_;
  const Hardware& hardware_;
  int node_size_;
  Arrivals& arrivals_;
  size_t next_ = 0;
  double time_ = 0;
  std::array<double, 2> links_free_at_{};  // within the node, and between nodes
  std::map<size_t, double> ends_;
  std::map<size_t, size_t> receive_numbers_;
  std::map<dry::Transfer::Route, size_t> receives_;
};

}  // namespace

double replay(const std::vector<dry::Trace>& traces, const Hardware& hardware, int node_size) {
  Arrivals arrivals;
  std::vector<Rank> ranks;
  ranks.reserve(traces.size());
  for (const dry::Trace& trace : traces) ranks.emplace_back(trace, hardware, node_size, arrivals);
  while (!std::ranges::all_of(ranks, &Rank::is_done)) {
    bool has_moved = false;
    for (Rank& rank : ranks) has_moved |= rank.advance();
    // The sender is then a rank of the same stage, as in a ring, and has no trace.
    if (!has_moved) std::ranges::find(ranks, false, &Rank::is_done)->skip_wait();
  }
  return std::ranges::max_element(ranks, {}, &Rank::time)->time();
}

}  // namespace runtime
