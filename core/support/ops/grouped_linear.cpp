#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/linear.h>

#include "device/cuda.h"
#include "device/dry.h"
#include "ops/cuda_kernels.h"
#include "ops/deferred.h"
#include "ops/experts.h"
#include "ops/linear_notes.h"
#include "ops/matmul.h"

namespace runtime {
namespace {

// LibTorch's kernel has one thread for each group in a single block.
constexpr int64_t kMostGroups = 1023;

// LibTorch has its kernel for bf16 on compute capabilities 9 and 10. Elsewhere it loops over the
// groups, and waits for the device in each call.
bool has_grouped_kernel(const at::Tensor& weight) {
  if (!weight.is_cuda() || weight.scalar_type() != at::kBFloat16) return false;
  const int generation = cuda::compute_capability() / 10;
  return (generation == 9 || generation == 10) && weight.size(0) <= kMostGroups &&
         weight.size(1) % cuda::kWide == 0 && weight.size(2) % cuda::kWide == 0 &&
         weight.storage_offset() % cuda::kWide == 0;
}

at::Tensor dense_and_aligned(const at::Tensor& matrix) {
  const bool fits = matrix.stride(0) == matrix.size(1) && matrix.stride(1) == 1 &&
                    matrix.storage_offset() % cuda::kWide == 0;
  return fits ? matrix : empty_as(matrix).copy_(matrix);
}

// Computes the three matmuls of one layer. Outputs and their gradients come in ranges of columns.
class GroupedMatmuls {
 public:
  GroupedMatmuls(const at::Tensor& weight, ExpertGroups groups)
      : groups_(std::move(groups)),
        shape_(weight.sizes().vec()),
        is_grouped_(has_grouped_kernel(weight) && groups_.rows() > 0) {
    // Reading them here keeps the wait out of the backward pass.
    if (!is_grouped_ && !device().is_dry() && groups_.rows() > 0) groups_.counts();
  }

  Tensors forward(const at::Tensor& input, const at::Tensor& weight, int64_t count) const {
    const std::vector<int64_t> widths(count, shape_[1] / count);
    const bool is_joined = device().uses_cuda_kernels();
    Tensors outputs;
    if (is_grouped_) {
      outputs = {at::_grouped_mm(dense_and_aligned(input), weight.mT(), groups_.ends())};
    } else {
      for (const int64_t width : is_joined ? std::vector{shape_[1]} : widths)
        outputs.push_back(at::empty({input.size(0), width}, input.options()));
      for_each_matrix(outputs, [&](const Block& block, const at::Tensor& output) {
        matmul_into(output, block.rows_of(input), block.matrix_of(weight).t(), {});
      });
    }
    if (!is_joined || count == 1) return outputs;
    outputs = split_columns(outputs[0], widths);
    for (const at::Tensor& output : outputs) set_note(output, {.is_joined = true});
    return outputs;
  }

  at::Tensor input_gradient(const Tensors& gradients, const at::Tensor& weight) const {
    if (is_grouped_) return at::_grouped_mm(gradients[0], weight, groups_.ends());
    at::Tensor result = at::empty({groups_.rows(), shape_[2]}, gradients[0].options());
    for_each_matrix(gradients, [&](const Block& block, const at::Tensor& gradient) {
      matmul_into(block.rows_of(result), gradient, block.matrix_of(weight), {}, block.column > 0);
    });
    return result;
  }

  // Adds to `sum`, or overwrites all of it if it `is_blank`.
  void add_weight_gradient(const at::Tensor& sum, bool is_blank, const at::Tensor& input,
                           const Tensors& gradients) const {
    if (is_grouped_) {
      // On Blackwell, the matrix of an expert without rows is left unwritten.
      const at::Tensor term =
          at::_grouped_mm(gradients[0].t(), dense_and_aligned(input), groups_.ends())
              .masked_fill_(groups_.device_counts().eq(0).view({-1, 1, 1}), 0);
      is_blank ? sum.copy_(term) : sum.add_(term);
      return;
    }
    for (int64_t expert = 0; is_blank && !device().is_dry() && expert < shape_[0]; ++expert) {
      if (groups_.rows() == 0 || groups_.counts()[expert] == 0) sum[expert].zero_();
    }
    for_each_matrix(gradients, [&](const Block& block, const at::Tensor& gradient) {
      add_weight_gradient_to(block.matrix_of(sum), is_blank, block.rows_of(input), gradient);
    });
  }

