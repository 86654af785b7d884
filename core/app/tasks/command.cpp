#include "tasks/command.h"

#include "base/text.h"
#include "base/url.h"
#include "checkpoint/folders.h"
#include "checkpoint/weights.h"
#include "comm/store.h"
#include "preflight/frozen.h"
#include "run/derived_files.h"
#include "run/loggers.h"
#include "run/resume.h"
#include "tasks/new_files.h"
#include "tasks/task.h"
#include "telemetry/progress.h"

namespace runtime {
namespace {

// Returns the step of the weights, if they come from one of the run's checkpoints.
std::optional<int64_t> load_for_task(const TaskRequest& request, const Experiment& experiment,
                                     const World& world, const Model& model,
                                     Parameters& parameters) {
  const auto is_used = [&](int32_t index) { return parameters[index].present; };
  if (std::ranges::none_of(parameters, [&](const Parameter& parameter) {
        return parameter.present && !model.is_referenced(parameter.index);
      })) {
    load_from_sources(experiment, model, parameters);
    return std::nullopt;
  }
  if (const auto step = load_newest_weights(experiment, model, world, parameters,
                                            /*quantiser=*/nullptr, request.weights))
    return names_trained_weights(model) || checkpoints_of(experiment).empty() ? std::nullopt : step;
  for (const Parameter& parameter : parameters) {
    const auto& [name, key, path] = model.blueprint().source_of(parameter.index);
    if (path || !parameter.present) continue;
    experiment.run.refuse("dir", "{} has no checkpoint; train first{}", experiment.run.dir.string(),
                          key.empty() ? "" : ", or name weights in model." + key);
  }
  // A task trains nothing, so every parameter that it uses counts as frozen.
  check_none_is_random(experiment, model, is_used);
  return std::nullopt;
}

void log_samples(const TaskRequest& request, const Experiment& experiment, int64_t step,
                 const std::vector<fs::path>& files) {
  if (std::ranges::none_of(files, Loggers::takes_sample)) return;
  const Manifest run = newest_manifest(checkpoints_of(experiment)).value_or(Manifest());
  Loggers loggers(experiment, {run.run_id.empty() ? unique_id() : run.run_id, request.name, step,
                               experiment.settings()});
  loggers.add_samples(step, request.weights.ema ? "samples-ema" : "samples", files);
  loggers.finish(0);
}

}  // namespace

void run_task(const TaskRequest& request, const Experiment& experiment, const World& world) {
  const Plugin& plugin = *experiment.model.plugin;
  if (!plugin.tasks().contains(request.name)) {
    experiment.model.settings.refuse("plugin", "{} has no `runtime {}`", plugin.name(),
                                     request.name);
  }
  check_is_local(request.folder, "--out");
  if (fs::exists(request.folder) && !fs::is_directory(request.folder))
    refuse("--out: got \"{}\", expected a folder", request.folder);
  const PluginSection section = prepare_rank(experiment, world);
  const Model model(section, &experiment.lora, deriver_for(experiment, world), request.name);
  std::optional<int64_t> step;
  Task task(request.name, request.folder, experiment, world, model,
            {.load = [&](Parameters& parameters) {
              step = load_for_task(request, experiment, world, model, parameters);
            }});
  // A task with no pieces may only print.
  if (request.folder.empty() && task.piece_count() > 0)
    refuse("--out: it is missing; name a folder for the results");
  world.store->barrier("the task's checks");
  std::optional<NewFiles> samples;
  if (world.rank == 0) {
    if (request.name == "sample") samples.emplace(request.folder);
    if (std::error_code error;
        !request.folder.empty() && !fs::create_directories(request.folder, error) && error)
      refuse("--out: cannot create {}: {}; choose another folder", request.folder, error.message());
    task.begin();
  }
  world.store->barrier("the task's beginning");
  CountProgress progress(request.name, task.piece_count(), /*unit=*/nullptr);
  // Each rank takes the next piece when it is free, so that all finish at about the same time.
  for (int64_t piece = 0;
       (piece = world.store->next_number("the next piece")) < task.piece_count();) {
    task.run(piece);
    if (piece + 1 < task.piece_count()) progress.show(piece + 1);
  }
  world.store->barrier("the task's end");
  progress.show(task.piece_count());
  if (world.rank == 0) task.finish();
  if (step && samples) log_samples(request, experiment, *step, samples->written());
}

}  // namespace runtime
