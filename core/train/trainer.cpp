#include "train/trainer.h"

#include <spdlog/spdlog.h>

#include <cmath>

#include "base/deferred_failure.h"
#include "base/signals.h"
#include "checkpoint/folders.h"
#include "comm/journal.h"
#include "comm/meeting.h"
#include "train/agreement.h"
#include "train/changes.h"
#include "train/contents.h"
#include "train/held_out.h"
#include "train/run_exports.h"
#include "train/sources.h"
#include "train/starting_files.h"

namespace runtime {
namespace {

constexpr double kFolderCheckSeconds = 1;

double seconds_since(std::chrono::steady_clock::time_point then) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - then).count();
}

void check_settings(const Experiment& experiment) {
  const Section &train = experiment.train, &checkpoint = experiment.checkpoint;
  if (!train.has("steps") && !train.has("epochs"))
    train.refuse("steps", "missing; set it, or train.epochs");
  if (checkpoint.has("keep_best") && !experiment.validation) {
    checkpoint.refuse("keep_best", "it goes by the validation loss; add [validation]");
  }
  if (checkpoint.get<bool>("export") && !checkpoint.get<bool>("enabled")) {
    checkpoint.refuse("export", "it reads the last checkpoint; set checkpoint.enabled=true");
  }
}

// Opens and checks the data, and sets the layout up. Gives the run at step 0.
Manifest prepare_run(Job& job, const std::optional<Manifest>& resumed) {
  check_settings(job.experiment);
  check_allowed_patterns(job.experiment);
  if (resumed) {
    adopt_split(job, *resumed);
  } else if (const std::optional<Manifest> start = starting_checkpoint(job.model)) {
    keep_split_if_same_data(job, *start);
  }
  BatchPlanner planner = job.training_data().planner;
  planner.check_budgets();
  if (job.experiment.validation) {
    check_validation_is_apart(job);
    Loader::Source validation = job.validation_data();
    validation.planner.check_budgets();
    Loader(std::move(validation), job.model, job.layout.mesh())
        .next();  // does the model take them?
  }
  check_ranks_agree(job);
  job.check_rows(/*training=*/true);
  if (job.experiment.validation) job.check_rows(/*training=*/false);
  job.layout.set_up();
  Manifest start{.dataset_size = planner.epoch_size(),
                 .run_dir = fs::weakly_canonical(fs::absolute(job.experiment.run_folder())),
                 .settings = as_recorded(job.experiment, job.model.settings()).settings(),
                 .sources = hash_sources(job.model, job.world),
                 .split = job.split()};
  if (job.world.rank == 0) start.contents = hash_contents(job, start.sources, resumed);
  const Section& train = job.experiment.train;
  if (const auto epochs = train.find<double>("epochs")) {
    const double samples = *epochs * static_cast<double>(start.dataset_size);
    start.total_steps = planner.steps_for(std::max<int64_t>(1, std::llround(samples)));
  } else {
    start.total_steps = train.get<int64_t>("steps");
  }
  return start;
}

}  // namespace

Trainer::Trainer(Job& job)
    : job_(job),
      experiment_(job.experiment),
      profile_(experiment_.profile, experiment_.run_folder(), job.world.rank, job.world.size),
      updater_(experiment_, job.layout),
      folder_(experiment_, job.world),
      resumption_(job, folder_),
      now_(prepare_run(job, resumption_.newest())),
      schedule_(experiment_.schedule, experiment_.optimizer.get<double>("lr"), now_.total_steps) {
  job.log_summary();
  const std::optional<Manifest> stored = resumption_.load(updater_, now_);
  if (stored) {
    now_.step = stored->step;
    now_.data_position = stored->data_position;
    now_.skipped_samples = stored->skipped_samples;
    updater_.restore(stored->step, stored->counters);
  } else {
    updater_.start_afresh();
  }
  Loader::Source data = job.training_data();
  data.start = now_.data_position;
  // On a GPU, the other ranks hear a request one step later.
  batches_.emplace(std::move(data), job.model, job.layout.mesh(), now_.total_steps - now_.step,
                   device().place.is_cpu() ? 1 : 2);
  if (job.world.rank == 0) check_run_exports(experiment_, job.model);
  job.world.meeting->wait_for_all("the last checks");
  open_folder(stored ? stored->step : -1);
  checkpointer_.emplace(job, updater_, folder_, now_, stored.has_value());
}

void Trainer::open_folder(int64_t saved_step) {
  folder_.open();
  resumption_.set_aside_later();
  const bool is_first = job_.world.rank == 0;
  const bool is_validated = is_first && folder_.cut_metrics_after(saved_step);
  if (job_.world.meeting->from_first_rank("the validation", is_validated ? "done" : "due") ==
      "done") {
    validated_step_ = now_.step;
  }
  const bool is_finished = saved_step >= now_.total_steps;
  if (is_finished) {
    spdlog::info("the run in {} has already finished, at step {}; raise train.steps to go on",
                 folder_.path().string(), now_.step);
  } else {
    spdlog::info("{} steps over {} samples, into {}", now_.total_steps,
                 fmt::group_digits(now_.dataset_size), folder_.path().string());
  }
  if (!is_first) return;
  if (!is_finished || !fs::exists(folder_.config_file()))
    folder_.record_config(as_recorded(experiment_, job_.model.settings()).to_toml());
  std::optional<Dashboard> dashboard(std::in_place, folder_.path());
  dashboard->go_back_to(saved_step);
  if (!experiment_.log.get<bool>("tensorboard")) dashboard.reset();
  reporter_.emplace(folder_.metrics_file(), now_.total_steps,
                    experiment_.log.get<int64_t>("every_steps"), std::move(dashboard));
}

