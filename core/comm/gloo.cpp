#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "comm/backends.h"

namespace runtime {

c10::intrusive_ptr<c10d::Backend> make_gloo(const Rendezvous& rendezvous) {
  using c10d::ProcessGroupGloo;
  const auto options = ProcessGroupGloo::Options::create(rendezvous.timeout);
  options->group_name = rendezvous.name;
  options->devices.push_back(ProcessGroupGloo::createDeviceForHostname("127.0.0.1"));
  return c10::make_intrusive<ProcessGroupGloo>(rendezvous.store, rendezvous.rank, rendezvous.size,
                                               options);
}

}  // namespace runtime
