#include "run/resume.h"

#include <spdlog/spdlog.h>

#include <ranges>

#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/folders.h"
#include "comm/store.h"
#include "remote/files.h"
#include "run/changes.h"
#include "run/held_out.h"
#include "run/sources.h"

namespace runtime {
namespace {

void load_optimizer_state(Checkpoint& checkpoint, Job& job, TrainStep& train_step) {
  for (const Parameter& parameter : job.layout.parameters()) {
    for (const char* role : Optimizer::kRoles) {
      const bool is_stored = checkpoint.has(role, parameter.name);
      if (is_stored == train_step.optimizer().keeps(role, parameter)) continue;
      refuse(
          "{}: it {} {} of {}, but this run {}; restore [optimizer] and model.freeze, or start a "
          "new run from its weights with model.from",
          checkpoint.folder().string(), is_stored ? "has a" : "has no", role, parameter.name,
          is_stored ? "keeps none" : "needs one");
    }
  }
  for (const StateTensor& tensor : train_step.optimizer().state()) checkpoint.load(tensor);
}

void load_ema(Checkpoint& checkpoint, Job& job, Optimizer& optimizer) {
  if (checkpoint.has_ema() && !optimizer.has_ema()) {
    job.experiment.ema.refuse("decay",
                              "missing, but {} has an EMA of the weights, which would be lost; set "
                              "it again, or start a new run with model.from",
                              checkpoint.folder().string());
  }
  optimizer.start_ema();
  if (checkpoint.has_ema()) {
    for (const StateTensor& tensor : optimizer.ema_state()) checkpoint.load(tensor);
  } else if (optimizer.has_ema()) {
    spdlog::info("{} has no EMA of the weights, so one starts here", checkpoint.folder().string());
  }
}

// Returns nullopt if the run cannot resume from the checkpoint because it has only weights.
std::optional<Manifest> load_state(const fs::path& path, Job& job, TrainStep& train_step,
                                   const Manifest& now) {
  job.world.recorder->set_activity("the loading of " + path.string());
  Checkpoint checkpoint(path);
  const Manifest& stored = checkpoint.manifest();
  if (stored.weights_only && stored.step < now.total_steps) return std::nullopt;
  load_saved_weights(checkpoint, job.model, now.sources, job.layout.parameters(),
                     job.key("weights"));
  if (!stored.weights_only) load_optimizer_state(checkpoint, job, train_step);
  load_ema(checkpoint, job, train_step.optimizer());
  job.quantiser.load(checkpoint);
  return stored;
}

}  // namespace

std::optional<Manifest> newest_manifest(const std::vector<fs::path>& checkpoints) {
  for (const fs::path& checkpoint : std::views::reverse(checkpoints)) {
    try {
      return read_manifest(checkpoint);
    } catch (const Damaged&) {
      continue;  // Loading reports the damage.
    }
  }
  return std::nullopt;
}

Resumption::Resumption(Job& job, const RunFolder& folder)
    : job_(job), settings_(job.experiment.checkpoint), folder_(folder) {
  // Rank 0 chooses, so that all ranks try the same checkpoints.
  std::string list;
  if (job.world.rank == 0) {
    for (const fs::path& path : choose()) list += path.string() + '\0';
  }
  for (const std::string& name : split(job.world.store->broadcast("the checkpoints", list), '\0'))
    candidates_.emplace_back(name);
}

std::vector<fs::path> Resumption::choose() {
  own_ = checkpoints_of(folder_.path(), folder_.checkpoint_parent());
  const std::optional<Manifest> newest = newest_manifest(own_);
  const auto& requested = settings_.resume;
  // If an earlier launch already followed this setting, its progress must not be thrown away.
  const bool was_met = newest && newest->settings.contains("checkpoint.resume") &&
                       newest->settings.at("checkpoint.resume") == to_toml({requested});
  if (requested == "never" && !(job_.world.restarts > 0 && (was_met || own_.empty())))
    check_unused();
  if (settings_.resumes_by_path()) {
    if (!was_met) return {checked_name(requested)};
    spdlog::info(
        "this run has already resumed from {}, so it now resumes from its newest checkpoint",
        requested);
  }
  check_parent_is_ours();
  check_nothing_is_lost();
  return own_;
}

void Resumption::check_unused() const {
  std::error_code absent;
  const bool has_metrics = fs::file_size(folder_.metrics_file(), absent) > 0 && !absent;
  if (own_.empty() && !has_metrics) return;
  settings_.refuse("resume",
                   "got \"never\", but there is an earlier run: {}; choose another run.dir or "
                   "checkpoint.dir, or set it to \"auto\" to resume that run",
                   (own_.empty() ? folder_.metrics_file() : own_.back()).string());
}

fs::path Resumption::checked_name(const fs::path& named) const {
  if (!remote::is_file(named / kManifestFile)) {
    const std::vector<fs::path> inside = checkpoints_of(named, named);
    settings_.refuse(
        "resume", "{} is not a checkpoint; expected \"auto\", \"never\" or a folder such as {}",
        named.string(), inside.empty() ? "checkpoints/step-1000" : inside.back().string());
  }
  const auto is_it = [&](const fs::path& own) { return is_same_folder(own, named); };
  if (!own_.empty() && std::ranges::none_of(own_, is_it)) {
    settings_.refuse("resume",
                     "{} does not belong to this run, which has saved {}; set it to \"auto\" to "
                     "resume from there, or choose another run.dir",
                     named.string(), own_.back().string());
  }
  return named;
}

// Saving in another run's folder would mix the two runs, and prune the other's checkpoints.
void Resumption::check_parent_is_ours() const {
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

// Throws if the run's checkpoints have vanished, as when shared storage is not mounted.
void Resumption::check_nothing_is_lost() const {
  const std::vector<fs::path> listed = listed_parents(folder_.path());
  if (listed.empty()) return;
  // The checkpoints may have been moved to a new checkpoint.dir.
  std::vector<fs::path> latest{listed.back()};
  if (std::ranges::count(listed, folder_.checkpoint_parent()) == 0)
    latest.push_back(folder_.checkpoint_parent());
  const bool went_back = !own_.empty() && (!find_checkpoints(latest, kDamaged).empty() ||
                                           !find_checkpoints(latest, kAbandoned).empty());
  if (went_back || !find_checkpoints(latest).empty()) return;
  job_.experiment.run.refuse("dir",
                             "this run has saved in {}, but no checkpoint is there now. Restore "
                             "the checkpoints, or name one in checkpoint.resume. To start again "
                             "from step 0, choose another run.dir or delete this one",
                             listed.back().string());
}

std::optional<Manifest> Resumption::load(TrainStep& train_step, const Manifest& now) {
  std::vector<std::string> problems;
  for (const fs::path& path : std::views::reverse(candidates_)) {
    if (const auto manifest = job_.world.rank == 0 ? newest_manifest({path}) : std::nullopt) {
      check_allowed(find_changes(*manifest, now, job_), job_.experiment.checkpoint.allow_changes,
                    path);
      check_split(job_, *manifest);
    }
    job_.world.store->barrier("the comparison with " + path.string());
    std::optional<Manifest> stored;
    std::string damage;
    try {
      stored = load_state(path, job_, train_step, now);
    } catch (const Damaged& error) {
      damage = error.what();
    }
    // Each rank reads only its own pieces, so the ranks must share any damage that they find.
    damage = std::ranges::max(job_.layout.communicator().share(damage));
    if (!damage.empty()) damaged_.insert(path);
    if (!damage.empty() || !stored) {
      problems.push_back(damage.empty() ? path.string() + ": it holds only weights" : damage);
      continue;
    }
    for (const std::string& problem : problems)
      spdlog::warn("{}; skipping this checkpoint", problem);
    loaded_ = path;
    if (stored->step < now.total_steps)
      spdlog::info("resuming after step {}, from {}", stored->step, path.string());
    return stored;
  }
  if (problems.empty()) return std::nullopt;
  refuse(
      "there is no intact checkpoint to resume from:\n  {}\nRestore one from a copy, or start a "
      "new run in another run.dir; model.from can give it a checkpoint's weights.",
      fmt::join(problems, "\n  "));
}

bool Resumption::loaded_own() const {
  return std::ranges::any_of(own_, std::bind_front(is_same_folder, loaded_));
}

bool Resumption::rename_newer_checkpoints() const {
  auto later = own_.rbegin();
  for (; later != own_.rend() && !is_same_folder(*later, loaded_); ++later) {
    const fs::path renamed =
        rename_with_suffix(*later, damaged_.contains(*later) ? kDamaged : kAbandoned);
    spdlog::warn("{} is now {}", later->string(), renamed.filename().string());
  }
  return later != own_.rbegin();
}

}  // namespace runtime
