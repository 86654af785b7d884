#include "trial.h"

#include <ATen/Parallel.h>
#include <ATen/ops/ones.h>
#include <c10/core/AutogradState.h>
#include <sys/wait.h>
#include <unistd.h>
#include <torch/csrc/distributed/c10d/FileStore.hpp>

#include <csignal>
#include <map>
#include <numeric>
#include <set>

#include "../rules.h"
#include "base/error.h"
#include "base/file.h"
#include "base/scratch_folder.h"
#include "comm/backends/backends.h"
#include "device/cuda.h"
#include "device/device.h"

namespace runtime::sim {
namespace {

constexpr unsigned kDeadlineSeconds = 120;

struct Outcome {
  int status = 0;  // the first that is not 0, and minus the signal if one ended that rank
  std::string errors;
};

void run_rank(const Body& body, bool is_planted, int rank, Setting setting,
              const fs::path& folder) {
  setenv("RUNTIME_SIM_GPUS", fmt::format("8:{}", setting.capability).c_str(), /*replace=*/1);
  at::set_num_threads(1);
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  set_device({.place = {c10::kCUDA, static_cast<c10::DeviceIndex>(rank)}, .is_gpu = true});
  cuda::use_device(rank);
  // The count of one more rank keeps any of them from deleting the file.
  const auto store = c10::make_intrusive<c10d::FileStore>(folder / "store", setting.ranks + 1);
  std::vector<int> ranks(setting.ranks);
  std::iota(ranks.begin(), ranks.end(), 0);
  FlightRecorder recorder;
  std::map<std::string, Group> groups;
  body({is_planted, rank, [&](const std::string& name) -> Group& {
          if (groups.contains(name)) return groups.at(name);
          const auto backend = make_nccl({store, name, rank, setting.ranks, ranks});
          return groups
              .try_emplace(name, backend, /*is_gloo=*/false, ranks, rank, name, device(), recorder)
              .first->second;
        }});
}

Outcome run(const Body& body, bool is_planted, Setting setting) {
  const ScratchFolder scratch;
  const fs::path errors = scratch.path() / "errors";
  write_file(errors, "");
  std::fflush(nullptr);
  std::set<pid_t> running;
  for (int rank = 0; rank < setting.ranks; ++rank) {
    const pid_t process = fork();
    REQUIRE(process >= 0);
    running.insert(process);
    if (process > 0) continue;
    for (const int signal : {SIGSEGV, SIGABRT, SIGTERM}) std::signal(signal, SIG_DFL);  // doctest's
    alarm(kDeadlineSeconds);
    if (std::freopen(errors.c_str(), "a", stderr) == nullptr) _exit(1);
    try {
      run_rank(body, is_planted, rank, setting, scratch.path());
      _exit(0);
    } catch (...) {
      fmt::print(stderr, "{}\n", current_error().what());
      std::fflush(stderr);
      _exit(1);
    }
  }
  Outcome outcome;
  for (int status = 0; !running.empty();) {
    running.erase(wait(&status));
    if (status == 0 || outcome.status != 0) continue;
    outcome.status = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
    for (const pid_t process : running) kill(process, SIGKILL);
  }
  outcome.errors = read_file(errors, 1 << 16);
  return outcome;
}

}  // namespace

void check_passes(const Body& body, Setting setting) {
  const Outcome outcome = run(body, /*is_planted=*/false, setting);
  CHECK_MESSAGE(outcome.status == 0, outcome.errors);
}

void check_caught(const std::vector<std::string>& parts, const Body& body, Setting setting) {
  INFO(fmt::format("{}", parts));
  check_passes(body, setting);
  const Outcome outcome = run(body, /*is_planted=*/true, setting);
  INFO(outcome.errors);
  CHECK(outcome.status == kViolationStatus);
  for (const std::string& part : parts)
    CHECK_MESSAGE(outcome.errors.find(part) != std::string::npos, part);
}

at::Tensor ones(at::IntArrayRef shape, c10::ScalarType type) {
  return at::ones(shape, device().options(type));
}

}  // namespace runtime::sim
