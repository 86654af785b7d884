#include "preflight/format_checks.h"

#include <ATen/Context.h>
#include <ATen/ops/randn.h>

#include "preflight/kernel_checks.h"
#include "quantise/linear.h"

namespace runtime {
namespace {

// Returns a random matrix whose blocks need different scales.
at::Tensor uneven(int64_t rows, int64_t columns, c10::ScalarType type) {
  return to_device(at::randn({rows, columns})
                       .mul(at::randn({rows, 1}).exp())
                       .mul(at::randn({columns}).exp())
                       .to(type));
}

Tensors run_layer(const Recipe& recipe, bool is_quick) {
  at::manual_seed(3);
  Tensors results;
  const CheckInputs given{at::kBFloat16, at::kBFloat16, is_quick};
  for (const auto& [rows, in, out] :
       given.cases<std::array<int64_t, 3>>({{37, 50, 9}}, {{384, 640, 256}})) {
    both_passes(
        given, {uneven(rows, in, given.type), uneven(out, in, given.type), given.normal({out})},
        [&](const Tensors& x) {
          return quantised_linear(x[0], {{{x[1]}, {x[2]}}}, {recipe, RandomKey(1)});
        },
        results);
  }
  return results;
}

}  // namespace

std::vector<std::pair<std::string, Recipe>> checked_recipes() {
  return {{"FP8, one scale", {Scaling::kTensor, Element::kE4M3, Element::kE5M2}},
          {"FP8, blocks of 128", {Scaling::kBlock128, Element::kE4M3, Element::kE4M3}},
          {"MXFP8", {Scaling::kMx, Element::kE4M3, Element::kE4M3}},
          {"NVFP4", {Scaling::kNv, Element::kE2M1, Element::kE2M1}}};
}

int64_t differing_codes(const Recipe& recipe, c10::ScalarType type, bool is_quick) {
  at::manual_seed(3);
  int64_t count = 0;
  for (const auto& [rows, columns] :
       CheckInputs{type, type, is_quick}.cases<std::array<int64_t, 2>>(
           {{37, 48}}, {{1, 1}, {37, 50}, {130, 264}})) {
    const at::Tensor matrix = uneven(rows, columns, type);
    for (const Operand operand : {kInput, kWeight, kGradient}) {
      for (const bool transposed : {false, true}) {
        Cast cast = recipe.cast(operand, transposed, RandomKey(1));
        cast.scale = largest_magnitude(matrix).div(
            2 * cuda::largest_of(cast.element));  // This makes some elements saturate.
        const Quantised fused = quantise(matrix, cast);
        const Quantised reference = [&] {
          const DeviceOverride unfused([](Device& d) { d.fused_kernels = false; });
          return quantise(matrix, cast);
        }();
        count += restore(fused).ne(restore(reference)).sum().item<int64_t>();
      }
    }
  }
  return count;
}

double matmul_error(Recipe recipe, bool is_quick) {
  const Tensors got = run_layer(recipe, is_quick);
  recipe.emulated = true;
  return worst_difference(got, run_layer(recipe, is_quick));
}

}  // namespace runtime
