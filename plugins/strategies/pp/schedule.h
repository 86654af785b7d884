// Orders a pipeline's work and its transfers. The model is cut into chunks, and chunk c runs on
// stage c % stages.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

namespace pp {

struct ScheduleShape {
  int32_t stages, chunks_per_stage, micro_batches;
  bool training;
  // Each stage runs this many more forward passes ahead of the next stage than 1F1B needs. It
  // is 0 with several chunks per stage.
  int32_t extra_warmup;
  // By stage, how many backward passes its weight gradients wait for. Empty if they never wait.
  std::vector<int32_t> weight_delays{};
  std::vector<double> costs{};  // of each chunk's two passes; empty if they are equal

  bool operator==(const ScheduleShape&) const = default;
  int32_t warmup(int32_t stage) const;
};

struct Instruction {
  enum Kind : uint8_t {
    kForward,
    kBackward,
    kBackwardInputs,
    kBackwardWeights,
    // A chunk receives values before its forward pass, and gradients before its backward pass. A
    // receive only starts the transfer.
    kReceiveValues,
    kReceiveGradients,
    kSendValues,
    kSendGradients,
    kFinish
  };

  Kind kind;
  int32_t micro_batch, chunk;
};

// Returns all that a stage does in a step. All stages start their transfers in one global order, so
// they cannot deadlock even if a GPU runs them one at a time.
std::vector<Instruction> program_of(const ScheduleShape& shape, int32_t stage);

// Returns the zero-bubble schedule's weight delays, which are as long as they can be while no stage
// holds more activations than the fullest one does under 1F1B. `sizes` has each stage's, for one
// micro-batch.
std::vector<int32_t> weight_delays(const ScheduleShape& shape, const std::vector<double>& sizes);

}  // namespace pp
