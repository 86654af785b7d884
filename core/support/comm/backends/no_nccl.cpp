// A build without CUDA links this instead of nccl.cpp.
#include "base/error.h"
#include "comm/backends/backends.h"

namespace runtime {

std::vector<int64_t> nccl_algorithm_sizes() {
  fail("this build has no NCCL; build against a CUDA LibTorch");
}

c10::intrusive_ptr<c10d::Backend> make_nccl(const Rendezvous& /*rendezvous*/) {
  fail("this build has no NCCL; build against a CUDA LibTorch");
}

}  // namespace runtime
