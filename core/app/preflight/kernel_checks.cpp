#include "preflight/kernel_checks.h"

#include <ATen/Context.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <numeric>

#include "ops/differentiable.h"
#include "ops/experts.h"
#include "ops/fused_update.h"
#include "ops/layers.h"

namespace runtime {
namespace {

using Size = std::pair<int64_t, int64_t>;

Tensors check_norms(const CheckInputs& given) {
  Tensors results;
  for (const bool centred : {true, false}) {
    for (const auto& [rows, width] :
         given.cases<Size>({{3, 77}, {5, 520}, {9, 1032}},
                           {{0, 8}, {1, 3}, {700, 77}, {131, 520}, {10, 4104}, {2, 1029}})) {
      both_passes(
          given,
          {given.normal({rows, width}, 1, 3), given.normal({rows, width}), given.normal({width}),
           given.normal({width})},
          [&](const Tensors& x) { return norm(x[0], x[1], x[2], x[3], {centred, 1e-5}); }, results);
      both_passes(
          given, {given.normal({width, rows, 2})},
          [&](const Tensors& x) {
            return Tensors{norm(x[0].transpose(0, 2), {}, {}, {}, {centred, 1e-3})[0]};
          },
          results);
    }
  }
  return results;
}

Tensors check_modulation(const CheckInputs& given) {
  const SampleRows ranges({{0, 0, 3}, {2, 3, 70}, {3, 73, 1}});
  Tensors results;
  for (const int64_t width : {5, 48}) {
    both_passes(
        given,
        {given.normal({74, width}), given.normal({74, width}), given.normal({4, width}),
         given.normal({4, width})},
        [&](const Tensors& x) {
          Tensors outputs = norm_by_sample(x[0], x[1], x[2], x[3], ranges, {});
          outputs.push_back(add_gated(x[0], x[2], x[1], ranges));
          return outputs;
        },
        results);
  }
  return results;
}

Tensors check_activations(const CheckInputs& given) {
  Tensors results;
  for (const int32_t kind : {RT_GELU, RT_GELU_TANH, RT_SILU, RT_QUICK_GELU}) {
    for (const int64_t rows : given.cases<int64_t>({1, 8}, {0, 1001, 64})) {
      for (const double spread : given.cases<double>({1}, {60})) {
        both_passes(
            given, {given.normal({rows, 37}, spread), given.normal({rows, 37})},
            [&](const Tensors& x) {
              return Tensors{activation(kind, x[0], {}), activation(kind, x[1], x[0])};
            },
            results);
      }
    }
  }
  // This tensor's size is a multiple of 16 bytes, but its address is not.
  results.push_back(activation(RT_GELU, given.normal({65}).narrow(0, 1, 64), {}));
  return results;
}

Tensors check_rotation(const CheckInputs& given) {
  Tensors results;
  for (const bool adjacent : {false, true}) {
    for (const auto& [rows, size] :
         given.cases<Size>({{9, 2}, {77, 64}}, {{0, 4}, {400, 24}, {5, 100}})) {
      const Rotary rotary{to_device(at::randn({7, size / 2})), to_device(at::randn({7, size / 2})),
                          to_device(at::randint(7, {rows}, at::kLong)), adjacent};
      both_passes(
          given, {given.normal({rows, 3 * size})},
          [&](const Tensors& x) { return Tensors{rotate(x[0], rotary)}; }, results);
    }
  }
  return results;
}

struct Heads {
  int64_t count, kv_count, size;
  bool causal;
  int64_t window;
};
struct PackedRows {
  int64_t queries, keys;
  std::vector<kernels::AttentionSegment> segments;
};

void attend(const CheckInputs& given, const Heads& heads, const PackedRows& samples,
            Tensors& results) {
  const AttentionOptions options{heads.size, 2 / std::sqrt(heads.size), heads.causal, heads.window,
                                 {},         samples.segments};
  both_passes(
      given,
      {given.normal({samples.queries, heads.count * heads.size}),
       given.normal({samples.keys, heads.kv_count * heads.size}),
       given.normal({samples.keys, heads.kv_count * heads.size})},
      [&](const Tensors& x) { return Tensors{attention(x[0], x[1], x[2], options)}; }, results);
}

Tensors check_packed_attention(const CheckInputs& given) {
  const PackedRows none{0, 0};
  const PackedRows whole{264, 264, {{0, 1, 0, 0, 1}, {1, 33, 0, 1, 33}, {34, 230, 0, 34, 230}}};
  // One sample has no query, and the other has two ranges of queries among its 150 rows.
  const PackedRows split{61, 159, {{0, 20, 3, 9, 150}, {20, 41, 109, 9, 150}}};
  const PackedRows last_rows{2, 12, {{0, 1, 4, 0, 5}, {1, 1, 6, 5, 7}}};
  Tensors results;
  for (const Heads& heads : {Heads{2, 2, 16, false, 0},
                             {4, 2, 24, true, 0},
                             {3, 1, 5, true, 7},
                             {1, 1, 100, true, 120},
                             {2, 1, 64, false, 0},
                             {3, 3, 64, false, 0},
                             {2, 2, 128, true, 0}}) {
    for (const PackedRows& samples : {none, whole, split, last_rows})
      attend(given, heads, samples, results);
  }
  return results;
}

// These samples have enough rows for cuDNN's kernels. Each sample's first keys have no query.
Tensors check_long_attention(const CheckInputs& given) {
  PackedRows samples{0, 0};
  for (const int64_t count : {1, 700, 33, 1024, 129, 300}) {
    samples.segments.push_back(
        {samples.queries, count, count / 3, samples.keys, count + count / 3});
    samples.queries += count;
    samples.keys += count + count / 3;
  }
  Tensors results;
  for (const Heads& heads : {Heads{2, 2, 64, false, 0}, {4, 2, 128, true, 50}})
    attend(given, heads, samples, results);
  return results;
}

Tensors check_linear(const CheckInputs& given) {
  Tensors results;
  for (const auto& [rows, width] : given.cases<Size>({{200, 64}}, {{0, 7}, {19, 7}})) {
    // The first weight has an fp32 gradient buffer, which a kernel may accumulate into directly.
    const at::Tensor buffer = given.normal({5, width}).to(at::kFloat);
    both_passes(
        given,
        {given.normal({rows, width}), given.normal({5}), given.normal({3, width}),
         given.normal({5, width})},
        [&](const Tensors& x) { return linear(x[0], {{{x[3], buffer}, {x[1]}}, {{x[2]}, {}}}); },
        results);
    results.back() = buffer.add(results.back());
  }
  return results;
}

// Returns parameters whose weights, and whose gradient buffers, follow each other in memory.
std::vector<Projection> adjacent_projections(const CheckInputs& given, int64_t in,
                                             const std::vector<int64_t>& widths, Tensors& buffers) {
  const int64_t total = std::reduce(widths.begin(), widths.end());
  const Tensors weights = given.normal({total, in}, 1 / std::sqrt(in)).split_with_sizes(widths);
  const Tensors sums =
      at::zeros({total, in}, device().options(at::kFloat)).split_with_sizes(widths);
  std::vector<Projection> projections;
  for (size_t i = 0; i < widths.size(); ++i) {
    const at::Tensor weight = weights[i].variable_data().requires_grad_();
    const at::Tensor bias = given.normal({widths[i]}).requires_grad_();
    projections.push_back({{weight, sums[i]}, {bias}});
    buffers.insert(buffers.end(), {weight, sums[i], bias});
  }
  return projections;
}

// These layers pass joined outputs, joined gradients and column sums to each other.
Tensors check_neighbours(const CheckInputs& given) {
  Tensors results;
  for (const auto& [rows, size] : given.cases<Size>({{19, 16}}, {{0, 16}, {1, 16}, {70, 6}})) {
    const int64_t width = 2 * size;
    Tensors held;
    const auto qkv = adjacent_projections(given, width, {width, size, size}, held);
    const auto gated = adjacent_projections(given, width, {width, width}, held);
    const auto plain = adjacent_projections(given, width, {width, width, width}, held);
    const Rotary rotary{to_device(at::randn({7, size / 2})), to_device(at::randn({7, size / 2})),
                        to_device(at::randint(7, {rows}, at::kLong))};
    const auto layers = [&](const Tensors& x) {
      const Tensors before = norm(x[0], {}, {}, {}, {});
      Tensors outputs = rotate_together(linear(before[0], qkv, /*joins=*/true), rotary);
      const Tensors gate_and_up = linear(x[0], gated, /*joins=*/true), y = linear(x[0], plain);
      outputs.insert(outputs.end(),
                     {activation(RT_SILU, gate_and_up[0], gate_and_up[1]),
                      activation(RT_GELU, y[0], {}), norm(y[1], before[1], {}, {}, {})[0],
                      // The second use changes the gradient after its columns were summed.
                      y[2].mul(2), activation(RT_GELU, y[2], {})});
      return outputs;
    };
    both_passes(given, {given.normal({rows, width})}, layers, results);
    for (size_t i = 0; i < held.size(); i += 3) {
      const at::Tensor& left = held[i].grad();
      results.insert(results.end(),
                     {left.defined() ? held[i + 1].add(left) : held[i + 1], held[i + 2].grad()});
    }
  }
  return results;
}

// The second expert gets no rows, and some choices are -1.
Tensors check_experts(const CheckInputs& given) {
  constexpr int64_t kExperts = 5;
  Tensors results;
  for (const auto& [rows, width] :
       given.cases<Size>({{37, 24}}, {{0, 8}, {1, 8}, {19, 7}, {300, 264}})) {
    at::Tensor choices = at::randint(-1, kExperts, {rows, 3}, at::kLong);
    choices.masked_fill_(choices.eq(1), 0);
    std::vector<int64_t> counts;
    for (int64_t expert = 0; expert < kExperts; ++expert)
      counts.push_back(choices.eq(expert).sum().item<int64_t>());
    const ExpertGroups groups(counts);
    const at::Tensor places = places_of(to_device(choices), kExperts);
    both_passes(
        given,
        {given.normal({rows, width}), given.normal({groups.rows(), width}),
         given.normal({rows, 3}).to(at::kFloat)},
        [&](const Tensors& x) {
          return Tensors{dispatch(x[0], places, groups.rows()), combine(x[1], places, x[2])};
        },
        results);
    // The last weight has an fp32 gradient buffer.
    const at::Tensor buffer = given.normal({kExperts, 2 * width, width}).to(at::kFloat);
    const auto stack = [&](int64_t out) {
      return given.normal({kExperts, out, width}, 1 / std::sqrt(width));
    };
    both_passes(
        given, {given.normal({groups.rows(), width}), stack(width), stack(2 * width)},
        [&](const Tensors& x) {
          const Tensors halves = grouped_linear(x[0], {x[2], buffer}, groups, 2);
          return Tensors{grouped_linear(x[0], {x[1]}, groups)[0],
                         activation(RT_SILU, halves[0], halves[1])};
        },
        results);
    results.back() = buffer.add(results.back());
  }
  return results;
}

Tensors check_loss(const CheckInputs& given) {
  Tensors results;
  for (const auto& [rows, vocabulary] :
       given.cases<Size>({{50, 33}, {9, 4104}}, {{0, 33}, {1, 33}, {700, 50001}})) {
    const at::Tensor labels = at::randint(vocabulary, {rows}, at::kLong);
    labels.slice(0, 0, rows, 3).fill_(RT_IGNORED_LABEL);
    const int64_t first_id = rows == 50 ? 9 : 0;
    both_passes(
        given, {given.normal({rows, 4}), given.normal({vocabulary, 4}), given.normal({vocabulary})},
        [&](const Tensors& x) {
          return Tensors{cross_entropy_parts(x[0], {{x[1]}, {x[2]}}, labels, first_id)};
        },
        results);
    const at::Tensor scales = given.normal({rows}).to(at::kFloat);
    at::Tensor losses;
    const auto scaled_loss = [&](const Tensors& x) {
      if (device().fused_kernels) {
        const LateCrossEntropy late = late_cross_entropy(x[0], {{x[1]}, {x[2]}}, labels, scales);
        losses = late.losses;
        return Tensors{late.root};
      }
      const at::Tensor parts = cross_entropy_parts(x[0], {{x[1]}, {x[2]}}, labels, 0);
      losses = parts.select(1, 0).sub(parts.select(1, 1)).mul(scales);
      return Tensors{losses};
    };
    const size_t root = results.size();
    both_passes(
        given, {given.normal({rows, 4}), given.normal({vocabulary, 4}), given.normal({vocabulary})},
        scaled_loss, results);
    results[root] = losses.detach();
  }
  return results;
}

Tensors check_random(const CheckInputs& given) {
  const Rows rows({{0, 0, 5}, {2, 3, 40}, {2, 50, 1}}, {0, 5, 9, 69});
  const SamplePaths paths{{1, -1, 2, -1, INT64_MAX, 3}};
  const RandomRows random{rows, RandomKey(~uint64_t{0}), paths};
  Tensors results;
  for (const int64_t width : {1, 7, 48}) {
    results.insert(results.end(), {random_numbers(random, RT_UNIFORM, width),
                                   random_numbers(random, RT_NORMAL, width)});
    both_passes(
        given, {given.normal({rows.count(), width})},
        [&](const Tensors& x) { return Tensors{dropout(x[0], random, 0.3)}; }, results);
  }
  return results;
}

Tensors check_update(const CheckInputs& given) {
  // The optimizer state can be bf16, but not fp16.
  const auto state = [&](int64_t count) {
    return given.normal({count}).to(given.type == at::kBFloat16 && count < 100 ? given.type
                                                                               : at::kFloat);
  };
  const c10::ScalarType working_type = given.rounded_to == at::kHalf ? at::kHalf : at::kBFloat16;
  std::vector<TensorUpdate> updates;
  Tensors results, gradients;
  for (const bool adam : {true, false}) {
    for (const int64_t count : given.cases<int64_t>({67, 8192 + 8}, {40003, 64, 1})) {
      updates.push_back({{adam, 0, 0.1F, 0.9F, 0.3F, 0.8F, 0.2F, 0.95F, 0.05F, 1.5F, 1e-3F, 0.25F},
                         state(count),
                         gradients.emplace_back(state(count)),
                         state(count),
                         adam ? state(count).abs() : at::Tensor(),
                         at::zeros({count}, device().options(working_type)),
                         count > 1 ? state(count).to(at::kFloat) : at::Tensor()});
    }
  }
  for (const double factor : {0.7, double{NAN}}) {
    apply_updates(updates, at::zeros({}, device().options(at::kFloat)).add(factor));
  }
  for (const TensorUpdate& update : updates) {
    results.insert(results.end(), {update.weight, update.first_moment,
                                   update.working.eq(update.weight.to(working_type))});
    if (update.numbers.adam) results.push_back(update.second_moment);
    if (update.ema.defined()) results.push_back(update.ema);
  }
  for (const at::Tensor& sum : sums_of_squares(gradients).unbind()) results.push_back(sum);
  return results;
}

}  // namespace

void both_passes(const CheckInputs& given, const Tensors& inputs,
                 const std::function<Tensors(const Tensors&)>& layer, Tensors& results) {
  for (const at::Tensor& input : inputs) input.requires_grad_();
  const Tensors outputs = layer(inputs);
  Tensors upstream;
  for (const at::Tensor& output : outputs) {
    upstream.push_back(given.normal(output.sizes()).to(output.dtype()));
    results.push_back(output.detach());
  }
  run_backward(outputs, upstream);
  for (const at::Tensor& input : inputs) {
    results.push_back(input.grad().defined() ? input.grad() : at::zeros_like(input));
  }
}

at::Tensor CheckInputs::normal(at::IntArrayRef shape, double spread, double mean) const {
  return to_device(at::randn(shape).mul(spread).add(mean).to(rounded_to).to(type));
}

std::vector<KernelCheck> kernel_checks() {
  return {{"norm", check_norms},
          {"modulation, gates", check_modulation},
          {"activation", check_activations},
          {"rotation", check_rotation},
          {"attention", check_packed_attention},
          {"attention over many rows", check_long_attention},
          {"linear", check_linear},
          {"linear and its neighbours", check_neighbours},
          {"experts", check_experts},
          // In fp32, some releases of MKL sum a large vocabulary less exactly than the limit.
          {"cross-entropy", check_loss, at::kDouble},
          {"random numbers, dropout", check_random},
          {"update", check_update}};
}

double kernel_error(const KernelCheck& check, c10::ScalarType type, bool is_quick) {
  const Tensors expected = [&] {
    const DeviceOverride plain_cpu([](Device& d) { d = {.fused_kernels = false}; });
    at::manual_seed(2);
    return check.compute({type, check.reference_type, is_quick});
  }();
  at::manual_seed(2);
  return worst_difference(check.compute({type, type, is_quick}), expected);
}

}  // namespace runtime
