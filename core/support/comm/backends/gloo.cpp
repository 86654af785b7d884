#include <c10/util/ScopeExit.h>

#include <iostream>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "base/text.h"
#include "comm/backends/backends.h"

namespace runtime {

c10::intrusive_ptr<c10d::Backend> make_gloo(const Rendezvous& rendezvous) {
  using c10d::ProcessGroupGloo;
  const auto options = ProcessGroupGloo::Options::create(rendezvous.timeout);
  options->group_name = rendezvous.name;
  const char* interfaces = rendezvous.spans_nodes ? std::getenv("GLOO_SOCKET_IFNAME") : nullptr;
  for (const std::string& interface : split(interfaces != nullptr ? interfaces : "", ',')) {
    options->devices.push_back(ProcessGroupGloo::createDeviceForInterface(interface));
  }
  if (options->devices.empty()) {
    options->devices.push_back(ProcessGroupGloo::createDeviceForHostname(rendezvous.own_address));
  }
  // LibTorch 2.10's Gloo announces each connection on standard output, which is for results.
  std::streambuf* const results = std::cout.rdbuf(nullptr);
  const auto restore = c10::make_scope_exit([&] { std::cout.rdbuf(results); });
  return c10::make_intrusive<ProcessGroupGloo>(rendezvous.store, rendezvous.rank, rendezvous.size,
                                               options);
}

}  // namespace runtime
