// Every fused kernel against its ATen twin, forward and backward, on each instruction set that this
// processor has.
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <hwy/targets.h>

#include "layers/differentiable.h"
#include "layers/layers.h"
#include "train/update.h"

// After LibTorch, which has a CHECK of its own.
#undef CHECK
#include <doctest/doctest.h>

namespace runtime {
namespace {

void check_close(const at::Tensor& got, const at::Tensor& expected) {
  REQUIRE(got.sizes().vec() == expected.sizes().vec());
  if (got.numel() == 0) return;
  const double size = expected.abs().max().item<double>();
  CHECK(got.sub(expected).abs().max().item<double>() <= 2e-5 * size + 1e-6);
}

// Runs `compute` as the twin, and then fused on each instruction set.
void check_against_twin(const std::function<Tensors()>& compute) {
  at::set_num_threads(3);
  const auto run = [&](bool fused) {
    device().fused_kernels = fused;
    at::manual_seed(2);
    return compute();
  };
  const Tensors expected = run(false);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    INFO(std::string(hwy::TargetName(target)));
    hwy::SetSupportedTargetsForTest(target);
    const Tensors got = run(true);
    REQUIRE(got.size() == expected.size());
    for (size_t i = 0; i < got.size(); ++i) {
      CAPTURE(i);
      check_close(got[i], expected[i]);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

// Compares the outputs, and the gradients of random inputs of these shapes.
void check_layer(const std::vector<std::vector<int64_t>>& shapes,
                 const std::function<Tensors(const Tensors&)>& layer) {
  check_against_twin([&] {
    Tensors inputs, upstream;
    for (const auto& shape : shapes) inputs.push_back(at::randn(shape).requires_grad_());
    Tensors results = layer(inputs);
    for (const at::Tensor& output : results) upstream.push_back(at::randn(output.sizes()));
    run_backward(results, upstream);
    for (const at::Tensor& input : inputs) {
      results.push_back(input.grad().defined() ? input.grad() : at::zeros(input.sizes()));
    }
    return results;
  });
}

}  // namespace

TEST_CASE("norms match their twins") {
  for (const bool centred : {true, false}) {
    for (const auto& [rows, width] : {std::pair<int64_t, int64_t>{0, 8}, {1, 3}, {700, 77}}) {
      check_layer({{rows, width}, {rows, width}, {width}, {width}}, [&](const Tensors& x) {
        return norm(x[0].add(3), x[1], x[2], x[3], {centred, 1e-5});
      });
      check_layer({{width, rows, 2}}, [&](const Tensors& x) {
        return Tensors{norm(x[0].transpose(0, 2), {}, {}, {}, {centred, 1e-3})[0]};
      });
    }
  }
}

TEST_CASE("activations match their twins") {
  for (const int32_t kind : {RT_GELU, RT_GELU_TANH, RT_SILU, RT_QUICK_GELU}) {
    for (const int64_t rows : {0, 1, 1001}) {
      for (const double spread : {1, 60}) {
        check_layer({{rows, 37}, {rows, 37}}, [&](const Tensors& x) {
          return Tensors{activation(kind, x[0].mul(spread), {}), activation(kind, x[0], x[1])};
        });
      }
    }
  }
}

TEST_CASE("rotation matches its twin in both pairings") {
  for (const bool adjacent : {false, true}) {
    for (const auto& [rows, size] :
         {std::pair<int64_t, int64_t>{0, 4}, {9, 2}, {400, 24}, {5, 100}}) {
      check_layer({{rows, 3 * size}}, [&](const Tensors& x) {
        const at::Tensor cos = at::randn({7, size / 2}), sin = at::randn({7, size / 2});
        return Tensors{rotate(x[0], {cos, sin, at::randint(7, {rows}, at::kLong), adjacent})};
      });
    }
  }
}

TEST_CASE("rotating bf16 at long positions is exact to the output's precision") {
  at::manual_seed(1);
  const at::Tensor positions = at::randint(100000, {64}, at::kLong),
                   x = at::randn({64, 2}).to(at::kBFloat16);
  const at::Tensor angles = at::ones({100000, 1}).cumsum(0).sub(1);
  const at::Tensor exact = positions.to(at::kDouble), a = x.select(1, 0), b = x.select(1, 1);
  const at::Tensor expected = exact.cos().mul(a).sub(exact.sin().mul(b));
  const at::Tensor got = rotate(x, {angles.cos(), angles.sin(), positions}).select(1, 0);
  CHECK(got.sub(expected).abs().le(expected.abs().mul(0x1p-8).add(1e-6)).all().item<bool>());
}

TEST_CASE("attention matches its twin") {
  struct Case {
    int64_t heads, kv_heads, size;
    bool causal;
    int64_t window;
  };
  // Whole samples of 1, 33 and 230 rows, and two stretches of queries from one of 150.
  const std::vector<kernels::AttentionSegment> segments = {{0, 1, 0, 0, 1},
                                                           {1, 33, 0, 1, 33},
                                                           {34, 230, 0, 34, 230},
                                                           {264, 20, 3, 264, 150},
                                                           {284, 41, 109, 264, 150}};
  for (const Case& c : {Case{2, 2, 16, false, 0},
                        {4, 2, 24, true, 0},
                        {3, 1, 5, true, 7},
                        {1, 1, 100, true, 120},
                        {2, 1, 64, false, 0}}) {
    for (const bool empty : {false, true}) {
      const int64_t queries = empty ? 0 : 325, keys = empty ? 0 : 414;
      const AttentionOptions options{c.size,   2 / std::sqrt(c.size),
                                     c.causal, c.window,
                                     {},       empty ? decltype(segments)() : segments};
      check_layer(
          {{queries, c.heads * c.size}, {keys, c.kv_heads * c.size}, {keys, c.kv_heads * c.size}},
          [&](const Tensors& x) { return Tensors{attention(x[0], x[1], x[2], options)}; });
    }
  }
}

TEST_CASE("an attention bias is added to the scores by position") {
  at::manual_seed(1);
  const at::Tensor x = at::randn({5, 4}), bias = at::randn({1, 9, 9});
  const at::Tensor scores = x.mm(x.t()).mul(0.5).add(bias[0].narrow(0, 0, 5).narrow(1, 0, 5));
  check_close(attention(x, x, x, {4, 0.5, false, 0, bias, {{0, 5, 0, 0, 5}}}),
              scores.softmax(1).mm(x));
}

TEST_CASE("a sample's attention does not depend on its neighbours") {
  at::manual_seed(1);
  const AttentionOptions options{8, 1, false, 0, {}, {{0, 20, 0, 0, 20}, {20, 13, 0, 20, 13}}};
  const at::Tensor x = at::randn({33, 16}), before = attention(x, x, x, options);
  x.narrow(0, 0, 20).fill_(NAN);
  const at::Tensor after = attention(x, x, x, options);
  CHECK(after.narrow(0, 20, 13).equal(before.narrow(0, 20, 13)));
  CHECK(after.narrow(0, 0, 20).isnan().all().item<bool>());
}

TEST_CASE("linear matches its twin") {
  for (const int64_t rows : {0, 19}) {
    check_layer({{rows, 7}, {5, 7}, {5}, {3, 7}},
                [](const Tensors& x) { return linear(x[0], {{{x[1]}, {x[2]}}, {{x[3]}, {}}}); });
  }
}

TEST_CASE("the loss matches its twin with and without labels and over several chunks") {
  for (const auto& [rows, vocabulary] :
       {std::pair<int64_t, int64_t>{0, 33}, {1, 33}, {50, 33}, {700, 50001}}) {
    check_layer({{rows, 4}, {vocabulary, 4}, {vocabulary}}, [&](const Tensors& x) {
      const at::Tensor labels = at::randint(vocabulary, {rows}, at::kLong);
      labels.slice(0, 0, rows, 3).fill_(RT_IGNORED_LABEL);
      return Tensors{cross_entropy_parts(x[0], {{x[1]}, {x[2]}}, labels, rows == 50 ? 9 : 0)};
    });
  }
}

TEST_CASE("the update and the sum of squares match their twins") {
  for (const bool adam : {true, false}) {
    check_against_twin([&] {
      const int64_t count = 40003;
      const UpdateTensors t{at::randn({count}), at::randn({count}), at::randn({count}),
                            adam ? at::randn({count}).abs() : at::Tensor(),
                            at::zeros({count}, at::kBFloat16)};
      apply_update({adam, 0, 0.1F, 0.9F, 0.3F, 0.8F, 0.2F, 0.95F, 0.05F, 1.5F, 1e-3F},
                   at::zeros({}).add(0.7), t);
      CHECK(t.working.equal(t.weight.to(at::kBFloat16)));
      return Tensors{t.weight, t.first_moment, adam ? t.second_moment : t.weight,
                     sum_of_squares(t.gradient)};
    });
  }
}

}  // namespace runtime
