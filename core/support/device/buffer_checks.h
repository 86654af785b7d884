// Implements run.check_buffers, which makes every asynchronous operation behave in the worst way
// that it legally could.
#pragma once

#include <ATen/core/Tensor.h>

#include "device/work.h"

namespace runtime {

using Starter = std::function<Work(const at::Tensor& output, const at::Tensor& input)>;

// Starts an operation on contiguous tensors, of which one may be undefined. With the checks on, it
// starts at a random time and works on copies: the output is NaN until the wait, and the wait fails
// if either tensor was changed or freed.
Work start_checked(const char* operation, const at::Tensor& output, const at::Tensor& input,
                   const Starter& start);

// Does the same for an operation on several tensors.
using ListStarter = std::function<Work(const std::vector<at::Tensor>& outputs,
                                       const std::vector<at::Tensor>& inputs)>;
Work start_checked(const char* operation, const std::vector<at::Tensor>& outputs,
                   const std::vector<at::Tensor>& inputs, const ListStarter& start);

// With the checks on, fills a contiguous tensor with NaN.
void poison(const at::Tensor& tensor);

}  // namespace runtime
