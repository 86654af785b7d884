#include "run/trainer.h"

#include <spdlog/spdlog.h>

#include <csignal>

#include "base/deferred_failure.h"
#include "base/signals.h"
#include "checkpoint/folders.h"
#include "comm/store.h"
#include "device/span.h"
#include "run/setup.h"

namespace runtime {
namespace {

constexpr double kFolderCheckSeconds = 1;
constexpr const char* kWaitingForData = "the wait for data";

double seconds_since(std::chrono::steady_clock::time_point then) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - then).count();
}

// Returns rank 0's answer on all ranks.
bool on_first_rank(const Store& store, const std::string& subject, bool answer) {
  return store.broadcast(subject, answer ? "yes" : "no") == "yes";
}

}  // namespace

Trainer::Trainer(Job& job, Sampler* sampler)
    : job_(job),
      config_(job.experiment),
      sampler_(sampler),
      best_(config_, job.model.blueprint()),
      profile_(profile_of(job)),
      train_step_(config_, job.layout, job.quantiser),
      folder_(config_, job.world),
      resumption_(job, folder_),
      resumed_(resumption_.newest()) {
  open_data(job, resumed_);
}

void Trainer::start() {
  job_.set_up(job_.training);
  now_ = describe_run(job_, std::exchange(resumed_, std::nullopt),
                      config_.checkpoint.enabled || resumption_.has_candidates());
  schedule_.emplace(config_.schedule, config_.optimizer.lr, now_.total_steps);
  job_.log_summary();
  const std::optional<Manifest> stored = resumption_.load(train_step_, now_);
  stored ? continue_from(*stored) : train_step_.start_from_scratch();
  if (sampler_ != nullptr) sampler_->check();

  job_.world.recorder->set_activity(kWaitingForData);
  // On a GPU the other ranks see a request to stop one step later, so read one batch further.
  batches_.emplace(job_.training_data(now_), job_.model, job_.layout.mesh(),
                   now_.total_steps - now_.step, job_.device.place.is_cpu() ? 1 : 2);
  job_.world.store->barrier("the last checks");
  open_folder(stored ? stored->step : -1);
  checkpointer_.emplace(job_, train_step_, folder_, now_, stored.has_value(),
                        loggers_ ? &*loggers_ : nullptr, best_.criterion());
  // A kill may have come between a validation's report and its record.
  if (reporter_ && validated_step_ == now_.step)
    checkpointer_->record_validation(best_.record(), /*is_repeated=*/true);
}

void Trainer::continue_from(const Manifest& stored) {
  now_.step = stored.step;
  now_.data_position = stored.data_position;
  now_.skipped_samples = stored.skipped_samples;
  for (const auto& [section, data] : stored.data) {
    // A dataset that has left the mixture keeps its place and its split, in case it returns.
    now_.data.try_emplace(section, data).first->second.cursor = data.cursor;
    if (!now_.settings.try_emplace(section + ".plugin").second) continue;
    for (const auto& [key, text] : stored.settings) {
      if (key.starts_with(section + '.')) now_.settings[key] = text;
    }
    now_.settings[section + ".weight"] = to_toml({0.0});
  }
  if (resumption_.loaded_own() && !stored.run_id.empty()) now_.run_id = stored.run_id;
  train_step_.restore(stored.step, stored.counters);
}

