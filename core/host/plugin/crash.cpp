#include "plugin/crash.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <tuple>
#include <vector>

#include "base/handle.h"

namespace runtime {
namespace {

constexpr std::array<std::pair<int, const char*>, 5> kCrashes{{{SIGSEGV, "a segmentation fault"},
                                                               {SIGBUS, "a bus error"},
                                                               {SIGFPE, "an arithmetic fault"},
                                                               {SIGILL, "an illegal instruction"},
                                                               {SIGABRT, "an abort"}}};

std::array<struct sigaction, kCrashes.size()> earlier_actions;
const std::thread::id training_thread = std::this_thread::get_id();
std::array<std::atomic<const char*>, 3> on_training_thread;  // a CallSite's fields
thread_local bool calls_plugins = false;

void write_report(const CallSite& site, const char* cause) {
  std::array<char, 1024> line{};
  char* end = line.data();
  const auto add = [&](const char* label, const char* text) {
    if (text != nullptr) end = fmt::format_to_n(end, &line.back() - end, "{}{}", label, text).out;
  };
  add("error: plugin ", site.plugin);
  add(" crashed with ", cause);
  add(", in ", site.function);
  add(" of ", site.subject);
  add(", while it called ", running_host_function());
  add(", on another thread", calls_plugins ? nullptr : "");
  *end++ = '\n';
  std::ignore = write(STDERR_FILENO, line.data(), end - line.data());
}

CallSite running_site() {
  if (calls_plugins) return PluginCall::current().value_or(CallSite{});
  return {on_training_thread[0], on_training_thread[1], on_training_thread[2]};
}

// Without this handler, a plugin's exit(0) would look like a finished run.
void on_exit_call() {
  const CallSite site = running_site();
  if (site.plugin == nullptr) return;
  write_report(site, "a call of exit");
  _exit(RT_FAILED);
}

void on_crash(int signal, siginfo_t* info, void* /*context*/) {
  const CallSite site = running_site();
  const bool is_from_outside = info->si_code <= 0 && info->si_pid != getpid();
  for (size_t i = 0; i < kCrashes.size(); ++i) {
    if (kCrashes[i].first != signal) continue;
    if (site.plugin != nullptr && !is_from_outside) write_report(site, kCrashes[i].second);
    sigaction(signal, &earlier_actions[i], nullptr);
  }
  // A fault recurs on return, so a core dump or a sanitizer shows where it really happened.
  if (info->si_code <= 0) raise(signal);
}

class SignalStack {
 public:
  SignalStack() {
    stack_t present{};
    if (sigaltstack(nullptr, &present) != 0 || present.ss_flags != SS_DISABLE) return;
    memory_.resize(1 << 16);
    const stack_t stack{.ss_sp = memory_.data(), .ss_size = memory_.size()};
    sigaltstack(&stack, nullptr);
  }
  SignalStack(const SignalStack&) = delete;
  SignalStack& operator=(const SignalStack&) = delete;
  ~SignalStack() {
    const stack_t none{.ss_flags = SS_DISABLE};
    if (!memory_.empty()) sigaltstack(&none, nullptr);
  }

 private:
  std::vector<char> memory_;
};

}  // namespace

void report_crashes_on_this_thread() {
  if (std::exchange(calls_plugins, true)) return;
  thread_local const SignalStack stack;
  [[maybe_unused]] static const bool is_installed = [] {
    struct sigaction action{};
    action.sa_sigaction = on_crash;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (size_t i = 0; i < kCrashes.size(); ++i)
      sigaction(kCrashes[i].first, &action, &earlier_actions[i]);
    return std::atexit(on_exit_call) == 0;
  }();
}

void note_running_plugin(const std::optional<CallSite>& site) {
  if (std::this_thread::get_id() != training_thread) return;
  const auto [plugin, function, subject] = site.value_or(CallSite{});
  on_training_thread[0].store(plugin, std::memory_order_relaxed);
  on_training_thread[1].store(function, std::memory_order_relaxed);
  on_training_thread[2].store(subject, std::memory_order_relaxed);
}

}  // namespace runtime
