#include "plan/dry_run.h"

#include <numeric>

#include "comm/dry_transfers.h"
#include "device/dry.h"
#include "engine/train_step.h"

namespace runtime {
namespace {

// Sorts the device's bytes by kind. Many tensors share a storage, which counts once.
class MemoryKinds {
 public:
  MemoryKinds(const Parameters& parameters, Optimizer& optimizer) {
    for (const Parameter& parameter : parameters) {
      add(&PlannedMemory::weights, {parameter.value, parameter.master, parameter.working});
      add(&PlannedMemory::gradients, {parameter.gradient, parameter.master_gradient});
    }
    for (const State& state : {optimizer.state(), optimizer.ema_state()}) {
      for (const auto& [role, parameter, tensor] : state) {
        if (dry::is_in_main_memory(parameter->master)) dry::move_to_main_memory(tensor);
        add(&PlannedMemory::optimizer, {tensor});
      }
    }
    // No step has begun, so the remaining memory is the strategies' buffers.
    buffers_ = now().activations;
  }

  PlannedMemory now() const {
    PlannedMemory memory{.buffers = buffers_, .offloaded = dry::bytes_in_main_memory()};
    for (const auto& [storage, held] : storages_)
      memory.*held.kind += dry::bytes_owned(held.tensor);
    memory.activations = dry::bytes_in_use() - memory.total();
    return memory;
  }

 private:
  struct Held {
    int64_t PlannedMemory::* kind;
    at::Tensor tensor;
  };

  void add(int64_t PlannedMemory::* kind, const Tensors& tensors) {
    for (const at::Tensor& tensor : tensors) {
      if (tensor.defined())
        storages_.try_emplace(tensor.storage().unsafeGetStorageImpl(), kind, tensor);
    }
  }

  std::map<const c10::StorageImpl*, Held> storages_;
  int64_t buffers_ = 0;
};

// Returns the peak memory while `work` runs.
PlannedMemory peak_of(const MemoryKinds& kinds, const std::function<void()>& work) {
  PlannedMemory peak = kinds.now();
  const std::shared_ptr<void> watching(nullptr, [](void* /*unused*/) { dry::watch_peaks({}); });
  dry::watch_peaks([&] { peak = kinds.now(); });
  work();
  return peak;
}

PlannedStage run_rank_dry(const Experiment& experiment, const Model& model, const DummyBatch& data,
                          const World& world, std::span<const int64_t> micro_batches,
                          int64_t limit) {
  Layout layout(model, experiment.strategies, world, device(), experiment.optimizer.in_backward);
  Quantiser quantiser(experiment, model, device(), world.rank);
  TrainStep train_step(experiment, layout, quantiser);
  layout.set_up();
  train_step.optimizer().start_ema();
  layout.refresh_working_copies();
  const MemoryKinds kinds(layout.parameters(), train_step.optimizer());
  PlannedStage stage{kinds.now()};
  if (stage.memory.total() > limit) return stage;

  const auto step = [&](size_t count) {
    dry::take_traffic();
    train_step.step(data.batch(micro_batches.first(count)), /*lr=*/0);
    return dry::take_traffic();
  };
  // Once a pipeline is full and gradients accumulate, further micro-batches only repeat.
  const size_t all = micro_batches.size();
  const size_t some = std::min<size_t>(all, layout.mesh().size(RT_AXIS_PIPELINE) + 1);
  const bool has_frozen = !std::ranges::all_of(layout.parameters(), &Parameter::trainable);
  if (has_frozen) step(1);  // Some strategies all-gather frozen weights only once.
  dry::Traffic sent;
  stage.memory = peak_of(kinds, [&] { sent = step(some); });
  if (!device().is_gpu)
    stage.memory.batches =
        data.bytes_read_ahead(std::reduce(micro_batches.begin(), micro_batches.end()));
  if (stage.memory.total() > limit) return stage;
  if (some < all) {
    const double repeats = static_cast<double>(all - some) / static_cast<double>(some - 1);
    for (const auto& [key, for_one] : step(1)) sent[key] += repeats * (sent[key] - for_one);
  }
  for (const auto& [key, bytes] : sent) {
    const auto& [operation, ranks] = key;
    stage.traffic.push_back(
        {operation, layout.mesh().describe_axes(ranks), static_cast<int>(ranks.size()),
         ranks.front() / world.node_size != ranks.back() / world.node_size, bytes});
  }
  return stage;
}

}  // namespace

int64_t DryRun::peak_bytes() const {
  int64_t peak = 0;
  for (const PlannedStage& stage : stages) peak = std::max(peak, stage.memory.total());
  return peak;
}

Mesh mesh_for(const Experiment& experiment, const Model& model, const World& world) {
  return Layout(model, experiment.strategies, world, device(), experiment.optimizer.in_backward)
      .mesh();
}

DryRun run_dry(const Experiment& experiment, const Model& model, const DummyBatch& data,
               World world, int64_t limit) {
  DryRun dry_run{mesh_for(experiment, model, world)};
  dry_run.micro_batches = data.micro_batch_sizes(dry_run.mesh.size(kSampleAxes));
  dry::forget_messages();
  // Run the stages in order, since each gets its input shapes from the previous one.
  for (world.rank = 0; world.rank < world.size && dry_run.peak_bytes() <= limit;
       world.rank += dry_run.mesh.size(kAllAxes & ~RT_AXIS_PIPELINE)) {
    dry_run.stages.push_back(
        run_rank_dry(experiment, model, data, world, dry_run.micro_batches, limit));
  }
  return dry_run;
}

}  // namespace runtime
