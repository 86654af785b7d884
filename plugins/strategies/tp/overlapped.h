// Linear layers whose all-gather or reduce-scatter is cut into pieces, so that each piece travels
// while the matmul of another runs.
#pragma once

#include <runtime/overlap.hpp>

namespace tp {

// Each rank's rows must be consecutive among the gathered rows. They travel in `chunks` pieces.
struct RowLayout {
  RowLayout(const rt::Group& group, const rt::Stream& rows, int64_t chunks);

  rt_range of(int32_t rank) const { return {starts[rank], starts[rank + 1] - starts[rank]}; }
  rt_range own() const { return of(group.rank()); }
  int64_t total() const { return starts.back(); }

  rt::Group group;
  std::vector<int64_t> starts;  // each rank's first row, and then the number of rows
  int64_t chunks;
};

// Takes this rank's rows, and returns all rows of its columns. It keeps only its own rows for the
// backward pass, which gathers them again.
std::unique_ptr<rt::Function> column_parallel(RowLayout rows, rt::Matmuls matmuls,
                                              const rt::Tensor& input);
// Takes all rows of this rank's columns, and returns its rows of the sum. It has one weight.
std::unique_ptr<rt::Function> row_parallel(RowLayout rows, rt::Matmuls matmuls,
                                           const rt::Tensor& input);

}  // namespace tp
