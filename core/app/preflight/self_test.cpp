#include "preflight/self_test.h"

#include <ATen/Context.h>
#include <spdlog/spdlog.h>
#include <spdlog/stopwatch.h>

#include "preflight/format_checks.h"
#include "preflight/kernel_checks.h"

namespace runtime {

void self_test_kernels() {
  if (!device().place.is_cuda() || !device().fused_kernels) return;
  const spdlog::stopwatch time;
  const c10::ScalarType type = device().compute_type;
  const double limit = allowed_kernel_error(type);
  at::globalContext().setAllowTF32CuBLAS(false);  // TF32's rounding would hide a kernel's errors.
  for (const KernelCheck& check : kernel_checks()) {
    if (check.name.starts_with("attention")) continue;
    expect_close(fmt::format("the kernel for \"{}\"", check.name),
                 kernel_error(check, type, /*is_quick=*/true), limit, "run.fused_kernels=false");
  }
  at::globalContext().setAllowTF32CuBLAS(device().uses_tf32);
  spdlog::info("self-test: the fused kernels passed in {:.2f} s", time.elapsed().count());
}

void self_test_formats(const std::vector<std::optional<QuantisedLayer>>& layers) {
  if (!device().place.is_cuda()) return;
  std::set<Scaling> tested;
  for (const std::optional<QuantisedLayer>& layer : layers) {
    if (!layer || !tested.insert(layer->recipe.scaling).second) continue;
    Recipe recipe = layer->recipe;
    recipe.is_delayed = false;
    const char* format = recipe.scaling == Scaling::kNv ? "FP4" : "FP8";
    if (const int64_t count = differing_codes(recipe, device().compute_type, /*is_quick=*/true)) {
      fail(
          "self-test: the cast to {} differs from its reference implementation in {} elements; "
          "set run.fused_kernels=false to train without it",
          format, count);
    }
    if (recipe.emulated) continue;
    expect_close(fmt::format("the matmul in {}", format), matmul_error(recipe, /*is_quick=*/true),
                 kAllowedMatmulError, "precision.emulate=true");
  }
}

}  // namespace runtime
