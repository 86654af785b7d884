// _scaled_mm: cuBLASLt's matmul of FP8 and FP4 codes, with the layouts of their scales.
#include <ATen/ops/empty.h>

#include "gpus.h"
#include "operators.h"

namespace runtime::sim {
namespace {

constexpr int64_t kAlignment = 16;  // of addresses and leading dimensions in bytes, and of sizes

enum class Layout : uint8_t { kTensor, kRows, kRuns128, kTiles128, kMx, kNv };

int64_t ceil_div(int64_t count, int64_t divisor) {
  return (count + divisor - 1) / divisor;
}

bool is_fp8(const at::Tensor& codes) {
  return codes.scalar_type() == at::kFloat8_e4m3fn || codes.scalar_type() == at::kFloat8_e5m2;
}

bool is_fp4(const at::Tensor& codes) {
  return codes.scalar_type() == at::kFloat4_e2m1fn_x2;
}

bool is_aligned(const at::Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % kAlignment == 0;
}

// The left operand, or the right one transposed: [rows, the summed dimension].
struct Operand {
  at::Tensor codes, scales;

  int64_t rows() const { return codes.size(0); }
  int64_t columns() const { return codes.size(1) * (is_fp4(codes) ? 2 : 1); }

  bool has_fp32_scales(std::array<int64_t, 2> sizes, std::array<int64_t, 2> strides) const {
    const auto fits = [&](int dim) {
      return scales.size(dim) == sizes[dim] &&
             (sizes[dim] <= 1 || scales.stride(dim) == strides[dim]);
    };
    return is_fp8(codes) && scales.scalar_type() == at::kFloat && scales.dim() == 2 && fits(0) &&
           fits(1);
  }

  bool has_byte_scales(c10::ScalarType type, int64_t block) const {
    return scales.scalar_type() == type && scales.is_contiguous() &&
           scales.numel() == ceil_div(rows(), 128) * 128 * ceil_div(columns(), 4 * block) * 4;
  }

  bool has(Layout layout) const {
    const int64_t runs = ceil_div(columns(), 128);
    switch (layout) {
      case Layout::kTensor:
        return is_fp8(codes) && scales.scalar_type() == at::kFloat && scales.numel() == 1;
      case Layout::kRows:
        return has_fp32_scales({rows(), 1}, {1, 1});
      case Layout::kRuns128:
        return has_fp32_scales({rows(), runs}, {1, rows()});
      case Layout::kTiles128:
        return has_fp32_scales({ceil_div(rows(), 128), runs}, {runs, 1});
      case Layout::kMx:
        return has_byte_scales(at::kFloat8_e8m0fnu, 32);
      default:
        return is_fp4(codes) && has_byte_scales(at::kFloat8_e4m3fn, 16);
    }
  }

  at::Tensor decoded() const {
    if (!is_fp4(codes)) return codes.to(at::kFloat);
    constexpr std::array<float, 8> kSizes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
    const at::Tensor bytes = codes.view(at::kByte).contiguous();
    const auto* pairs = bytes.const_data_ptr<uint8_t>();
    at::Tensor values = at::empty({rows(), columns()}, at::kFloat);
    for (int64_t i = 0; float& value : std::span(values.data_ptr<float>(), values.numel())) {
      const int code = pairs[i / 2] >> i % 2 * 4;
      value = (code & 8) != 0 ? -kSizes[code & 7] : kSizes[code & 7];
      ++i;
    }
    return values;
  }

  // Byte scales lie in tiles of 128 rows and 4 blocks. Within a tile, a scale is at
  // 16 * (row % 32) + 4 * (row / 32) + block.
  at::Tensor untiled(int64_t block) const {
    const int64_t blocks = ceil_div(columns(), block), tiles_across = ceil_div(blocks, 4);
    const at::Tensor flat = scales.to(at::kFloat);
    at::Tensor plain = at::empty({rows(), blocks}, at::kFloat);
    const auto* from = flat.const_data_ptr<float>();
    auto* to = plain.data_ptr<float>();
    for (int64_t row = 0; row < rows(); ++row) {
      for (int64_t i = 0; i < blocks; ++i) {
        const int64_t tile = row / 128 * tiles_across + i / 4;
        *to++ = from[512 * tile + 16 * (row % 32) + 4 * (row % 128 / 32) + i % 4];
      }
    }
    return plain;
  }

  at::Tensor values(Layout layout) const {
    if (layout == Layout::kTensor || layout == Layout::kRows)
      return decoded().mul(scales.reshape({-1, 1}));
    const int64_t block = layout == Layout::kMx ? 32 : layout == Layout::kNv ? 16 : 128;
    const at::Tensor by_row = layout == Layout::kRuns128 ? scales
                              : layout == Layout::kTiles128
                                  ? scales.repeat_interleave(128, 0).narrow(0, 0, rows())
                                  : untiled(block);
    return decoded().mul(by_row.repeat_interleave(block, 1).narrow(1, 0, columns()));
  }