void Trainer::open_folder(int64_t resumed_step) {
  folder_.open();
  const bool is_rolled_back = resumption_.rename_newer_checkpoints();
  const bool is_first = job_.world.rank == 0;
  const Store& store = *job_.world.store;
  if (on_first_rank(store, "the validation", is_first && folder_.cut_metrics_after(resumed_step)))
    validated_step_ = now_.step;
  if (sampler_ != nullptr &&
      on_first_rank(store, "the samples", resumed_step >= 0 && sampler_->has_sampled(now_.step)))
    sampled_step_ = now_.step;
  if (is_first) best_.read_earlier(folder_.metrics_file());
  ends_early_ =
      on_first_rank(store, "the early end", best_.has_run_out_of_patience()) && !is_at_end();
  const bool is_finished = resumed_step >= 0 && is_at_end();
  if (ends_early_) {
    best_.log_early_stop(now_.step);
  } else if (is_finished) {
    spdlog::info("the run in {} has already finished, at step {}; raise train.steps to continue",
                 folder_.path().string(), now_.step);
  } else {
    spdlog::info("training for {} steps on {}; output goes to {}", now_.total_steps,
                 describe_data(job_, now_), folder_.path().string());
  }
  if (!is_first) return;
  if (!is_finished || !fs::exists(folder_.config_file()))
    folder_.record_config(job_.experiment.pinned_to(job_.model.settings()).to_toml());
  if (!is_finished || is_rolled_back || validation_is_due() || sampling_is_due())
    loggers_.emplace(job_.experiment, Loggers::Run{now_.run_id, "", resumed_step, now_.settings});
  reporter_.emplace(Reporter::Options{
      folder_.path(), now_.total_steps, config_.log.every_steps,
      [this](int64_t step, const NamedValues& values) { loggers_->add_metrics(step, values); }});
}

int Trainer::run() {
  catch_stop_signals(/*announces=*/job_.world.rank == 0, job_.world.has_own_launcher);
  start_deferring_failures();
  metrics_.emplace(job_, train_step_, now_, reporter_ ? &*reporter_ : nullptr);
  const auto is_done = [&] { return is_at_end() || requests_.stop != 0; };
  save_and_validate_if_due();
  sample_if_due();
  while (!is_done()) {
    if (profile_) profile_->before_step(now_.step + 1);
    train_one_step();
    save_and_validate_if_due();
    sample_if_due();
    if (profile_) attempt_or_defer([&] { profile_->after_step(now_.step, is_done()); });
  }
  checkpointer_->finish();
  // A rank that has failed throws only once the checkpoint is safe. The second barrier keeps the
  // other ranks alive until they receive its error.
  job_.layout.communicator().barrier();
  if (const std::optional<Error> failure = deferred_failure()) throw Error(*failure);
  job_.layout.communicator().barrier();
  const int signal = !is_at_end() || validation_is_due() ? requests_.stop : 0;
  if (reporter_ && signal == 0)
    best_.log_best(checkpoints_of(folder_.path(), folder_.checkpoint_parent()));
  if (loggers_) loggers_->finish(signal != 0 ? 128 + signal : 0);
  return signal;
}

fs::path Trainer::last_checkpoint() const {
  const auto own = checkpoints_of(folder_.path(), folder_.checkpoint_parent());
  // A finished run that was resumed by path has saved no checkpoint itself.
  return own.empty() ? fs::path(config_.checkpoint.resume) : own.back();
}

void Trainer::train_one_step() {
  const Span span("step", std::to_string(now_.step + 1));
  job_.world.recorder->set_step(now_.step + 1);
  StepMetrics metrics{.step = now_.step + 1,
                      .lr = schedule_->lr(now_.step),
                      .save_seconds = checkpointer_->take_pause_seconds()};
  const StepNumbers numbers = [&] {
    const Batch batch = batches_->take();
    note_batch(batch, metrics);
    return train_step_.step(batch, metrics.lr);
  }();
  ++now_.step;

  const Clock::time_point asked = Clock::now();
  job_.world.recorder->set_activity(kWaitingForData);
  batches_->refill();
  metrics.data_seconds = seconds_since(asked);
  const bool wants_save = checkpointer_->wants_save();
  metrics_->add(metrics, numbers, {local_reason_to_stop(), wants_save});
  metrics_->collect_arrived(requests_);
}

void Trainer::note_batch(const Batch& batch, StepMetrics& metrics) {
  metrics.samples = batch.global_samples;
  now_.data_position = batch.end_position;
  for (size_t i = 0; i < batch.cursors.size(); ++i) {
    const std::string& section = job_.training[i].name();
    const DataCursor& after = batch.cursors[i];
    const DataCursor before = std::exchange(now_.data.at(section).cursor, after);
    if (!job_.experiment.is_mixture()) continue;
    const std::string name = section.substr(section.find('.') + 1);
    metrics.counts.insert(metrics.counts.end(),
                          {{"samples/" + name, after.samples - before.samples},
                           {"total_samples/" + name, after.samples},
                           {"epoch/" + name, after.epoch + 1}});
  }
}

