#include "train/resume.h"

#include <spdlog/spdlog.h>

#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/folders.h"
#include "comm/journal.h"
#include "comm/meeting.h"

namespace runtime {
namespace {

// They change how a run is carried out, and not what it computes.
constexpr std::array kFreeSettings{"run.dir",       "run.threads",         "run.plugin_path",
                                   "run.*_seconds", "data.workers",        "train.steps",
                                   "train.epochs",  "train.micro_batch_*", "train.recompute*",
                                   "strategy.*",    "checkpoint.*",        "log.*"};

class Resumption {
 public:
  Resumption(Job& job, const RunFolder& folder)
      : job_(job), settings_(job.experiment.checkpoint), folder_(folder) {}

  // The checkpoints to try, newest first. Rank 0 decides, so that all see the same.
  std::vector<fs::path> candidates() {
    std::string list;
    if (job_.world.rank == 0) {
      for (const fs::path& path : choose()) list += path.string() + '\0';
    }
    const std::vector<std::string> names =
        split(job_.world.meeting->from_first_rank("the checkpoints", list), '\0');
    return {names.rbegin(), names.rend()};
  }

  // Once `loaded` has proved whole, the run's later checkpoints must not be taken for its future.
  void set_aside_later(const fs::path& loaded) const {
    for (auto later = own_.rbegin(); later != own_.rend() && !fs::equivalent(*later, loaded);
         ++later) {
      spdlog::warn("{} is now {}", later->string(),
                   set_aside(*later, is_named_ ? kAbandoned : kDamaged).filename().string());
    }
  }

 private:
  std::vector<fs::path> choose() {
    const std::vector<fs::path> parents = all_parents(folder_.path(), folder_.checkpoint_parent());
    own_ = find_checkpoints(parents);
    const auto& wish = settings_.get<std::string>("resume");
    // A restart goes on with what the job has done since it was first started.
    const bool is_restart = job_.world.restarts > 0;
    if (wish == "never" && !is_restart) check_unused();
    is_named_ = wish != "auto" && wish != "never" && !(is_restart && !own_.empty());
    if (is_named_) return {checked_name(wish)};
    if (own_.empty()) check_nothing_is_lost(parents);
    return own_;
  }

  void check_unused() const {
    std::error_code absent;
    const bool has_metrics = fs::file_size(folder_.metrics_file(), absent) > 0 && !absent;
    if (own_.empty() && !has_metrics) return;
    settings_.refuse("resume",
                     "got \"never\", but there is an earlier run: {}; choose another run.dir or "
                     "checkpoint.dir, or set it to \"auto\" to go on with that run",
                     (own_.empty() ? folder_.metrics_file() : own_.back()).string());
  }

  fs::path checked_name(const fs::path& named) const {
    if (!fs::exists(named / Manifest::kFileName)) {
      const std::vector<fs::path> inside = find_checkpoints(all_parents(named, named));
      settings_.refuse(
          "resume", "{} is no checkpoint; expected \"auto\", \"never\" or a folder such as {}",
          named.string(), inside.empty() ? "checkpoints/step-1000" : inside.back().string());
    }
    const auto is_it = [&](const fs::path& own) { return fs::equivalent(own, named); };
    if (!own_.empty() && std::ranges::none_of(own_, is_it)) {
      settings_.refuse(
          "resume",
          "{} is not of this run, which has saved {}; set it to \"auto\" to go on from "
          "there, or choose another run.dir",
          named.string(), own_.back().string());
    }
    return named;
  }

  void check_nothing_is_lost(const std::vector<fs::path>& parents) const {
    const std::vector<fs::path> listed = listed_parents(folder_.path());
    const std::vector<fs::path> damaged = find_checkpoints(parents, kDamaged);
    if (listed.empty() && damaged.empty()) return;
    job_.experiment.run.refuse(
        "dir",
        "this run has saved in {}, but no checkpoint is there now. Bring them back, or to start "
        "again from step 0, choose another run.dir and checkpoint.dir or delete these",
        (listed.empty() ? damaged.back().parent_path() : listed.back()).string());
  }

