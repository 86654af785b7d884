// run.check_buffers: the worst that asynchronous work may do to its tensors, done every time.
#pragma once

#include <ATen/core/Tensor.h>

#include "device/work.h"

namespace runtime {

using Starter = std::function<Work(const at::Tensor& output, const at::Tensor& input)>;

// Starts an operation on dense tensors, of which one may be undefined. With the checks on, it
// starts at a random time and works on copies: the output is NaN until the wait, and the wait fails
// if either tensor was changed or freed.
Work start_checked(const char* operation, const at::Tensor& output, const at::Tensor& input,
                   const Starter& start);

// With the checks on, fills a dense tensor with NaN.
void poison(const at::Tensor& tensor);

}  // namespace runtime
