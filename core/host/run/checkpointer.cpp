#include "run/checkpointer.h"

#include <spdlog/spdlog.h>

#include <thread>

#include "base/deferred_failure.h"
#include "base/storage_error.h"
#include "checkpoint/folders.h"
#include "comm/store.h"
#include "device/event.h"
#include "remote/files.h"
#include "telemetry/reporter.h"

namespace runtime {

Checkpointer::Checkpointer(Job& job, TrainStep& train_step, const RunFolder& folder,
                           const Manifest& now, bool is_resumed, const Loggers* loggers,
                           Criterion criterion)
    : job_(job),
      train_step_(train_step),
      folder_(folder),
      now_(now),
      loggers_(loggers),
      settings_(job.experiment.checkpoint),
      criterion_(std::move(criterion)),
      saver_(job.model.blueprint(), job.world, settings_.timeout_seconds) {
  if (is_resumed) saved_ = {now.step, /*weights_only=*/false, /*is_timed=*/false};
  // Skip staging for the last save, which overlaps no training, and for the default timed saves.
  const bool saves_during_training =
      settings_.every_steps.value_or(INT64_MAX) < now.total_steps ||
      (!settings_.has_default_timer && settings_.every_seconds > 0) || settings_.keep_best;
  if (settings_.enabled && settings_.async && now.step < now.total_steps && saves_during_training) {
    saver_.stage(train_step.state(settings_.weights_only), settings_.staging_mib << 20);
  }
}

bool Checkpointer::wants_save() {
  if (!settings_.enabled || saver_.is_writing()) return false;
  wait();
  if (to_repeat_) return Clock::now() >= repeat_at_;
  return settings_.every_seconds > 0 &&
         Clock::now() - saved_at_ >= std::chrono::duration<double>(settings_.every_seconds);
}

void Checkpointer::start(Reason reason) {
  if (!settings_.enabled) return;
  const DeviceEvent began;
  wait();
  const bool is_timed =
      reason == Reason::kRequested && settings_.keep_timed && (!to_repeat_ || to_repeat_->is_timed);
  // The run must be able to resume after a stop or a crash.
  const bool weights_only = settings_.weights_only && !is_timed &&
                            (reason != Reason::kStopping || now_.step == now_.total_steps);
  if (saved_ && saved_->step == now_.step && (weights_only || !saved_->weights_only)) return;
  write({now_.step, weights_only, is_timed});
  pause_seconds_ += DeviceEvent().seconds_since(began);
}

void Checkpointer::write(Save save) {
  job_.world.recorder->set_activity("the save");
  Manifest manifest = now_;
  manifest.counters = train_step_.counters();
  manifest.weights_only = save.weights_only;
  manifest.is_timed = save.is_timed;
  saver_.start(std::move(manifest), train_step_.state(save.weights_only), destination(save));
  writing_ = save;
  to_repeat_.reset();
  if (!save.weights_only || !settings_.keep_timed) saved_at_ = Clock::now();
}

Saver::Destination Checkpointer::destination(Save save) {
  const fs::path parent =
      job_.world.store->broadcast(fmt::format("the folder of save {}", ++destinations_),
                                  job_.world.rank == 0 ? folder_.parent_to_save_in().string() : "");
  const auto is_lost = [this, parent] {
    folder_.refresh_locks();
    return folder_.parent_to_save_in() != parent;
  };
  const auto before_publishing = [this] {
    in_own_folder([&] { sync_reports(folder_.path()); });
    if (loggers_ != nullptr) loggers_->flush();
  };
  const auto after_publishing = [this, save](const fs::path& saved) {
    in_own_folder([&] { list_parent(folder_.path(), folder_.checkpoint_parent()); });
    spdlog::info("saved {}", saved.string());
    if (save.is_timed || settings_.keep) in_own_folder([&] { prune_as_asked(); });
  };
  return {parent, is_lost, before_publishing, after_publishing};
}

void Checkpointer::wait() {
  const std::optional<Save> save = std::exchange(writing_, std::nullopt);
  attempt_or_defer([&] {
    try {
      saver_.wait();
    } catch (const TransientError& error) {
      if (failures_in_a_row_ == kRetryPauses.size()) throw;
      spdlog::warn("{}; it is tried again", error.what());
      to_repeat_ = save;
      repeat_at_ = Clock::now() + kRetryPauses.at(failures_in_a_row_++);
      return;
    }
    if (!save) return;
    saved_ = save;
    failures_in_a_row_ = 0;
  });
}

void Checkpointer::finish() {
  job_.world.recorder->set_activity("the end of the last save");
  for (wait(); to_repeat_; wait()) {
    std::this_thread::sleep_until(repeat_at_);
    write({now_.step, to_repeat_->weights_only, /*is_timed=*/false});
  }
}

void Checkpointer::record_validation(const ValidationRecord& record, bool is_repeated) {
  if (!settings_.enabled) return;
  saver_.then([=, this, checkpoint = step_folder(folder_.checkpoint_parent(), now_.step)] {
    in_own_folder([&] {
      if (!remote::is_file(checkpoint / kManifestFile)) return;
      const auto stored = is_repeated ? read_validation(checkpoint) : std::nullopt;
      if (stored && stored->criterion == record.criterion) return;
      write_validation(checkpoint, record);
      if (settings_.keep) prune_as_asked();
    });
  });
}

void Checkpointer::in_own_folder(const std::function<void()>& work) const {
  attempt_or_defer([&] {
    folder_.check_is_held();
    with_retries(work);
  });
}

void Checkpointer::prune_as_asked() const {
  const int64_t newest = settings_.keep.value_or(INT64_MAX);
  prune(folder_.checkpoint_parent(),
        {.newest = newest,
         .timed = std::min(newest, settings_.keep_timed.value_or(newest)),
         .best = settings_.keep_best.value_or(0),
         .criterion = criterion_});
}

}  // namespace runtime
