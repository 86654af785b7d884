#include "task/task.h"

#include <c10/core/GradMode.h>
#include <spdlog/spdlog.h>

#include "checkpoint/folders.h"
#include "comm/journal.h"
#include "comm/meeting.h"
#include "model/weights.h"
#include "report/dashboard.h"
#include "train/frozen.h"
#include "train/opening.h"

namespace runtime {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kReportInterval = std::chrono::seconds(10);

// Ranks take pieces as they come free, so that all end at about the same time.
void run_pieces(const Meeting& meeting, int64_t count, const std::function<void(int64_t)>& run) {
  const Clock::time_point began = Clock::now();
  Clock::time_point reported = began;
  for (int64_t piece = 0; (piece = meeting.next_number("the next piece")) < count;) {
    run(piece);
    if (Clock::now() - reported < kReportInterval) continue;
    reported = Clock::now();
    const double done = static_cast<double>(piece + 1) / static_cast<double>(count);
    spdlog::info("{:.1f}% done, about {:.0f} s left", 100 * done,
                 std::chrono::duration<double>(reported - began).count() * (1 / done - 1));
  }
}

}  // namespace

Task::Task(const TaskRequest& request, const Experiment& experiment, const World& world)
    : request_(request),
      experiment_(experiment),
      world_(world),
      model_section_(prepare_rank(experiment, world)),
      model_(model_section_, experiment.lora_if_any(), request.name) {}

RandomKey Task::key() const {
  return root_key(experiment_, request_.name.c_str());
}

void Task::load(std::span<const int32_t> units) {
  if (layout_) fail("a task can load weights only once");
  Parameters& parameters = layout_.emplace(experiment_, model_, units).parameters();
  const Blueprint& declared = model_.blueprint();
  std::set<std::string> sources;
  bool needs_checkpoint = false;
  for (const Parameter& parameter : parameters) {
    if (!parameter.present) continue;
    sources.insert(declared.source_of(parameter.index).name);
    needs_checkpoint = needs_checkpoint || !model_.is_referenced(parameter.index);
  }
  // A task trains nothing, so all that it computes with is frozen.
  const auto is_used = [&](int32_t index) { return parameters[index].present; };
  if (!needs_checkpoint) {
    check_none_is_random(experiment_, model_, is_used);
    load_starting_weights(
        model_, parameters, root_key(experiment_, "weights"),
        [&](const WeightSource& source) { return sources.contains(source.name); });
    return;
  }
  if (const auto step =
          load_newest_weights(experiment_, model_, world_, *layout_, request_.averages)) {
    if (!names_trained_weights(model_) &&
        !checkpoints_of(experiment_.run_folder(), experiment_.checkpoint_parent()).empty())
      step_ = step;
    return;
  }
  for (const auto& [name, key, path] : declared.sources) {
    if (path || !sources.contains(name)) continue;
    experiment_.run.refuse("dir", "{} has no checkpoint; train first{}",
                           experiment_.run_folder().string(),
                           key.empty() ? "" : ", or name weights in model." + key);
  }
  check_none_is_random(experiment_, model_, is_used);
}

Layout& Task::layout_with(int32_t unit) {
  if (!layout_ || !layout_->has_unit(unit)) fail("the task has not loaded unit {}", unit);
  return *layout_;
}

const Dataset& Task::data() {
  if (!data_) data_.emplace(experiment_.data, model_.blueprint());
  return *data_;
}

MicroBatch Task::read(int64_t first, int64_t count) {
  if (first < 0 || count < 0 || first + count > data().size())
    fail("a batch got {} samples from {} on, of {}", count, first, data().size());
  std::vector<Sample> samples;
  std::vector<int64_t> positions;
  Counts counts(model_.blueprint());
  for (int64_t index = first; index < first + count; ++index) {
    if (std::optional<Sample> sample = data().read(index, key().child("samples").child(index))) {
      model_.count(samples.emplace_back(std::move(*sample)), counts);  // which checks it
      positions.push_back(index);
    } else {
      data().check_skipped(world_.meeting->next_number("the skipped samples") + 1);
    }
  }
  return pack(model_.blueprint(), samples, std::move(positions));
}

MicroBatch Task::make(int64_t first, int64_t count,
                      const std::function<void(int64_t, Sample&)>& fill) const {
  if (first < 0 || count < 0) fail("a batch got {} samples from {} on", count, first);
  std::vector<Sample> samples;
  std::vector<int64_t> positions;
  for (int64_t place = first; place < first + count; ++place) {
    fill(place, samples.emplace_back(model_.blueprint(), place));
    samples.back().finish(/*needs_fields=*/false);
    positions.push_back(place);
  }
  return pack(model_.blueprint(), samples, std::move(positions));
}

TaskBatch::TaskBatch(Task& task, MicroBatch batch, uint32_t flags)
    : task_(task), batch_(std::move(batch)), inputs_(batch_, task.key(), /*training=*/false) {
  if ((flags & RT_BATCH_CACHES_KEYS) != 0) inputs_.key_caches.emplace();
}

void TaskBatch::run(int32_t unit, const std::function<void(Pass&)>& body) {
  Layout& layout = task_.layout_with(unit);
  journal().enter_unit("forward", task_.model().blueprint().units[unit].name);
  UnitRecord record{.inputs = carry_};
  body ? Pass::run(layout, unit, inputs_, record, body) : Pass::run(layout, unit, inputs_, record);
  for (auto& [key, tensor] : record.outputs) carry_[key] = std::move(tensor);
}

void run_task(const TaskRequest& request, const Experiment& experiment, const World& world) {
  const Plugin& plugin = *experiment.model.plugin;
  if (!plugin.tasks().contains(request.name)) {
    experiment.model.settings.refuse("plugin", "{} has no `runtime {}`", plugin.name(),
                                     request.name);
  }
  if (request.folder.empty() || (fs::exists(request.folder) && !fs::is_directory(request.folder)))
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
  world.meeting->wait_for_all("the task's checks");
  std::optional<PictureWatch> pictures;
  if (world.rank == 0) {
    if (request.name == "sample" && experiment.log.get<bool>("tensorboard"))
      pictures.emplace(request.folder);
    if (std::error_code error; !fs::create_directories(request.folder, error) && error)
      refuse("--out: cannot create {}: {}; choose another folder", request.folder, error.message());
    call(api.begin, self);
  }
  world.meeting->wait_for_all("the task's beginning");
  run_pieces(*world.meeting, pieces, [&](int64_t piece) { call(api.run, self, piece); });
  world.meeting->wait_for_all("the task's end");
  if (world.rank == 0) call(api.finish, self);
  if (const std::optional<int64_t> step = task.step(); step && pictures)
    Dashboard(experiment.run_folder()).set_pictures(*step, request.averages, pictures->written());
}

}  // namespace runtime
