// FP8 and FP4, against values worked out from the formats' definitions alone.
#include <ATen/Context.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randn.h>

#include <bit>

#include "preflight/format_checks.h"
#include "quantise/matmul.h"
#include "unit.h"

namespace runtime {
namespace {

// Returns the finite values from 0 up, in the order of their codes.
std::vector<double> values_of(Element element) {
  const auto [exponent_bits, mantissa_bits, not_finite] =
      element == Element::kE4M3   ? std::array{4, 3, 1}
      : element == Element::kE5M2 ? std::array{5, 2, 4}
                                  : std::array{2, 1, 0};
  const int bias = (1 << (exponent_bits - 1)) - 1, steps = 1 << mantissa_bits;
  std::vector<double> values;
  for (int code = 0; code < (steps << exponent_bits) - not_finite; ++code) {
    const int exponent = code / steps;
    values.push_back(std::ldexp(code % steps + (exponent > 0 ? steps : 0),
                                std::max(exponent, 1) - bias - mantissa_bits));
  }
  return values;
}

// Ties round to the even code, and large values saturate.
double nearest(Element element, double x) {
  const std::vector<double> values = values_of(element);
  size_t best = 0;
  for (size_t code = 1; code < values.size(); ++code) {
    const double middle = (values[code - 1] + values[code]) / 2;
    if (std::abs(x) > middle || (std::abs(x) == middle && code % 2 == 0)) best = code;
  }
  return std::copysign(values[best], x);
}

// Both the kernel and its reference implementation must dequantise to `expected`.
void check_restores(const at::Tensor& x, const Cast& cast, const at::Tensor& expected) {
  for (const bool by_kernel : {false, true}) {
    const DeviceOverride kernels([&](Device& d) { d.cuda_kernels_on_cpu = by_kernel; });
    const at::Tensor got = restore(quantise(x, cast)).narrow(1, 0, expected.size(1));
    CHECK_MESSAGE(got.to(at::kDouble).allclose(expected, 1e-6, 0), by_kernel);
  }
}

at::Tensor by_definition(const at::Tensor& x, const Cast& cast, int64_t height, int64_t width) {
  const double top = values_of(cast.element).back();
  const double outer = x.abs().max().item<double>() / (6 * 448);
  at::Tensor expected = x.to(at::kDouble);
  for (const at::Tensor& band : expected.split(height)) {
    for (const at::Tensor& block : band.split(width, 1)) {
      const double exact = block.abs().max().item<double>() / top;
      const double scale = cast.scaling == Scaling::kTensor ? exact
                           : cast.scaling == Scaling::kNv
                               ? nearest(Element::kE4M3, exact / outer) * outer
                               : std::exp2(std::ceil(std::log2(exact)));
      auto items = block.accessor<double, 2>();
      for (int64_t i = 0; i < block.numel(); ++i) {
        double& item = items[i / block.size(1)][i % block.size(1)];
        if (item != 0) item = nearest(cast.element, item / scale) * scale;
      }
    }
  }
  return expected;
}

}  // namespace

TEST_CASE("each element type rounds to its nearest value with ties to even, and saturates") {
  for (const auto& [element, top] :
       {std::pair(Element::kE4M3, 448.0), {Element::kE5M2, 57344.0}, {Element::kE2M1, 6.0}}) {
    const std::vector<double> values = values_of(element);
    REQUIRE(values.back() == top);
    std::vector<double> given{top * 1.01, -top * 100};
    for (size_t code = 1; code < values.size(); ++code) {
      const double middle = (values[code - 1] + values[code]) / 2;
      given.insert(given.end(), {values[code], middle, -middle, middle * 0.999, middle * -1.001});
    }
    std::vector<double> expected = given;
    for (double& x : expected) x = nearest(element, x);
    check_restores(host_tensor(given).to(at::kFloat).unsqueeze(0),
                   {element, Scaling::kTensor, at::full({}, 1, at::kFloat)},
                   host_tensor(expected).unsqueeze(0));
  }
}

TEST_CASE("each scaling gives the values of its definition along either axis") {
  at::manual_seed(4);
  const at::Tensor x =
      at::randn({140, 150}).mul(at::randn({140, 1}).exp()).mul(at::randn({150}).exp());
  x.narrow(0, 16, 16).narrow(1, 32, 32).zero_();
  struct Case {
    Element element;
    Scaling scaling;
    int64_t height, width;
  };
  for (const auto& [element, scaling, height, width] :
       {Case{Element::kE4M3, Scaling::kTensor, 999, 999},
        {Element::kE5M2, Scaling::kTensor, 999, 999},
        {Element::kE4M3, Scaling::kBlock128, 1, 128},
        {Element::kE4M3, Scaling::kBlock128, 128, 128},
        {Element::kE4M3, Scaling::kMx, 1, 32},
        {Element::kE5M2, Scaling::kMx, 1, 32},
        {Element::kE2M1, Scaling::kNv, 1, 16},
        {Element::kE2M1, Scaling::kNv, 16, 16}}) {
    for (const bool transposed : {false, true}) {
      INFO(height, " x ", width, ", transposed: ", transposed);
      const Cast cast{element, scaling, largest_magnitude(x).div(values_of(element).back()),
                      height > 1 && height < 999, transposed};
      check_restores(x, cast, by_definition(transposed ? x.t() : x, cast, height, width));
    }
  }
}

TEST_CASE("the rotation is Hadamard's matrix after random signs") {
  at::manual_seed(4);
  std::vector<double> entries;
  for (uint32_t i = 0; i < 256; ++i) {
    const int flips =
        std::popcount(i / 16 & i % 16) + static_cast<int>(cuda::kHadamardSigns >> i / 16 & 1);
    entries.push_back(flips % 2 == 0 ? 0.25 : -0.25);
  }
  const at::Tensor x = at::randn({48, 5});
  const at::Tensor rotated =
      x.t().to(at::kDouble).reshape({-1, 16}).mm(host_tensor(entries).view({16, 16})).view({5, 48});
  const Cast cast{Element::kE2M1, Scaling::kNv, {}, false, /*transposed=*/true, /*rotated=*/true};
  check_restores(x, cast, by_definition(rotated, cast, 1, 16));
}

TEST_CASE("stochastic rounding gives one of the two neighbours without bias") {
  const std::vector<double> given{0.1, -0.7, 1.25, 2.9, -3.5, 4.2, 6, 1.5};
  const std::vector<double> gaps{0.5, 0.5, 0.5, 1, 1, 2, 1e-9, 1e-9};
  const at::Tensor x = host_tensor(given).to(at::kFloat).expand({20000, 8});
  const at::Tensor got = restore(quantise(x, {.element = Element::kE2M1,
                                              .scaling = Scaling::kTensor,
                                              .scale = at::full({}, 1, at::kFloat),
                                              .dither = RandomKey(7)}))
                             .narrow(1, 0, 8);
  CHECK(got.sub(x).abs().lt(host_tensor(gaps)).all().item<bool>());
  // The limit is at least four standard errors of the mean.
  CHECK(got.mean(0)
            .sub(x[0])
            .abs()
            .le(host_tensor(gaps).mul(2 / std::sqrt(20000)))
            .all()
            .item<bool>());
}

TEST_CASE(
    "the cast kernel matches its reference bit for bit in each dtype when compiled for the CPU") {
  const DeviceOverride kernels([](Device& d) { d.cuda_kernels_on_cpu = true; });
  for (const auto& [name, recipe] : checked_recipes()) {
    for (const c10::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf})
      CHECK_MESSAGE(differing_codes(recipe, type) == 0, name);
  }
}

TEST_CASE("zeros stay zeros in every format, and NaN and infinity propagate") {
  for (const bool by_kernel : {true, false}) {
    const DeviceOverride kernels([&](Device& d) { d.cuda_kernels_on_cpu = by_kernel; });
    for (const auto& [name, recipe] : checked_recipes()) {
      for (const float special : {0.0F, NAN, -INFINITY}) {
        const at::Tensor x = at::full({3, 40}, special == 0 ? 0 : 1, at::kFloat);
        x[1][20] = special;
        Cast cast = recipe.cast(kGradient, /*transposed=*/false, RandomKey(1));
        cast.scale = largest_magnitude(x);
        const Quantised quantised = quantise(x, cast);
        const auto sum =
            quantised_matmul(quantised, quantised, {}, at::kFloat, true).sum().item<float>();
        CHECK_MESSAGE((special == 0 ? sum == 0 : std::isnan(sum)), name, special);
      }
    }
  }
}

}  // namespace runtime