  // Returns the gradients in the form that the two functions above take.
  Tensors prepare(const Tensors& gradients) const {
    if (!device().uses_cuda_kernels()) return gradients;
    at::Tensor joined = gradients.size() == 1 ? gradients[0] : joined_in_place(gradients, 1);
    if (!joined.defined()) joined = at::cat(gradients, 1);
    return {is_grouped_ ? dense_and_aligned(joined) : joined};
  }

 private:
  // One expert's rows, and a range of its outputs.
  struct Block {
    int64_t expert, row, rows, column, columns;

    at::Tensor rows_of(const at::Tensor& sorted) const { return sorted.narrow(0, row, rows); }
    at::Tensor matrix_of(const at::Tensor& stack) const {
      return stack[expert].narrow(0, column, columns);
    }
  };

  // Passes each block that has rows to `body`, with its part of `outputs`.
  template <typename Body>
  void for_each_matrix(const Tensors& outputs, const Body& body) const {
    if (device().is_dry())
      return dry::add_flops(2.0 * static_cast<double>(groups_.rows() * shape_[1] * shape_[2]));
    for (Block block{}; block.row < groups_.rows(); block.row += block.rows, ++block.expert) {
      block.rows = groups_.counts()[block.expert];
      block.column = 0;
      for (const at::Tensor& output : outputs) {
        block.columns = output.size(1);
        if (block.rows > 0) body(block, block.rows_of(output));
        block.column += block.columns;
      }
    }
  }

  ExpertGroups groups_;
  std::vector<int64_t> shape_;
  bool is_grouped_;
};

Tensors reference_grouped_linear(const at::Tensor& input, const at::Tensor& weight,
                                 const ExpertGroups& groups, int64_t output_count) {
  Tensors parts = input.split_with_sizes(groups.counts());
  const Tensors matrices = weight.unbind();
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = at::linear(parts[i], matrices[i]);
  return at::cat(parts).tensor_split(output_count, 1);
}

}  // namespace

Tensors grouped_linear(const at::Tensor& input, const Weight& weight, const ExpertGroups& groups,
                       int64_t output_count) {
  expect_shape(input, {groups.rows(), -1}, "grouped_linear: the input");
  expect_shape(weight.value, {groups.size(), -1, input.size(1)}, "grouped_linear: the weight");
  if (output_count < 1 || weight.value.size(1) % output_count != 0)
    fail("grouped_linear: got {} outputs, expected a divisor of the width {}", output_count,
         weight.value.size(1));
  if (input.dtype() != weight.value.dtype())
    fail("grouped_linear: the input must have the weight's type");
  if (!device().fused_kernels)
    return reference_grouped_linear(input, weight.value, groups, output_count);

  const GroupedMatmuls matmuls(weight.value, groups);
  const auto forward = [&] {
    return ForwardResult{
        compute_or_replay([&] { return matmuls.forward(input, weight.value, output_count); }),
        {needs_gradient(weight.value) ? input : at::Tensor(), weight.value}};
  };
  const auto backward = [matmuls, buffer = weight.gradient, is_blank = weight.is_blank,
                         input_trains = input.requires_grad()](const Tensors& saved,
                                                               const Tensors& given) {
    const Tensors gradients = matmuls.prepare(given);
    Tensors results(2);
    if (input_trains) results[0] = matmuls.input_gradient(gradients, saved[1]);
    if (!saved[0].defined()) return results;
    if (!buffer.defined()) {
      results[1] = empty_as(saved[1]);
      matmuls.add_weight_gradient(results[1], /*is_blank=*/true, saved[0], gradients);
      return results;
    }
    run_or_defer([=, rows = saved[0]] {
      matmuls.add_weight_gradient(buffer, is_blank != nullptr && std::exchange(*is_blank, false),
                                  rows, gradients);
    });
    return results;
  };
  return differentiable({input, weight.value}, forward, backward);
}

}  // namespace runtime
