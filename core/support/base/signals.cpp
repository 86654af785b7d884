#include "base/signals.h"

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <string_view>
#include <tuple>

namespace runtime {
namespace {

constexpr int64_t kSamePressMilliseconds = 50;

std::atomic<int> caught = 0;
std::atomic<bool> announces_stop = false, quits_on_repeat = false;
InterruptCounter interrupts;

void note_signal(int signal) {
  if (signal == SIGINT && quits_on_repeat && interrupts.is_repeat()) _exit(128 + signal);
  if (caught.exchange(signal) != 0 || !announces_stop) return;
  constexpr std::string_view kNotice =
      "\nStopping after this step. Press Ctrl-C again to quit without saving.\n";
  const int earlier = errno;
  std::ignore = write(STDERR_FILENO, kNotice.data(), kNotice.size());
  errno = earlier;
}

}  // namespace

const std::vector<int>& stop_signals() {
  static const std::vector<int> signals = [] {
    std::vector<int> chosen{SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};
    struct sigaction inherited{};
    sigaction(SIGHUP, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) chosen.push_back(SIGHUP);
    return chosen;
  }();
  return signals;
}

bool InterruptCounter::is_repeat() {
  const int64_t now =
      std::chrono::steady_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
  int64_t first = 0;
  return !first_milliseconds_.compare_exchange_strong(first, now) &&
         now - first > kSamePressMilliseconds;
}

void catch_stop_signals(bool announces, bool has_own_launcher) {
  announces_stop = announces;
  quits_on_repeat = !has_own_launcher;
  struct sigaction action{};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  for (const int signal : stop_signals()) sigaction(signal, &action, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
}

void restore_stop_signals() {
  for (const int signal : stop_signals()) std::signal(signal, SIG_DFL);
}

int caught_stop_signal() {
  return caught;
}

}  // namespace runtime