  std::string describe() const {
    return fmt::format("{}{} with scales {}{} of strides {}", c10::toString(codes.scalar_type()),
                       codes.sizes().vec(), c10::toString(scales.scalar_type()),
                       scales.sizes().vec(), scales.strides().vec());
  }
};

// The first pair that fits counts, as in LibTorch.
std::pair<Layout, Layout> layouts_of(const Call& call, const Operand& a, const Operand& b) {
  using enum Layout;
  constexpr std::array<std::pair<Layout, Layout>, 7> kPairs{{{kTensor, kTensor},
                                                             {kRows, kRows},
                                                             {kTiles128, kRuns128},
                                                             {kRuns128, kTiles128},
                                                             {kRuns128, kRuns128},
                                                             {kMx, kMx},
                                                             {kNv, kNv}}};
  const auto* pair = std::ranges::find_if(
      kPairs, [&](const auto& both) { return a.has(both.first) && b.has(both.second); });
  call.require(
      pair != kPairs.end(),
      "got {} and, transposed, {}; expected scales by tensor, by row, or by blocks of 128, "
      "32 or 16",
      a.describe(), b.describe());
  return *pair;
}

void check_hardware(const Call& call, Layout layout) {
  const int capability = gpus().capability;
  const bool is_by_128 = layout == Layout::kRuns128 || layout == Layout::kTiles128;
  const bool is_by_bytes = layout == Layout::kMx || layout == Layout::kNv;
  call.require(is_by_128 ? capability / 10 == 9 : capability >= (is_by_bytes ? 100 : 89),
               "these scales need compute capability {}, but this GPU has {:.1f}",
               is_by_128     ? "9.0"
               : is_by_bytes ? "10.0 or more"
                             : "8.9 or more",
               capability / 10.0);
}

void check_codes(const Call& call, const at::Tensor& left, const at::Tensor& right) {
  call.require(left.dim() == 2 && right.dim() == 2 && left.size(1) == right.size(0) &&
                   right.size(0) % kAlignment == 0 && right.size(1) % kAlignment == 0,
               "got {} and {}, expected matrices [m, k] and [k, n] with k and n multiples of 16",
               left.sizes().vec(), right.sizes().vec());
  call.require(
      (is_fp8(left) && is_fp8(right) &&
       (left.scalar_type() != at::kFloat8_e5m2 || right.scalar_type() != at::kFloat8_e5m2)) ||
          (is_fp4(left) && is_fp4(right)),
      "got {} and {}, expected FP4, or FP8 of which at most one is E5M2",
      c10::toString(left.scalar_type()), c10::toString(right.scalar_type()));
  call.require(!is_fp4(left) || !call["use_fast_accum"].toBool(), "FP4 has no fast accumulation");
  for (const at::Tensor& matrix : {left, right.t()}) {
    call.require(matrix.numel() == 0 || (matrix.stride(1) == 1 &&
                                         matrix.stride(0) % kAlignment == 0 && is_aligned(matrix)),
                 "got the strides {} and {}, expected a row-major and a column-major matrix, "
                 "aligned to 16 bytes",
                 left.strides().vec(), right.strides().vec());
  }
}

Tensors scaled_mm(Call& call) {
  const at::Tensor left = call.tensor("self"), right = call.tensor("mat2");
  const at::Tensor bias = call.tensor("bias"), right_scales = call.tensor("scale_b");
  check_codes(call, left, right);
  const bool transposes = right_scales.dim() == 2 && right_scales.scalar_type() == at::kFloat;
  const Operand a{left, call.tensor("scale_a")};
  const Operand b{right.t(), transposes ? right_scales.t() : right_scales};
  const auto [of_a, of_b] = layouts_of(call, a, b);
  check_hardware(call, of_a);
  if (of_a != Layout::kTensor) {
    call.require(is_aligned(a.scales) && is_aligned(b.scales),
                 "expected scales that are aligned to 16 bytes");
  }
  if (of_a == Layout::kRuns128 || of_a == Layout::kTiles128) {
    call.require(a.rows() % 4 == 0, "got {} rows, expected a multiple of 4 for blocks of 128",
                 a.rows());
  }
  const c10::ScalarType type =
      call["out_dtype"].toOptional<c10::ScalarType>().value_or(left.scalar_type());
  call.require((type == at::kFloat || type == at::kBFloat16 || type == at::kHalf) &&
                   call["scale_result"].isNone(),
               "got out_dtype {}, but the simulator has only unscaled results of 16 or 32 bits",
               c10::toString(type));
  at::Tensor result = a.values(of_a).mm(b.values(of_b).t());
  if (!bias.defined()) return {result.to(type)};
  call.require(type != at::kFloat && bias.scalar_type() == type && bias.numel() == b.rows() &&
                   bias.is_contiguous() && is_aligned(bias),
               "got a bias of {}{} for a result of {}, expected {} dense elements of the result's "
               "16-bit type, aligned to 16 bytes",
               c10::toString(bias.scalar_type()), bias.sizes().vec(), c10::toString(type),
               b.rows());
  return {result.add_(bias.view(-1)).to(type)};
}

const OperatorRule kScaledMm({"_scaled_mm"}, scaled_mm);

}  // namespace
}  // namespace runtime::sim
