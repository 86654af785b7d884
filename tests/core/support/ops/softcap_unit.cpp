// Softcaps and attention dropout, against their formulas in fp64 under autograd.
#include <ATen/Context.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/stack.h>

#include "ops/differentiable.h"
#include "ops/kv_cache.h"
#include "unit.h"

namespace runtime {
namespace {

using Formula = std::function<at::Tensor(const Tensors&)>;

// Returns the output, and each input's gradient under a fixed upstream gradient.
Tensors with_gradients(const Formula& formula, Tensors inputs, c10::ScalarType type) {
  for (at::Tensor& input : inputs) input = input.to(type).detach().requires_grad_();
  Tensors results{formula(inputs)};
  at::manual_seed(2);
  run_backward(results, {at::randn(results[0].sizes()).to(at::kBFloat16).to(results[0].dtype())});
  for (const at::Tensor& input : inputs) results.push_back(input.grad());
  return results;
}

// Each result may be off by `tolerance` of its norm. Both formulas get the same rounded inputs.
void check_against(const Formula& formula, const Formula& plain, Tensors inputs,
                   c10::ScalarType type, double tolerance) {
  INFO(std::string(c10::toString(type)));
  for (at::Tensor& input : inputs) input = input.to(type);
  const Tensors got = with_gradients(formula, inputs, type);
  const Tensors expected = with_gradients(plain, inputs, at::kDouble);
  for (size_t i = 0; i < got.size(); ++i) {
    CAPTURE(i);
    REQUIRE(got[i].sizes().vec() == expected[i].sizes().vec());
    CHECK(got[i].sub(expected[i]).norm().item<double>() <=
          tolerance * expected[i].norm().item<double>());
  }
}

at::Tensor softcapped(const at::Tensor& x, double cap) {
  return cap != 0 ? x.div(cap).tanh().mul(cap) : x;
}

// Returns the numbers that docs/sdk.md defines, for all keys of one query.
at::Tensor uniforms_of(RandomKey sample, int64_t head, int64_t query, int64_t keys) {
  const at::Tensor values = at::empty({keys});
  sample.child(head).uniform(query << 32, keys, values.data_ptr<float>());
  return values;
}

// `inputs` is {query, key, value}, and optionally the bias.
at::Tensor plain_attention(const Tensors& inputs, const AttentionOptions& options) {
  const int64_t heads = inputs[0].size(1) / options.head_size;
  const auto by_head = [&](const at::Tensor& x, int64_t row, int64_t count) {
    const at::Tensor own = x.narrow(0, row, count).view({count, -1, options.head_size});
    return own.repeat_interleave(heads / own.size(1), 1).transpose(0, 1);
  };
  Tensors outputs;
  for (const auto& [row, count, position, key_row, keys] : options.segments) {
    at::Tensor scores =
        by_head(inputs[0], row, count).matmul(by_head(inputs[1], key_row, keys).mT());
    scores = softcapped(scores.mul(options.scale), options.softcap);
    if (inputs.size() > 3)
      scores = scores.add(inputs[3].narrow(1, position, count).narrow(2, 0, keys));
    const at::Tensor age =
        at::arange(position, position + count).unsqueeze(1).sub(at::arange(keys));
    if (options.causal) scores = scores.masked_fill(age.lt(0), -INFINITY);
    if (options.window > 0) scores = scores.masked_fill(age.ge(options.window), -INFINITY);
    at::Tensor weights = scores.softmax(2);
    if (options.dropout != 0) {
      Tensors uniforms;
      for (int64_t i = 0; i < heads * count; ++i) {
        uniforms.push_back(uniforms_of(options.dropout_keys[outputs.size()],
                                       options.first_head + i / count, position + i % count, keys));
      }
      weights = weights.mul(at::stack(uniforms).view(weights.sizes()).ge(options.dropout))
                    .div(1 - options.dropout);
    }
    outputs.push_back(weights.matmul(by_head(inputs[2], key_row, keys)).transpose(0, 1).flatten(1));
  }
  return at::cat(outputs);
}

// The first sample's queries have a gap and fill several chunks. The second sample has no query.
AttentionOptions capped_options(bool causal, int64_t window, double softcap, double dropout) {
  return {.head_size = 4,
          .scale = 0.7,
          .causal = causal,
          .window = window,
          .segments = {{0, 7, 0, 0, 300}, {7, 270, 30, 0, 300}, {277, 1, 0, 305, 1}},
          .softcap = softcap,
          .dropout = dropout,
          .dropout_keys = {RandomKey(1), RandomKey(1), RandomKey(2)},
          .first_head = 3};
}

void check_blockwise(const AttentionOptions& options, bool has_bias, c10::ScalarType type,
                     double tolerance) {
  at::manual_seed(1);
  Tensors inputs{at::randn({278, 24}), at::randn({306, 8}), at::randn({306, 8})};
  if (has_bias) inputs.push_back(at::randn({6, 300, 300}));
  const auto ours = [&](const Tensors& x) {
    AttentionOptions all = options;
    if (has_bias) all.bias = x[3];
    return attention(x[0], x[1], x[2], all);
  };
  check_against(
      ours, [&](const Tensors& x) { return plain_attention(x, options); }, inputs, type, tolerance);
}

}  // namespace

TEST_CASE("attention with a softcap or dropout matches its formula") {
  for (const auto& [causal, window] : {std::pair(false, 0), {true, 0}, {true, 1}, {true, 50}}) {
    for (const auto& [softcap, dropout] : {std::pair(1.5, 0.0), {0.0, 0.25}, {1.5, 0.25}}) {
      INFO(causal, " ", window, " ", softcap, " ", dropout);
      check_blockwise(capped_options(causal, window, softcap, dropout), false, at::kDouble, 1e-12);
    }
  }
  const AttentionOptions all = capped_options(true, 50, 1.5, 0.25);
  check_blockwise(all, /*has_bias=*/true, at::kDouble, 1e-12);
  check_blockwise(all, /*has_bias=*/true, at::kFloat, 1e-5);
  // These round only their results.
  check_blockwise(all, /*has_bias=*/true, at::kBFloat16, 0x1p-8);
  check_blockwise(all, /*has_bias=*/true, at::kHalf, 0x1p-11);
}

TEST_CASE("attention with a softcap takes no queries or no rows and a bias that hides all keys") {
  for (const int64_t keys : {0, 5}) {
    const auto attend = [](const Tensors& x) {
      return attention(x[0], x[1], x[2], {.head_size = 4, .softcap = 1});
    };
    const Tensors results = with_gradients(
        attend, {at::randn({0, 8}), at::randn({keys, 4}), at::randn({keys, 4})}, at::kFloat);
    CHECK(results[0].sizes().vec() == std::vector<int64_t>{0, 8});
    for (const size_t i : {2, 3}) CHECK(results[i].equal(at::empty({keys, 4}).zero_()));
  }
  const AttentionOptions hidden{.head_size = 4,
                                .bias = at::empty({1, 3, 3}).fill_(-INFINITY),
                                .segments = {{0, 3, 0, 0, 3}},
                                .softcap = 1};
  const auto attend = [&](const Tensors& x) { return attention(x[0], x[0], x[0], hidden); };
  for (const at::Tensor& result : with_gradients(attend, {at::randn({3, 4})}, at::kFloat))
    CHECK(result.eq(0).all().item<bool>());
}

TEST_CASE("the CUDA kernel of attention dropout gives the numbers of the CPU") {
  for (const rt_range keys : {rt_range{0, 8}, {3, 1}, {3, 2}, {6, 15}}) {
    const at::Tensor expected = attention_uniforms(RandomKey(7), {2, 3}, {5, 4}, keys);
    const DeviceOverride kernels([](Device& d) { d.cuda_kernels_on_cpu = true; });
    CHECK(attention_uniforms(RandomKey(7), {2, 3}, {5, 4}, keys).equal(expected));
  }
}

TEST_CASE("selective recomputation replays the output of attention with a softcap") {
  const AttentionOptions options{.head_size = 4, .segments = {{0, 3, 0, 0, 3}}, .softcap = 1};
  const at::Tensor x = at::randn({3, 4});
  Tape tape{.mode = Tape::kKeep};
  const std::shared_ptr<void> active = tape.activate();
  const at::Tensor first = attention(x, x, x, options);
  tape.mode = Tape::kReplay;
  CHECK(attention(x, x, x, options).is_alias_of(first));
}

TEST_CASE("the KV cache applies the softcap to a prompt and to each later token") {
  at::manual_seed(1);
  const Tensors inputs{at::randn({9, 16}), at::randn({9, 8}), at::randn({9, 8})};
  AttentionOptions options{.head_size = 4, .causal = true, .window = 4, .softcap = 1.5};
  KvCache cache;
  Tensors outputs;
  for (const auto& [row, count] : {rt_range{0, 6}, {6, 1}, {7, 1}, {8, 1}}) {
    outputs.push_back(cache.attend(Stream(std::vector{count}), inputs[0].narrow(0, row, count),
                                   inputs[1].narrow(0, row, count), inputs[2].narrow(0, row, count),
                                   options));
  }
  options.segments = {{0, 9, 0, 0, 9}};
  CHECK(at::cat(outputs).allclose(plain_attention(inputs, options), 1e-5, 1e-6));
}

TEST_CASE("the cross-entropy with a softcap matches its formula in every path") {
  constexpr double kCap = 3;
  const auto check_paths = [](int64_t rows, int64_t vocabulary, c10::ScalarType type,
                              double tolerance) {
    at::manual_seed(1);
    const Tensors inputs{at::randn({rows, 8}), at::randn({vocabulary, 8}), at::randn({vocabulary})};
    const at::Tensor ids = at::randint(vocabulary, {rows}, at::kLong), scales = at::randn({rows});
    const at::Tensor has_label = at::arange(rows).remainder(9).ne(1);
    const at::Tensor labels = ids.masked_fill(has_label.logical_not(), RT_IGNORED_LABEL);
    // The head holds the ids from `first` on, as under tensor parallelism.
    const auto plain_parts = [&](const Tensors& x, int64_t first) {
      const at::Tensor logits = softcapped(at::linear(x[0], x[1], x[2]), kCap);
      const at::Tensor chosen = logits.gather(1, ids.sub(first).clamp_min(0).unsqueeze(1));
      return at::stack({logits.logsumexp(1), chosen.squeeze(1).mul(ids.ge(first))}, 1)
          .mul(has_label.unsqueeze(1));
    };
    const int64_t first = vocabulary / 3;
    check_against(
        [&](const Tensors& x) {
          return cross_entropy_parts(x[0], {{x[1]}, {x[2]}}, labels, first, kCap);
        },
        [&](const Tensors& x) { return plain_parts(x, first); }, inputs, type, tolerance);
    if (!device().fused_kernels) return;

    // The backward pass fills in the losses, which the output then shows.
    const auto late = [&](const Tensors& x) {
      const auto [root, losses] = late_cross_entropy(x[0], {{x[1]}, {x[2]}}, labels, scales, kCap);
      return differentiable(
          {root}, [&] { return ForwardResult{{losses.detach()}}; },
          [](const Tensors& /*saved*/, const Tensors& gradients) { return gradients; })[0];
    };
    const auto plain = [&](const Tensors& x) {
      const at::Tensor parts = plain_parts(x, 0);
      return parts.select(1, 0).sub(parts.select(1, 1)).mul(scales);
    };
    check_against(late, plain, inputs, type, tolerance);
  };
  check_paths(150, 70000, at::kFloat, 1e-5);  // in two chunks
  for (const auto& [is_fused, as_on_gpu] : {std::pair(false, false), {true, false}, {true, true}}) {
    const DeviceOverride kernels([&](Device& d) {
      d.fused_kernels = is_fused;
      d.cuda_kernels_on_cpu = as_on_gpu;
    });
    check_paths(40, 50, at::kFloat, 1e-5);
    // The logits, their gradients and the results are each rounded.
    check_paths(40, 50, at::kBFloat16, 3 * 0x1p-8);
  }
}

}  // namespace runtime
