#include "train/trainer.h"

#include <spdlog/spdlog.h>

#include <cmath>

#include "report/events.h"
#include "report/log.h"
#include "step/step.h"

namespace runtime {
namespace {

int64_t count_steps(Job& job) {
  const Section& train = job.experiment.train;
  if (const auto steps = train.find<int64_t>("steps")) return *steps;
  if (!train.has("epochs")) train.refuse("steps", "missing; set it, or train.epochs");
  BatchPlanner planner = job.training_data().planner;
  const double samples = train.get<double>("epochs") * static_cast<double>(planner.epoch_size());
  return planner.steps_for(std::max<int64_t>(1, std::llround(samples)));
}

}  // namespace

Trainer::Trainer(Job& job)
    : job_(job),
      experiment_(job.experiment),
      updater_(job),
      total_steps_(count_steps(job)),
      schedule_(experiment_.schedule, experiment_.optimizer.get<double>("lr"), total_steps_) {
  if (const auto earlier = find_checkpoints(experiment_.run_folder()); !earlier.empty()) {
    experiment_.run.refuse("dir",
                           "it already holds a run, saved in {}; choose another folder, or "
                           "delete this one",
                           earlier.back().string());
  }
  job.training_data().planner.check_budgets();
  if (experiment_.validation) {
    job.validation_data().planner.check_budgets();
    Loader(job.validation_data(), job.model, job.layout.mesh())
        .next();  // do the samples fit the model?
  }
}

void Trainer::run() {
  Loader::Source data = job_.training_data();
  const int64_t epoch_size = data.planner.epoch_size();
  Loader loader(std::move(data), job_.model, job_.layout.mesh());
  updater_.set_up();
  open_run_folder();
  job_.log_summary();
  spdlog::info("{} steps over {} samples, into {}", total_steps_, fmt::group_digits(epoch_size),
               experiment_.run_folder().string());

  last_step_ended_ = Clock::now();
  do {
    if (total_steps_ > 0) train_step(loader.next());
    report(/*spared=*/1);
    // Saving comes first, so that a bad validation sample cannot cost the run.
    if (experiment_.checkpoint.get<bool>("enabled") && is_due(experiment_.checkpoint)) save();
    if (experiment_.validation && is_due(experiment_.validation->settings)) validate();
  } while (point_.step < total_steps_);
  report(/*spared=*/0);
  job_.layout.communicator().barrier();
}

void Trainer::train_step(const Batch& batch) {
  const double rate = schedule_.rate(point_.step);
  const StepNumbers numbers = updater_.step(batch, rate);
  const PeakMemory peak = peak_memory();
  const at::Tensor memory =
      to_device(host_tensor(std::vector{peak.total, peak.tensors}).to(at::kDouble));
  job_.layout.communicator().along(kAllAxes).all_reduce(memory, RT_MAX).wait();

  point_ = {point_.step + 1, batch.end_position};
  const Clock::time_point began = std::exchange(last_step_ended_, Clock::now());
  const StepMetrics metrics{
      .step = point_.step,
      .lr = rate,
      .samples = batch.global_samples,
      .seconds = std::chrono::duration<double>(last_step_ended_ - began).count(),
      .loss_scale = numbers.loss_scale};
  unreported_.push_back(
      {metrics, Readback(numbers.counts), Readback(numbers.sums), Readback(memory)});
}

void Trainer::report(size_t spared) {
  if (spared == 0) updater_.settle();
  while (unreported_.size() > spared || (!unreported_.empty() && unreported_[0].memory.ready())) {
    const Unreported& step = unreported_.front();
    const std::span<const double> counts = step.counts.wait(), sums = step.sums.wait();
    StepMetrics metrics = step.metrics;
    metrics.grad_norm = std::sqrt(sums[0]);
    metrics.loss = job_.loss(sums.subspan(1), counts.subspan(Step::kFirstTermCount));
    metrics.tokens = static_cast<int64_t>(counts[Step::kTokens]);
    metrics.flops = counts[Step::kFlops];
    metrics.peak_memory_bytes = static_cast<int64_t>(step.memory.wait()[0]);
    metrics.peak_tensor_bytes = static_cast<int64_t>(step.memory.wait()[1]);
    if (reporter_) reporter_->report(metrics);
    unreported_.pop_front();
  }
}

void Trainer::open_run_folder() {
  const fs::path folder = experiment_.run_folder();
  const int rank = job_.layout.mesh().rank();
  std::error_code problem;
  fs::create_directories(folder / "logs", problem);
  if (problem)
    experiment_.run.refuse("dir", "cannot create {}: {}", folder.string(), problem.message());
  log_to_file(folder / "logs" / fmt::format("rank-{}.log", rank));
  if (experiment_.log.get<bool>("events")) open_event_log(event_log_path(folder, rank));
  if (rank != 0) return;
  write_file(folder / "config.toml", experiment_.to_toml());
  reporter_.emplace(folder, total_steps_, experiment_.log.get<int64_t>("every_steps"));
}

bool Trainer::is_due(const Section& section) const {
  const std::optional<int64_t> interval = section.find<int64_t>("every_steps");
  return point_.step == total_steps_ || (interval && point_.step % *interval == 0);
}

void Trainer::validate() {
  report(/*spared=*/0);
  const ValidationMetrics metrics = job_.validate(point_.step);
  if (reporter_) reporter_->report(metrics);
}

void Trainer::save() {
  report(/*spared=*/0);
  if (reporter_) reporter_->sync();
  const fs::path saved = save_checkpoint(experiment_.run_folder(), point_, job_.model.blueprint(),
                                         updater_.state(), job_.layout.communicator());
  spdlog::info("saved {}", saved.string());

  const std::optional<int64_t> keep = experiment_.checkpoint.find<int64_t>("keep");
  if (!keep || job_.layout.mesh().rank() != 0) return;
  const std::vector<fs::path> all = find_checkpoints(experiment_.run_folder());
  for (int64_t i = 0; i < std::ssize(all) - *keep; ++i) fs::remove_all(all[i]);
}

}  // namespace runtime
