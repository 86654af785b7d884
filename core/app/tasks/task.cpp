#include "tasks/task.h"

#include <c10/core/GradMode.h>
#include <spdlog/spdlog.h>

#include "base/text.h"
#include "base/url.h"
#include "checkpoint/folders.h"
#include "checkpoint/weights.h"
#include "comm/store.h"
#include "preflight/frozen.h"
#include "run/derived_files.h"
#include "run/loggers.h"
#include "run/resume.h"
#include "startup/startup.h"
#include "tasks/new_images.h"

namespace runtime {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kReportInterval = std::chrono::seconds(10);

// Each rank takes the next piece when it is free, so that all finish at about the same time.
void run_pieces(const Store& store, int64_t count, const std::function<void(int64_t)>& run) {
  const Clock::time_point began = Clock::now();
  Clock::time_point reported = began;
  for (int64_t piece = 0; (piece = store.next_number("the next piece")) < count;) {
    run(piece);
    if (Clock::now() - reported < kReportInterval) continue;
    reported = Clock::now();
    const double done = static_cast<double>(piece + 1) / static_cast<double>(count);
    spdlog::info("{:.1f}% done, about {:.0f} s left", 100 * done,
                 std::chrono::duration<double>(reported - began).count() * (1 / done - 1));
  }
}

void log_images(const TaskRequest& request, const Experiment& experiment, int64_t step,
                const std::vector<fs::path>& images) {
  if (images.empty()) return;
  const Manifest run = newest_manifest(checkpoints_of(experiment)).value_or(Manifest());
  Loggers loggers(experiment, {run.run_id.empty() ? unique_id() : run.run_id, request.name, step,
                               experiment.settings()});
  loggers.add_images(step, request.ema ? "samples-ema" : "samples", images);
  loggers.finish(0);
}

}  // namespace

Task::Task(const TaskRequest& request, const Experiment& experiment, const World& world)
    : request_(request),
      experiment_(experiment),
      world_(world),
      model_section_(prepare_rank(experiment, world)),
      model_(model_section_, &experiment.lora, deriver_for(experiment, world), request.name),
      layout_(std::in_place, model_, std::span<const int32_t>(), device()),
      parallelism_(*layout_) {}

RandomKey Task::key() const {
  return experiment_.run.key(request_.name.c_str());
}

void Task::load(std::span<const int32_t> units) {
  if (std::exchange(is_loaded_, true)) fail("a task can load weights only once");
  Parameters& parameters = layout_.emplace(model_, units, device()).parameters();
  const Blueprint& declared = model_.blueprint();
  std::set<std::string> sources;
  bool needs_checkpoint = false;
  for (const Parameter& parameter : parameters) {
    if (!parameter.present) continue;
    sources.insert(declared.source_of(parameter.index).name);
    needs_checkpoint = needs_checkpoint || !model_.is_referenced(parameter.index);
  }
  // A task trains nothing, so every parameter that it uses counts as frozen.
  const auto is_used = [&](int32_t index) { return parameters[index].present; };
  if (!needs_checkpoint) {
    check_none_is_random(experiment_, model_, is_used);
    load_starting_weights(
        model_, parameters, experiment_.run.key("weights"),
        [&](const WeightSource& source) { return sources.contains(source.name); });
    return;
  }
  if (const auto step = load_newest_weights(experiment_, model_, world_, parameters,
                                            /*quantiser=*/nullptr, request_.ema)) {
    if (!names_trained_weights(model_) && !checkpoints_of(experiment_).empty()) step_ = step;
    return;
  }
  for (const auto& [name, key, path] : declared.sources) {
    if (path || !sources.contains(name)) continue;
    experiment_.run.refuse("dir", "{} has no checkpoint; train first{}",
                           experiment_.run.dir.string(),
                           key.empty() ? "" : ", or name weights in model." + key);
  }
  check_none_is_random(experiment_, model_, is_used);
}

void Task::check_loaded(int32_t unit) const {
  if (!is_loaded_ || !layout_->has_unit(unit)) fail("the task has not loaded unit {}", unit);
}

const Dataset& Task::data() {
  if (data_) return *data_;
  if (experiment_.data.empty() || experiment_.is_mixture()) {
    refuse("`runtime {}` reads the one dataset of [data], but the config has {}", request_.name,
           experiment_.is_mixture() ? "a mixture; run it for each dataset" : "no [data]");
  }
  return data_.emplace(experiment_.data.front(), model_.blueprint());
}

