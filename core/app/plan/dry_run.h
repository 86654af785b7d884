// In a dry run, the real model and strategies take steps on meta tensors, which have no memory.
#pragma once

#include "comm/world.h"
#include "plan/dummy_batch.h"
#include "plan/timeline.h"

namespace runtime {

// Breaks one rank's peak memory down, in bytes.
struct PlannedMemory {
  int64_t weights = 0, gradients = 0, optimizer = 0, buffers = 0, activations = 0;
  int64_t batches = 0;    // prefetched, if the device is the CPU
  int64_t offloaded = 0;  // in main memory

  int64_t total() const {
    return weights + gradients + optimizer + buffers + activations + batches;
  }
};

// Counts the bytes that one rank sends per step with one collective in one group.
struct PlannedTraffic {
  std::string operation, axes;
  int ranks;
  bool crosses_nodes;
  double bytes;
};

// Describes the first rank of a pipeline stage.
struct PlannedStage {
  PlannedMemory memory;
  std::vector<PlannedTraffic> traffic;

  double sent_bytes() const;
};

struct DryRun {
  Mesh mesh;
  std::vector<int64_t> micro_batches;  // the samples in each, on the busiest rank
  std::vector<PlannedStage> stages;
  double seconds = 0;  // of a step

  int64_t peak_bytes() const;
};

Mesh mesh_for(const Experiment& experiment, const Model& model, const World& world);
// Uses only the sizes in `world`. It stops early once a rank needs more than `limit` bytes.
DryRun run_dry(const Experiment& experiment, const Model& model, const DummyBatch& data,
               World world, const Hardware& hardware, int64_t limit = INT64_MAX);

}  // namespace runtime
