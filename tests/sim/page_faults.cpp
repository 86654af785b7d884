#include "page_faults.h"

#include <csignal>

#include "memory.h"
#include "pinned.h"
#include "plugin/call.h"
#include "rules.h"

namespace runtime::sim {
namespace {

struct sigaction earlier_action;

// A fault on the GPU's memory comes from an access to a tensor, and never from within malloc. So it
// is safe to allocate here.
void on_page_fault(int signal, siginfo_t* info, void* /*context*/) {
  const void* address = info->si_code > 0 ? info->si_addr : nullptr;
  if (is_on_device(address)) {
    if (running_kernel != nullptr) return running_kernel->allow(address);
    const std::optional<CallSite> site = PluginCall::current();
    violate(Rule::kHostAccess,
            "the host{} touches {}. Use an operator, or copy it to main memory first",
            site && site->plugin != nullptr ? fmt::format(", in plugin {},", site->plugin) : "",
            describe_buffer(address));
  }
  check_pinned_access(address);
  sigaction(signal, &earlier_action, nullptr);
  if (info->si_code <= 0) raise(signal);  // a true fault happens again by itself
}

}  // namespace

void catch_page_faults() {
  struct sigaction action{}, before{};
  action.sa_sigaction = on_page_fault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &action, &before);
  if (before.sa_sigaction != on_page_fault) earlier_action = before;
}

}  // namespace runtime::sim
