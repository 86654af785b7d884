#include "cli/launcher.h"

#include <netinet/in.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>
#include <map>
#include <thread>

#include "base/error.h"

namespace runtime {
namespace {

constexpr int kGraceMilliseconds = 2000;

// Shared by the launcher and its ranks. Only the first failure is kept: the later ones are ranks
// that lost their peer.
struct FirstFailure {
  std::atomic<int> rank{-1};
  std::array<std::atomic<bool>, kMaxLocalRanks>
      reported{};  // the ranks that ended on an error of their own
  int exit_status = RT_FAILED;
  std::array<char, 1 << 20> message;
};

void check_call(bool succeeded, const char* action) {
  if (!succeeded) fail("cannot {}: {}", action, std::strerror(errno));
}

std::vector<int> allowed_cores() {
  cpu_set_t set;
  check_call(sched_getaffinity(0, sizeof(set), &set) == 0, "read the allowed cores");
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

// With more ranks than cores, the scheduler places them better than a fixed choice would.
void bind_to_share(const std::vector<int>& cores, const World& world) {
  if (std::ssize(cores) < world.size) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  for (int i = 0; i < world.cores; ++i) CPU_SET(cores[world.rank * world.cores + i], &set);
  check_call(sched_setaffinity(0, sizeof(set), &set) == 0, "bind the rank to its cores");
}

void listen_on_loopback(World& world) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof(address);
  world.store_socket = socket(AF_INET, SOCK_STREAM, 0);
  check_call(world.store_socket >= 0 && bind(world.store_socket, generic, length) == 0 &&
                 listen(world.store_socket, SOMAXCONN) == 0 &&
                 getsockname(world.store_socket, generic, &length) == 0,
             "listen on loopback");
  world.store_port = ntohs(address.sin_port);
}

class Launcher {
 public:
  Launcher() {
    void* memory = mmap(nullptr, sizeof(FirstFailure), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    check_call(memory != MAP_FAILED, "share memory with the ranks");
    failure_ = new (memory) FirstFailure;
    std::signal(SIGCHLD, SIG_DFL);  // if inherited as ignored, ranks could not be waited for
    sigemptyset(&signals_);
    for (const int signal : {SIGCHLD, SIGINT, SIGTERM}) sigaddset(&signals_, signal);
    sigprocmask(SIG_BLOCK, &signals_, &earlier_signals_);
  }
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;

  ~Launcher() {
    for (const auto& [process, rank] : running_) kill(process, SIGKILL);
    for (const auto& [process, rank] : running_) waitpid(process, nullptr, 0);
    sigprocmask(SIG_SETMASK, &earlier_signals_, nullptr);
    munmap(failure_, sizeof(FirstFailure));
  }

  void start(int rank, const std::function<void()>& body) {
    std::fflush(nullptr);
    const pid_t launcher = getpid(), process = fork();
    check_call(process >= 0, "start a rank");
    if (process > 0) {
      running_[process] = rank;
      return;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher) _exit(RT_FAILED);
    sigprocmask(SIG_SETMASK, &earlier_signals_, nullptr);
    std::signal(SIGINT, SIG_IGN);  // Ctrl-C reaches the whole group; the launcher acts on it
    try {
      body();
      std::fflush(nullptr);
      _exit(0);
    } catch (...) {
      const Error error = current_error();
      if (int none = -1; failure_->rank.compare_exchange_strong(none, rank)) {
        failure_->exit_status = error.exit_status();
        std::snprintf(failure_->message.data(), failure_->message.size(), "%s", error.what());
      }
      failure_->reported[rank] = true;
      _exit(error.exit_status());
    }
  }

  void supervise() {
    while (!running_.empty()) {
      const int signal = sigwaitinfo(&signals_, nullptr);
      if (signal == SIGINT || signal == SIGTERM) {
        throw Error(128 + signal, fmt::format("stopped by a signal: {}", strsignal(signal)));
      }
      reap();
      const int failed = failure_->rank;
      if (failed < 0 || is_running(failed)) continue;
      const bool shared = failure_->exit_status == RT_BAD_INPUT;
      // The cause may be a rank that was killed, whose peers notice before it can be reaped.
      for (int waited = 0; !shared && !running_.empty() && waited < kGraceMilliseconds;
           waited += 10) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
        reap();
      }
      throw Error(failure_->exit_status,
                  (shared ? "" : fmt::format("rank {}: ", failed)) + failure_->message.data());
    }
  }

 private:
  bool is_running(int rank) const {
    return std::ranges::any_of(running_, [&](const auto& item) { return item.second == rank; });
  }

  // Throws if a rank ended without saying why.
  void reap() {
    int status = 0;
    for (pid_t process = 0; (process = waitpid(-1, &status, WNOHANG)) > 0;) {
      const auto ended = running_.extract(process);
      if (ended.empty()) continue;
      if (WIFSIGNALED(status)) {
        fail("rank {} was ended by a signal: {}{}", ended.mapped(), strsignal(WTERMSIG(status)),
             WTERMSIG(status) == SIGKILL ? " (the system does this when memory runs out)" : "");
      }
      if (WEXITSTATUS(status) != 0 && !failure_->reported[ended.mapped()]) {
        fail("rank {} exited with status {}", ended.mapped(), WEXITSTATUS(status));
      }
    }
  }

  FirstFailure* failure_;
  sigset_t signals_{}, earlier_signals_{};
  std::map<pid_t, int> running_;
};

}  // namespace

void launch(int ranks, const std::function<void(const World&)>& work) {
  ranks == 1 ? work({.cores = static_cast<int>(allowed_cores().size())})
             : launch_apart(ranks, work);
}

void launch_apart(int ranks, const std::function<void(const World&)>& work) {
  const std::vector<int> cores = allowed_cores();
  World world{.size = ranks, .cores = std::max(1, static_cast<int>(cores.size()) / ranks)};
  listen_on_loopback(world);
  Launcher launcher;
  for (; world.rank < ranks; ++world.rank) {
    launcher.start(world.rank, [&] {
      if (world.rank != 0) close(world.store_socket);
      bind_to_share(cores, world);
      work(world);
    });
  }
  close(world.store_socket);
  launcher.supervise();
}

}  // namespace runtime
