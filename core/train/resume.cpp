#include "train/resume.h"

#include <spdlog/spdlog.h>

#include <ranges>

#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/folders.h"
#include "comm/journal.h"
#include "comm/meeting.h"
#include "quantise/quantiser.h"
#include "train/sources.h"

namespace runtime {
namespace {

// They change how a run is carried out, and not what it computes.
constexpr std::array kFreeSettings{"run.dir",
                                   "run.threads",
                                   "run.plugin_path",
                                   "run.*_seconds",
                                   "data.workers",
                                   "data.max_skipped",
                                   "train.steps",
                                   "train.epochs",
                                   "train.micro_batch_*",
                                   "train.recompute*",
                                   "strategy.*",
                                   "checkpoint.*",
                                   "log.*",
                                   "profile.*",
                                   "run.check_buffers",

                                   "precision.statistics_every_steps",
                                   "sample.*",
                                   "prepare.*"};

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
  void set_aside_later(const fs::path& loaded, const std::set<fs::path>& damaged) const {
    for (auto later = own_.rbegin(); later != own_.rend() && !is_same_folder(*later, loaded);
         ++later) {
      const fs::path aside = set_aside(*later, damaged.contains(*later) ? kDamaged : kAbandoned);
      spdlog::warn("{} is now {}", later->string(), aside.filename().string());
    }
  }

