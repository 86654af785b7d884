// In `runtime sample` and `runtime prepare` the model drives the work, and the host provides
// weights, passes and ranks. Each rank holds a full copy of the weights that it uses.
#pragma once

#include "base/handle.h"
#include "data/dataset.h"
#include "engine/pass.h"

namespace runtime {

struct TaskRequest {
  std::string name;  // the command's name
  std::string folder;
  bool ema = false;
};

void run_task(const TaskRequest& request, const Experiment& experiment, const World& world);

class Task : public rt_task {
 public:
  Task(const TaskRequest& request, const Experiment& experiment, const World& world);

  const Model& model() const { return model_; }
  const std::string& folder() const { return request_.folder; }
  RandomKey key() const;

  void load(std::span<const int32_t> units);
  // Returns the step of the weights, if they come from one of the run's checkpoints.
  std::optional<int64_t> step() const { return step_; }
  // Fails unless the unit is loaded.
  void check_loaded(int32_t unit) const;
  // The layout has no units until load() replaces it in place.
  Layout& layout() { return *layout_; }
  StrategyChain& parallelism() { return parallelism_; }
  FlightRecorder& recorder() const { return *world_.recorder; }

  const Dataset& data();
  // Both build the samples from position `first`: read() from [data], and make() with `fill`.
  MicroBatch read(int64_t first, int64_t count);
  MicroBatch make(int64_t first, int64_t count,
                  const std::function<void(int64_t, Sample&)>& fill) const;

 private:
  const TaskRequest& request_;
  const Experiment& experiment_;
  const World& world_;
  const PluginSection model_section_;
  const Model model_;
  std::optional<Layout> layout_;
  StrategyChain parallelism_;
  bool is_loaded_ = false;
  std::optional<Dataset> data_;
  std::optional<int64_t> step_;
};

class TaskBatch : public rt_batch {
 public:
  TaskBatch(Task& task, MicroBatch batch, uint32_t flags);

  // Runs `body` as a pass of the unit, or the unit's forward pass if `body` is empty.
  void run(int32_t unit, const std::function<void(Pass&)>& body);

 private:
  Task& task_;
  MicroBatch batch_;
  KvCaches kv_caches_;
  PassInputs inputs_;
  Carry carry_;
};

}  // namespace runtime
