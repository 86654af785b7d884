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
      Cast plain = recipe.cast(operand, false, RandomKey(1));
      Cast transposed = recipe.cast(operand, true, RandomKey(1));
      // This makes some elements saturate.
      plain.scale = transposed.scale =
          largest_magnitude(matrix).div(2 * cuda::largest_of(plain.element));
      const BothWays fused = quantise(matrix, plain, transposed, /*finds_largest=*/true);
      const at::Tensor largest = largest_magnitude_unless(plain.scale.mul(0), matrix);
      const DeviceOverride unfused([](Device& d) { d.fused_kernels = false; });
      const BothWays reference = quantise(matrix, plain, transposed, /*finds_largest=*/true);
      for (const auto& [got, expected] :
           {std::pair(restore(fused.plain), restore(reference.plain)),
            {restore(fused.transposed), restore(reference.transposed)},
            {fused.largest, reference.largest},
            {largest, reference.largest}})
        count += got.ne(expected).sum().item<int64_t>();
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