 private:
  std::vector<fs::path> choose() {
    own_ = checkpoints_of(folder_.path(), folder_.checkpoint_parent());
    const std::optional<Manifest> newest = newest_manifest(own_);
    const auto& wish = settings_.get<std::string>("resume");
    // The wish has then been met by an earlier launch, whose work must not be thrown away.
    const bool was_met = newest && newest->settings.contains("checkpoint.resume") &&
                         newest->settings.at("checkpoint.resume") == to_toml({wish});
    if (wish == "never" && !(job_.world.restarts > 0 && (was_met || own_.empty()))) check_unused();
    if (wish != "auto" && wish != "never") {
      if (!was_met) return {checked_name(wish)};
      spdlog::info("this run has already come from {}, and goes on from its own newest checkpoint",
                   wish);
    }
    check_parent_is_ours();
    check_nothing_is_lost();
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
      const std::vector<fs::path> inside = checkpoints_of(named, named);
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

  // Going on would mix two runs, and prune the other's checkpoints.
  void check_parent_is_ours() const {
    const fs::path& parent = folder_.checkpoint_parent();
    if (std::ranges::any_of(all_parents(folder_.path()), std::bind_front(is_same_folder, parent)))
      return;
    const std::vector<fs::path> there = find_checkpoints({parent});
    const std::optional<Manifest> newest = newest_manifest(there);
    if (!newest || is_same_folder(newest->run_dir, folder_.path())) return;
    settings_.refuse("dir",
                     "{} holds the checkpoints of the run in {}; choose another folder, or to take "
                     "that run over, set checkpoint.resume={}",
                     parent.string(), newest->run_dir, there.back().string());
  }

  // As when the shared storage is not mounted.
  void check_nothing_is_lost() const {
    const std::vector<fs::path> listed = listed_parents(folder_.path());
    if (listed.empty()) return;
    // They may have been moved to a new checkpoint.dir.
    std::vector<fs::path> latest{listed.back()};
    if (std::ranges::count(listed, folder_.checkpoint_parent()) == 0)
      latest.push_back(folder_.checkpoint_parent());
    const bool went_back = !own_.empty() && (!find_checkpoints(latest, kDamaged).empty() ||
                                             !find_checkpoints(latest, kAbandoned).empty());
    if (went_back || !find_checkpoints(latest).empty()) return;
    job_.experiment.run.refuse(
        "dir",
        "this run has saved in {}, but no checkpoint is there now. Bring them back, or name one in "
        "checkpoint.resume, or to start again from step 0, choose another run.dir or delete this "
        "one",
        listed.back().string());
  }

  Job& job_;
  const Section& settings_;
  const RunFolder& folder_;
  std::vector<fs::path> own_;  // on rank 0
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

void load_averages(Checkpoint& checkpoint, Job& job, Optimizer& optimizer) {
  if (checkpoint.has_averages() && !optimizer.averages()) {
    job.experiment.ema.refuse("decay",
                              "missing, but {} has an average of the weights, which would be lost; "
                              "set it again, or start a new run with model.from",
                              checkpoint.folder().string());
  }
  optimizer.start_averages();
  if (checkpoint.has_averages()) {
    for (const StateTensor& tensor : optimizer.average_state()) checkpoint.load(tensor);
  } else if (optimizer.averages()) {
    spdlog::warn("{} has no average of the weights, so one starts here",
                 checkpoint.folder().string());
  }
}

// Nothing if the run cannot go on from it, since it has only weights.
std::optional<Manifest> load(const fs::path& path, Job& job, Updater& updater,
                             const Manifest& now) {
  journal().set_activity("the loading of " + path.string());
  Checkpoint checkpoint(path);
  const Manifest& stored = checkpoint.manifest();
  if (stored.weights_only && stored.step < now.total_steps) return std::nullopt;
  load_saved_weights(checkpoint, job.model, now.sources, job.layout.parameters(),
                     job.key("weights"));
  if (!stored.weights_only) load_optimizer_state(checkpoint, job, updater);
  load_averages(checkpoint, job, updater.optimizer());
  job.layout.quantiser()->load(checkpoint);
  return stored;
}

void report_changes(const Manifest& stored, const Manifest& now, const Job& job) {
  const Section& schedule = job.experiment.schedule;
  // They also show what a plugin has read from model.from.
  for (const auto& [name, contents] : job.model.blueprint().files) {
    if (stored.model_files.contains(name) && stored.model_files.at(name) != checksum(contents)) {
      spdlog::warn("the model's {} has changed from the checkpoint's", name);
    }
  }
  for (const auto& [key, before, after] : differences(stored.settings, now.settings)) {
    const auto is_it = [&key](const char* pattern) { return matches(pattern, key); };
    const auto is_its_key = [&key](const WeightSource& source) {
      return key == "model." + source.key;
    };
    if (std::ranges::none_of(kFreeSettings, is_it) &&
        std::ranges::none_of(job.model.blueprint().sources, is_its_key)) {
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

std::optional<Manifest> newest_manifest(const std::vector<fs::path>& checkpoints) {
  for (const fs::path& checkpoint : std::views::reverse(checkpoints)) {
    try {
      return read_manifest(checkpoint);
    } catch (const Damaged&) {
      continue;  // loading reports it
    }
  }
  return std::nullopt;
}

std::optional<Manifest> resume(Job& job, Updater& updater, const RunFolder& folder,
                               const Manifest& now) {
  Resumption resumption(job, folder);
  std::vector<std::string> problems;
  std::set<fs::path> damaged;
  for (const fs::path& path : resumption.candidates()) {
    std::optional<Manifest> stored;
    std::string damage;
    try {
      stored = load(path, job, updater, now);
    } catch (const Damaged& error) {
      damage = error.what();
    }
    // Each rank reads only the pieces that it needs.
    damage = std::ranges::max(job.layout.communicator().share(damage));
    if (!damage.empty()) damaged.insert(path);
    if (!damage.empty() || !stored) {
      problems.push_back(damage.empty() ? path.string() + ": it holds only weights" : damage);
      continue;
    }
    for (const std::string& problem : problems) spdlog::warn("{}; it is passed over", problem);
    resumption.set_aside_later(path, damaged);
    report_changes(*stored, now, job);
    if (stored->step < now.total_steps)
      spdlog::info("resuming after step {}, from {}", stored->step, path.string());
    return stored;
  }
  if (problems.empty()) return std::nullopt;
  refuse(
      "there is no whole checkpoint to resume from:\n  {}\nRestore one from a copy, or start a new "
      "run in another run.dir; model.from can give it a checkpoint's weights.",
      fmt::join(problems, "\n  "));
}

}  // namespace runtime
