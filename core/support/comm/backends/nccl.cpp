#include <torch/csrc/cuda/nccl.h>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "base/error.h"
#include "comm/backends/backends.h"
#include "comm/watchdog/flight_recorder.h"

namespace runtime {

namespace {

// We allocate the group's options and LibTorch fills them. They hold a struct that grows with NCCL.
void check_header_version() {
  const uint64_t version = torch::cuda::nccl::version();
  const std::pair<uint64_t, uint64_t> libtorch{version >> 32, version >> 16 & 0xFFFF},
      header{NCCL_MAJOR, NCCL_MINOR};
  if (header >= libtorch) return;
  fail(
      "this runtime was compiled with the header of NCCL {}.{}, but its LibTorch with that of "
      "{}.{}; build it again with -DNCCL_INCLUDE_DIR set to the folder of the newer nccl.h",
      header.first, header.second, libtorch.first, libtorch.second);
}

}  // namespace

std::vector<int64_t> nccl_algorithm_sizes() {
  return {1 << 10, 1 << 19, 1 << 25};
}

c10::intrusive_ptr<c10d::Backend> make_nccl(const Rendezvous& rendezvous) {
  check_header_version();
  // At normal priority, a collective would start only when a running kernel leaves it room.
  const auto options = c10d::ProcessGroupNCCL::Options::create(/*is_high_priority_stream=*/true);
  options->timeout = rendezvous.timeout;
  options->group_name = rendezvous.name;
  options->global_ranks_in_group.assign(rendezvous.world_ranks.begin(),
                                        rendezvous.world_ranks.end());
  auto backend = c10::make_intrusive<c10d::ProcessGroupNCCL>(rendezvous.store, rendezvous.rank,
                                                             rendezvous.size, options);
  // No call returns such an error. LibTorch's watchdog prints it, and aborts a minute later.
  rendezvous.recorder->add_alarm([weak = c10::weak_intrusive_ptr<c10d::ProcessGroupNCCL>(
                                      backend)]() -> const char* {
    const auto alive = weak.lock();
    if (!alive || alive->getError() == c10d::ErrorType::SUCCESS) return nullptr;
    return "NCCL failed; its own message is in this rank's output, and NCCL_DEBUG=WARN says more";
  });
  return backend;
}

}  // namespace runtime
