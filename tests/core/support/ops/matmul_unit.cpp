#include "ops/matmul.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randn.h>

#include <hwy/targets.h>

#include "ops/linear_notes.h"
#include "unit.h"

namespace runtime {
namespace {

// Layout 0 is row-major, 1 is column-major, and 2 has no dense direction.
at::Tensor random_matrix(int64_t rows, int64_t columns, int layout) {
  return layout == 0   ? at::randn({rows, columns + 3}).narrow(1, 1, columns)
         : layout == 1 ? at::randn({columns, rows}).t()
                       : at::randn({rows, columns, 2}).select(2, 1);
}

void check_matmul(int64_t rows, int64_t columns, int64_t depth, int variant) {
  const at::Tensor left = random_matrix(rows, depth, variant % 3);
  const at::Tensor right = random_matrix(depth, columns, variant / 3);
  const at::Tensor bias = variant % 4 == 1 ? at::randn({columns}) : at::Tensor();
  const bool accumulates = variant % 4 == 2;
  const at::Tensor framed = at::full({rows + 1, columns + 2}, accumulates ? 2 : NAN, at::kFloat);
  const at::Tensor result = framed.narrow(0, 0, rows).narrow(1, 1, columns);
  at::Tensor expected = left.to(at::kDouble).mm(right.to(at::kDouble)).add(accumulates ? 2 : 0);
  if (bias.defined()) expected = expected.add(bias);
  matmul_by_kernel(result, left, right, bias, accumulates);
  CHECK(result.sub(expected).abs().max().item<double>() < 1e-5 * std::sqrt(depth));
  // Nothing around the result is written.
  CHECK((accumulates ? framed.eq(2) : framed.isnan()).sum().item<int64_t>() ==
        framed.numel() - result.numel());
}

}  // namespace

TEST_CASE("our matmul matches fp64 in every layout on each instruction set") {
  at::set_num_threads(3);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    at::manual_seed(1);
    for (const auto& [rows, columns, depth] : std::vector<std::array<int64_t, 3>>{
             {1, 1, 1}, {6, 32, 4}, {23, 211, 387}, {4700, 17, 9}, {13, 700, 770}}) {
      for (int variant = 0; variant < 9; ++variant) {
        INFO(std::string(hwy::TargetName(target)), " ", rows, " ", columns, " ", variant);
        check_matmul(rows, columns, depth, variant);
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST_CASE("our matmul gives the same bits on any number of threads") {
  const at::Tensor left = at::randn({500, 400}), right = at::randn({400, 300});
  Tensors results;
  for (const int threads : {1, 3}) {
    at::set_num_threads(threads);
    matmul_by_kernel(results.emplace_back(at::randn({500, 300})), left, right, {}, false);
  }
  CHECK(results[0].equal(results[1]));
}

TEST_CASE("tensors are joined in place only if they follow each other") {
  const at::Tensor matrix = at::randn({6, 8});
  const Tensors rows = matrix.split_with_sizes({1, 2, 3}), columns = split_columns(matrix, {3, 5});
  CHECK(joined_in_place(rows, 0).equal(matrix));
  CHECK(joined_in_place(columns, 1).equal(matrix));
  CHECK_FALSE(joined_in_place({rows[0], rows[2]}, 0).defined());
  CHECK_FALSE(joined_in_place({rows[0], rows[1].clone()}, 0).defined());
  CHECK_FALSE(joined_in_place({columns[1], columns[0]}, 1).defined());
  CHECK_FALSE(joined_in_place({matrix.narrow(0, 0, 2), matrix.narrow(0, 1, 2)}, 1).defined());
}

}  // namespace runtime
