// What a linear layer and the CUDA kernels next to it tell each other, in notes on their tensors.
// A kernel that ignores a note still gives the right result.
#pragma once

#include "device/device.h"

namespace runtime {

struct OutputNote {
  bool has_bias = false;   // The layer needs the column sums of this output's gradient.
  bool is_joined = false;  // see RT_LINEAR_JOINS_OUTPUTS
};
void set_note(const at::Tensor& output, OutputNote note);
OutputNote note_of(const at::Tensor& tensor);

// `partial` is fp32 [parts, width], and its rows add up to the gradient's.
void set_column_sums(const at::Tensor& gradient, const at::Tensor& partial);
// Returns fp32 [width], from the partial sums if the gradient has not changed since.
at::Tensor column_sums(const at::Tensor& gradient);

// Returns ranges of columns that autograd does not take for views.
Tensors split_columns(const at::Tensor& matrix, const std::vector<int64_t>& widths);
// Returns the tensors' concatenation along `dimension` if they already lie that way in memory, and
// else an undefined tensor.
at::Tensor joined_in_place(const Tensors& tensors, int64_t dimension);

}  // namespace runtime
