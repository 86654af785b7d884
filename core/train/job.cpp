#include "train/job.h"

#include <ATen/ops/zeros.h>
#include <spdlog/spdlog.h>

#include <cmath>

#include "comm/journal.h"
#include "device/readback.h"
#include "doctor/self_test.h"
#include "quantise/quantiser.h"
#include "step/step.h"
#include "train/opening.h"

namespace runtime {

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

Job::Job(const Experiment& experiment, const World& world)
    : experiment(experiment),
      world(world),
      model_section(prepare_rank(experiment, world)),
      model(model_section, experiment.lora_if_any()),
      layout(experiment, model, world) {
  self_test_formats(layout.quantiser()->layers());
}

RandomKey Job::key(const char* purpose) const {
  return root_key(experiment, purpose);
}

int64_t Job::held_out_samples(const Dataset& dataset) const {
  const double fraction = experiment.data.settings.get<double>("validation_fraction");
  if (fraction == 0) return 0;
  const int64_t count =
      std::max<int64_t>(1, std::llround(fraction * static_cast<double>(dataset.size())));
  if (count >= dataset.size()) {
    experiment.data.settings.refuse("validation_fraction",
                                    "{} of {} samples leaves none to train on; lower it", fraction,
                                    dataset.size());
  }
  return count;
}

Loader::Source Job::source(const Dataset& dataset, const Section& settings, SampleOrder order,
                           std::optional<int64_t> end, const char* purpose) const {
  // The length is added for a model that declares no costs.
  BatchPlanner planner(
      experiment.train, std::move(order), [&](int64_t index) { return dataset.length(index); },
      [this](int64_t length) { return model.flops(length) + static_cast<double>(length); }, end);
  return {dataset, std::move(planner), key(purpose), settings.get<int64_t>("workers")};
}

Loader::Source Job::training_data() {
  const Section& settings = experiment.data.settings;
  if (!training_set_) training_set_.emplace(experiment.data, model.blueprint());
  const Dataset& dataset = *training_set_;
  const SampleOrder order(
      Subset::training(dataset.size(), held_out_samples(dataset)), dataset.block_ends(),
      settings.get<bool>("shuffle") ? std::optional(key("order")) : std::nullopt);
  return source(dataset, settings, order, std::nullopt, "training samples");
}

Loader::Source Job::validation_data() {
  const PluginSection& section = experiment.validation ? *experiment.validation : experiment.data;
  if (!validation_set_) validation_set_.emplace(section, model.blueprint());
  const Dataset& dataset = *validation_set_;
  const int64_t held_out = held_out_samples(dataset);
  const Subset subset = held_out > 0 ? Subset::validation(dataset.size(), held_out)
                                     : Subset::training(dataset.size(), 0);
  int64_t end = subset.size();
  if (experiment.validation) {
    end = std::min(end, section.settings.find<int64_t>("max_samples").value_or(end));
  }
  // The same key each time, so that every validation sees the same masks and noise.
  return source(dataset, section.settings, {subset, {}, std::nullopt}, end, "validation samples");
}

double Job::loss(std::span<const double> sums, std::span<const double> counts) const {
  double loss = 0;
  for (size_t term = 0; term < sums.size(); ++term) {
    loss += model.blueprint().terms[term].weight * sums[term] / std::max(counts[term], 1.0);
  }
  return loss;
}

std::map<std::string, int64_t> Job::dataset_sizes() const {
  std::map<std::string, int64_t> sizes;
  if (training_set_) sizes["training"] = training_set_->size();
  if (validation_set_) sizes["validation"] = validation_set_->size();
  return sizes;
}

std::optional<ValidationMetrics> Job::validate(int64_t step,
                                               const std::function<bool()>& should_stop) {
  journal().set_activity("the wait for validation data");
  const auto& terms = model.blueprint().terms;
  const at::Tensor sums = at::zeros({std::ssize(terms)}, device().options(at::kDouble));
  const at::Tensor counts = at::zeros({std::ssize(terms) + Step::kFirstTermCount}, sums.options());
  ValidationMetrics metrics{.step = step};
  Loader loader(validation_data(), model, layout.mesh());
  for (Batch batch = loader.next(); batch.global_samples > 0; batch = loader.next()) {
    if (should_stop()) return std::nullopt;
    Step pass(layout, batch, key("validation draws"), /*training=*/nullptr);
    pass.run();
    sums.add_(pass.loss_sums());
    counts.add_(pass.counts());
    metrics.samples += batch.global_samples;
  }
  layout.communicator().along(kAllAxes).all_reduce(sums).wait();

  const Readback sum_numbers(sums), count_numbers(counts);
  const std::span<const double> term_sums = sum_numbers.wait();
  const std::span<const double> term_counts = count_numbers.wait().subspan(Step::kFirstTermCount);
  metrics.tokens = static_cast<int64_t>(count_numbers.wait()[Step::kTokens]);
  const auto skipped = static_cast<int64_t>(count_numbers.wait()[Step::kSkipped]);
  validation_set_->check_skipped(skipped);
  metrics.samples -= skipped;
  if (std::ranges::max(term_counts) == 0) {
    spdlog::warn(
        "the validation data has nothing to score, such as a label; it needs more samples");
    metrics.loss = NAN;
    return metrics;
  }
  metrics.loss = loss(term_sums, term_counts);
  for (size_t i = 0; i < terms.size() && !metrics.perplexity; ++i) {
    if ((terms[i].flags & RT_TERM_CROSS_ENTROPY) == 0) continue;
    metrics.perplexity = std::exp(term_sums[i] / term_counts[i]);
  }
  return metrics;
}

void Job::log_summary() const {
  spdlog::info("{}, on {}; {}", describe_parameters(model), layout.mesh().describe(),
               device().description);
}

}  // namespace runtime
