#include "quantise/quantiser.h"

#include "base/deferred_failure.h"

namespace runtime {

Quantiser::Quantiser(const HostConfig& config, const Model& model, const Device& device, int rank)
    : model_(model.blueprint()),
      rank_(rank),
      layers_(plan_precision(config.precision, model_)),
      statistics_interval_(config.precision.statistics_every_steps),
      statistics_file_(config.run.dir / "logs" / fmt::format("precision-{}.jsonl", rank)) {
  std::set<int32_t> adapters, delayed;
  for (int32_t index = 0; index < std::ssize(model_.parameters); ++index) {
    if (const Adapter* adapter = model.adapter_of(index))
      adapters.insert({adapter->down, adapter->up});
  }
  for (size_t unit = 0; unit < layers_.size(); ++unit) {
    const std::optional<QuantisedLayer>& layer = layers_[unit];
    if (!layer) continue;
    for (const int32_t index : parameters_of(model_.units[unit])) {
      const rt_parameter& declared = model_.parameters[index];
      if (declared.ndim != 2 || has_experts(declared) || adapters.contains(index) ||
          (declared.flags & (RT_PARAMETER_FLOAT32 | RT_PARAMETER_UNQUANTISED)) != 0)
        continue;
      weights_.insert(index);
      if (layer->recipe.is_delayed) delayed.insert(index);
    }
  }
  if (delayed.empty()) return;
  history_.emplace(config.precision, model_, std::vector(delayed.begin(), delayed.end()), device,
                   rank == 0);
}

std::optional<LinearFormat> Quantiser::format(int32_t unit,
                                              const std::vector<const Parameter*>& parameters,
                                              RandomKey key) {
  const std::optional<QuantisedLayer>& layer = layers_[unit];
  if (!layer) return std::nullopt;
  std::vector<int32_t> weights;
  weights.reserve(parameters.size());
  for (const Parameter* parameter : parameters)
    weights.push_back(parameter != nullptr ? parameter->index : -1);
  if (weights.empty() ||
      !std::ranges::all_of(weights, [&](int32_t index) { return weights_.contains(index); }))
    return std::nullopt;
  LinearFormat format{layer->recipe, key.child(model_.parameters[weights[0]].name).child(rank_)};
  if (history_ && layer->recipe.is_delayed) {
    format.delayed = [&history = *history_, weights, records = step_ > 0](size_t projection,
                                                                          Operand operand) {
      return history.scale_of(weights[projection], operand, records);
    };
  }
  if (step_ > 0) {
    format.kept_casts = [this, unit, parameters](size_t projection) {
      // The casts of a sharded weight would take more memory than its shard.
      const Parameter& weight = *parameters[projection];
      const bool is_whole = weight.master.numel() == weight.value.numel() &&
                            (weight.split_axes & ~Axes(RT_AXIS_TENSOR)) == 0;
      return is_whole && !weight.is_offloaded() ? &kept_casts_[{unit, weight.index}] : nullptr;
    };
  }
  if (statistics_) {
    format.observe = [this, &statistics = *statistics_, weights, number = layer->number](
                         size_t projection, Operand operand, const at::Tensor& matrix,
                         const Quantised& quantised) {
      statistics.add({number, model_.parameters[weights[projection]].name, operand}, matrix,
                     quantised);
    };
  }
  return format;
}

void Quantiser::begin_step(int64_t step) {
  step_ = step;
  if (statistics_interval_ && step % *statistics_interval_ == 0 && !weights_.empty())
    statistics_.emplace();
}

void Quantiser::end_step(Group& all, const at::Tensor& gradient_norm) {
  if (history_) history_->end_step(all, gradient_norm);
  if (statistics_) attempt_or_defer([&] { statistics_->write(statistics_file_, step_); });
  statistics_.reset();
  kept_casts_.clear();
  step_ = 0;
}

}  // namespace runtime
