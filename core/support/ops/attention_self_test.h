#pragma once

#include "ops/flash_attention.h"

namespace runtime {

// Compares both passes of a kernel with the reference implementation on the CPU, and fails if they
// differ. It runs when the kernel is first used, since only then are its heads and its mask known.
void self_test_once(AttentionKernel kernel);

// Computes attention in plain ATen operators.
at::Tensor reference_attention(const at::Tensor& query, const at::Tensor& key,
                               const at::Tensor& value, const AttentionOptions& options);

}  // namespace runtime
