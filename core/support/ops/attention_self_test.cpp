#include "ops/attention_self_test.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randn.h>
#include <c10/core/GradMode.h>
#include <spdlog/spdlog.h>
#include <spdlog/stopwatch.h>

#include <set>

#include "device/span.h"
#include "ops/difference.h"
#include "ops/differentiable.h"

namespace runtime {
namespace {

// `given` is the query, the key, the value and the output's gradient. The result is the output,
// and the gradients of those three.
template <typename Attend>
Tensors attend_and_differentiate(const Tensors& given, const Attend& attend) {
  for (int i = 0; i < 3; ++i) given[i].requires_grad_();
  const at::Tensor output = attend(given[0], given[1], given[2]);
  run_backward({output}, {given[3]});
  return {output.detach(), given[0].grad(), given[1].grad(), given[2].grad()};
}

double error_of(const AttentionKernel& kernel) {
  // Packed segments are a single row, a sample that spans two blocks of rows, and the last queries
  // of another sample.
  AttentionOptions options{kernel.head_size, kernel.scale, kernel.causal, kernel.window};
  options.segments = {{0, 1, 0, 0, 1}, {1, 137, 0, 1, 137}, {138, 20, 43, 138, 63}};
  if (const int64_t length = kernel.equal_length; length > 0)
    options.segments = {{0, length, 0, 0, length}, {length, length, 0, length, length}};
  const kernels::AttentionSegment& last = options.segments.back();
  const int64_t queries = last.query_row + last.query_count, keys = last.key_row + last.key_count;
  const at::Generator generator = at::detail::createCPUGenerator(1);
  // The scores then have a standard deviation of 1, whatever the scale.
  const double query_spread =
      1 / std::max(std::abs(kernel.scale) * std::sqrt(kernel.head_size), 1.0);
  Tensors exact, on_device;
  for (const auto& [rows, heads, spread] : {std::tuple{queries, kernel.heads, query_spread},
                                            {keys, kernel.kv_heads, 1},
                                            {keys, kernel.kv_heads, 1},
                                            {queries, kernel.heads, 1}}) {
    const at::Tensor values =
        at::randn({rows, heads * kernel.head_size}, generator).mul(spread).to(kernel.type);
    exact.push_back(values.to(at::kFloat));
    on_device.push_back(to_device(values));
  }
  const at::AutoGradMode with_autograd(true);
  Tape own;
  const auto outside_the_unit = own.activate();
  const Tensors got = attend_and_differentiate(on_device, [&](const auto&... inputs) {
    return flash_attention(inputs..., options, kernel);
  });
  return worst_difference(got, attend_and_differentiate(exact, [&](const auto&... inputs) {
                            return reference_attention(inputs..., options);
                          }));
}

}  // namespace

void self_test_once(AttentionKernel kernel) {
  if (kernel.equal_length > 0) kernel.equal_length = 137;  // A real length would take too long.
  static std::set<AttentionKernel> tested;
  if (!tested.insert(kernel).second) return;
  const Span waiting("planned wait for", "the self-test of attention");
  const spdlog::stopwatch time;
  const std::string name = fmt::format(
      "{} ({} heads of {}{})", is_cudnn(kernel) ? "cuDNN's attention" : "flash attention",
      kernel.heads, kernel.head_size, kernel.causal ? ", causal" : "");
  expect_close(name, error_of(kernel), allowed_kernel_error(kernel.type),
               is_cudnn(kernel) ? "run.cudnn_attention=false" : "run.fused_kernels=false");
  spdlog::log(tested.size() == 1 ? spdlog::level::info : spdlog::level::debug,
              "self-test: {} passed in {:.2f} s", name, time.elapsed().count());
}

}  // namespace runtime
