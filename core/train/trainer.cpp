#include "train/trainer.h"

#include <spdlog/spdlog.h>

#include <cmath>

#include "base/signals.h"
#include "checkpoint/folders.h"
#include "comm/journal.h"
#include "comm/meeting.h"
#include "train/agreement.h"
#include "train/resume.h"
#include "train/sources.h"
#include "train/starting_files.h"

namespace runtime {
namespace {

double seconds_since(std::chrono::steady_clock::time_point then) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - then).count();
}

// All that can be refused before the run's folder is touched. Gives the run at step 0.
Manifest prepare_run(Job& job) {
  const Section &train = job.experiment.train, &checkpoint = job.experiment.checkpoint;
  if (!train.has("steps") && !train.has("epochs"))
    train.refuse("steps", "missing; set it, or train.epochs");
  if (checkpoint.has("keep_best") && !job.experiment.validation) {
    checkpoint.refuse("keep_best", "it goes by the validation loss; add [validation]");
  }
  if (checkpoint.get<bool>("export") && !checkpoint.get<bool>("enabled")) {
    checkpoint.refuse("export", "it reads the last checkpoint; set checkpoint.enabled=true");
  }
  BatchPlanner planner = job.training_data().planner;
  planner.check_budgets();
  if (job.experiment.validation) {
    Loader::Source validation = job.validation_data();
    validation.planner.check_budgets();
    Loader(std::move(validation), job.model, job.layout.mesh())
        .next();  // does the model take them?
  }
  check_ranks_agree(job);
  job.layout.set_up();
  Manifest start{.dataset_size = planner.epoch_size(),
                 .run_dir = fs::weakly_canonical(fs::absolute(job.experiment.run_folder())),
                 .settings = as_recorded(job.experiment, job.model.settings()).settings(),
                 .sources = hash_sources(job.model, job.world)};
  if (const auto epochs = train.find<double>("epochs")) {
    const double samples = *epochs * static_cast<double>(start.dataset_size);
    start.total_steps = planner.steps_for(std::max<int64_t>(1, std::llround(samples)));
  } else {
    start.total_steps = train.get<int64_t>("steps");
  }
  return start;
}

void prune_as_asked(const Section& checkpoint, const RunFolder& folder) {
  if (const auto newest = checkpoint.find<int64_t>("keep")) {
    prune(folder.checkpoint_parent(), *newest, checkpoint.find<int64_t>("keep_best").value_or(0));
  }
}

Saver::Options keeping(const Section& checkpoint, const RunFolder& folder) {
  return {checkpoint.get<double>("timeout_seconds"),
          [&folder] {
            OutputFile(folder.metrics_file(), /*append=*/true).sync();
            Dashboard(folder.path()).sync();
          },
          [&](const fs::path& saved) {
            list_parent(folder.path(), folder.checkpoint_parent());
            spdlog::info("saved {}", saved.string());
            prune_as_asked(checkpoint, folder);
          }};
}

}  // namespace

Trainer::Trainer(Job& job)
    : job_(job),
      experiment_(job.experiment),
      saves_(experiment_.checkpoint.get<bool>("enabled")),
      profile_(experiment_.profile, experiment_.run_folder(), job.world.rank, job.world.size),
      updater_(experiment_, job.layout),
      now_(prepare_run(job)),
      schedule_(experiment_.schedule, experiment_.optimizer.get<double>("lr"), now_.total_steps),
      folder_(experiment_, job.world),
      saver_(folder_.checkpoint_parent(), job.model.blueprint(), job.world,
             keeping(experiment_.checkpoint, folder_)) {
  job.log_summary();
  restore();
  const Section& checkpoint = experiment_.checkpoint;
  // The last save has no training to overlap with.
  if (saves_ && checkpoint.get<bool>("async") && now_.step < now_.total_steps &&
      (checkpoint.find<int64_t>("every_steps").value_or(INT64_MAX) < now_.total_steps ||
       checkpoint.has("every_seconds") || checkpoint.has("keep_best"))) {
    saver_.stage(updater_.state(checkpoint.get<bool>("weights_only")),
                 checkpoint.get<int64_t>("staging_mib") << 20);
  }
}

void Trainer::restore() {
  if (const std::optional<Manifest> stored = resume(job_, updater_, folder_, now_)) {
    now_.step = saved_step_ = stored->step;
    now_.data_position = stored->data_position;
    now_.skipped_samples = stored->skipped_samples;
    updater_.restore(stored->step, stored->counters);
  } else {
    updater_.start_afresh();
  }
  const bool is_first = job_.world.rank == 0;
  const bool is_validated = is_first && folder_.cut_metrics_after(saved_step_);
  if (job_.world.meeting->from_first_rank("the validation", is_validated ? "done" : "due") ==
      "done") {
    validated_step_ = now_.step;
  }
  if (saved_step_ >= now_.total_steps) {
    spdlog::info("the run in {} has already finished, at step {}; raise train.steps to go on",
                 folder_.path().string(), now_.step);
  } else {
    spdlog::info("{} steps over {} samples, into {}", now_.total_steps,
                 fmt::group_digits(now_.dataset_size), folder_.path().string());
  }
  if (!is_first) return;
  if (saved_step_ < now_.total_steps || !fs::exists(folder_.path() / "config.toml")) {
    write_file(folder_.path() / "config.toml",
               as_recorded(experiment_, job_.model.settings()).to_toml());
  }
  std::optional<Dashboard> dashboard(std::in_place, folder_.path());
  dashboard->go_back_to(saved_step_);
  if (!experiment_.log.get<bool>("tensorboard")) dashboard.reset();
  reporter_.emplace(folder_.metrics_file(), now_.total_steps,
                    experiment_.log.get<int64_t>("every_steps"), std::move(dashboard));
}

