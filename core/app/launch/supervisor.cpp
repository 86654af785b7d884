#include "launch/supervisor.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>

namespace runtime {
namespace {

// A rank that exits with this status has left its error in the shared memory.
constexpr int kExplained = 111;
constexpr auto kGrace = std::chrono::seconds(2);

void check_call(bool succeeded, const char* action) {
  if (!succeeded) fail("cannot {}: {}", action, std::strerror(errno));
}

}  // namespace

struct Supervisor::FirstFailure {
  std::atomic<bool> is_claimed = false;
  std::atomic<int> exit_status = 0;  // set last
  std::array<char, 1 << 20> message;
};

Supervisor::Supervisor() {
  void* memory = mmap(nullptr, sizeof(FirstFailure), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  check_call(memory != MAP_FAILED, "share memory with the ranks");
  failure_ = new (memory) FirstFailure;
  std::signal(SIGCHLD, SIG_DFL);  // waitpid() would not work if SIGCHLD were inherited as ignored.
  sigemptyset(&signals_);
  sigaddset(&signals_, SIGCHLD);
  for (const int signal : stop_signals()) sigaddset(&signals_, signal);
  sigprocmask(SIG_BLOCK, &signals_, &earlier_signals_);
}

Supervisor::~Supervisor() {
  for (const auto& [process, rank] : running_) kill(process, SIGKILL);
  for (const auto& [process, rank] : running_) waitpid(process, nullptr, 0);
  sigprocmask(SIG_SETMASK, &earlier_signals_, nullptr);
  munmap(failure_, sizeof(FirstFailure));
}

void Supervisor::start(int rank, const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t parent = getpid(), process = fork();
  check_call(process >= 0, "start a rank");
  if (process > 0) {
    running_[process] = rank;
    return;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(RT_FAILED);
  std::signal(SIGINT, SIG_DFL);  // A shell's background job starts with SIGINT ignored.
  sigprocmask(SIG_SETMASK, &earlier_signals_, nullptr);
  try {
    body();
    std::fflush(nullptr);
    _exit(0);
  } catch (...) {
    std::fflush(nullptr);
    end_rank(current_error());
  }
}

void Supervisor::end_rank(const Error& error) {
  if (!failure_->is_claimed.exchange(true)) {
    std::snprintf(failure_->message.data(), failure_->message.size(), "%s", error.what());
    failure_->exit_status = error.exit_status();
  }
  // Another of this rank's threads may be the one that is writing.
  for (int i = 0; i < 1000 && failure_->exit_status == 0; ++i) usleep(1000);
  _exit(kExplained);
}

void Supervisor::wait() {
  std::signal(SIGPIPE, SIG_IGN);  // The ranks die with this process, and may be saving.
  while (!running_.empty() && failure_->exit_status == 0) {
    const int signal = sigwaitinfo(&signals_, nullptr);
    if (signal > 0 && signal != SIGCHLD) pass_on(signal);
    reap();
  }
  // The cause may be a rank that was killed, whose peers notice before it can be reaped.
  const auto deadline = std::chrono::steady_clock::now() + kGrace;
  while (!running_.empty() && std::chrono::steady_clock::now() < deadline) {
    usleep(5000);
    reap();
  }
  if (failure_->exit_status != 0) throw Error(failure_->exit_status, failure_->message.data());
}

void Supervisor::pass_on(int signal) {
  if (signal == SIGINT && interrupts_.is_repeat()) {
    throw Error(128 + signal, "quit at once, without saving");
  }
  stop_signal_ = signal;
  for (const auto& [process, rank] : running_) kill(process, signal);
}

void Supervisor::reap() {
  int status = 0;
  for (pid_t process = 0; (process = waitpid(-1, &status, WNOHANG)) > 0;) {
    const auto ended = running_.extract(process);
    if (ended.empty()) continue;
    const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    // Outside the training loop there is nothing to save, and these end a rank at once.
    if (std::ranges::count(stop_signals(), signal) > 0) {
      throw Error(128 + signal, fmt::format("stopped by a signal: {}", strsignal(signal)));
    }
    if (signal != 0) {
      fail("rank {} was ended by a signal: {}{}", ended.mapped(), strsignal(signal),
           signal == SIGKILL
               ? fmt::format(". The system does this when memory runs out. {}", kMemoryAdvice)
               : "");
    }
    const int code = WEXITSTATUS(status);
    if (code != 0 && (code != kExplained || failure_->exit_status == 0)) {
      fail("rank {} exited with status {}", ended.mapped(), code);
    }
  }
}

}  // namespace runtime
