#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/error.h"

namespace runtime {

class Meeting;

constexpr const char* kLoopback = "127.0.0.1";

// This process among the ranks of a job.
struct World {
  int rank = 0, size = 1;
  int local_rank = 0, host_size = 1;
  bool is_host_uncounted = false;  // the launcher gave no host_size, so the ranks work it out
  int common_host_size = 0;  // the greatest divisor of all nodes' sizes, once the ranks have met
  int cores = 1;             // this rank's share
  int restarts = 0;          // of the job so far, by any launcher
  bool has_own_launcher = false;
  std::vector<int> launcher_cores;  // those that our own launcher shares out among its ranks
  std::chrono::steady_clock::time_point launched = std::chrono::steady_clock::now();

  std::string master = kLoopback;  // the host of rank 0
  uint16_t port = 0;
  int listener = -1;                       // for rank 0, a socket that already listens on that port
  uint16_t agent_port = 0;                 // of the store that torchrun serves on that host
  std::map<std::string, std::string> job;  // what a rank must share with rank 0 to join it

  // Ends the process at once, from any thread. `is_echo`: other ranks were told the same.
  std::function<void(const Error& error, bool is_echo)> abort;
  Meeting* meeting = nullptr;  // set by run_watched

  bool spans_hosts() const { return host_size < size; }
  std::string first_host() const { return spans_hosts() ? master : kLoopback; }
  // The same on all ranks, even if the nodes differ in size.
  int mesh_host_size() const { return common_host_size > 0 ? common_host_size : host_size; }
};

}  // namespace runtime
