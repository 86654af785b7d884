#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "comm/backends.h"

namespace runtime {

c10::intrusive_ptr<c10d::Backend> make_nccl(const Rendezvous& rendezvous) {
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = rendezvous.timeout;
  options->group_name = rendezvous.name;
  return c10::make_intrusive<c10d::ProcessGroupNCCL>(rendezvous.store, rendezvous.rank,
                                                     rendezvous.size, options);
}

}  // namespace runtime
