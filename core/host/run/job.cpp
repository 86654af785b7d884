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
#include "run/row_metrics.h"

namespace runtime {
namespace {

// Returns each unit's mean FLOPs over samples from all parts of each dataset, as text.
std::string mean_unit_flops(const Model& model, DataSources& data) {
  std::vector<double> means(model.blueprint().units.size());
  double total_weight = 0;
  for (const DataSource& source : data) total_weight += source.settings.weight;
  for (DataSource& source : data) {
    const Samples& samples = *source.dataset().samples();
    std::vector<int64_t> indices(std::min<int64_t>(samples.size(), 32));
    const int64_t count = std::ssize(indices);
    for (int64_t i = 0; i < count; ++i) indices[i] = samples.size() / count * i;
    for (const Sample& sample : samples.read_good(indices)) {
      try {
        Counts counts(model.blueprint());
        model.count(sample, counts);
        const auto flops = model.unit_flops(sample, static_cast<int64_t>(counts.tokens));
        for (size_t unit = 0; unit < means.size(); ++unit)
          means[unit] +=
              flops[unit] / static_cast<double>(count) * source.settings.weight / total_weight;
      } catch (const Error& error) {
        // A sample that the model refuses is reported when the run reaches it.
        if (error.exit_status() != RT_BAD_INPUT) throw;
      }
    }
  }
  return fmt::format("{}", fmt::join(means, " "));
}

int64_t most_workers(const DataSources& data) {
  int64_t workers = 1;
  for (const DataSource& source : data) workers = std::max(workers, source.settings.workers);
  return workers;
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
      quantiser(experiment, model, device, world.rank) {
  for (const PluginSection& section : experiment.data) {
    if (DataSettings(section.settings).weight == 0) continue;
    training.emplace_back(section, model.blueprint());
    if (!experiment.has_validation()) validation.emplace_back(section, model.blueprint());
  }
  for (const ValidationSection& section : experiment.validation) {
    const auto split = std::ranges::find(training, section.held_out_of, &DataSource::name);
    validation.emplace_back(section, model.blueprint(),
                            split != training.end() ? &*split : nullptr);
  }
}

void Job::set_up(DataSources& data) {
  if (layout.mesh().size(RT_AXIS_PIPELINE) == 1) return layout.set_up({});
  std::istringstream flops(world.store->broadcast(
      "the units' costs", world.rank == 0 ? mean_unit_flops(model, data) : ""));
  layout.set_up({std::istream_iterator<double>(flops), {}});
}

BatchPlanner Job::planner() const {
  // Adding the length balances the ranks even if the model declares no FLOPs.
  return {experiment.train,
          [this](int64_t length) { return model.flops(length) + static_cast<double>(length); }};
}

std::unique_ptr<DatasetOrder> Job::training_order(DataSource& source,
                                                  const DataCursor& start) const {
  return source.training_order(
      experiment.is_mixture() ? key("order").child(source.name()) : key("order"), start);
}

Loader::Source Job::training_data(const Manifest& reached) {
  DataOrder order(reached.data_position);
  for (DataSource& source : training) {
    const auto stored = reached.data.find(source.name());
    order.add(
        training_order(source, stored != reached.data.end() ? stored->second.cursor : DataCursor()),
        source.settings.weight);
  }
  return {planner(), std::move(order), key("training samples"), most_workers(training)};
}

Loader::Source Job::validation_data() {
  DataOrder order(0, validation.front().settings.max_samples);
  for (DataSource& source : validation) order.add(source.validation_order(), source.weight());
  // The key is fixed, so that every validation sees the same masks and noise.
  return {planner(), std::move(order), key("validation samples"), most_workers(validation)};
}

std::optional<ValidationMetrics> Job::validate(int64_t step,
                                               const std::function<bool()>& should_stop,
                                               const std::function<void(int64_t)>& on_progress) {
  world.recorder->set_activity("the wait for validation data");
  const auto& terms = model.blueprint().terms;
  const at::Tensor sums = at::zeros({model.blueprint().total_count()}, device.options(at::kDouble));
  const at::Tensor counts = at::zeros({std::ssize(terms) + Step::kFirstTermCount}, sums.options());
  ValidationMetrics metrics{.step = step};
  RowMetrics row_metrics(model);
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
    row_metrics.add(pass.metric_rows());
    metrics.samples += batch.global_samples;
    if (on_progress) on_progress(metrics.samples);
  }
  layout.communicator().along(kAllAxes).all_reduce(sums).wait();

  const Readback sum_numbers(sums), count_numbers(counts);
  const std::span<const double> term_sums = sum_numbers.wait();
  const std::span<const double> term_counts = count_numbers.wait().subspan(Step::kFirstTermCount);
  metrics.tokens = static_cast<int64_t>(count_numbers.wait()[Step::kTokens]);
  const auto skipped = static_cast<int64_t>(count_numbers.wait()[Step::kSkipped]);
  if (!attempt_or_defer(
          [&] { check_skipped(validation, skipped, std::vector<int64_t>(validation.size(), 1)); }))
    return std::nullopt;
  metrics.samples -= skipped;
  if (std::ranges::max(term_counts) == 0) {
    spdlog::warn(
        "the validation data has nothing to score, such as a label; it needs more samples");
    metrics.loss = NAN;
    return metrics;
  }
  metrics.loss = model.loss(term_sums, term_counts);
  metrics.named = model.named_values(term_sums, term_counts);
  std::ranges::move(row_metrics.compute(layout.communicator()), std::back_inserter(metrics.named));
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
