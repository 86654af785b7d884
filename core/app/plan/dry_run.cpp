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

// Stops `work` as soon as it needs more than `limit` bytes, which saves most of its time.
bool fits_within(int64_t limit, const std::function<void()>& work) {
  dry::set_limit(limit);
  try {
    work();
  } catch (const std::exception&) {
    if (dry::set_limit(INT64_MAX)) return false;
    throw;
  }
  return !dry::set_limit(INT64_MAX);
}

// Once a pipeline is full and gradients accumulate, further micro-batches only repeat. So a dry run
// takes a longer and a shorter step, and extrapolates from them.
struct Extrapolation {
  Extrapolation(size_t all, size_t stages)
      : longer(std::min(all, stages == 1 ? 2 : 3 * stages)),
        shorter(longer < all ? longer - stages : 0),
        repeats(static_cast<double>(all - longer) / static_cast<double>(stages)) {}

  double operator()(double of_longer, double of_shorter) const {
    return of_longer + repeats * (of_longer - of_shorter);
  }

  size_t longer, shorter;  // micro-batches; `shorter` is 0 if that step is not needed
  double repeats;
};

struct TracedStage {
  PlannedMemory memory;
  dry::Trace longer, shorter;
};

TracedStage run_rank_dry(const Experiment& experiment, const Model& model, const DummyBatch& data,
                         const World& world, std::span<const int64_t> micro_batches,
                         int64_t limit) {
  dry::forget_tensors();
  Layout layout(model, experiment.strategies, world, device(), experiment.optimizer.in_backward);
  Quantiser quantiser(experiment, model, device(), world.rank);
  TrainStep train_step(experiment, layout, quantiser);
  layout.set_up(model.unit_flops(data.sample(), data.tokens()));
  train_step.optimizer().start_ema();
  layout.refresh_working_copies();
  const MemoryKinds kinds(layout.parameters(), train_step.optimizer());
  TracedStage stage{kinds.now()};
  if (stage.memory.total() > limit) return stage;

  const auto step = [&](size_t count) {
    dry::take_trace();
    train_step.step(data.batch(micro_batches.first(count)), /*lr=*/0);
    return dry::take_trace();
  };
  const Extrapolation steps(micro_batches.size(), layout.mesh().size(RT_AXIS_PIPELINE));
  const bool has_frozen = !std::ranges::all_of(layout.parameters(), &Parameter::trainable);
  if (has_frozen) step(1);  // Some strategies all-gather frozen weights only once.
  if (!fits_within(limit, [&] {
        stage.memory = peak_of(kinds, [&] { stage.longer = step(steps.longer); });
      }))
    return {{.activations = limit + 1}};
  if (!device().is_gpu)
    stage.memory.batches =
        data.bytes_read_ahead(std::reduce(micro_batches.begin(), micro_batches.end()));
  if (stage.memory.total() <= limit && steps.shorter > 0) stage.shorter = step(steps.shorter);
  return stage;
}

// Each stage gets its input shapes from an earlier one. If a schedule goes round the stages several
// times, they run again until each has had all its messages.
std::vector<TracedStage> run_stages_dry(const Mesh& mesh, int64_t limit,
                                        const std::function<TracedStage(int rank)>& run_rank) {
  dry::forget_messages();
  std::vector<std::optional<TracedStage>> stages(mesh.size(RT_AXIS_PIPELINE));
  for (size_t stage = 0, posted = 0, stuck = 0;
       !std::ranges::all_of(stages, &std::optional<TracedStage>::has_value);
       stage = (stage + 1) % stages.size()) {
    if (stages[stage]) continue;
    dry::rewind_messages();
    try {
      stages[stage] = run_rank(static_cast<int>(stage * mesh.size() / stages.size()));
      if (stages[stage]->memory.total() > limit) return {*stages[stage]};
    } catch (const Error&) {
      stuck =
          std::exchange(posted, dry::messages_posted()) == dry::messages_posted() ? stuck + 1 : 0;
      if (!dry::rewind_messages() || stuck > stages.size()) throw;
    }
  }
  std::vector<TracedStage> traced;
  traced.reserve(stages.size());
  for (std::optional<TracedStage>& stage : stages) traced.push_back(std::move(stage).value());
  return traced;
}

std::vector<PlannedTraffic> traffic_of(const TracedStage& stage, const Extrapolation& extrapolate,
                                       const Mesh& mesh, int node_size) {
  std::map<std::tuple<std::string, std::vector<int>, bool>, std::array<double, 2>> sent;
  for (const size_t which : {0, 1}) {
    for (const dry::Transfer& transfer : (which == 0 ? stage.longer : stage.shorter).transfers) {
      sent[{transfer.operation, transfer.ranks, crosses_nodes(transfer, node_size)}][which] +=
          transfer.bytes_sent();
    }
  }
  std::vector<PlannedTraffic> traffic;
  for (const auto& [key, bytes] : sent) {
    const auto& [operation, ranks, crosses] = key;
    traffic.push_back({operation, mesh.describe_axes(ranks), static_cast<int>(ranks.size()),
                       crosses, extrapolate(bytes[0], bytes[1])});
  }
  return traffic;
}

}  // namespace

double PlannedStage::sent_bytes() const {
  double sum = 0;
  for (const PlannedTraffic& part : traffic) sum += part.bytes;
  return sum;
}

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
               World world, const Hardware& hardware, int64_t limit) {
  DryRun dry_run{mesh_for(experiment, model, world)};
  const Mesh& mesh = dry_run.mesh;
  dry_run.micro_batches = data.micro_batch_sizes(experiment.train, mesh);
  const Extrapolation extrapolate(dry_run.micro_batches.size(), mesh.size(RT_AXIS_PIPELINE));
  std::vector<dry::Trace> longer, shorter;
  for (const TracedStage& stage : run_stages_dry(mesh, limit, [&](int rank) {
         world.rank = rank;
         return run_rank_dry(experiment, model, data, world, dry_run.micro_batches, limit);
       })) {
    dry_run.stages.push_back({stage.memory, traffic_of(stage, extrapolate, mesh, world.node_size)});
    longer.push_back(stage.longer);
    shorter.push_back(stage.shorter);
  }
  dry_run.seconds = extrapolate(replay(longer, hardware, world.node_size),
                                replay(shorter, hardware, world.node_size));
  return dry_run;
}

}  // namespace runtime
