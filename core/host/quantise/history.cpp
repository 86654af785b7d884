#include "quantise/history.h"

#include <ATen/ops/zeros.h>
#include <spdlog/spdlog.h>

namespace runtime {
namespace {

constexpr const char* kRole = "fp8_history";

}  // namespace

History::History(const PrecisionSettings& precision, const Blueprint& model,
                 const std::vector<int32_t>& weights, const Device& device, bool is_first_rank)
    : margin_(std::exp2(static_cast<double>(precision.fp8_margin))),
      takes_newest_(precision.fp8_algorithm == "most_recent"),
      stored_shape_{kOperands, precision.fp8_history} {
  steps_ =
      at::zeros({std::ssize(weights), kOperands, stored_shape_[1]}, device.options(at::kFloat));
  recorded_ = at::zeros({std::ssize(weights), kOperands}, steps_.options());
  derive();
  for (const int32_t weight : weights) {
    const int64_t slot = slots_[weight] = std::ssize(stored_);
    declarations_.push_back({.name = model.parameters[weight].name,
                             .shape = stored_shape_.data(),
                             .ndim = 2,
                             .flags = RT_PARAMETER_FLOAT32});
    Parameter& stored =
        stored_.emplace_back(weight, declarations_.back(), /*trainable=*/false, device);
    stored.value = steps_[slot];
    stored.master = stored.value.view(-1);
    stored.is_first_copy = is_first_rank;
    stored.finish_placing();
  }
}

void History::derive() {
  derived_ = (takes_newest_ ? steps_.select(2, 0) : steps_.amax(2)).mul(margin_);
  own_factors_ = derived_.eq(0).to(at::kFloat).mul_(margin_);
}

DelayedScale History::scale_of(int32_t weight, Operand operand, bool records) const {
  const int64_t slot = slots_.at(weight);
  return {derived_[slot][operand], own_factors_[slot][operand],
          records ? recorded_[slot][operand] : at::Tensor()};
}

void History::end_step(Group& all, const at::Tensor& gradient_norm) {
  // The values that broke a step must not set the scales for the length of the history.
  recorded_.mul_(gradient_norm.isfinite()).nan_to_num_(0, 0, 0);
  all.all_reduce(recorded_, RT_MAX).wait();
  steps_.copy_(steps_.roll(1, 2)).select(2, 0).copy_(recorded_);
  recorded_.zero_();
  derive();
}

State History::state() const {
  State state;
  for (const Parameter& stored : stored_) state.push_back({kRole, &stored, stored.master});
  return state;
}

void History::load(Checkpoint& checkpoint) {
  steps_.zero_();
  std::vector<std::string> absent;
  for (const Parameter& stored : stored_) {
    if (!checkpoint.has(kRole, stored.name)) {
      absent.push_back(stored.name);
      continue;
    }
    const int64_t length = std::stoll(checkpoint.manifest().settings.at("precision.fp8_history"));
    const int64_t kept = std::min(length, stored_shape_[1]);
    stored.value.narrow(1, 0, kept)
        .copy_(checkpoint.read_whole(kRole, {stored.name, {kOperands, kept}}, at::kFloat));
  }
  derive();
  if (absent.empty()) return;
  spdlog::warn("{} has no FP8 history of {} weights, such as {}, so their history starts here",
               checkpoint.folder().string(), absent.size(), absent.front());
}

}  // namespace runtime
