#include "tasks/task.h"

#include "base/long_work.h"
#include "checkpoint/weights.h"
#include "comm/store.h"
#include "preflight/frozen.h"

namespace runtime {

void load_from_sources(const Experiment& experiment, const Model& model, Parameters& parameters) {
  const auto is_own = [&](int32_t index) { return parameters[index].master.defined(); };
  std::set<std::string> sources;
  for (const Parameter& parameter : parameters) {
    if (is_own(parameter.index)) sources.insert(model.blueprint().source_of(parameter.index).name);
  }
  check_none_is_random(experiment, model, is_own);
  load_starting_weights(model, parameters, experiment.run.key("weights"),
                        [&](const WeightSource& source) { return sources.contains(source.name); });
}

Task::Task(std::string name, std::string folder, const Experiment& experiment, const World& world,
           const Model& model, Weights weights)
    : name_(std::move(name)),
      folder_(std::move(folder)),
      experiment_(experiment),
      world_(world),
      model_(model),
      api_(model.instance().plugin().tasks().at(name_).api),
      weights_(std::move(weights)),
      layout_(std::in_place, model_, std::span<const int32_t>(), device()),
      parallelism_(*layout_) {
  void* self = nullptr;
  call(api_.create, model.instance().self(), &experiment.tasks.at(name_), this, &self,
       &piece_count_);
  self_.reset(self, [this](void* made) {
    PluginCall::destroy({model_.instance().plugin().descriptor().name, name_.c_str()}, api_.destroy,
                        made);
  });
}

RandomKey Task::key() const {
  return experiment_.run.key(name_.c_str());
}

void Task::load(std::span<const int32_t> units) {
  if (std::exchange(is_loaded_, true)) fail("a task can load weights only once");
  weights_.load(layout_.emplace(model_, units, device(), weights_.lent).parameters());
}

void Task::enter_unit(int32_t unit) const {
  world_.recorder->enter_unit("forward", model_.blueprint().units[unit].name);
  // In training, run.timeout_seconds is meant for a step, and not for a whole image.
  if (!weights_.lent.empty()) note_long_work("sampling");
}

void Task::check_loaded(int32_t unit) const {
  if (!is_loaded_ || !layout_->has_unit(unit)) fail("the task has not loaded unit {}", unit);
}

const Dataset& Task::data() {
  if (data_) return *data_;
  if (experiment_.data.empty() || experiment_.is_mixture()) {
    refuse("`runtime {}` reads the one dataset of [data], but the config has {}", name_,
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
  task_.enter_unit(unit);
  UnitRecord record{.inputs = carry_};
  body ? Pass::run(unit, inputs_, record, body) : Pass::run(unit, inputs_, record);
  for (auto& [key, tensor] : record.outputs) carry_[key] = std::move(tensor);
}

}  // namespace runtime
