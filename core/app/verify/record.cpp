#include "verify/record.h"

#include "checkpoint/saver.h"
#include "engine/train_step.h"
#include "formats/safetensors.h"
#include "startup/startup.h"
#include "telemetry/event_log.h"

namespace runtime {
namespace {

void log_samples(const Blueprint& model, const MicroBatch& batch) {
  std::vector<int64_t> starts(batch.fields.size());
  for (size_t sample = 0; sample < batch.positions.size(); ++sample) {
    std::string checksums;
    for (size_t i = 0; i < batch.fields.size(); ++i) {
      const size_t ndim = model.fields[i].ndim;
      const int64_t count =
          element_count(std::span(batch.fields[i].shapes).subspan(sample * ndim, ndim));
      checksums += checksum(batch.fields[i].values.narrow(0, starts[i], count));
      starts[i] += count;
    }
    log_event("sample", {{"position", {batch.positions[sample]}}, {"checksum", {checksums}}});
  }
}

// Checkpoints hold only the first replica of each element, so log the checksums of all replicas.
void log_copies(const Parameters& parameters) {
  for (const Parameter& parameter : parameters) {
    for (const Piece& piece : parameter.pieces) {
      log_event("piece", {{"parameter", {parameter.name}},
                          {"box", {fmt::format("{} {}", piece.box.offset, piece.box.shape)}},
                          {"checksum", {checksum(parameter.view(parameter.master, piece))}}});
    }
  }
}

}  // namespace

void record_run(const Experiment& experiment, const World& world, int steps) {
  const std::unique_ptr<Job> started = start_job(experiment, world);
  Job& job = *started;
  TrainStep train_step(experiment, job.layout, job.quantiser);
  Loader loader(job.training_data(), job.model, job.layout.mesh());
  open_event_log(event_log_path(experiment.run.dir, world.rank));
  job.set_up(job.training);
  train_step.start_from_scratch();
  Saver saver(job.model.blueprint(), world, experiment.checkpoint.timeout_seconds);
  job.log_summary();
  for (int64_t step = 0; step <= steps; ++step) {
    State state = weight_state(job.layout.parameters());
    if (step > 0) {
      const Batch batch = loader.next();
      const StepNumbers numbers =
          train_step.step(batch, experiment.optimizer.lr, [&](const Parameter& parameter) {
            state.push_back({kGradientRole, &parameter, parameter.master_gradient.clone()});
          });
      for (const MicroBatch& micro_batch : batch.micro_batches)
        log_samples(job.model.blueprint(), micro_batch);
      log_copies(job.layout.parameters());
      StepMetrics metrics;
      StepReadback(numbers).fill(job.model, metrics);
      train_step.settle();
      log_event("result", {{"loss", {metrics.loss}}, {"grad_norm", {metrics.grad_norm}}});
    }
    saver.start({.step = step}, state, {experiment.run.dir});
    saver.wait();
  }
  job.layout.communicator().barrier();
}

}  // namespace runtime