int Trainer::run() {
  catch_stop_signals(/*announces=*/job_.world.rank == 0, job_.world.has_own_launcher);
  start_deferring_failures();
  tally_.emplace(job_, updater_, now_, reporter_ ? &*reporter_ : nullptr);

  after_step();
  while (now_.step < now_.total_steps && heard_.stop == 0) {
    profile_.before_step(now_.step + 1);
    train_step();
    after_step();
    attempt_or_defer(
        [&] { profile_.after_step(now_.step, now_.step == now_.total_steps || heard_.stop != 0); });
  }
  checkpointer_->finish();
  // A rank that has failed speaks only once the save is safe, and the others wait to hear it.
  job_.layout.communicator().barrier();
  if (const std::optional<Error> failure = deferred_failure()) throw Error(*failure);
  job_.layout.communicator().barrier();
  return now_.step < now_.total_steps || validation_is_due() ? heard_.stop : 0;
}

fs::path Trainer::last_checkpoint() const {
  const auto own = checkpoints_of(folder_.path(), folder_.checkpoint_parent());
  // A finished run that was resumed by name has saved nothing of its own.
  return own.empty() ? fs::path(experiment_.checkpoint.get<std::string>("resume")) : own.back();
}

void Trainer::train_step() {
  const Span span("step", std::to_string(now_.step + 1));
  journal().set_step(now_.step + 1);
  StepMetrics metrics{.step = now_.step + 1,
                      .lr = schedule_.rate(now_.step),
                      .save_seconds = checkpointer_->take_pause_seconds()};
  const StepNumbers numbers = [&] {
    const Batch batch = batches_->take();
    metrics.samples = batch.global_samples;
    now_.data_position = batch.end_position;
    return updater_.step(batch, metrics.lr);
  }();
  ++now_.step;
  const Clock::time_point asked = Clock::now();
  batches_->refill();
  metrics.data_seconds = seconds_since(asked);
  const bool wants_save = checkpointer_->wants_save();
  tally_->add(metrics, numbers, {own_reason_to_stop(), wants_save});
  tally_->collect_arrived(heard_);
}

void Trainer::after_step() {
  using Reason = Checkpointer::Reason;
  const Section& checkpoint = experiment_.checkpoint;
  const bool is_scheduled = is_due(checkpoint) ||
                            (now_.step == 0 && checkpoint.get<bool>("at_start")) ||
                            (validation_is_due() && checkpoint.has("keep_best"));
  if (!is_scheduled && !heard_.save && !validation_is_due() && heard_.stop == 0) return;
  tally_->collect_all(heard_);
  // The state is taken first, so that a crash in validation cannot cost it.
  if (heard_.stop != 0) {
    checkpointer_->start(Reason::kStopping);
  } else if (is_scheduled || heard_.save) {
    checkpointer_->start(is_scheduled ? Reason::kScheduled : Reason::kRequested);
  }
  heard_.save = false;
  if (now_.step == now_.total_steps) {
    checkpointer_->finish();
  } else if (!checkpoint.get<bool>("async")) {
    checkpointer_->wait();
  }
  if (!validation_is_due() || heard_.stop != 0) return;
  validate();
  if (heard_.stop != 0) checkpointer_->start(Reason::kStopping);
}

bool Trainer::is_due(const Section& section) const {
  const std::optional<int64_t> interval = section.find<int64_t>("every_steps");
  return now_.step == now_.total_steps || (interval && now_.step > 0 && now_.step % *interval == 0);
}

bool Trainer::validation_is_due() const {
  return experiment_.validation && validated_step_ != now_.step &&
         is_due(experiment_.validation->settings);
}

int Trainer::own_reason_to_stop() {
  if (seconds_since(folder_checked_at_) >= kFolderCheckSeconds) {
    folder_checked_at_ = Clock::now();
    attempt_or_defer([&] { folder_.check_is_held(); });
  }
  if (deferred_failure()) return kDeferredFailure;
  if (caught_stop_signal() != 0) return caught_stop_signal();
  const auto limit = experiment_.run.find<double>("time_limit_seconds");
  return limit && seconds_since(job_.world.launched) >= *limit ? SIGALRM : 0;
}

void Trainer::validate() {
  const auto metrics = job_.validate(now_.step, [&] {
    const at::Tensor reason = to_device(host_tensor(std::vector<int64_t>{own_reason_to_stop()}));
    job_.layout.communicator().along(kAllAxes).all_reduce(reason, RT_MAX).wait();
    heard_.stop = reason.item<int>();
    return heard_.stop != 0;
  });
  if (!metrics) {
    heard_.stop = heard_.stop != 0 ? heard_.stop : kDeferredFailure;
    return;
  }
  validated_step_ = now_.step;
  // A save that failed must be repeated before the weights move on, since they may be the best.
  if (experiment_.checkpoint.has("keep_best")) checkpointer_->finish();
  if (!reporter_) return;
  reporter_->report(*metrics);
  checkpointer_->note_validation_loss(metrics->loss);
}

}  // namespace runtime
