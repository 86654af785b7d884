#include "schedule.h"

#include <runtime/host.hpp>

#include <algorithm>
#include <map>
#include <optional>
#include <set>

namespace pp {
namespace {

using enum Instruction::Kind;
using Instructions = std::vector<Instruction>;

// The values or the gradients of one micro-batch, on their way to `chunk`.
struct Transfer {
  bool is_gradient;
  int32_t micro_batch, chunk;

  auto operator<=>(const Transfer&) const = default;
  int32_t source() const { return is_gradient ? chunk + 1 : chunk - 1; }
};

// Returns the transfer that a pass waits for (side 0) or sends (side 1).
std::optional<Transfer> transfer_of(const ScheduleShape& shape, const Instruction& pass, int side) {
  if (pass.kind == kBackwardWeights) return std::nullopt;
  const bool is_gradient = pass.kind != kForward;
  const Transfer transfer{is_gradient, pass.micro_batch, pass.chunk + (is_gradient ? -side : side)};
  const auto [low, high] = std::minmax({transfer.chunk, transfer.source()});
  if (low < 0 || high >= shape.stages * shape.chunks_per_stage) return std::nullopt;
  return transfer;
}

// After its warm-up, a stage alternates forward and backward passes. With several chunks, groups of
// as many micro-batches as there are stages go through one chunk after the other.
Instructions passes_of(const ScheduleShape& shape, int32_t stage) {
  const int32_t stages = shape.stages, rounds = shape.chunks_per_stage;
  // The last group is filled up with micro-batches that are then left out.
  const int32_t count = (shape.micro_batches + stages - 1) / stages * stages * rounds;
  Instructions passes;
  const auto add = [&](Instruction::Kind kind, int32_t index) {
    const int32_t round = index / stages % rounds;
    const int32_t micro_batch = index / (stages * rounds) * stages + index % stages;
    if (index < 0 || index >= count || micro_batch >= shape.micro_batches) return;
    passes.push_back(
        {kind, micro_batch, (kind == kForward ? round : rounds - 1 - round) * stages + stage});
  };
  // No stage waits for the first one's input gradients.
  const bool splits = !shape.weight_delays.empty() && stage > 0;
  const int32_t warmup = shape.warmup(stage), delay = splits ? shape.weight_delays[stage] : 0;
  for (int32_t i = 0; i < count + warmup + delay; ++i) {
    add(kForward, i);
    if (shape.training) add(splits ? kBackwardInputs : kBackward, i - warmup);
    if (shape.training && splits) add(kBackwardWeights, i - warmup - delay);
  }
  return passes;
}

// Simulates the step, and returns its transfers in the order in which they are sent. A stage that
// is ahead then gets its receives started late, where it would be idle anyway. With extra warm-up
// the link is taken to be slow, so that the slack lies between a send and the use of its tensors.
std::vector<Transfer> order_transfers(const ScheduleShape& shape) {
  std::vector<double> costs = shape.costs;
  costs.resize(int64_t{shape.stages} * shape.chunks_per_stage, 1);
  const double link_time = shape.extra_warmup * std::ranges::max(costs) / 2;
  struct Stage {
    Instructions passes;
    size_t next = 0;
    double time = 0;
  };
  std::vector<Stage> stages;
  stages.reserve(shape.stages);
  for (int32_t stage = 0; stage < shape.stages; ++stage)
    stages.push_back({passes_of(shape, stage)});
  std::map<Transfer, double> sent_at;
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (auto& [passes, next, time] : stages) {
      for (; next < passes.size(); ++next, has_moved = true) {
        const std::optional<Transfer> needed = transfer_of(shape, passes[next], 0);
        if (needed && !sent_at.contains(*needed)) break;
        if (needed) time = std::max(time, sent_at[*needed] + link_time);
        // The lower bound keeps a pass's send after its receive, however small its chunk is.
        time += std::max(costs[passes[next].chunk] * (passes[next].kind == kBackward ? 2 : 1) / 3,
                         time * 1e-9);
        if (const auto sent = transfer_of(shape, passes[next], 1)) sent_at[*sent] = time;
      }
    }
  }
  if (std::ranges::any_of(stages, [](const Stage& s) { return s.next < s.passes.size(); }))
    rt::fail("the stages of this schedule would wait for each other");
  std::vector<Transfer> transfers;
  transfers.reserve(sent_at.size());
  for (const auto& [transfer, time] : sent_at) transfers.push_back(transfer);
  std::ranges::stable_sort(transfers, {}, [&](const Transfer& t) { return sent_at.at(t); });
  return transfers;
}

}  // namespace

int32_t ScheduleShape::warmup(int32_t stage) const {
  const int32_t later = stages - 1 - stage;
  return chunks_per_stage == 1 ? (1 + extra_warmup) * later
                               : 2 * later + (chunks_per_stage - 1) * stages;
}

std::vector<Instruction> program_of(const ScheduleShape& shape, int32_t stage) {
  // Receives start early, until this many of one kind are unused.
  constexpr int64_t kReceivesAhead = 2;
  const auto is_own = [&](int32_t chunk) { return chunk % shape.stages == stage; };
  std::vector<Transfer> transfers = order_transfers(shape);
  std::erase_if(transfers,
                [&](const Transfer& t) { return !is_own(t.chunk) && !is_own(t.source()); });
  const Instructions passes = passes_of(shape, stage);
  std::map<int32_t, const Instruction*> last_passes;
  for (const Instruction& pass : passes) last_passes[pass.micro_batch] = &pass;

  Instructions program;
  std::set<Transfer> unused;
  auto next = transfers.begin();
  const auto receive_while = [&](const auto& is_wanted) {
    for (; next != transfers.end() && is_own(next->chunk) && is_wanted(); ++next) {
      program.push_back(
          {next->is_gradient ? kReceiveGradients : kReceiveValues, next->micro_batch, next->chunk});
      unused.insert(*next);
    }
  };
  for (const Instruction& pass : passes) {
    const std::optional<Transfer> needed = transfer_of(shape, pass, 0);
    receive_while([&] {
      return (needed && !unused.contains(*needed)) ||
             std::ranges::count(unused, next->is_gradient, &Transfer::is_gradient) < kReceivesAhead;
    });
    if (needed) unused.erase(*needed);
    program.push_back(pass);
    if (transfer_of(shape, pass, 1)) {
      receive_while([] { return true; });
      program.push_back(
          {next++->is_gradient ? kSendGradients : kSendValues, pass.micro_batch, pass.chunk});
    }
    if (last_passes[pass.micro_batch] == &pass)
      program.push_back({kFinish, pass.micro_batch, pass.chunk});
  }
  return program;
}

std::vector<int32_t> weight_delays(const ScheduleShape& shape, const std::vector<double>& sizes) {
  double fullest = 0;
  for (int32_t stage = 0; stage < shape.stages; ++stage)
    fullest = std::max(fullest, sizes[stage] * (shape.warmup(stage) + 1));
  // What a waiting weight gradient keeps is about as large as the activations were.
  std::vector<int32_t> delays;
  for (int32_t stage = 0; stage < shape.stages; ++stage) {
    const double room = fullest / sizes[stage] - (shape.warmup(stage) + 1);
    const double useful = shape.warmup(0) - shape.warmup(stage);
    delays.push_back(static_cast<int32_t>(std::clamp(room, 0.0, useful)));
  }
  return delays;
}

}  // namespace pp