  Job& job_;
  const Section& settings_;
  const RunFolder& folder_;
  std::vector<fs::path> own_;  // on rank 0
  bool is_named_ = false;
};

void load_optimizer_state(Checkpoint& checkpoint, Job& job, Updater& updater) {
  for (const Parameter& parameter : job.layout.parameters()) {
    for (const char* role : Optimizer::kRoles) {
      const bool is_stored = checkpoint.has(role, parameter.name);
      if (is_stored == updater.optimizer().keeps(role, parameter)) continue;
      refuse(
          "{}: it {} {} of {}, but this run {}; restore [optimizer] and model.freeze, or start a "
          "new run from its weights with model.from",
          checkpoint.folder().string(), is_stored ? "has a" : "has no", role, parameter.name,
          is_stored ? "keeps none" : "needs one");
    }
  }
  for (const StateTensor& tensor : updater.optimizer().state()) checkpoint.load(tensor);
}

Manifest load(const fs::path& path, Job& job, Updater& updater, const Manifest& now) {
  journal().set_activity("the loading of " + path.string());
  Checkpoint checkpoint(path);
  checkpoint.load_weights(job.layout.parameters());
  const Manifest& stored = checkpoint.manifest();
  if (!stored.weights_only) {
    load_optimizer_state(checkpoint, job, updater);
  } else if (stored.step < now.total_steps) {
    refuse(
        "{}: it holds only weights, so the run cannot go on from it; name a full one in "
        "checkpoint.resume, or start a new run from it with model.from",
        path.string());
  }
  return stored;
}

void report_changes(const Manifest& stored, const Manifest& now, const Section& schedule) {
  for (const auto& [key, before, after] : differences(stored.settings, now.settings)) {
    const auto is_it = [&key](const char* pattern) { return matches(pattern, key); };
    if (std::ranges::none_of(kFreeSettings, is_it)) {
      spdlog::warn("{} has changed from {} to {}, so this is no longer the same run", key, before,
                   after);
    }
  }
  if (stored.dataset_size != now.dataset_size) {
    spdlog::warn("the training data has changed from {} to {} samples, so their order is new",
                 stored.dataset_size, now.dataset_size);
  }
  if (stored.total_steps != now.total_steps && !schedule.has("end_step") &&
      schedule.get<std::string>("kind") != "constant") {
    spdlog::warn(
        "the new length moves the schedule's end from step {} to {}, so the rate jumps; set "
        "schedule.end_step to keep it",
        stored.total_steps, now.total_steps);
  }
}

}  // namespace

std::optional<Manifest> resume(Job& job, Updater& updater, const RunFolder& folder,
                               const Manifest& now) {
  Resumption resumption(job, folder);
  std::vector<std::string> damages;
  for (const fs::path& path : resumption.candidates()) {
    Manifest stored;
    std::string damage;
    try {
      stored = load(path, job, updater, now);
    } catch (const Damaged& error) {
      damage = error.what();
    }
    // Each rank reads only the pieces that it needs.
    if (damage = std::ranges::max(job.layout.communicator().share(damage)); !damage.empty()) {
      damages.push_back(damage);
      continue;
    }
    for (const std::string& passed_over : damages)
      spdlog::warn("{}; it is passed over", passed_over);
    resumption.set_aside_later(path);
    report_changes(stored, now, job.experiment.schedule);
    if (stored.step < now.total_steps)
      spdlog::info("resuming after step {}, from {}", stored.step, path.string());
    return stored;
  }
  if (damages.empty()) return std::nullopt;
  refuse(
      "there is no whole checkpoint to resume from:\n  {}\nRestore one from a copy, or choose "
      "another run.dir to start again from step 0.",
      fmt::join(damages, "\n  "));
}

}  // namespace runtime
