#include "train/job.h"

#include <ATen/ops/zeros.h>
#include <spdlog/spdlog.h>

#include <cmath>

#include "base/deferred_failure.h"
#include "comm/journal.h"
#include "device/readback.h"
#include "doctor/self_test.h"
#include "quantise/quantiser.h"
#include "step/row_check.h"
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
  const double fraction = experiment.data.settings.get<double>("validation_fraction");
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
  const Dataset& dataset = training_set();
  const auto [size, held_out] = split();
  const SampleOrder order(
      Subset::training(size, held_out, dataset.size() - size), dataset.block_ends(),
      settings.get<bool>("shuffle") ? std::optional(key("order")) : std::nullopt);
  return source(dataset, settings, order, std::nullopt, "training samples");
}

Loader::Source Job::validation_data() {
  const PluginSection& section = validation_section();
  const Dataset& dataset = validation_set();
  const auto [size, held_out] = split();
  // The split goes by index, so both sections must list the same samples.
  if (held_out > 0 && dataset.size() != training_set().size()) {
    experiment.data.settings.refuse(
        "validation_fraction",
        "it holds samples out of the {} that [data] has, but the keys of [validation] give {}; "
        "remove those keys, or set data.validation_fraction=0",
        training_set().size(), dataset.size());
  }
  const Subset subset =
      held_out > 0 ? Subset::validation(size, held_out) : Subset::training(dataset.size(), 0);
  int64_t end = subset.size();
  if (experiment.validation) {
    end = std::min(end, section.settings.find<int64_t>("max_samples").value_or(end));
  }
  // The same key each time, so that every validation sees the same masks and noise.
  return source(dataset, section.settings, {subset, {}, std::nullopt}, end, "validation samples");
}

void Job::check_rows(bool training) {
  check_rows_stay_apart(experiment, layout, training ? training_data() : validation_data(),
                        key(training ? "training draws" : "validation draws"), training);
}

double Job::loss(std::span<const double> sums, std::span<const double> counts) const {
  double loss = 0;
  for (size_t term = 0; term < sums.size(); ++term) {
    loss += model.blueprint().terms[term].weight * sums[term] / std::max(counts[term], 1.0);
  }
  return loss;
}

std::map<std::string, const Dataset*> Job::open_datasets() const {
  std::map<std::string, const Dataset*> datasets;
  if (training_set_) datasets["training"] = &*training_set_;
  if (validation_set_) datasets["validation"] = &*validation_set_;
  return datasets;
}

std::optional<ValidationMetrics> Job::validate(int64_t step,
                                               const std::function<bool()>& should_stop) {
  journal().set_activity("the wait for validation data");
  const auto& terms = model.blueprint().terms;
  const at::Tensor sums = at::zeros({std::ssize(terms)}, device().options(at::kDouble));
  const at::Tensor counts = at::zeros({std::ssize(terms) + Step::kFirstTermCount}, sums.options());
  ValidationMetrics metrics{.step = step};
  Loader loader(validation_data(), model, layout.mesh());
  while (true) {
    std::optional<Batch> next;
    if (attempt_or_defer([&] { next = loader.next(); }) && next->global_samples == 0) break;
    if (should_stop() || !next) return std::nullopt;
    const Batch& batch = *next;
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
  if (!attempt_or_defer([&] { validation_set().check_skipped(skipped); })) return std::nullopt;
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
