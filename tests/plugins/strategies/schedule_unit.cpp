// The pipeline's schedules, on more shapes than whole runs could cover.
#include "pp/schedule.h"

#include <algorithm>
#include <map>
#include <set>

#include "unit.h"

namespace pp {
namespace {

using enum Instruction::Kind;
using Program = std::vector<Instruction>;

// Returns the instruction with which the other end meets a transfer.
Instruction counterpart(const Instruction& transfer) {
  const auto [kind, micro_batch, chunk] = transfer;
  if (kind == kSendValues) return {kReceiveValues, micro_batch, chunk + 1};
  if (kind == kReceiveValues) return {kSendValues, micro_batch, chunk - 1};
  if (kind == kSendGradients) return {kReceiveGradients, micro_batch, chunk - 1};
  return {kSendGradients, micro_batch, chunk + 1};
}

auto as_tuple(const Instruction& i) {
  return std::tuple(i.kind, i.micro_batch, i.chunk);
}

// Runs the stages with the worst transport: a transfer blocks until the other end has reached it.
class Replay {
 public:
  explicit Replay(const ScheduleShape& shape)
      : shape_(shape), last_chunk_(shape.stages * shape.chunks_per_stage - 1), next_(shape.stages) {
    for (int32_t stage = 0; stage < shape.stages; ++stage)
      programs.push_back(program_of(shape, stage));
  }

  // Returns whether all stages reach their end, each instruction after those that it needs.
  bool run() {
    for (bool has_moved = true; std::exchange(has_moved, false);) {
      for (int32_t stage = 0; stage < shape_.stages; ++stage) {
        while (next_[stage] < programs[stage].size() && step(stage)) has_moved = true;
      }
    }
    for (int32_t stage = 0; stage < shape_.stages; ++stage) {
      if (next_[stage] < programs[stage].size()) return false;
    }
    return true;
  }

  int64_t count(Instruction::Kind kind) const {
    return std::ranges::count(done_, kind, [](const auto& done) { return std::get<0>(done); });
  }

  std::vector<Program> programs;

 private:
  bool step(int32_t stage) {
    const Instruction own = programs[stage][next_[stage]];
    if (own.chunk % shape_.stages != stage || done_.contains(as_tuple(own)) || !is_ready(own))
      return false;
    if (own.kind > kBackwardWeights && own.kind != kFinish) {
      const Instruction other = counterpart(own);
      const int32_t peer = other.chunk % shape_.stages;
      if (next_[peer] == programs[peer].size() ||
          as_tuple(programs[peer][next_[peer]]) != as_tuple(other) || !is_ready(other))
        return false;
      done_.insert(as_tuple(other));
      ++next_[peer];
    }
    done_.insert(as_tuple(own));
    ++next_[stage];
    return true;
  }

  bool is_ready(const Instruction& i) const {
    const auto has = [&](Instruction::Kind kind) {
      return done_.contains({kind, i.micro_batch, i.chunk});
    };
    switch (i.kind) {
      case kForward:
        return i.chunk == 0 || has(kReceiveValues);
      case kBackward:
      case kBackwardInputs:
        return has(kForward) && (i.chunk == last_chunk_ || has(kReceiveGradients));
      case kBackwardWeights:
        return has(kBackwardInputs);
      case kSendValues:
        return has(kForward);
      case kReceiveGradients:
        return has(kSendValues);
      case kSendGradients:
        return has(kBackward) || has(kBackwardInputs);
      case kFinish:
        return shape_.training ? has(kBackward) || has(kBackwardWeights) : has(kForward);
      default:
        return true;
    }
  }

  ScheduleShape shape_;
  int32_t last_chunk_;
  std::vector<size_t> next_;
  std::set<std::tuple<Instruction::Kind, int32_t, int32_t>> done_;
};

int most_held(const Program& program) {
  std::set<int32_t> held;
  size_t most = 0;
  for (const Instruction& instruction : program) {
    if (instruction.kind == kForward) held.insert(instruction.micro_batch);
    if (instruction.kind == kFinish) held.erase(instruction.micro_batch);
    most = std::max(most, held.size());
  }
  return static_cast<int>(most);
}

void check_schedule(ScheduleShape shape, bool is_zero_bubble) {
  // The costs decide the order of the transfers. Some are negligible beside the others.
  for (int32_t chunk = 0; chunk < shape.stages * shape.chunks_per_stage; ++chunk)
    shape.costs.push_back(std::array{1e18, 1.0, 7e17, 3e18}[(chunk + shape.micro_batches) % 4]);
  if (is_zero_bubble) shape.weight_delays = weight_delays(shape, std::vector(shape.stages, 1.0));
  INFO(shape.stages, " stages of ", shape.chunks_per_stage, ", ", shape.micro_batches,
       " micro-batches, ", shape.extra_warmup, " extra, zero bubble: ", is_zero_bubble);
  Replay replay(shape);
  REQUIRE(replay.run());
  const int64_t passes = int64_t{shape.stages} * shape.chunks_per_stage * shape.micro_batches;
  CHECK(replay.count(kForward) == passes);
  CHECK(replay.count(kBackward) + replay.count(kBackwardWeights) == (shape.training ? passes : 0));
  CHECK(replay.count(kFinish) == shape.stages * shape.micro_batches);
  if (shape.chunks_per_stage > 1) return;
  for (const Program& program : replay.programs) CHECK(most_held(program) <= shape.warmup(0) + 1);
}

TEST_CASE("no pipeline schedule deadlocks, even if each transfer blocks both its ends") {
  for (int32_t stages = 1; stages <= 5; ++stages) {
    for (const int32_t micro_batches : {0, 1, 2, 3, 4, 7, 11}) {
      for (const int32_t extra : {0, 1, 2}) {
        const bool training = (stages + micro_batches + extra) % 4 != 0;
        check_schedule({stages, 1, micro_batches, training, extra}, false);
        check_schedule({stages, 1, micro_batches, training, extra}, true);
        if (stages > 1) check_schedule({stages, 2 + extra, micro_batches, training, 0}, false);
      }
    }
  }
}

TEST_CASE("weight gradients wait only where a stage has memory to spare") {
  const ScheduleShape shape{4, 1, 8, true, 0};
  CHECK(weight_delays(shape, {1, 1, 1, 1}) == std::vector{0, 1, 2, 3});
  CHECK(weight_delays(shape, {1, 1, 2, 1.5}) == std::vector{0, 1, 0, 1});
}

TEST_CASE("the slower stage starts to receive a micro-batch while it computes the one before") {
  const Program program = program_of({2, 1, 4, true, 0, {}, {2, 3}}, 1);
  const auto place = [&](Instruction::Kind kind, int32_t micro_batch) {
    return std::ranges::find(program, std::tuple(kind, micro_batch, 1), as_tuple) - program.begin();
  };
  for (int32_t micro_batch = 1; micro_batch < 4; ++micro_batch)
    CHECK(place(kReceiveValues, micro_batch) < place(kBackward, micro_batch - 1));
}

}  // namespace
}  // namespace pp
