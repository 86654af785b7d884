#include "experts/mixture.h"

#include <runtime/experts.hpp>

#include "experts/stored.h"

namespace vlm {
namespace {

using rt::op;
using rt::Tensor;

// Returns the largest values of the last dimension, and their indices.
std::vector<Tensor> top(const Tensor& x, int64_t count) {
  return op<"topk">().tensors(2, x, count, -1);
}

// DeepSeek's 1e-20 guards against sigmoids that have all underflowed.
Tensor with_sum_of_one(const Tensor& x) {
  return x / (op<"sum.dim_IntList">()(x, rt::Shape{1}, true) + 1e-20);
}

// Raises the bias of the experts that got less than the mean, and lowers that of the others.
Tensor balanced_bias(double rate, const Tensor& bias, const Tensor& load) {
  const Tensor shortfall = op<"sum">()(load) - load * static_cast<double>(load.numel());
  return bias + rt::to(op<"sign">()(shortfall), RT_FLOAT32) * rate;
}

}  // namespace

Mixtures::Mixtures(rt::Model& model, const DecoderConfig& sizes, rt::Field ids)
    : model_(model), sizes_(sizes), ids_(ids) {
  if (config_.aux_loss_coeff > 0) balance_ = model.add_term("balance", 0, config_.aux_loss_coeff);
  computes_loss_ = balance_ && model.task().empty();
  add_metrics();
}

void Mixtures::add_metrics() {
  model_.add_metric("max_expert_load", [this](const rt::Totals& totals) {
    double worst = 0;
    for (const rt::Sum sum : loads_) {
      const std::span<const double> load = totals[sum];
      const double mean = std::reduce(load.begin(), load.end()) / static_cast<double>(load.size());
      if (mean > 0) worst = std::max(worst, std::ranges::max(load) / mean);
    }
    return worst;
  });
  model_.add_metric("idle_experts", [this](const rt::Totals& totals) {
    int64_t idle = 0;
    for (const rt::Sum sum : loads_) idle += std::ranges::count(totals[sum], 0);
    return static_cast<double>(idle);
  });
}

components::FeedForward Mixtures::add(components::Component& decoder, int64_t layer) {
  const std::string name = rt::text("model.layers.", layer, ".");
  components::LayerSpec spec = sizes_.layer_spec(layer);
  const int64_t experts = config_.num_experts, width = spec.width,
                inner = config_.moe_intermediate_size;
  const auto add_stack = [&](const char* stack, int64_t out, int64_t in, double stddev) {
    return decoder.add(name + stack, {experts, out, in}, rt::Init::normal(stddev),
                       rt::expert_segments(experts));
  };
  Block block;
  block.load =
      loads_.emplace_back(model_.add_sum(rt::text("load of block ", layer).c_str(), experts));
  block.router.weight =
      decoder.add(name + kRouter, {experts, width}, rt::Init::normal(sizes_.initializer_range), {},
                  config_.has_sigmoid_router() ? RT_PARAMETER_FLOAT32 : RT_PARAMETER_UNQUANTISED);
  model_.add_property(rt::text("lora.bare.", model_.declaration(block.router.weight).name).c_str(),
                      "");
  if (config_.has_sigmoid_router()) {
    block.bias =
        decoder.add(name + kRouterBias, {experts}, rt::Init::constant(0), {}, RT_PARAMETER_FLOAT32);
    model_.add_state(block.bias, block.load,
                     std::bind_front(balanced_bias, config_.bias_update_rate));
  }
  block.gate_and_up.weight = add_stack(kGateAndUp, 2 * inner, width, sizes_.initializer_range);
  const std::string fused = model_.declaration(block.gate_and_up.weight).name,
                    stack = fused.substr(0, fused.rfind('.'));
  model_.add_property(("lora.parts." + fused).c_str(),
                      rt::text(stack, ".gate_proj ", stack, ".up_proj"));
  block.down.weight = add_stack(kDown, width, inner, spec.residual_stddev.value_or(0));
  spec.inner = config_.shared_width();
  if (spec.inner > 0) {
    const bool is_gated = config_.shared_expert_intermediate_size > 0;
    const std::string shared = name + (is_gated ? "mlp.shared_expert" : "mlp.shared_experts");
    block.shared =
        components::add_mlp(decoder, shared, {"gate_proj", "up_proj", "down_proj"}, spec);
    if (is_gated)
      block.shared_gate.weight =
          decoder.add(shared + "_gate.weight", {1, width},
                      rt::Init::normal(sizes_.initializer_range), {}, RT_PARAMETER_UNQUANTISED);
  }
  const auto flops =
      static_cast<double>(2 * width * (experts + 3 * inner * config_.num_experts_per_tok));
  return {std::bind_front(&Mixtures::run, this, block), flops + block.shared.flops_per_row};
}

void Mixtures::count(rt::Counts& counts) const {
  if (balance_) counts.terms.push_back(counts.tokens > 0 ? std::ssize(loads_) : 0);
}

Tensor Mixtures::run(const Block& block, const rt::Stream& rows, Tensor x) const {
  const rt::Pass pass(rows.pass());
  if (const double jitter = config_.router_jitter_noise; jitter > 0 && pass.training()) {
    const Tensor factors =
        rt::random(rows, "jitter", RT_UNIFORM, x.size(1)) * (2 * jitter) + (1 - jitter);
    x = rt::to(x * factors, x.dtype());
  }
  const Routing routing = route(block, rows, x);
  pass.add_to_sum(block.load, rows, rt::count_choices(routing.choices, config_.num_experts));
  if (computes_loss_) add_balancing_loss(rows, routing);
  Tensor routed = rt::experts(
      rows, x, routing.choices, routing.weights, config_.num_experts, [&](const Tensor& sorted) {
        const auto [gate, up] = rt::grouped_linear<2>(pass, sorted, block.gate_and_up);
        return rt::grouped_linear(pass, rt::activation(rows, RT_SILU, gate, up), block.down);
      });
  if (!block.shared.run) return routed;
  const Tensor shared = block.shared.run(rows, x);
  if (!block.shared_gate.weight) return routed + shared;
  return op<"addcmul">()(routed, op<"sigmoid">()(rt::linear(rows, x, block.shared_gate)), shared);
}

Mixtures::Routing Mixtures::route(const Block& block, const rt::Stream& rows,
                                  const Tensor& x) const {
  const rt::Pass pass(rows.pass());
  const Tensor scores =
      block.bias ? op<"sigmoid">()(rt::linear(rows, rt::to(x, RT_FLOAT32), block.router))
                 : op<"softmax.int">()(rt::to(rt::linear(rows, x, block.router), RT_FLOAT32), 1);
  const Tensor choices = rt::keep(pass, [&] {
    return top(block.bias ? within_best_groups(scores + pass[block.bias]) : scores,
               config_.num_experts_per_tok)[1];
  });
  Tensor weights = op<"gather">()(scores, 1, choices);
  if (config_.norm_topk_prob) weights = with_sum_of_one(weights);
  if (block.bias) weights = weights * config_.routed_scaling_factor;
  return {scores, choices, weights};
}

// Sets the scores outside each row's best groups to minus infinity.
Tensor Mixtures::within_best_groups(const Tensor& scores) const {
  const int64_t rows = scores.size(0), groups = config_.n_group;
  if (config_.topk_group == groups) return scores;
  const Tensor grouped = rt::reshape(scores, {rows, groups, config_.num_experts / groups});
  const Tensor merits = rt::sum(top(grouped, 2)[0], 2);
  const Tensor offsets = op<"scatter.value">()(op<"full_like">()(merits, -INFINITY), 1,
                                               top(merits, config_.topk_group)[1], 0);
  return rt::reshape(grouped + rt::reshape(offsets, {rows, groups, 1}), scores.shape());
}

// For a sample of T tokens, of which n_e choose expert e, the loss is E * sum over e of (n_e / T)
// times the mean probability of e. Only the probabilities have a gradient. It is k if the load is
// even, as in transformers.
void Mixtures::add_balancing_loss(const rt::Stream& rows, const Routing& routing) const {
  const rt::Pass pass(rows.pass());
  const int64_t experts = config_.num_experts, samples = pass.sample_count();
  const Tensor factors = rt::keep(pass, [&] {
    std::vector<int64_t> offsets;
    std::vector<float> scales;
    for (const int64_t length : pass[ids_].sizes()) {
      offsets.insert(offsets.end(), length, std::ssize(scales) * experts);
      scales.push_back(static_cast<float>(experts) /
                       static_cast<float>(std::max<int64_t>(length * length, 1)));
    }
    // As in DeepSeek-V3, the bias and the groups do not count.
    const Tensor choices = config_.has_sigmoid_router()
                               ? top(routing.scores, config_.num_experts_per_tok)[1]
                               : routing.choices;
    const Tensor counts = rt::count_choices(
        rows.whole(choices) + Tensor::of(offsets, {std::ssize(offsets), 1}), samples * experts);
    return rt::reshape(counts, {samples, experts}) * Tensor::of(scales, {samples, 1});
  });
  const Tensor probabilities =
      config_.has_sigmoid_router() ? with_sum_of_one(routing.scores) : routing.scores;
  pass.add_loss(*balance_, rows, rt::sum(probabilities * rows.broadcast(factors), 1));
}

}  // namespace vlm
