// In a task, such as sampling, the model drives the work, and the host provides weights and passes.
// Each rank holds a full copy of the weights that it uses.
#pragma once

#include <c10/core/GradMode.h>

#include "base/handle.h"
#include "data/dataset.h"
#include "engine/pass.h"

namespace runtime {

// Loads the parameters that have memory of their own from the model's published weights.
void load_from_sources(const Experiment& experiment, const Model& model, Parameters& parameters);

class Task : public rt_task {
 public:
  struct Weights {
    // Fills the parameters of the units that the task asks for, except those that are lent.
    std::function<void(Parameters&)> load;
    LentWeights lent{};
  };

  // Creates the model's side of the task, which loads its weights. `name` is the command's.
  Task(std::string name, std::string folder, const Experiment& experiment, const World& world,
       const Model& model, Weights weights);

  // rt_task_extension explains these.
  int64_t piece_count() const { return piece_count_; }
  void begin() const { call(api_.begin, self_.get()); }
  void run(int64_t piece) const { call(api_.run, self_.get(), piece); }
  void finish() const { call(api_.finish, self_.get()); }

  // The model calls the rest through the ABI.
  const Model& model() const { return model_; }
  const std::string& folder() const { return folder_; }
  RandomKey key() const;

  void load(std::span<const int32_t> units);
  // Fails unless the unit is loaded.
  void check_loaded(int32_t unit) const;
  // The layout has no units until load() replaces it in place.
  Layout& layout() { return *layout_; }
  StrategyChain& parallelism() { return parallelism_; }
  // Tells the watchdog that the task advances.
  void enter_unit(int32_t unit) const;

  const Dataset& data();
  // Both build the samples from position `first`: read() from [data], and make() with `fill`.
  MicroBatch read(int64_t first, int64_t count);
  MicroBatch make(int64_t first, int64_t count,
                  const std::function<void(int64_t, Sample&)>& fill) const;

 private:
  void call(auto function, auto... arguments) const {
    const c10::NoGradGuard no_autograd;
    if (function != nullptr)
      model_.instance().plugin().call(name_.c_str(), nullptr,
                                      [&] { return function(arguments...); });
  }

  const std::string name_, folder_;
  const Experiment& experiment_;
  const World& world_;
  const Model& model_;
  const rt_task_extension& api_;
  const Weights weights_;
  std::optional<Layout> layout_;
  StrategyChain parallelism_;
  bool is_loaded_ = false;
  std::optional<Dataset> data_;
  int64_t piece_count_ = 0;
  std::shared_ptr<void> self_;  // It comes last, since it uses the other members.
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
