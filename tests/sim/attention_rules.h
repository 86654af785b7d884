#pragma once

#include "gpus.h"
#include "operators.h"

namespace runtime::sim {

// Returns the query's dtype, after checking what all of LibTorch's fused attention operators need.
inline c10::ScalarType attention_type(const Call& call) {
  const c10::ScalarType type = call.tensor("query").scalar_type();
  call.require(gpus().capability >= 80, "it needs compute capability 8.0, but this GPU has {:.1f}",
               gpus().capability / 10.0);
  call.require(type == at::kBFloat16 || type == at::kHalf, "got {}, expected BFloat16 or Half",
               c10::toString(type));
  return type;
}

}  // namespace runtime::sim