MicroBatch Task::read(int64_t first, int64_t count) {
  if (first < 0 || count < 0 || first + count > data().size())
    fail("a batch got {} samples from {} on, of {}", count, first, data().size());
  std::vector<Sample> samples;
  std::vector<int64_t> positions;
  Counts counts(model_.blueprint());
  for (int64_t index = first; index < first + count; ++index) {
    if (std::optional<Sample> sample =
            data().samples()->read(index, key().child("samples").child(index))) {
      // Counting the sample also validates it.
      model_.count(samples.emplace_back(std::move(*sample)), counts);
      positions.push_back(index);
    } else {
      data().check_skipped(world_.store->next_number("the skipped samples") + 1);
    }
  }
  return pack(model_.blueprint(), samples, std::move(positions));
}

MicroBatch Task::make(int64_t first, int64_t count,
                      const std::function<void(int64_t, Sample&)>& fill) const {
  if (first < 0 || count < 0) fail("a batch got {} samples from {} on", count, first);
  std::vector<Sample> samples;
  std::vector<int64_t> positions;
  for (int64_t position = first; position < first + count; ++position) {
    fill(position, samples.emplace_back(model_.blueprint(), position));
    samples.back().finish(/*needs_fields=*/false);
    positions.push_back(position);
  }
  return pack(model_.blueprint(), samples, std::move(positions));
}

TaskBatch::TaskBatch(Task& task, MicroBatch batch, uint32_t flags)
    : task_(task),
      batch_(std::move(batch)),
      inputs_(batch_, task.key(), /*training=*/false,
              {.layout = task.layout(),
               .parallelism = task.parallelism(),
               .kv_caches = (flags & RT_BATCH_CACHES_KEYS) != 0 ? &kv_caches_ : nullptr}) {}

void TaskBatch::run(int32_t unit, const std::function<void(Pass&)>& body) {
  task_.check_loaded(unit);
  kv_caches_.begin_unit(unit);
  task_.recorder().enter_unit("forward", task_.model().blueprint().units[unit].name);
  UnitRecord record{.inputs = carry_};
  body ? Pass::run(unit, inputs_, record, body) : Pass::run(unit, inputs_, record);
  for (auto& [key, tensor] : record.outputs) carry_[key] = std::move(tensor);
}

void run_task(const TaskRequest& request, const Experiment& experiment, const World& world) {
  const Plugin& plugin = *experiment.model.plugin;
  if (!plugin.tasks().contains(request.name)) {
    experiment.model.settings.refuse("plugin", "{} has no `runtime {}`", plugin.name(),
                                     request.name);
  }
  check_is_local(request.folder, "--out");
  if (fs::exists(request.folder) && !fs::is_directory(request.folder))
    refuse("--out: got \"{}\", expected a folder", request.folder);
  const rt_task_extension& api = plugin.tasks().at(request.name).api;
  Task task(request, experiment, world);
  const c10::NoGradGuard no_autograd;

  void* self = nullptr;
  int64_t pieces = 0;
  const auto call = [&](auto function, auto... arguments) {
    if (function != nullptr)
      plugin.call(request.name.c_str(), nullptr, [&] { return function(arguments...); });
  };
  call(api.create, task.model().instance().self(), &experiment.tasks.at(request.name), &task, &self,
       &pieces);
  const std::shared_ptr<void> owner(self, [&](void* made) {
    PluginCall::destroy({plugin.descriptor().name, request.name.c_str()}, api.destroy, made);
  });
  // A task with no pieces may only print.
  if (request.folder.empty() && pieces > 0)
    refuse("--out: it is missing; name a folder for the results");
  world.store->barrier("the task's checks");
  std::optional<NewImages> images;
  if (world.rank == 0) {
    if (request.name == "sample") images.emplace(request.folder);
    if (std::error_code error;
        !request.folder.empty() && !fs::create_directories(request.folder, error) && error)
      refuse("--out: cannot create {}: {}; choose another folder", request.folder, error.message());
    call(api.begin, self);
  }
  world.store->barrier("the task's beginning");
  run_pieces(*world.store, pieces, [&](int64_t piece) { call(api.run, self, piece); });
  world.store->barrier("the task's end");
  if (world.rank == 0) call(api.finish, self);
  if (const std::optional<int64_t> step = task.step(); step && images)
    log_images(request, experiment, *step, images->written());
}

}  // namespace runtime
