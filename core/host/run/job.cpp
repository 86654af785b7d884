#include "run/job.h"

#include <ATen/ops/zeros.h>
#include <spdlog/spdlog.h>

#include <cmath>
#include <sstream>

#include "base/deferred_failure.h"
#include "comm/store.h"
#include "device/readback.h"
#include "engine/step.h"
#include "run/derived_files.h"

namespace runtime {
namespace {

// Returns each unit's mean FLOPs over samples from all parts of the dataset, as text.
std::string mean_unit_flops(const Model& model, const Dataset& dataset) {
  const int64_t count = std::min<int64_t>(dataset.size(), 32);
  std::vector<double> means(model.blueprint().units.size());
  for (int64_t i = 0; i < count; ++i) {
    for (const Sample& sample : dataset.read_good({dataset.size() / count * i})) {
      try {
        Counts counts(model.blueprint());
        model.count(sample, counts);
        const auto flops = model.unit_flops(sample, static_cast<int64_t>(counts.tokens));
        for (size_t unit = 0; unit < means.size(); ++unit)
          means[unit] += flops[unit] / static_cast<double>(count);
      } catch (const Error& error) {
        // A sample that the model refuses is reported when the run reaches it.
        if (error.exit_status() != RT_BAD_INPUT) throw;
      }
    }
  }
  return fmt::format("{}", fmt::join(means, " "));
}

}  // namespace

ParameterCounts count_parameters(const Model& model) {
  ParameterCounts counts;
  for (size_t i = 0; i < model.blueprint().parameters.size(); ++i) {
    const int64_t count = element_count(shape_of(model.blueprint().parameters[i]));
    counts.all += count;
    counts.trainable += model.trains(i) ? count : 0;
  }
  return counts;
}

std::string describe_parameters(const Model& model) {
  const auto [all, trainable] = count_parameters(model);
  return fmt::format("{}: {} trainable and {} frozen parameters", model.instance().plugin().name(),
                     fmt::group_digits(trainable), fmt::group_digits(all - trainable));
}

Job::Job(const Experiment& experiment, const World& world, PluginSection local_model,
         const Device& device)
    : experiment(experiment),
      world(world),
      device(device),
      model_section(std::move(local_model)),
      model(model_section, &experiment.lora, deriver_for(experiment, world)),
      layout(model, experiment.strategies, world, device, experiment.optimizer.in_backward),
      quantiser(experiment, model, device, world.rank) {}

void Job::set_up(const Dataset& dataset) {
  if (layout.mesh().size(RT_AXIS_PIPELINE) == 1) return layout.set_up({});
  std::istringstream flops(world.store->broadcast(
      "the units' costs", world.rank == 0 ? mean_unit_flops(model, dataset) : ""));
  layout.set_up({std::istream_iterator<double>(flops), {}});
}

const Dataset& Job::training_set() {
  if (!training_set_) training_set_.emplace(experiment.data, model.blueprint());
  return *training_set_;
}

const Dataset& Job::validation_set() {
  if (!validation_set_) validation_set_.emplace(validation_section(), model.blueprint());
  return *validation_set_;
}

DataSplit Job::split() {
  if (split_) return *split_;
  const double fraction = DataSettings(experiment.data.settings).validation_fraction;
  if (fraction == 0) return {};
  const Dataset& dataset = training_set();
  const int64_t count =
      std::max<int64_t>(1, std::llround(fraction * static_cast<double>(dataset.size())));
  if (count >= dataset.size()) {
    experiment.data.settings.refuse("validation_fraction",
                                    "{} of {} samples leaves none to train on; lower it", fraction,
                                    dataset.size());
  }
  return {dataset.size(), count};
}

Loader::Source Job::source(const Dataset& dataset, SampleOrder order, std::optional<int64_t> end,
                           const char* purpose) const {
  // Adding the length balances the ranks even if the model declares no FLOPs.
  BatchPlanner planner(
      experiment.train, std::move(order), [&](int64_t index) { return dataset.length(index); },
      [this](int64_t length) { return model.flops(length) + static_cast<double>(length); }, end);
  return {dataset, std::move(planner), key(purpose), dataset.host_settings().workers};
}

const Loader::Source& Job::training_data() {
  if (training_data_) return *training_data_;
  const Dataset& dataset = training_set();
  const auto [size, held_out] = split();
  const SampleOrder order(
      Subset::training(size, held_out, dataset.size() - size), dataset.block_ends(),
      dataset.host_settings().shuffle ? std::optional(key("order")) : std::nullopt);
  return training_data_.emplace(source(dataset, order, std::nullopt, "training samples"));
}

Loader::Source Job::validation_data() {
  const Dataset& dataset = validation_set();
  const auto [size, held_out] = split();
  // The split is by index, so both sections must list the same samples.
  if (held_out > 0 && dataset.size() != training_set().size()) {
    experiment.data.settings.refuse(
        "validation_fraction",
        "it holds samples out of the {} that [data] has, but the keys of [validation] give {}; "
        "remove those keys, or set data.validation_fraction=0",
        training_set().size(), dataset.size());
  }
  const Subset subset =
      held_out > 0 ? Subset::validation(size, held_out) : Subset::training(dataset.size(), 0);
  const int64_t end =
      std::min(subset.size(), dataset.host_settings().max_samples.value_or(INT64_MAX));
  // The key is fixed, so that every validation sees the same masks and noise.
  return source(dataset, {subset, {}, std::nullopt}, end, "validation samples");
}

std::map<std::string, const Dataset*> Job::open_datasets() const {
  std::map<std::string, const Dataset*> datasets;
  if (training_set_) datasets["training"] = &*training_set_;
  if (validation_set_) datasets["validation"] = &*validation_set_;
  return datasets;
}

std::optional<ValidationMetrics> Job::validate(int64_t step,
                                               const std::function<bool()>& should_stop) {
  world.recorder->set_activity("the wait for validation data");
  const auto& terms = model.blueprint().terms;
  const at::Tensor sums = at::zeros({model.blueprint().total_count()}, device.options(at::kDouble));
  const at::Tensor counts = at::zeros({std::ssize(terms) + Step::kFirstTermCount}, sums.options());
  ValidationMetrics metrics{.step = step};
  Loader loader(validation_data(), model, layout.mesh());
  while (true) {
    std::optional<Batch> next;
    if (attempt_or_defer([&] { next = loader.next(); }) && next->global_samples == 0) break;
    if (should_stop() || !next) return std::nullopt;
    const Batch& batch = *next;
    Step pass(layout, quantiser, batch, key("validation draws"), /*training=*/nullptr);
    pass.run();
    sums.add_(pass.totals());
    counts.add_(pass.counts());
    metrics.samples += batch.global_samples;
  }
  layout.communicator().along(kAllAxes).all_reduce(sums).wait();

  const Readback sum_numbers(sums), count_numbers(counts);
  const std::span<const double> term_sums = sum_numbers.wait();
  const std::span<const double> term_counts = count_numbers.wait().subspan(Step::kFirstTermCount);
  metrics.tokens = static_cast<int64_t>(count_numbers.wait()[Step::kTokens]);
  const auto skipped = static_cast<int64_t>(count_numbers.wait()[Step::kSkipped]);
  if (!attempt_or_defer([&] { validation_set().check_skipped(skipped); })) return std::nullopt;
  metrics.samples -= skipped;
  if (std::ranges::max(term_counts) == 0) {
    spdlog::warn(
        "the validation data has nothing to score, such as a label; it needs more samples");
    metrics.loss = NAN;
    return metrics;
  }
  metrics.loss = model.loss(term_sums, term_counts);
  metrics.named = model.named_values(term_sums, term_counts);
  for (size_t i = 0; i < terms.size() && !metrics.perplexity; ++i) {
    if ((terms[i].flags & RT_TERM_CROSS_ENTROPY) == 0) continue;
    metrics.perplexity = std::exp(term_sums[i] / term_counts[i]);
  }
  return metrics;
}

void Job::log_summary() const {
  spdlog::info("{}, on {}; {}", describe_parameters(model), layout.mesh().describe(),
               device.description);
}

}  // namespace runtime
