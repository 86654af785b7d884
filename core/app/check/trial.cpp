#include "check/trial.h"
#include "startup/startup.h"

namespace runtime {
namespace {

constexpr int64_t kMaxParameters = 50'000'000;  // The tests take a few hundred steps.

}  // namespace

Trial::Trial(const Invocation& config, const World& world)
    : experiment_(experiment_of(config)),
      job_(start_job(experiment_, world)),
      train_step_(experiment_, job_->layout, job_->quantiser),
      dataset_(experiment_.data.front(), job_->model.blueprint()) {
  if (const int64_t count = count_parameters(job_->model).all; count > kMaxParameters)
    refuse("the model has {} parameters, expected at most {}", fmt::group_digits(count),
           fmt::group_digits(kMaxParameters));
  dataset_.block_ends();  // This checks them.
  job_->set_up(job_->training);
  train_step_.start_from_scratch();
}

Sample Trial::read(int64_t number) const {
  std::optional<Sample> sample =
      samples().read(number % dataset_.size(), job_->key("samples").child(number));
  if (!sample) refuse("sample {} is damaged", number % dataset_.size());
  return std::move(*sample);
}

std::map<std::string, at::Tensor> Trial::step(const Grouping& micro_batches) {
  Batch batch{.counts = Counts(model().blueprint())};
  for (const std::vector<int64_t>& numbers : micro_batches) {
    std::vector<Sample> samples;
    for (const int64_t number : numbers)
      model().count(samples.emplace_back(read(number)), batch.counts);
    batch.micro_batches.push_back(pack(model().blueprint(), samples, numbers));
  }
  std::map<int32_t, at::Tensor> states;  // Every step starts from the same model.
  for (const auto& [index, state] : model().blueprint().states) {
    if (const Parameter& parameter = job_->layout.parameter(index); parameter.present)
      states[index] = parameter.value.clone();
  }
  std::map<std::string, at::Tensor> gradients;
  const StepNumbers numbers = train_step_.step(batch, /*lr=*/0, [&](const Parameter& parameter) {
    gradients[parameter.name] = parameter.master_gradient.clone();
  });
  train_step_.settle();
  for (const auto& [index, value] : states) job_->layout.parameter(index).value.copy_(value);
  const auto& terms = model().blueprint().terms;
  for (int64_t i = 0; i < std::ssize(terms); ++i) {
    if (const auto sum = numbers.sums[1 + i].item<double>(); sum != 0 && batch.counts.terms[i] == 0)
      fail("the loss term {} adds up to {}, but `count` gives 0 for it", terms[i].name, sum);
  }
  return gradients;
}

}  // namespace runtime
