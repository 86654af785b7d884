// Our kernels on whole warps, and the rules on them.
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "device/side_stream.h"
#include "kernels/cuda/activation.h"
#include "kernels/cuda/grid.h"
#include "ops/cuda_kernels.h"
#include "preflight/format_checks.h"
#include "preflight/kernel_checks.h"
#include "quantise/matmul.h"
#include "trial.h"

namespace runtime::sim {
namespace {

struct Planted {};

void activate(const void* input, const at::Tensor& output, int64_t count) {
  cuda::launch(
      cuda::Activate{RT_SILU, 1, count, 1, count, count, input, nullptr, nullptr, address(output)},
      {.on_gpu = true});
}

void launch_warps(const std::function<void(int64_t item, int lane)>& run) {
  cuda::run_without_nvcc({typeid(Planted), {}, 2, cuda::Warp::kLanesOnGpu, run});
}

TEST_CASE(
    "simulator: the fused kernels and flash attention match their reference implementations") {
  check_passes([](const Trial& /*trial*/) {
    const DeviceOverride cudnn(
        [](Device& d) { d.cudnn_for_equal_lengths = d.cudnn_for_packed_rows = true; });
    for (const c10::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf}) {
      for (const KernelCheck& check : kernel_checks()) {
        if (const double error = kernel_error(check, type); !(error <= allowed_kernel_error(type)))
          fail("{} in {} is off by {}", check.name, c10::toString(type), error);
      }
    }
  });
}

TEST_CASE("simulator: the FP8 and FP4 matmuls match their emulation on each GPU that has them") {
  for (const auto& [capability, expected] : {std::pair("8.9", 1), {"9.0", 2}, {"10.0", 3}}) {
    const auto compare = [&](const Trial& /*trial*/) {
      int compared = 0;
      for (const auto& [name, recipe] : checked_recipes()) {
        if (!missing_hardware(recipe.scaling).empty()) continue;
        ++compared;
        if (const double error = matmul_error(recipe); !(error <= kAllowedMatmulError))
          fail("{} is off by {} at compute capability {}", name, error, capability);
      }
      if (compared != expected) fail("{} recipes ran, expected {}", compared, expected);
    };
    check_passes(compare, {.capability = capability});
  }
}

TEST_CASE("simulator: a warp's 32 lanes shuffle with each other, and must all take part") {
  check_caught({"[divergent warp]", "in `Planted`, lane 31 has returned"}, [](const Trial& t) {
    launch_warps([&](int64_t item, int lane) {
      if (t.is_planted && lane == 31) return;
      const int64_t sum = cuda::Warp::sum(lane + item);
      const float largest = cuda::Warp::largest(static_cast<float>(lane));
      if (sum != 31 * 32 / 2 + 32 * item || largest != 31) std::abort();
    });
  });
}

TEST_CASE("simulator: a kernel must stay within live buffers of the device") {
  check_caught({"[mixed devices]", "`Activate` got a pointer into main memory"},
               [](const Trial& t) {
                 activate(address(t.is_planted ? at::zeros({8}) : ones({8})), ones({8}), 8);
               });
  check_caught(
      {"[illegal address]", "`Activate` uses bytes 32 to 33 of a buffer of 32 bytes"},
      [](const Trial& t) { activate(address(ones({9})), ones({8}), t.is_planted ? 9 : 8); });
  // This write causes no page fault, since an earlier one has opened the page.
  check_caught({"[illegal address]", "`Planted` writes byte 124 of a buffer of 124 bytes"},
               [](const Trial& t) {
                 const at::Tensor x = ones({t.is_planted ? 31 : 32});
                 launch_warps([to = floats(x)](int64_t /*item*/, int lane) { to[lane] = 0; });
               });
  check_caught({"[illegal address]", "`Activate` uses bytes", "of a freed buffer"},
               [](const Trial& t) {
                 at::Tensor input = ones({8});
                 const at::Tensor output = ones({8});
                 const void* memory = address(input);
                 if (t.is_planted) input.reset();
                 activate(memory, output, 8);
               });
}

TEST_CASE("simulator: a kernel's reads and writes are told apart, and held against other streams") {
  check_caught({"[missing event]", "`Activate` on the default stream writes"}, [](const Trial& t) {
    const at::Tensor x = ones({8}), pinned = pinned_zeros(8, at::kFloat);
    Work copy = start_copy(pinned, x);
    activate(address(x), t.is_planted ? x : ones({8}), 8);
    copy.wait();
  });
}

TEST_CASE("simulator: a kernel that is run on the host must not get device memory") {
  check_caught({"[host access]"}, [](const Trial& t) {
    const at::Tensor x = ones({8});
    cuda::launch(cuda::Activate{RT_SILU, 1, 8, 1, 8, 8, address(x), nullptr, nullptr, address(x)},
                 {.on_gpu = !t.is_planted});
  });
}

}  // namespace
}  // namespace runtime::sim