int Trainer::run() {
  Loader::Source data = job_.training_data();
  data.start = now_.data_position;
  Loader loader(std::move(data), job_.model, job_.layout.mesh());
  catch_stop_signals(/*announces=*/job_.world.rank == 0, job_.world.has_own_launcher);
  saved_at_ = Clock::now();
  tally_.emplace(job_, updater_, now_, reporter_ ? &*reporter_ : nullptr);

  after_step();
  while (now_.step < now_.total_steps && heard_.stop_signal == 0) {
    profile_.before_step(now_.step + 1);
    train_step(loader);
    after_step();
    profile_.after_step(now_.step, now_.step == now_.total_steps || heard_.stop_signal != 0);
  }
  journal().set_activity("the end of the last save");
  saver_.wait();
  job_.layout.communicator().barrier();
  return now_.step < now_.total_steps || validation_is_due() ? heard_.stop_signal : 0;
}

fs::path Trainer::last_checkpoint() const {
  const auto own = checkpoints_of(folder_.path(), folder_.checkpoint_parent());
  // A finished run that was resumed by name has saved nothing of its own.
  return own.empty() ? fs::path(experiment_.checkpoint.get<std::string>("resume")) : own.back();
}

void Trainer::train_step(Loader& loader) {
  const Span span("step", std::to_string(now_.step + 1));
  journal().set_step(now_.step + 1);
  journal().set_activity("the wait for its data");
  const Clock::time_point asked = Clock::now();
  const Batch batch = loader.next();
  const double data_seconds = seconds_since(asked);
  const double rate = schedule_.rate(now_.step);
  const StepNumbers numbers = updater_.step(batch, rate);
  ++now_.step;
  now_.data_position = batch.end_position;
  const auto interval = experiment_.checkpoint.find<double>("every_seconds");
  tally_->add({.step = now_.step,
               .lr = rate,
               .samples = batch.global_samples,
               .save_seconds = std::exchange(save_seconds_, 0),
               .data_seconds = data_seconds},
              numbers, {own_stop_signal(), interval && seconds_since(saved_at_) >= *interval});
  tally_->collect_arrived(heard_);
  saver_.check();
}

void Trainer::after_step() {
  const Section& checkpoint = experiment_.checkpoint;
  const bool is_scheduled = is_due(checkpoint) || heard_.save ||
                            (now_.step == 0 && checkpoint.get<bool>("at_start")) ||
                            (validation_is_due() && checkpoint.has("keep_best"));
  if (!is_scheduled && !validation_is_due() && heard_.stop_signal == 0) return;
  tally_->collect_all(heard_);
  heard_.save = false;
  // The state is taken first, so that a bad validation sample cannot cost the run.
  if (is_scheduled || heard_.stop_signal != 0) start_saving();
  if (!checkpoint.get<bool>("async") || now_.step == now_.total_steps) saver_.wait();
  if (!validation_is_due() || heard_.stop_signal != 0) return;
  validate();
  if (heard_.stop_signal != 0) start_saving();
}

bool Trainer::is_due(const Section& section) const {
  const std::optional<int64_t> interval = section.find<int64_t>("every_steps");
  return now_.step == now_.total_steps || (interval && now_.step > 0 && now_.step % *interval == 0);
}

bool Trainer::validation_is_due() const {
  return experiment_.validation && validated_step_ != now_.step &&
         is_due(experiment_.validation->settings);
}

int Trainer::own_stop_signal() const {
  const auto limit = experiment_.run.find<double>("time_limit_seconds");
  if (caught_stop_signal() != 0) return caught_stop_signal();
  return limit && seconds_since(job_.world.launched) >= *limit ? SIGALRM : 0;
}

void Trainer::validate() {
  const auto metrics = job_.validate(now_.step, [&] {
    const at::Tensor signal = to_device(host_tensor(std::vector<int64_t>{own_stop_signal()}));
    job_.layout.communicator().along(kAllAxes).all_reduce(signal, RT_MAX).wait();
    heard_.stop_signal = signal.item<int>();
    return heard_.stop_signal != 0;
  });
  if (!metrics) return;
  validated_step_ = now_.step;
  if (!reporter_) return;
  reporter_->report(*metrics);
  if (!saves_ || saved_step_ != now_.step) return;
  saver_.then(
      [this, saved = step_folder(folder_.checkpoint_parent(), now_.step), loss = metrics->loss] {
        if (!fs::exists(saved)) return;  // the run was resumed from elsewhere
        note_validation_loss(saved, loss);
        prune_as_asked(experiment_.checkpoint, folder_);
      });
}

void Trainer::start_saving() {
  // A stopped run must be able to go on.
  const bool weights_only = experiment_.checkpoint.get<bool>("weights_only") &&
                            (heard_.stop_signal == 0 || now_.step == now_.total_steps);
  if (!saves_ || (saved_step_ == now_.step && (weights_only || !now_.weights_only))) return;
  journal().set_activity("the save");
  const Moment began;
  saved_step_ = now_.step;
  now_.counters = updater_.counters();
  now_.weights_only = weights_only;
  saver_.start(now_, updater_.state(now_.weights_only));
  save_seconds_ = Moment().seconds_since(began);
  saved_at_ = Clock::now();
}

}  // namespace runtime