void Trainer::save_and_validate_if_due() {
  using Reason = Checkpointer::Reason;
  const CheckpointSettings& checkpoint = config_.checkpoint;
  const bool is_scheduled = is_due(checkpoint.every_steps, checkpoint.at_start) ||
                            (validation_is_due() && checkpoint.keep_best);
  if (!is_scheduled && !requests_.save && !validation_is_due() && !sampling_is_due() &&
      requests_.stop == 0)
    return;
  metrics_->collect_all(requests_);

  // The checkpoint comes first, so that a crash in validation cannot lose it.
  if (requests_.stop != 0) {
    checkpointer_->start(Reason::kStopping);
  } else if (is_scheduled || requests_.save) {
    checkpointer_->start(is_scheduled ? Reason::kScheduled : Reason::kRequested);
  }
  requests_.save = false;
  if (now_.step == now_.total_steps) {
    checkpointer_->finish();
  } else if (!checkpoint.async) {
    checkpointer_->wait();
  }

  if (!validation_is_due() || requests_.stop != 0) return;
  validate();
  if (requests_.stop != 0) checkpointer_->start(Reason::kStopping);
}

void Trainer::sample_if_due() {
  if (!sampling_is_due() || requests_.stop != 0) return;
  const std::vector<fs::path> files = sampler_->sample(sampled_step_ = now_.step);
  if (loggers_) loggers_->add_samples(now_.step, "samples", files);
}

bool Trainer::is_due(std::optional<int64_t> every_steps, bool at_start) const {
  return is_at_end() || (now_.step == 0 ? at_start : every_steps && now_.step % *every_steps == 0);
}

bool Trainer::validation_is_due() const {
  if (!job_.experiment.has_validation() || validated_step_ == now_.step) return false;
  const DataSource& data = job_.validation.front();
  return is_due(data.settings.every_steps,
                data.section.host_value<bool>("at_start").value_or(false));
}

bool Trainer::sampling_is_due() const {
  const SamplingSettings& settings = job_.experiment.sampling;
  return sampler_ != nullptr && sampled_step_ != now_.step &&
         is_due(settings.every_steps, settings.at_start);
}

int Trainer::local_reason_to_stop() {
  if (seconds_since(folder_checked_at_) >= kFolderCheckSeconds) {
    folder_checked_at_ = Clock::now();
    attempt_or_defer([&] { folder_.check_is_held(); });
  }
  if (deferred_failure()) return kDeferredFailure;
  if (caught_stop_signal() != 0) return caught_stop_signal();
  const std::optional<double> limit = config_.run.time_limit_seconds;
  return limit && seconds_since(job_.world.launched) >= *limit ? SIGALRM : 0;
}

void Trainer::validate() {
  const auto metrics = job_.validate(now_.step, [&] {
    const at::Tensor reason = to_device(host_tensor(std::vector<int64_t>{local_reason_to_stop()}));
    job_.layout.communicator().along(kAllAxes).all_reduce(reason, RT_MAX).wait();
    requests_.stop = reason.item<int>();
    return requests_.stop != 0;
  });
  if (!metrics) {
    requests_.stop = requests_.stop != 0 ? requests_.stop : kDeferredFailure;
    return;
  }
  validated_step_ = now_.step;
  // A failed save must be retried before the weights change, since they may be the best ones.
  if (config_.checkpoint.keep_best) checkpointer_->finish();
  if (reporter_) {
    reporter_->report(*metrics);
    best_.add(*metrics);
  }
  if (config_.train.early_stopping_patience && !is_at_end() &&
      on_first_rank(*job_.world.store, fmt::format("the early end at step {}", now_.step),
                    best_.has_run_out_of_patience())) {
    ends_early_ = true;
    best_.log_early_stop(now_.step);
    checkpointer_->start(Checkpointer::Reason::kStopping);
  }
  if (reporter_) checkpointer_->record_validation(best_.record());
}

}  // namespace runtime
