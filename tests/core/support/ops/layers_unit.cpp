#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>

#include <hwy/targets.h>

#include "ops/differentiable.h"
#include "ops/layers.h"
#include "preflight/kernel_checks.h"
#include "unit.h"

namespace runtime {
namespace {

void check_close(const at::Tensor& got, const at::Tensor& expected) {
  REQUIRE(got.sizes().vec() == expected.sizes().vec());
  if (got.numel() == 0) return;
  const double size = expected.abs().max().item<double>();
  CHECK(got.sub(expected).abs().max().item<double>() <= 2e-5 * size + 1e-6);
}

void check_kernel(const KernelCheck& check, c10::ScalarType type) {
  at::set_num_threads(3);
  use_cpu_pool();  // It saves a page fault for each page of the large logits.
  CHECK_MESSAGE(kernel_error(check, type) <= allowed_kernel_error(type), check.name);
}

}  // namespace

TEST_CASE("the SIMD kernels match their reference implementations on each instruction set") {
  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  for (const KernelCheck& check : kernel_checks()) {
    // The reference results do not depend on the instruction set, so they are computed once.
    Tensors reference;
    const auto compute = [&](const CheckInputs& given) {
      if (device().fused_kernels) return check.compute(given);
      if (reference.empty()) reference = check.compute(given);
      return reference;
    };
    for (const int64_t target : targets) {
      INFO(std::string(hwy::TargetName(target)));
      hwy::SetSupportedTargetsForTest(target);
      check_kernel({check.name, compute}, at::kFloat);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST_CASE("the CUDA kernels match their references in each dtype when compiled for the CPU") {
  const DeviceOverride kernels([](Device& d) { d.cuda_kernels_on_cpu = true; });
  for (const c10::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf}) {
    INFO(std::string(c10::toString(type)));
    for (const KernelCheck& check : kernel_checks()) check_kernel(check, type);
  }
}

TEST_CASE("a kernel check notices a wrong element and a NaN") {
  for (const double fault : {1e-3, double{NAN}}) {
    const KernelCheck check{"faulty", [&](const CheckInputs& given) {
                              const at::Tensor x = given.normal({100});
                              if (device().fused_kernels) x[7].add_(fault);
                              return Tensors{x};
                            }};
    CHECK(kernel_error(check, at::kFloat) > allowed_kernel_error(at::kFloat));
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

TEST_CASE(
    "the reference implementations sum the gradients of bf16 parameters over many rows in fp32") {
  const DeviceOverride kernels([](Device& d) { d.fused_kernels = false; });
  const auto ones = [](at::IntArrayRef shape) { return at::ones(shape, at::kBFloat16); };
  const at::Tensor bias = ones({4}).requires_grad_(), table = ones({2, 4}).requires_grad_();
  const at::Tensor rows = embedding(at::ones({4096}, at::kLong), {table}, -1);
  run_backward({rows, norm(rows.detach(), {}, ones({4}), bias, {})[0]},
               {ones({4096, 4}), ones({4096, 4})});
  CHECK(bias.grad()[0].item<float>() == 4096);
  CHECK(table.grad()[1][0].item<float>() == 4096);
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

}  // namespace runtime
